"""The names under which programs import from ONNX Runtime's extension module."""

from nnopt.ort.capi import onnxruntime_pybind11_state as onnxruntime_pybind11_state
