"""The ATen ops, by family. Importing this registers them all."""

from nnopt.frontends.aten.ops import (  # noqa: F401
    complexes,
    indexing,
    interpolation,
    layers,
    movement,
    noise,
    pointwise,
    reduction,
    resampling,
    searching,
    sources,
    special,
    transformers,
)
