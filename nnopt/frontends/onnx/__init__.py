"""From ONNX to the `nn` dialect: the walk over a graph, and the ops by family."""
