"""Found first by the processes that are started after `nnopt.ort.install()`."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

del sys.modules[__name__]
if find_spec("nnopt") is not None:
    import_module("nnopt.ort").install()
else:  # another Python, which only inherited the variable
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).parent.parent)]
    import_module(__name__)
