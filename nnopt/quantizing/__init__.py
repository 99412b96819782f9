"""`nnopt quantize`: from a float32 ONNX model and samples of its inputs to an 8-bit one of known accuracy."""
