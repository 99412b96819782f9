"""The ATen ops, by family. Importing this registers them all."""

from nnopt.aten.ops import complexes, indexing, layers, movement, pointwise, reduction, resampling, sources  # noqa: F401
