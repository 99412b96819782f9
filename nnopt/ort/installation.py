"""Putting `nnopt.ort` in the place of the package `onnxruntime`.

In this process that is a matter of `sys.modules`. Other processes find a small package of that name first, in
shadow/, which does the same on being imported. Workers inherit the folder through `sys.path` or PYTHONPATH.
"""

import logging
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

SHADOW = str(Path(__file__).with_name("shadow"))

displaced: dict[str, ModuleType] = {}
"""The real modules that had been imported. An extension module cannot be loaded twice."""

_log = logging.getLogger("nnopt")


def real_folder() -> Path | None:
    spec = PathFinder.find_spec("onnxruntime", [entry for entry in sys.path if entry != SHADOW])
    return Path(spec.origin).parent if spec and spec.origin else None


def install() -> None:
    """Make `import onnxruntime` give `nnopt.ort`, here and in the processes that are started from here."""
    ours, capi = sys.modules["nnopt.ort"], sys.modules["nnopt.ort.capi"]
    if (old := sys.modules.get("onnxruntime")) is ours:
        return
    names = [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]
    displaced.update({name: sys.modules.pop(name) for name in names})
    if holders := _holders_of(old):
        _log.warning("%s imported ONNX Runtime before nnopt.ort.install(), and will go on using it", ", ".join(holders))
    aliases = ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection")
    for alias in aliases:
        setattr(capi, alias, capi.onnxruntime_pybind11_state)
        sys.modules[f"onnxruntime.capi.{alias}"] = capi.onnxruntime_pybind11_state
    sys.modules.update({"onnxruntime": ours, "onnxruntime.capi": capi})
    if folder := real_folder():  # for its tools, such as `quantization` and `transformers`
        ours.__path__ = [*ours.__path__[:1], str(folder)]
        capi.__path__ = [*capi.__path__[:1], str(folder / "capi")]
    sys.path[:] = dict.fromkeys([SHADOW, *sys.path])
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([SHADOW, *inherited]))


def _holders_of(real: ModuleType | None) -> list[str]:
    """The libraries that have the real package or its session under a name of their own."""
    if (session := getattr(real, "InferenceSession", None)) is None:
        return []
    modules = {name: vars(module) for name, module in sys.modules.copy().items() if type(module) is ModuleType}
    holders = (name for name, own in modules.items() if any(x is real or x is session for x in list(own.values())))
    return sorted({name.partition(".")[0] for name in holders} - {"__main__"})
