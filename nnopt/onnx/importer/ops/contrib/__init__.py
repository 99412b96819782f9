"""ONNX Runtime's own ops. Where their documentation is silent, they do what its CPU kernels do."""

from nnopt.onnx.importer.ops.contrib import attention, blocks, dynamic, fusions, grouped_attention, qlinear  # noqa: F401
