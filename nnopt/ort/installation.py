"""Putting `nnopt.ort` in the place of the package `onnxruntime`.

In this process that is a matter of `sys.modules`. Other processes find a small package of that name first, in
shadow/, which does the same on being imported. Workers inherit the folder through `sys.path` or PYTHONPATH.
"""

import json
import logging
import os
import sys
from dataclasses import asdict
from types import ModuleType

from nnopt import api
from nnopt.core.errors import Error
from nnopt.core.settings import Settings
from nnopt.ort.real import SHADOW, displaced, real_folder, real_spec

_log = logging.getLogger("nnopt")

_SETTINGS = "NNOPT_ORT_SETTINGS"
"""This variable of the environment holds the settings that were installed, as JSON, so that workers inherit them."""


def install(settings: Settings | None = None) -> None:
    """Make `import onnxruntime` give `nnopt.ort`, here and in the processes that are started from here.

    All sessions that are made afterwards are compiled with `settings`. Without any, those of an earlier call stay.
    """
    if settings is not None:
        os.environ[_SETTINGS] = json.dumps(asdict(api._settings(settings)))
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
        # A package that links with the real library, as onnxruntime_genai does, looks for it in the first of these.
        assert ours.__spec__ is not None
        ours.__spec__.submodule_search_locations = ours.__path__[::-1]
    shadows = [str(SHADOW), *([str(SHADOW / "genai")] if real_spec("onnxruntime_genai") else [])]
    sys.path[:] = dict.fromkeys([*shadows, *sys.path])
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([*shadows, *inherited]))


def installed_settings() -> Settings:
    is_installed = sys.modules.get("onnxruntime") is sys.modules["nnopt.ort"]
    try:
        return Settings(**json.loads(os.environ.get(_SETTINGS, "{}"))) if is_installed else Settings()
    except (TypeError, ValueError) as error:
        raise Error(f"the variable {_SETTINGS} is not as nnopt.ort.install sets it: {error}") from None


def _holders_of(real: ModuleType | None) -> list[str]:
    """The libraries that have the real package or its session under a name of their own."""
    if (session := getattr(real, "InferenceSession", None)) is None:
        return []
    modules = {name: vars(module) for name, module in sys.modules.copy().items() if type(module) is ModuleType}
    holders = (name for name, own in modules.items() if any(x is real or x is session for x in list(own.values())))
    return sorted({name.partition(".")[0] for name in holders} - {"__main__"})
