"""The algorithms: how each op with loops of its own becomes linalg ops."""
