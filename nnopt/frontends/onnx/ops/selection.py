"""Ops that keep as many elements as the data says: NonZero, Compress and Unique."""

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, I64
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.onnx.ops import forms
from nnopt.frontends.onnx.ops.regions import scanned
from nnopt.frontends.onnx.registry import Node, op


def positions_in(node: Node, mask: Expr) -> Expr:
    """The positions of the elements that are not 0, counted through the whole tensor."""

    def compact() -> Expr:
        if (value := node.known.certain(mask)) is not None and value.dtype != object:
            return forms.int64s(np.flatnonzero(value))
        flags = forms.merge_axes(forms.cast(mask, BOOL), 0, mask.rank)
        ones = nn.cast(flags, I64)
        count = node.computed.size(forms.scalar(nn.reduce_sum(ones, [0])))
        places = nn.select(flags, nn.cumulative(ones, 0) - 1, nn.dim_value(count, I64))  # the others share a spare one
        return nn.sliced(nn.scatter(forms.full([count + 1], 0, I64), places, nn.iota(flags.shape[0]), 0), 0, 0, count)

    return node.computed.remembered(("positions", mask), compact)


@op("NonZero")
def non_zero(node: Node, x: Expr) -> Expr:
    rest, coordinates = positions_in(node, x), list[Expr]()
    if not x.rank:
        return forms.full((0, *rest.shape), 0, I64)
    for size in reversed(x.shape[1:]):
        rest, coordinates = rest / size, [nn.rem(rest, size), *coordinates]
    return forms.stack([rest, *coordinates], 0)


@op("Compress", moves=True)
def compress(node: Node, x: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    """The condition may be shorter than the axis. What it has beyond the axis is ignored, as in ONNX Runtime."""
    nn.check(condition.rank == 1, "the condition must be a vector")
    x, axis = (forms.merge_axes(x, 0, x.rank), 0) if axis is None else (x, forms.axis_in(axis, x.rank))
    if condition.shape[0] != x.shape[axis]:
        condition = nn.bit_and(condition, nn.less(nn.iota(condition.shape[0]), x.shape[axis]))
    return nn.gather(x, positions_in(node, condition), axis)


def _sorted_order(node: Node, rows: Expr) -> Expr:
    """The order of a matrix's rows as in a dictionary, by a stable sort on each column in turn, from the last."""
    count, columns = rows.shape
    if columns == 1:
        return nn.arg_sort(nn.reshape(rows, [count]), 0, count)

    def by_column(number: Expr, order: Expr) -> list[Expr]:
        keys = nn.gather(nn.gather(rows, columns - 1 - number, 1), order, 0)
        return [nn.gather(order, nn.arg_sort(keys, 0, count), 0)]

    return scanned(node, columns, [nn.iota(count)], by_column, outer=[rows])[0]


def _inverse(order: Expr, values: Expr) -> Expr:
    """Each of the values, at the place that `order` gives it."""
    return nn.scatter(forms.full(order.shape, 0, I64), order, values, 0)


@op("Unique")
def unique(node: Node, x: Expr, *, sorted: int, axis: int | None = None) -> tuple[Expr, ...]:
    """As in NumPy, all NaNs are one value, which comes last."""
    x, axis = (forms.merge_axes(x, 0, x.rank), 0) if axis is None else (x, forms.axis_in(axis, x.rank))
    rows, count = forms.merge_axes(forms.move_axis(x, axis, 0), 1, x.rank), x.shape[axis]
    order, steps = _sorted_order(node, rows), nn.iota(count)
    own, before = (nn.gather(rows, at, 0) for at in (order, nn.gather(order, nn.maximum(steps - 1, 0), 0)))
    is_equal = nn.equal(own, before)
    if dtypes.is_float(x.dtype):
        is_equal = nn.bit_or(is_equal, nn.bit_and(nn.is_nan(own), nn.is_nan(before)))
    is_first = nn.bit_or(nn.bit_not(nn.reshape(nn.reduce_min(is_equal, [1]), [count])), nn.equal(steps, 0))
    starts = positions_in(node, is_first)
    (distinct,) = starts.shape
    first, group = nn.gather(order, starts, 0), _inverse(order, nn.cumulative(nn.cast(is_first, I64), 0) - 1)
    counts = nn.sliced(forms.pad_axis(starts, 0, 0, 1, nn.dim_value(count, I64)), 0, 1, distinct) - starts
    if not sorted:
        turn = nn.arg_sort(first, 0, distinct)
        first, counts = nn.gather(first, turn, 0), nn.gather(counts, turn, 0)
        group = nn.gather(_inverse(turn, nn.iota(distinct)), group, 0)
    return nn.gather(x, first, axis), first, group, counts
