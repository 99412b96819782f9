"""The classes and the exceptions. The functions behind ONNX Runtime's own tools come from its real module."""

from functools import cache
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from nnopt.ort.binding import *
from nnopt.ort.declarations import *
from nnopt.ort.environment import *
from nnopt.ort.errors import *
from nnopt.ort.installation import displaced, real_folder
from nnopt.ort.options import *
from nnopt.ort.session import *
from nnopt.ort.values import *

_FOR_TOOLS = ("quantize_", "get_all_op", "get_shape_inference_", "schemadef", "opkernel")
"""How the names start that are taken from the real module. None of them runs a model."""


@cache
def _real() -> ModuleType | None:
    folder = real_folder()
    spec = PathFinder.find_spec("onnxruntime_pybind11_state", [str(folder / "capi")]) if folder else None
    if spec is None or spec.loader is None:
        return None
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


def __getattr__(name: str) -> Any:
    if name.startswith(_FOR_TOOLS) and (
        real := displaced.get("onnxruntime.capi.onnxruntime_pybind11_state") or _real()
    ):
        return getattr(real, name)
    raise AttributeError(f"nnopt's ONNX Runtime has no '{name}'")
