"""Checks rules from the rule objects themselves. `prover` is the place to start reading."""
