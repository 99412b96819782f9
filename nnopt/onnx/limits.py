"""The limits that only ONNX needs; the general ones are in `nnopt.core.limits`."""

OLDEST_OPSET, NEWEST_OPSET = 7, 29
UNROLLED = 1024
"""The most steps of a loop whose shapes change, and the most tensors in a sequence."""
UNROLLED_NODES = 1 << 17
"""How many nodes all such loops together may add to a model."""
FIXED_ELEMENTS = 64
"""An input whose values the code is made for, such as an axis, is a scalar or a vector of at most this length."""
KNOWN_ELEMENTS = 1 << 20
"""The most elements of any tensor that is computed at import time on the way to a shape."""
FORMULA_PARTS = 256
"""The most products and functions in the formula of a size. Past that, it is a number or is computed as data."""
EXPORT_GROWTH, EXPORT_MARGIN = 0.1, 64_000
"""An exported file exceeds its source by at most that share and so many bytes."""
SMALL_CONSTANT = 4096
"""The most bytes that one rewrite may add to an exported file."""

COMPUTED_ELEMENTS = 1024
"""The most elements of a tensor of sizes that come from data, such as the parts of a split."""
