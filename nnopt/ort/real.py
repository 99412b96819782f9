"""The real package `onnxruntime`, where it is installed, for the sake of its own tools.

After `install`, those tools find nnopt under that name, and run their models on it. But some make a session only for
what ONNX Runtime writes on the side: an optimized model, whose patterns they go on to fuse, or a profile of its
kernels. nnopt's would quietly be of no use to them, so such a session is one of the real package.
"""

import sys
import threading
from dataclasses import fields
from enum import IntEnum
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from nnopt.ort.options import SessionOptions
from nnopt.ort.values import OrtValue

SHADOW = Path(__file__).with_name("shadow")
"""The folder in which other processes find the package that stands for nnopt."""

displaced: dict[str, ModuleType] = {}
"""The real modules that have been imported, which `sys.modules` does not hold. An extension cannot be loaded twice."""

_loading = threading.Lock()


def real_spec(name: str) -> ModuleSpec | None:
    """Where a package would be found if nothing shadowed it."""
    return PathFinder.find_spec(name, [entry for entry in sys.path if not Path(entry).is_relative_to(SHADOW)])


def real_folder() -> Path | None:
    spec = real_spec("onnxruntime")
    return Path(spec.origin).parent if spec and spec.origin else None


def real_package() -> ModuleType | None:
    """It imports its parts by their full names, so nnopt gives those up while it is being loaded."""
    with _loading:
        if "onnxruntime" not in displaced and (spec := real_spec("onnxruntime")) and spec.loader:
            names = [name for name in list(sys.modules) if name == "onnxruntime" or name.startswith("onnxruntime.capi")]
            ours = {name: sys.modules.pop(name) for name in names}
            others = set(sys.modules)
            try:
                sys.modules["onnxruntime"] = module_from_spec(spec)
                spec.loader.exec_module(sys.modules["onnxruntime"])
                loaded = [name for name in set(sys.modules) - others if name.partition(".")[0] == "onnxruntime"]
                displaced.update({name: sys.modules.pop(name) for name in loaded})
            finally:
                sys.modules.update(ours)
        return displaced.get("onnxruntime")


def needs_real_session(caller: str, options: object) -> bool:
    """Whether the file `caller` is a tool of the real package, and its options ask for what only that can give."""
    if not isinstance(options, SessionOptions):
        return False
    if not (options.optimized_model_filepath or options.enable_profiling or options._beyond_us()):
        return False
    return (folder := real_folder()) is not None and Path(caller).is_relative_to(folder)


def real_session(path_or_bytes: object, sess_options: SessionOptions, *arguments: Any, **keywords: Any) -> Any:
    real: Any = real_package()
    options = real.SessionOptions()
    for name in (each.name for each in fields(sess_options) if not each.name.startswith("_")):
        setattr(options, name, _translated(getattr(sess_options, name), real))
    for key, value in sess_options._entries.items():
        options.add_session_config_entry(key, value)
    for name, size in sess_options._sizes_by_name.items():
        options.add_free_dimension_override_by_name(name, size)
    for denotation, size in sess_options._sizes_by_denotation.items():
        options.add_free_dimension_override_by_denotation(denotation, size)
    calls = [(method, _translated(list(given), real)) for method, given in sess_options._foreign_calls]
    for method, given in calls:
        getattr(options, method)(*given)
    session = real.InferenceSession(path_or_bytes, options, *arguments, **keywords)
    session._lent = calls  # ONNX Runtime leaves it to the caller to keep initializers alive
    return session


def _translated(value: Any, real: Any) -> Any:
    """The real package's counterpart of one of nnopt's values."""
    if isinstance(value, list):
        return [_translated(each, real) for each in value]
    if isinstance(value, IntEnum):
        return getattr(getattr(real, type(value).__name__), value.name)
    if isinstance(value, OrtValue):
        return real.OrtValue.ortvalue_from_numpy(value.numpy())
    return value
