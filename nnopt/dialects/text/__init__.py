"""Whole modules as text: printing, parsing, and where their large weights go."""
