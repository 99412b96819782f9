"""An ONNX op is a function of its inputs and attributes. This is how such a function is declared and called.

Inputs go to its parameters by position and attributes by name, with ONNX's own defaults for the model's opset. The
annotation of a parameter says what it receives, so an attribute that a later opset made an input needs no second case:

    Expr, list[Expr]            a tensor, or a sequence of them, as it is
    Naturals                    a tensor of positions, ids or lengths; a negative one fails the call
    Ints, int, Floats, float    numbers, which must be known at import time
    Dims, Dim                   sizes, which may be open, or computed from data
    Entries                     the same before they are taken for sizes: an entry from data is a scalar
    Value                       anything, as it is

A first parameter named `node` receives the `Node`. A tuple is returned for several outputs.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, TypeAlias, TypeVar, Union, get_args, get_origin

from nnopt.core import dtypes
from nnopt.core.dtypes import DType
from nnopt.core.errors import Error, Unsupported
from nnopt.core.shapes.dims import Dim
from nnopt.core.system.forks import cached_property
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common.computed import Entry
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.common.site import Site
from nnopt.frontends.onnx import strings
from nnopt.frontends.onnx.values import Labels, Maps, Nothing, Strings, Value

Floats: TypeAlias = Sequence[float]
Texts: TypeAlias = Sequence[str]
Entries: TypeAlias = Sequence[Entry]
Naturals: TypeAlias = Annotated[Expr, "not negative"]

ORT, ML = "com.microsoft", "ai.onnx.ml"
"""The domains of ONNX Runtime's own ops, and of classic machine learning."""

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Node(Site):
    """What an op may need to know besides its inputs and attributes.

    Its operands include the tensors of enclosing graphs that its subgraphs use.
    """

    opset: int
    outputs: tuple[str, ...]
    final: Container[str] = ()
    """The outputs of the model that no node reads."""

    @property
    def noise_name(self) -> str:
        return f"{self.name} {self.outputs[0]}"  # two nodes may share a name, but not an output

    def wants(self, index: int) -> bool:
        return index < len(self.outputs) and self.outputs[index] != ""


class UseFunctionBody(Exception):
    """Raised by an op that covers the common case and leaves the others to ONNX's definition of it."""

    def __init__(self, replaced: Mapping[int, Expr] | None = None) -> None:
        self.replaced = replaced or {}
        """What the definition gets in the place of some inputs, by their positions."""


def require_together(**inputs: Expr | None) -> None:
    """Check that these optional inputs, which are named as in the op's schema, are all given or all left out."""
    missing = [name for name, x in inputs.items() if x is None]
    if 0 < len(missing) < len(inputs):
        raise Error(f"{' and '.join(inputs)} must be given together, but {missing[0]} is missing")


def _single(values: Sequence[Any]) -> Any:
    if len(values) != 1:
        raise Error(f"expected one number, got {len(values)}")
    return values[0]


def _numbers(node: Node, x: Expr, dtype: DType) -> tuple[Any, ...]:
    return tuple(node.known.numbers(x).astype(dtype).ravel().tolist())


_READERS: dict[object, Callable[[Node, Expr], Any]] = {
    Entries: lambda node, x: node.computed.entries(x),
    Dims: lambda node, x: node.computed.dims(x),
    Dim: lambda node, x: _single(node.computed.dims(x)),
    Ints: lambda node, x: _numbers(node, x, dtypes.I64),
    int: lambda node, x: _single(_numbers(node, x, dtypes.I64)),
    Floats: lambda node, x: _numbers(node, x, dtypes.F64),
    float: lambda node, x: _single(_numbers(node, x, dtypes.F64)),
}


def required(annotation: Any) -> Any:
    """The annotation without `| None`."""
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    return Union[tuple(kind for kind in get_args(annotation) if kind is not NoneType)]  # noqa: UP007


