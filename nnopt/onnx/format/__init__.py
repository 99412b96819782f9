"""ONNX files: their protobuf, their tensors and their external data."""
