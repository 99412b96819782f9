"""The limits that only ONNX needs; the general ones are in `nnopt.core.limits`."""

OLDEST_OPSET, NEWEST_OPSET = 7, 29
UNROLLED = 1024
"""The steps of a loop whose shapes change, and the tensors in a sequence."""
FIXED_ELEMENTS = 64
"""An input whose values decide a shape or an axis is a scalar or a vector of at most this length."""
KNOWN_ELEMENTS = 1 << 20
"""Of any tensor that is computed on the way to a shape."""
