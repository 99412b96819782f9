"""Found first by the processes that are started after `nnopt.ort.install()`, if the real package is installed.

That package looks for ONNX Runtime's library beside `onnxruntime` without importing it, so it would find the shadow.
"""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

import_module("onnxruntime")
_spec = PathFinder.find_spec(__name__, [entry for entry in sys.path if entry != str(Path(__file__).parent.parent)])
if _spec is None or _spec.loader is None:  # another Python, which only inherited the variable
    raise ModuleNotFoundError(f"No module named {__name__!r}", name=__name__)
sys.modules[__name__] = module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
