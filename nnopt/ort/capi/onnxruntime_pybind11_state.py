"""The classes and the exceptions. The functions behind ONNX Runtime's own tools come from its real module."""

from typing import Any

from nnopt.ort.binding import *
from nnopt.ort.declarations import *
from nnopt.ort.devices import *
from nnopt.ort.environment import *
from nnopt.ort.errors import *
from nnopt.ort.options import *
from nnopt.ort.real import real_package
from nnopt.ort.session import *
from nnopt.ort.values import *

_FOR_TOOLS = ("quantize_", "get_all_op", "get_shape_inference_", "schemadef", "opkernel")
"""How the names start that are taken from the real module. None of them runs a model."""


def __getattr__(name: str) -> Any:
    if name.startswith(_FOR_TOOLS) and (real := real_package()):
        return getattr(real.capi.onnxruntime_pybind11_state, name)
    raise AttributeError(f"nnopt's ONNX Runtime has no '{name}'")
