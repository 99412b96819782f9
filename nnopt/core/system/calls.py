"""What nnopt asks of the operating system. `posix` says what each function means, and `windows` has the same ones."""

import sys

if sys.platform == "win32":
    from nnopt.core.system.windows import *
else:
    from nnopt.core.system.posix import *
