"""The algorithms: how each kind of op becomes linalg ops."""
