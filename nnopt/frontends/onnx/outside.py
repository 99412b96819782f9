"""The ONNX ops that users define."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from onnx import defs

import nnopt.frontends.onnx.ops  # noqa: F401 (takes the built-in names)
from nnopt.core.errors import Error, Unsupported
from nnopt.core.outsiders import note_outsider
from nnopt.dialects.nn import Expr
from nnopt.frontends.onnx.registry import CONVERTERS, Converter, Function, add_converter
from nnopt.frontends.onnx.schemas import schema_of


@dataclass(frozen=True)
class _UsersConverter(Converter):
    def call(self, arguments: list[Any], attributes: dict[str, Any]) -> Any:
        note_outsider(name := self.function.__name__)
        try:
            results = self.function(*arguments, **attributes)
        except (ArithmeticError, AttributeError, LookupError, NameError, TypeError, ValueError) as error:
            raise Error(f"its importer {name} raised {type(error).__name__}: {error}") from error
        results = tuple(results) if isinstance(results, list | tuple) else (results,)
        if not all(isinstance(result, Expr) and result.types is not None for result in results):
            raise Error(f"its importer {name} must return an expression, or a tuple of them")
        return results


def users_op(name: str, since: int) -> Callable[[Function], Function]:
    if not isinstance(name, str) or not name.rpartition(".")[2] or not isinstance(since, int):
        raise Error(f"nnopt.onnx.op takes a name such as 'acme.Swish', and a version; got {name!r} and {since!r}")
    domain, _, op_type = name.rpartition(".")
    name = op_type if domain == "ai.onnx" else name

    def register(function: Function) -> Function:
        if _is_taken(name, since):
            raise Error(f"the name of the ONNX op {name} is taken")
        add_converter(name, _UsersConverter(function, since))
        schema_of.cache_clear()
        return function

    return register


def _is_taken(name: str, since: int) -> bool:
    """Whether nnopt has the op in any version, or a user has defined it in this one."""
    if name in CONVERTERS:
        return any(not isinstance(each, _UsersConverter) or each.since == since for each in CONVERTERS[name])
    domain, _, op_type = name.rpartition(".")
    with suppress(Unsupported, defs.SchemaError):
        return bool(schema_of(domain, op_type, defs.get_schema(op_type, domain).since_version))
    return False
