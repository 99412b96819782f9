"""ONNX's file format and the export to it. The importer is in `nnopt.frontends.onnx`. Only `op` is public."""

from collections.abc import Callable
from typing import Any, TypeVar

from nnopt.core.system.forks import import_whole as _import_whole

_Function = TypeVar("_Function", bound=Callable[..., Any])

__all__ = ["op"]


def op(name: str, *, since: int = 1) -> Callable[[_Function], _Function]:
    """Make a function the importer of an ONNX op that nnopt lacks, from version `since` of its domain.

    The name is the op's domain, a dot and its type. The function takes the node's inputs by position, as expressions,
    and its attributes by name. It returns an expression, or a tuple of them.
    """
    return _import_whole("nnopt.frontends.onnx.outside").users_op(name, since)
