"""ONNX's ops, one file per family. Those that are in none are imported through ONNX's own function bodies."""

from nnopt.onnx.ops import (  # noqa: F401
    activation,
    arithmetic,
    constants,
    contraction,
    convolution,
    indexing,
    movement,
    normalization,
    pooling,
    reduction,
)
