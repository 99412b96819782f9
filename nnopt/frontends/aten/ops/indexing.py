"""Gathers and scatters. Only Python's own way of indexing takes negative indices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, I64, U8
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.registry import Call, as_tensor, op, widened, with_axis
from nnopt.frontends.aten.tensors import example_of
from nnopt.frontends.common import forms, indexing, selection

_BAG_SUM, _BAG_MEAN, _BAG_MAX = range(3)
"""These are the modes of an embedding bag."""


def _from_start(indices: Expr, size: Dim) -> Expr:
    """Indices for an op that takes no negative ones. Those are moved out of range, so they fail as in PyTorch."""
    indices = forms.cast(indices, I64)
    return nn.select(indices < 0, indices - size, indices)


@op("embedding")
def embedding(table: Expr, indices: Expr, *for_gradients: Any) -> Expr:
    return nn.gather(table, _from_start(indices, table.shape[0]), 0)


@op("index_select", linear_in=1)
def index_select(call: Call, x: Expr, axis: int, indices: Expr) -> Expr:
    x = with_axis(x)
    return nn.reshaped(nn.gather(x, _from_start(indices, x.shape[axis]), axis % x.rank), call.shape)


@op("gather", linear_in=1)
def gather(x: Expr, axis: int, indices: Expr) -> Expr:
    x = with_axis(x)
    places = indexing.checked(_from_start(with_axis(indices), x.shape[axis]), x.shape[axis])
    return nn.reshaped(indexing.take_along(x, places, axis % x.rank), indices.shape)


def _scattered(x: Expr, axis: int, indices: Expr, source: Any, combine: str) -> Expr:
    """The source may be a number, or larger than the indices."""
    data, indices, source = with_axis(x), with_axis(indices), as_tensor(source, x.dtype)
    if source.rank:
        for other, size in enumerate(indices.shape):
            source = nn.sliced(source, other, 0, size)
    places = indexing.checked(_from_start(indices, data.shape[axis]), data.shape[axis])
    written = indexing.put_along(data, places, nn.stretched(source, indices), axis % data.rank, combine)
    return nn.reshaped(written, x.shape)


@op("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(x: Expr, axis: int, indices: Expr, source: Any, reduce: str = "replace") -> Expr:
    return _scattered(x, axis, indices, source, reduce.replace("multiply", "mul"))


@op("scatter_add")
def scatter_add(x: Expr, axis: int, indices: Expr, source: Expr) -> Expr:
    return _scattered(widened(x), axis, indices, source, "add")


@op("scatter_reduce.two")
def scatter_reduce(x: Expr, axis: int, indices: Expr, source: Expr, reduce: str, include_self: bool = True) -> Expr:
    function = {"sum": nn.add, "mean": nn.add, "prod": nn.mul, "amax": nn.maximum, "amin": nn.minimum}[reduce]
    x = widened(x)
    start = x if include_self else _scattered(x, axis, indices, nn.neutral(function, x.dtype), "replace")
    total = _scattered(start, axis, indices, source, function.name)
    if reduce != "mean":
        return total
    counts = _scattered(forms.full(x.shape, int(include_self), I64), axis, indices, 1, "add")
    counts = nn.cast(nn.maximum(counts, 1), x.dtype)
    return (total if dtypes.is_float(x.dtype) else total - forms.floor_mod(total, counts)) / counts


class _Indexed(NamedTuple):
    """An indexing by several tensors, restated as a gather of `places` along one `axis` of `data`."""

    data: Expr
    places: Expr
    axis: int
    perm: list[int]
    """The transposition that brought the indexed axes together."""


def _indexed(call: Call, x: Expr, given: Sequence[Expr | None]) -> _Indexed:
    """Merge the indexed axes of `x` into one. As in NumPy, it goes to the front unless they were adjacent."""
    indices: list[Expr | None] = []
    for index in given:
        if index is not None and index.dtype in (BOOL, U8):
            places = selection.coordinates_in(call, index)
            indices += [forms.item(places, 0, axis) for axis in range(index.rank)]
        else:
            indices.append(index)
    by_axis = {axis: index for axis, index in enumerate(indices) if index is not None}
    axes = list(by_axis)
    if len(axes) == 1:
        return _Indexed(x, by_axis[axes[0]], axes[0], list(range(x.rank)))
    are_adjacent = axes[-1] - axes[0] == len(axes) - 1
    first, others = axes[0] if are_adjacent else 0, [a for a in range(x.rank) if a not in axes]
    flat = indexing.flat_index([indexing.checked(by_axis[a], x.shape[a]) for a in axes], [x.shape[a] for a in axes])
    perm = [*others[:first], *axes, *others[first:]]
    return _Indexed(forms.merge_axes(nn.transposed(x, perm), first, first + len(axes)), flat, first, perm)


@op("index.Tensor _unsafe_index.Tensor", linear_in=1)
def index(call: Call, x: Expr, indices: Sequence[Expr | None]) -> Expr:
    """Indices that form a grid, as those of an interpolation do, are taken one axis at a time."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    count, first = len(given), min(given)
    is_grid = all(
        each.dtype == I64 and each.rank <= count and each.shape == (each.type.size, *[1] * (first + count - 1 - axis))
        for axis, each in given.items()
    )
    if not is_grid or max(given) != first + count - 1:
        return nn.gather(*_indexed(call, x, indices)[:3])
    for axis, each in reversed(given.items()):
        x = nn.gather(x, forms.merge_axes(each, 0, each.rank), axis)
    return x


