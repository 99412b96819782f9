"""An ONNX op is a function of its inputs and attributes. This is how such a function is declared and called.

Inputs go to its parameters by position and attributes by name, with ONNX's own defaults for the model's opset. The
annotation of a parameter says what it receives, so an attribute that a later opset made an input needs no second case:

    Expr, list[Expr]            a tensor, or a sequence of them, as it is
    Ints, int, Floats, float    numbers, which must be known at import time
    Dims, Dim                   the same, where open dimensions will do
    Stored                      a tensor, or a constant of a type that is only stored, such as int4

A first parameter named `node` receives the `Node`. A tuple is returned for several outputs.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, TypeAlias, TypeVar, Union, get_args, get_origin

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes.dims import Dim
from nnopt.core.system.forks import cached_property
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.errors import Unsupported
from nnopt.onnx.format.tensors import computable
from nnopt.onnx.importer import sizes
from nnopt.onnx.importer.known import Known

Dims: TypeAlias = Sequence[Dim]
Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]
Stored: TypeAlias = Expr | Array
Value: TypeAlias = Expr | list[Expr] | Array

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Node:
    """What an op may need to know besides its inputs and attributes."""

    name: str
    opset: int
    outputs: tuple[str, ...]
    operands: tuple[Expr, ...]
    """The tensors among its inputs, and those of enclosing graphs that its subgraphs use."""
    known: Known

    def wants(self, index: int) -> bool:
        return index < len(self.outputs) and self.outputs[index] != ""


class UseFunctionBody(Exception):
    """Raised by an op that covers the common case and leaves the others to ONNX's definition of it."""


def _single(values: Sequence[Any]) -> Any:
    if len(values) != 1:
        raise Error(f"expected one number, got {len(values)}")
    return values[0]


def _floats(known: Known, x: Expr) -> tuple[float, ...]:
    return tuple(known.numbers(x).astype(np.float64).ravel().tolist())


_READERS: dict[object, Callable[[Known, Expr], Any]] = {
    Dims: Known.dims,
    Dim: lambda known, x: _single(known.dims(x)),
    Ints: lambda known, x: sizes.numbers(known.dims(x)),
    int: lambda known, x: sizes.number(_single(known.dims(x))),
    Floats: _floats,
    float: lambda known, x: _single(_floats(known, x)),
}


def _required(annotation: Any) -> Any:
    """The annotation without `| None`."""
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    return Union[tuple(kind for kind in get_args(annotation) if kind is not NoneType)]  # noqa: UP007


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    since: int
    ignores: tuple[str, ...]
    """Attributes that cannot change the result."""
    widens: bool
    """It works on 16-bit floats in float32, so as to round once."""
    note: str
    """For the table of operators: what it does not cover."""

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.function, eval_str=True).parameters)

    @cached_property
    def inputs(self) -> list[tuple[inspect.Parameter, Any]]:
        """The parameters that inputs can go to, each with what it receives."""
        positional = [p for p in self.parameters.values() if p.kind < p.KEYWORD_ONLY and p.name != "node"]
        return [(p, Expr if p.annotation is p.empty else _required(p.annotation)) for p in positional]

    def accepts(self, attribute: str) -> bool:
        takes_any = any(p.kind == p.VAR_KEYWORD for p in self.parameters.values())
        return takes_any or attribute in self.parameters or attribute in self.ignores

    def needs_values(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position][1] in _READERS

    def __call__(self, node: Node, inputs: Sequence[Value | None], attributes: Mapping[str, Any]) -> Sequence[Any]:
        if unknown := [name for name in attributes if not self.accepts(name)]:
            raise Unsupported(f"the attribute {unknown[0]} is not supported")
        arguments: list[Any] = []
        for position, value in enumerate(inputs):
            parameter, kind = self.inputs[min(position, len(self.inputs) - 1)]
            has_default = parameter.default is not parameter.empty
            if value is None and not has_default and NoneType not in get_args(parameter.annotation):
                raise Error(f"input {position} is missing")
            default = parameter.default if has_default else None
            arguments.append(default if value is None else _argument(value, kind, node.known))
        half = next((x.dtype for x in arguments if _is_half(x)), None) if self.widens else None
        if half is not None:
            arguments = [nn.cast(x, dtypes.F32) if _is_half(x) else x for x in arguments]
        if "node" in self.parameters:
            arguments.insert(0, node)
        results = self.function(*arguments, **{k: v for k, v in attributes.items() if k not in self.ignores})
        results = results if isinstance(results, tuple) else (results,)
        return results if half is None else [nn.cast(x, half) if x.dtype == dtypes.F32 else x for x in results]


def _is_half(x: object) -> bool:
    return isinstance(x, Expr) and dtypes.is_half(x.dtype)


def _argument(value: Value, kind: Any, known: Known) -> Any:
    if (isinstance(value, Expr) and kind is Expr) or kind == Value:
        return value
    if isinstance(value, list) != (kind == list[Expr]):
        raise Error("a sequence was given for a tensor" if isinstance(value, list) else "expected a sequence")
    if isinstance(value, np.ndarray) and kind != Stored:
        computable(value.dtype)
    return _READERS[kind](known, value) if isinstance(value, Expr) and kind in _READERS else value


CONVERTERS: dict[str, list[Converter]] = {}
"""By the op's name, after its domain and a dot if it has one; the newest version first."""

REFUSALS: dict[str, str] = {}
"""The standard ops that cannot be compiled, with the reason."""


def op(
    *names: str, since: int = 1, ignores: tuple[str, ...] = (), widens: bool = False, note: str = ""
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names:
            versions = [*CONVERTERS.get(name, ()), Converter(function, since, ignores, widens, note)]
            CONVERTERS[name] = sorted(versions, key=lambda converter: -converter.since)
        return function

    return register


def converter_for(name: str, opset: int) -> Converter | None:
    return next((converter for converter in CONVERTERS.get(name, ()) if converter.since <= opset), None)
