"""How to compute, apart from what: pure functions from shapes and a target to tile sizes and algorithms."""
