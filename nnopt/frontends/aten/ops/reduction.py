"""Reductions, running totals, ranking and distances."""

import math
from collections.abc import Callable
from typing import Any

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.casts import converted
from nnopt.frontends.aten.registry import Call, axes_of, op, widened, with_axis
from nnopt.frontends.common import forms, selection
from nnopt.frontends.common.computed import Entry
from nnopt.frontends.common.forms import Ints

Axes = int | Ints | None


def _operand(call: Call, x: Expr) -> Expr:
    """What a reduction works on: `x` with at least one axis, in the type that the result is computed in."""
    return widened(converted(with_axis(x), call.dtype))


def _declare(names: str, reduce: Callable[[Expr, Ints], Expr], *, linear_in: int = 0) -> None:
    @op(names, linear_in=linear_in)
    def reduced(call: Call, x: Expr, axes: Axes = None, keepdim: bool = False) -> Expr:
        x = _operand(call, x)
        return nn.reshaped(reduce(x, axes_of(x, axes)), call.shape)


def _sum(x: Expr, axes: Ints) -> Expr:
    return (nn.reduce_max if x.dtype == BOOL else nn.reduce_sum)(x, axes)


_declare("sum sum.dim_IntList", _sum, linear_in=1)
_declare("mean mean.dim", nn.reduce_mean, linear_in=1)
_declare("prod prod.dim_int", lambda x, axes: (nn.reduce_min if x.dtype == BOOL else nn.reduce_prod)(x, axes))
_declare("amax max", nn.reduce_max)
_declare("amin min", nn.reduce_min)


@op("any any.dim any.dims")
def any_(call: Call, x: Expr, axes: Axes = None, keepdim: bool = False) -> Expr:
    """Here an empty list means no axis."""
    flags = forms.cast(x, BOOL)
    return flags if axes == [] or not x.rank else nn.reshaped(nn.reduce_max(flags, axes_of(x, axes)), call.shape)


@op("var.correction")
def variance(call: Call, x: Expr, axes: Axes, correction: float | None = None, keepdim: bool = False) -> Expr:
    x = _operand(call, x)
    count = nn.dim_value(dims.product(x.shape[axis] for axis in axes_of(x, axes)), x.dtype)
    squares = nn.reduce_sum(nn.square(nn.deviations(x, axes_of(x, axes))), axes_of(x, axes))
    return nn.reshaped(squares / nn.relu(count - (1 if correction is None else correction)), call.shape)


@op("var_mean.correction")
def variance_and_mean(
    call: Call, x: Expr, axes: Axes, correction: float | None = None, keepdim: bool = False
) -> tuple[Expr, Expr]:
    x = _operand(call, x)
    return variance(call, x, axes, correction), nn.reshaped(nn.reduce_mean(x, axes_of(x, axes)), call.shape)


def _norm(x: Expr, p: float, axes: Ints) -> Expr:
    if p in (math.inf, -math.inf):
        return (nn.reduce_max if p > 0 else nn.reduce_min)(abs(x), axes)
    if p in (0, 1):
        return nn.reduce_sum(abs(x) if p else nn.cast(nn.cast(x, BOOL), x.dtype), axes)
    return nn.sqrt(nn.reduce_sum(nn.square(x), axes)) if p == 2 else nn.reduce_sum(abs(x) ** p, axes) ** (1 / p)


@op("linalg_vector_norm")
def vector_norm(call: Call, x: Expr, p: float, axes: Axes, keepdim: bool) -> Expr:
    x = _operand(call, x)
    return nn.reshaped(_norm(x, p, axes_of(x, axes)), call.shape)


@op("_cdist_forward")
def distances(a: Expr, b: Expr, p: float, compute_mode: int | None) -> Expr:
    gaps = forms.unsqueeze(widened(a), a.rank - 1) - forms.unsqueeze(widened(b), b.rank - 2)
    if p == 0:  # Unlike a norm, a distance keeps a NaN here.
        gaps, p = nn.minimum(nn.ceil(abs(gaps)), 1), 1
    return forms.squeeze(_norm(gaps, p, [gaps.rank - 1]), [gaps.rank - 1])


@op("_pdist_forward")
def pairwise_distances(call: Call, x: Expr, p: float) -> Expr:
    """The distances above the diagonal, row by row. All others are written to a spare place, which is cut off."""
    count, (pairs,) = x.shape[0], call.shape
    row, column = forms.positions(count, 0, 2), nn.iota(count)
    places = nn.select(row < column, row * count - row * (row + 1) / 2 + column - row - 1, pairs)
    every = distances(x, x, p, None)
    return nn.sliced(nn.scatter(forms.full([pairs + 1], 0, every.dtype), places, every, 0), 0, 0, pairs)


def _declare_extreme(name: str, largest: bool) -> None:
    @op(f"arg{name}")
    def position(call: Call, x: Expr, axis: int | None, keepdim: bool) -> Expr:
        x, axis = (forms.merge_axes(x, 0, x.rank), 0) if axis is None or not x.rank else (x, axis % x.rank)
        return nn.reshaped(selection.arg_extreme(x, axis, largest), call.shape)

    @op(f"{name}.dim")
    def value_and_position(call: Call, x: Expr, axis: int, keepdim: bool) -> tuple[Expr, Expr]:
        x = with_axis(x)
        value = (nn.reduce_max if largest else nn.reduce_min)(x, [axis % x.rank])
        return nn.reshaped(value, call.shape), position(call, x, axis, keepdim)


_declare_extreme("max", largest=True)
_declare_extreme("min", largest=False)


@op("topk")
def top_k(call: Call, x: Expr, count: Entry, axis: int, largest: bool, is_sorted: bool = True) -> list[Expr]:
    x = with_axis(x)
    ranked = selection.top(x, call.computed.size(count), axis % x.rank, bool(largest))
    return [nn.reshaped(each, call.shape) for each in ranked]


@op("sort sort.stable")
def sort(call: Call, x: Expr, dim: int = -1, descending: bool = False, stable: Any = None) -> list[Expr]:
    return top_k(call, x, x.shape[dim] if x.rank else 1, dim, descending)


def _declare_running(name: str, combine: str) -> None:
    @op(name)
    def running(call: Call, x: Expr, axis: int) -> Expr:
        x = _operand(call, x)
        x = nn.cast(x, dtypes.I64) if x.dtype == BOOL else x
        return nn.reshaped(nn.cumulative(x, axis % x.rank, combine), call.shape)


_declare_running("cumsum", "add")
_declare_running("cumprod", "mul")
