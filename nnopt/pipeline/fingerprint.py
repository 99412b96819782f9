"""Digests of the code that decides what a compile gives: nnopt's own, and users' rules and passes."""

import dis
import hashlib
import io
import pickle
import sys
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import llvmlite.binding as llvm

from nnopt.core.build import source_digest

_LIBRARIES = ("llvmlite", "ml_dtypes", "numpy", "onnx", "xdsl")


@cache
def compiler_fingerprint() -> str:
    """Of nnopt's source and of its libraries' versions."""
    return repr((source_digest(), llvm.llvm_version_info, _installed_versions()))


def _installed_versions() -> list[str]:
    """From the names of the metadata folders, because importlib.metadata would add a tenth to a warm start."""
    sites = {Path(spec.origin).parent.parent for name in _LIBRARIES if (spec := find_spec(name)) and spec.origin}
    return sorted(path.name for site in sites for path in site.glob("*-info") if path.name.split("-")[0] in _LIBRARIES)


def passes_fingerprint(passes: Sequence[object]) -> str | None:
    """Of the passes' code and of all that it refers to. None if some of that cannot be seen into."""
    stream = io.BytesIO()
    try:
        _ByContent(stream).dump(tuple(passes))
    except Exception:  # users' objects can refuse pickling in any way
        return None
    return hashlib.sha256(stream.getvalue()).hexdigest()


def _is_covered(module: str | None) -> bool:
    """Whether `compiler_fingerprint` already answers for a module."""
    package = (module or "__main__").split(".")[0]
    return package in ("nnopt", *_LIBRARIES) or package in sys.stdlib_module_names


def _names_in(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME" and not _is_covered(instruction.argval):
            raise pickle.PicklingError(f"{code.co_name} imports {instruction.argval} as it runs")
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _members(namespace: Any) -> dict[str, object]:
    """Without the interpreter's own entries, but with special methods."""
    return {
        name: value
        for name, value in vars(namespace).items()
        if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))
    }


def _attributes(instance: object) -> dict[str, object]:
    """Without what it has worked out and remembered."""
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


class _ByContent(pickle.Pickler):
    """Writes functions, classes and modules by content, where pickle would write only names. Nothing reads it back."""

    def reducer_override(self, value: Any) -> Any:
        state: object
        match value:
            case FunctionType():
                cells = [cell.cell_contents for cell in value.__closure__ or ()]
                state = [value.__qualname__, value.__code__, value.__defaults__, value.__kwdefaults__, cells]
                if not _is_covered(value.__globals__.get("__name__")):
                    scope = value.__globals__
                    state += [vars(value), {name: scope[name] for name in _names_in(value.__code__) if name in scope}]
            case CodeType():
                state = value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
            case ModuleType():
                state = value.__name__, _is_covered(value.__name__) or _members(value)
            case type() if not _is_covered(value.__module__):
                state = value.__qualname__, value.__bases__, _members(value)
            case staticmethod() | classmethod():
                state = type(value), value.__func__
            case property():
                state = value.fget, value.fset
            case MappingProxyType():
                state = dict(value)
            case _ if isinstance(getattr(value, "function", None), FunctionType):
                state = type(value), _attributes(value)  # a rule, which pickles as its name
            case _:
                return NotImplemented
        # As state rather than as arguments, so that functions may refer to each other in a circle.
        return object, (), state
