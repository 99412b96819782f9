"""A neural-network inference optimizer and CPU compiler.

    model = nnopt.compile("model.onnx")
    outputs = model.run({"x": x})

The names in `__all__` are public, and each is imported on first use. The modules behind them are internal.
"""

from typing import TYPE_CHECKING

from nnopt.core.system.forks import import_whole as _import_whole

if TYPE_CHECKING:
    from nnopt import onnx as onnx
    from nnopt import ort as ort
    from nnopt.api import build, compile, evaluate, load, optimize, save
    from nnopt.core.errors import Error
    from nnopt.core.settings import Settings
    from nnopt.pipeline.presets import Optimizer
    from nnopt.runtime.model import Model
    from nnopt.runtime.stream import Stream

__version__ = "0.1.0"
__all__ = [
    "Error",
    "Model",
    "Optimizer",
    "Settings",
    "Stream",
    "build",
    "compile",
    "evaluate",
    "load",
    "optimize",
    "save",
]

_HOMES = {
    **dict.fromkeys(("build", "compile", "evaluate", "load", "optimize", "save"), "nnopt.api"),
    "Error": "nnopt.core.errors",
    "Model": "nnopt.runtime.model",
    "Optimizer": "nnopt.pipeline.presets",
    "Settings": "nnopt.core.settings",
    "Stream": "nnopt.runtime.stream",
}
_PACKAGES = ("onnx", "ort")
"""Public too, but not in `__all__`: `from nnopt import *` must not hide the packages that have the same names."""

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> object:
        if name in _PACKAGES:
            return _import_whole(f"nnopt.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'nnopt' has no attribute '{name}'")
        return globals().setdefault(name, getattr(_import_whole(_HOMES[name]), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
