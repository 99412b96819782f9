"""ONNX's ops, one file per family. Those that are in none are imported through ONNX's own function bodies."""

from nnopt.onnx.ops import (  # noqa: F401
    activation,
    arithmetic,
    attention,
    constants,
    contraction,
    control,
    convolution,
    determinant,
    indexing,
    movement,
    normalization,
    pooling,
    quantization,
    recurrent,
    reduction,
    refused,
    resize,
    sampling,
    sequences,
    signal,
)
