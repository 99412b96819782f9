"""From the `nn` dialect back to standard ONNX, at the opset of the model that it came from.

`reading` imports a model for this purpose, the op families say how each op is written, and `writing` makes the file.
"""

from nnopt.onnx.export import contraction, elementwise, movement, normalization  # noqa: F401 (registers the ops)
