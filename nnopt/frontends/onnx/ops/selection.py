"""Ops that keep as many elements as the data says: NonZero, Compress and Unique."""

from nnopt.core import dtypes
from nnopt.core.dtypes import I64
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.regions import scanned
from nnopt.frontends.common.selection import coordinates_in, positions_in
from nnopt.frontends.onnx.registry import Node, op


@op("NonZero")
def non_zero(node: Node, x: Expr) -> Expr:
    return coordinates_in(node, x)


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
