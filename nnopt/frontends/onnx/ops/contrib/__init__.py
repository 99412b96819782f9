"""ONNX Runtime's own ops. Where their documentation is silent, they do what its CPU kernels do."""

from nnopt.frontends.onnx.ops.contrib import attention, blocks, dynamic, experts, fusions, grouped_attention, qlinear  # noqa: F401
