"""The `nn` dialect, and reading and writing IR as text."""
