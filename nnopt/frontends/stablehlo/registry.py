"""The table of ops. A function's signature says which operands and attributes its op may have.

Any other attribute is refused, unless it is known to leave the results as they are.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, Unsupported
from nnopt.core.limits import MAX_RANK
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.stablehlo.text.syntax import Op

F = TypeVar("F", bound=Callable[..., Any])

_HINTS = ("jax.", "sdy.", "mhlo.sharding", "mhlo.frontend_attributes", "mhlo.layout_mode", "mhlo.memory_kind")
"""The attributes with these prefixes only tell a compiler where and how to compute."""
_OF_CUSTOM_CALLS = ("call_target_name", "called_computations", "api_version", "has_side_effect", "backend_config")
"""These say how to make a custom call. The few calls that nnopt knows have one meaning whatever they say."""
_KINDS: Mapping[Any, str] = {int: "an integer", bool: "a boolean", str: "a word", Ints: "a list of integers"}


def _integers(value: Any) -> list[Any] | None:
    """A list, a list of pairs or a small array, as one flat list."""
    if isinstance(value, np.ndarray):
        return value.ravel().tolist() if value.size <= 2 * MAX_RANK else None
    if not isinstance(value, list) or len(value) > 2 * MAX_RANK:
        return None
    return [x for each in value for x in (each if isinstance(each, list) and len(each) == 2 else [each])]


def _is_integer(value: Any) -> bool:
    return isinstance(value, int) and -(2**63) <= value < 2**63


def _checked(name: str, value: Any, kind: Any) -> Any:
    if kind in (Ints, Ints | None):
        kind, value = Ints, _integers(value)
        fits = value is not None and all(map(_is_integer, value))
    elif kind is int:
        fits = _is_integer(value)
    else:
        fits = isinstance(value, np.ndarray if kind is Array else kind)
    if not fits:
        raise Error(f"{name} must be {_KINDS.get(kind, 'a dense constant')}")
    return value


@dataclass(frozen=True)
class Importer:
    function: Callable[..., Any]
    """It takes a `Node`, the operands, and the attributes by name. It gives an expression, or a sequence of them."""
    operands: int
    takes_more: bool
    attributes: Mapping[str, inspect.Parameter]
    ignored: Sequence[str]
    regions: int | None

    def attributes_of(self, op: Op) -> dict[str, Any]:
        """The attributes for the function, once the op has been checked against its signature."""
        if len(op.operands) < self.operands or (len(op.operands) > self.operands and not self.takes_more):
            wanted = f"at least {self.operands}" if self.takes_more else self.operands
            raise Error(f"it takes {wanted} operands, not {len(op.operands)}")
        if self.regions is not None and len(op.regions) != self.regions:
            raise Error(f"it takes {self.regions} regions, not {len(op.regions)}")
        given = {}
        for name, value in op.attributes.items():
            if name in self.attributes:
                given[name] = _checked(name, value, self.attributes[name].annotation)
            elif name not in self.ignored and not name.startswith(_HINTS):
                raise Unsupported(f"the attribute {name} is not supported")
        for name, parameter in self.attributes.items():
            if name not in given and parameter.default is parameter.empty:
                raise Error(f"it needs the attribute {name}")
        return given


OPS: dict[str, Importer] = {}
"""The importer of each op, by its name. A custom call goes by `@` and its target."""


def op(name: str, *, regions: int | None = 0, ignoring: Sequence[str] = ()) -> Callable[[F], F]:
    """Registers the function that imports an op. A name without a dialect is one of StableHLO's.

    `ignoring` names the attributes that cannot change its results, such as promises about the operands.
    """

    def register(function: F) -> F:
        _, *parameters = inspect.signature(function).parameters.values()
        kinds = [parameter.kind for parameter in parameters]
        OPS[name if "." in name or name.startswith("@") else f"stablehlo.{name}"] = Importer(
            function,
            operands=kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD),
            takes_more=inspect.Parameter.VAR_POSITIONAL in kinds,
            attributes={each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY},
            ignored=(*ignoring, *(_OF_CUSTOM_CALLS if name.startswith("@") else ())),
            regions=regions,
        )
        return function

    return register


def name_of(op: Op) -> str:
    return f"@{op.attributes.get('call_target_name')}" if op.name == "stablehlo.custom_call" else op.name


def importer_of(op: Op) -> Importer:
    if (importer := OPS.get(name_of(op))) is None:
        is_call = op.name == "stablehlo.custom_call"
        raise Unsupported("it calls code outside the module" if is_call else "this op is not supported")
    for result in op.results:
        if result.type.dtype is None:
            raise Unsupported(f"the type {result.type.spelling} is not supported")
    return importer