@dataclass(frozen=True)
class Converter:
    """The function that imports an op from opset `since` on, and how it is to be called."""

    function: Callable[..., Any]
    since: int
    ignores: tuple[str, ...] = ()
    """Attributes that cannot change the result."""
    widens: bool = False
    """Whether 16-bit floats reach the function as float32, so that its results are rounded only once."""
    broadcasts: bool = False
    """Whether the op broadcasts all its tensors with each other."""
    moves: slice | None = None
    """The inputs whose elements the op only rearranges or chooses among, which may therefore be strings."""
    note: str = ""
    """A sentence on what the function does not cover, for the list of operators."""

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function, eval_str=True).parameters)

    @cached_property
    def inputs(self) -> list[tuple[inspect.Parameter, Any]]:
        """The parameters that inputs can go to, each with what it receives."""
        positional = [p for p in self.parameters.values() if p.kind < p.KEYWORD_ONLY and p.name != "node"]
        return [(p, Expr if p.annotation is p.empty else required(p.annotation)) for p in positional]

    def accepts(self, attribute: str) -> bool:
        takes_any = any(p.kind == p.VAR_KEYWORD for p in self.parameters.values())
        return takes_any or attribute in self.parameters or attribute in self.ignores

    def needs_values(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position][1] in (Ints, int, Floats, float)

    def call(self, arguments: list[Any], attributes: dict[str, Any]) -> Any:
        return self.function(*arguments, **attributes)

    def __call__(self, node: Node, inputs: Sequence[Value | None], attributes: Mapping[str, Any]) -> Sequence[Any]:
        if unknown := [name for name in attributes if not self.accepts(name)]:
            raise Unsupported(f"the attribute {unknown[0]} is not supported")
        if self.moves and any(isinstance(x, Labels | Strings) for x in inputs[self.moves]):
            coded = list(inputs)
            coded[self.moves], decoded = strings.in_one_code(inputs[self.moves])
            return list(map(decoded, self(node, coded, attributes)))
        arguments = [self._argument(node, position, value) for position, value in enumerate(inputs)]
        if self.broadcasts and all(isinstance(x, Expr) for x in arguments):
            arguments = node.computed.aligned(arguments)
        half = _half_type_of(arguments) if self.widens else None
        if self.widens:
            arguments = [nn.cast(x, dtypes.F32) if _is_half(x) else x for x in arguments]
        if "node" in self.parameters:
            arguments.insert(0, node)
        results = self.call(arguments, {k: v for k, v in attributes.items() if k not in self.ignores})
        results = results if isinstance(results, tuple) else (results,)
        return results if half is None else [nn.cast(x, half) if x.dtype == dtypes.F32 else x for x in results]

    def _argument(self, node: Node, position: int, value: Value | None) -> Any:
        """What the function receives for one input. Its last parameter takes all further inputs."""
        parameter, kind = self.inputs[min(position, len(self.inputs) - 1)]
        if value is None:
            if parameter.default is not parameter.empty:
                return parameter.default
            if NoneType not in get_args(parameter.annotation):
                raise Error(f"input {position} is missing")
            return None
        if kind == Naturals and isinstance(value, Expr):
            node.computed.require_not_negative(value, parameter.name)
        return _read_as(kind, value, node)


def _is_half(x: object) -> bool:
    return isinstance(x, Expr) and dtypes.is_half(x.dtype)


def _half_type_of(arguments: Sequence[Any]) -> DType | None:
    """The type of the first tensor of floats, which is that of the results too, if it has 16 bits."""
    first = next((x for x in arguments if isinstance(x, Expr) and dtypes.is_float(x.dtype)), None)
    return first.dtype if first is not None and _is_half(first) else None


def _read_as(kind: Any, value: Value, node: Node) -> Any:
    if (isinstance(value, Expr) and kind is Expr) or kind == Value:
        return value
    if isinstance(value, Labels | Strings | Maps):
        raise Unsupported("maps are not supported" if isinstance(value, Maps) else strings.FREE_TEXT)
    if isinstance(value, Nothing):
        raise Error("it is given an empty optional")
    if isinstance(value, list) != (kind == list[Expr]):
        raise Error("a sequence was given for a tensor" if isinstance(value, list) else "expected a sequence")
    return _READERS[kind](node, value) if isinstance(value, Expr) and kind in _READERS else value


CONVERTERS: dict[str, list[Converter]] = {}
"""The converters of each op, the newest first. An op's name starts with its domain and a dot, if it has one."""


def op(
    *names: str,
    since: int = 1,
    ignores: tuple[str, ...] = (),
    widens: bool = False,
    broadcasts: bool = False,
    moves: bool | slice = False,
    note: str = "",
) -> Callable[[Function], Function]:
    """Register a function as the importer of these ops. The options are the fields of `Converter`.

    `moves=True` stands for the first input.
    """
    moved = slice(1) if moves is True else moves or None

    def register(function: Function) -> Function:
        for name in names:
            add_converter(name, Converter(function, since, ignores, widens, broadcasts, moved, note))
        return function

    return register


def add_converter(name: str, converter: Converter) -> None:
    CONVERTERS[name] = sorted([*CONVERTERS.get(name, ()), converter], key=lambda each: -each.since)


def converter_for(name: str, opset: int) -> Converter | None:
    return next((converter for converter in CONVERTERS.get(name, ()) if converter.since <= opset), None)
