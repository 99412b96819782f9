"""An ATen op is a function of its arguments. This is how such a function is declared, and what it is given.

It takes the positional arguments of the op's schema, with the defaults filled in, and by name those of the others that
it asks for. A first parameter named `call` receives the `Call`. PyTorch has worked out the type of each result
already, and what the function gives is cast to that.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from nnopt.core import dtypes
from nnopt.core.dtypes import DType
from nnopt.core.shapes.dims import Shape, Symbolic
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.casts import converted
from nnopt.frontends.aten.symbols import Symbols
from nnopt.frontends.aten.tensors import dtype_of
from nnopt.frontends.common import forms
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.common.site import Site

F = TypeVar("F", bound=Callable[..., Any])


class Complex(NamedTuple):
    """A complex tensor as two real ones. It crosses the model's boundary as `pairs`, with a last axis of 2."""

    real: Expr
    imaginary: Expr

    @staticmethod
    def of(pairs: Expr) -> Complex:
        return Complex(*(forms.item(pairs, pairs.rank - 1, part) for part in range(2)))

    @property
    def pairs(self) -> Expr:
        return forms.stack(self, self.real.rank)


@dataclass(frozen=True)
class Call(Site):
    """One node of the graph that is being imported, with what PyTorch's tracing knows of it."""

    fx: torch.fx.Node
    symbols: Symbols
    values: dict[torch.fx.Node, Any]

    @property
    def result(self) -> torch.Tensor:
        """The node's first result as it was traced: a tensor with a type and no data."""
        value = self.fx.meta["val"]
        return value[0] if isinstance(value, list | tuple) else value

    def wants(self, index: int) -> bool:
        """Whether the graph uses the node's result of this number."""
        return index in used_results(self.fx)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.result.dtype)

    @property
    def shape(self) -> Shape:
        return self.shape_of(self.result)

    def shape_of(self, tensor: torch.Tensor) -> Shape:
        return tuple(map(self.symbols.size, tensor.shape))

    def traced(self, position: int) -> Any:
        """An argument as it was traced."""
        argument = self.fx.args[position]
        return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument


def used_results(node: torch.fx.Node) -> set[Any]:
    """The numbers of those among a node's several results that the graph uses."""
    return {user.args[1] for user in node.users if user.target is operator.getitem and user.users}


class Converter(NamedTuple):
    function: Callable[..., Any]
    parameters: Sequence[str]
    linear_in: int
    """How many of its first arguments the op is linear in. It then runs once for each part of complex data."""
    takes_complex: bool


CONVERTERS: dict[str, Converter] = {}
"""The converter of each op, by the op's name and its overload, as in `add.Tensor`."""


def name_of(target: Any) -> str:
    return str(target).removeprefix("aten.").removesuffix(".default")


def op(names: str, *, linear_in: int = 0, takes_complex: bool = False) -> Callable[[F], F]:
    """Declare the converter of the ops in `names`, which spaces separate."""

    def register(function: F) -> F:
        converter = Converter(function, list(inspect.signature(function).parameters), linear_in, takes_complex)
        CONVERTERS.update(dict.fromkeys(names.split(), converter))
        return function

    return register


def as_tensor(x: Any, dtype: DType) -> Expr:
    """An expression of this dtype for a tensor, a number or an open dimension."""
    if isinstance(x, Expr):
        return converted(x, dtype)
    if isinstance(x, Symbolic):
        return nn.dim_value(x, dtype)
    with np.errstate(all="ignore"):
        return nn.constant(np.array(x).astype(dtypes.working(dtype)).astype(dtype))


def widened(x: Expr) -> Expr:
    """16-bit floats are computed with in float32, and rounded once."""
    return forms.cast(x, dtypes.working(x.dtype))


def with_axis(x: Expr) -> Expr:
    """A scalar becomes a vector of one element, since PyTorch lets an op name an axis of it."""
    return nn.reshaped(x, x.shape or (1,))


def axes_of(x: Expr, axes: int | Ints | None) -> list[int]:
    """The named axes, sorted and counted from 0. None and an empty list name them all, and a scalar has none."""
    given = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return sorted({axis % x.rank for axis in given}) if x.rank else []
