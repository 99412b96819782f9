"""nn-skip-padding, which finds the positions that a mask hides, and computes only those that matter."""
