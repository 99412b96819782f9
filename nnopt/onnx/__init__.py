"""ONNX import and export. Nothing outside this package knows the format."""
