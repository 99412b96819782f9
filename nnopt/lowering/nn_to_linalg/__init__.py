"""nn-to-linalg: where each value lies, and the language that kernels are written in."""
