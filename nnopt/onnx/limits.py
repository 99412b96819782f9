"""The limits that only ONNX needs; the general ones are in `nnopt.core.limits`."""

OLDEST_OPSET, NEWEST_OPSET = 7, 29
UNROLLED = 1024
"""The most steps of a loop whose shapes change, and the most tensors in a sequence."""
UNROLLED_NODES = 1 << 17
"""How many nodes all such loops together may add to a model."""
EXPORT_GROWTH, EXPORT_MARGIN = 0.1, 64_000
"""An exported file may exceed its source by the growth, which is a share of it, plus the margin, in bytes."""
SMALL_CONSTANT = 4096
"""The most bytes that one rewrite may add to an exported file."""
