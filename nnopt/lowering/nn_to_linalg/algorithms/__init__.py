"""The algorithms of the ops that have loops of their own. Each file here is imported, and so registers its own."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