@op("index_put _unsafe_index_put")
def index_put(call: Call, x: Expr, indices: Sequence[Expr | None], values: Expr, accumulate: bool) -> Expr:
    values, (mask, *others) = forms.cast(values, x.dtype), indices
    if mask is not None and mask.dtype == BOOL and not others and values.type.size == 1:
        mask, value = nn.reshaped(mask, mask.shape + (1,) * (x.rank - mask.rank)), forms.scalar(values)
        return nn.select(mask, x + value if accumulate else value, x)
    data, flat, axis, perm = _indexed(call, x, indices)
    shape = nn.gather(data, flat, axis).shape
    updates = nn.stretched(nn.reshaped(values, values.shape[max(values.rank - len(shape), 0) :]), shape)
    addition = "max" if x.dtype == BOOL else "add"
    written = nn.scatter(data, flat, updates, axis, addition if accumulate else "replace")
    return nn.transposed(nn.reshaped(written, [x.shape[each] for each in perm]), nn.inverse(perm))


@op("nonzero")
def nonzero(call: Call, x: Expr) -> Expr:
    return nn.transpose(selection.coordinates_in(call, x), [1, 0])


@op("masked_select")
def masked_select(call: Call, x: Expr, mask: Expr) -> Expr:
    shape = nn.broadcast_shapes(x.shape, mask.shape)
    places = selection.positions_in(call, nn.stretched(mask, shape))
    return nn.gather(forms.merge_axes(nn.stretched(x, shape), 0, len(shape)), places, 0)


@op("masked_scatter")
def masked_scatter(call: Call, x: Expr, mask: Expr, source: Expr) -> Expr:
    flags = forms.merge_axes(nn.stretched(mask, call.shape), 0, len(call.shape))
    supply = forms.pad_axis(forms.merge_axes(source, 0, source.rank), 0, 1, 0)
    taken = nn.gather(supply, nn.cumulative(nn.cast(flags, I64), 0), 0)
    return nn.select(mask, nn.reshaped(taken, call.shape), x)


@op("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    call: Call,
    table: Expr,
    indices: Expr,
    offsets: Expr,
    scales_gradients: bool,
    mode: int,
    is_sparse: bool,
    weights: Expr | None,
    includes_last: bool,
    padding: int,
) -> tuple[Expr]:
    """Only the first result is computed, since the others serve gradients.

    The last bag runs to the end of the indices, even if an included last offset says less. Only eager mode's fast
    kernel for sums stops at that offset, and a mean then still divides by the longer count.
    """
    (count,), (bags, width) = indices.shape, call.shape
    if offsets.shape != (0,):
        is_first_zero = nn.bit_or(nn.iota(offsets.shape[0]) > 0, nn.equal(offsets, 0))
        call.computed.require(is_first_zero, "the first offset must be 0")
    ones = forms.full(offsets.shape, 1, I64)
    starts = nn.scatter(forms.full([count + 1], 0, I64), _from_start(offsets, count + 1), ones, 0, "add")
    bag = nn.sliced(nn.cumulative(starts, 0), 0, 0, count) - 1
    spare = nn.dim_value(bags, I64)  # This bag takes what does not count, and is dropped below.
    counted = nn.select(nn.equal(forms.cast(indices, I64), padding), spare, nn.minimum(bag, bags - 1))
    read = [call.traced(0)] if weights is None else [call.traced(0), call.traced(6)]
    is_dense = all(example_of(each.stride(-1)) == 1 for each in read)
    is_fast = mode != _BAG_MAX and padding < 0 and table.dtype != dtypes.F64 and is_dense
    rows = widened(embedding(table, indices))
    rows = rows if weights is None else rows * forms.unsqueeze(widened(weights), 1)
    function = nn.maximum if mode == _BAG_MAX else nn.add
    start = forms.full([bags + 1, width], nn.neutral(function, rows.dtype), rows.dtype)
    ones = forms.full([count, 1], 1, rows.dtype)
    sizes = nn.scatter(forms.full([bags + 1, 1], 0, rows.dtype), counted, ones, 0, "add")
    totals = nn.scatter(start, bag if is_fast else counted, rows, 0, function.name)
    if mode != _BAG_SUM:  # an empty bag gives 0
        totals = nn.select(sizes > 0, totals / sizes if mode == _BAG_MEAN else totals, 0)
    return (nn.sliced(totals, 0, 0, bags),)
