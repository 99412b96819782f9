"""`nnopt build`: a compiled model as one file for nnopt to open, or as a library for C."""
