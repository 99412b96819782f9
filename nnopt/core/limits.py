"""Limits on a model, far above real use. Past one it is refused at once, before time or memory goes into it."""

MAX_RANK = 32
MAX_NESTING = 32
"""Of regions in ops, and of brackets in a dimension."""
MAX_OPS = 1_000_000
MAX_TENSOR_BYTES = 2**40
MAX_FACTORS = 256
"""Of a written dimension, once its products are multiplied out."""
