"""The second front end: PyTorch's graphs of ATen ops, imported with the forms of the ONNX importer."""
