"""A neural-network inference optimizer and CPU compiler."""
