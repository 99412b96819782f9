"""Views, joins and paddings. The graph is functional, so a view is as good as a copy."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from nnopt.core.dtypes import I64
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.casts import converted
from nnopt.frontends.aten.registry import Call, Complex, as_tensor, axes_of, op, with_axis
from nnopt.frontends.aten.tensors import memory_order
from nnopt.frontends.common import forms, sizes, slicing
from nnopt.frontends.common.computed import Entry, scalar_of
from nnopt.frontends.common.forms import Ints

moving = partial(op, linear_in=1)

moving("alias clone detach lift_fresh_copy")(lambda x: x)
moving("_to_copy")(lambda call, x: as_tensor(x, call.dtype))
moving("prims.convert_element_type")(lambda call, x, dtype: as_tensor(x, call.dtype))
moving("permute")(lambda x, perm: nn.transposed(x, [axis % x.rank for axis in perm]))
moving("t")(lambda x: nn.transposed(x, range(x.rank)[::-1]))


@moving("view _unsafe_view squeeze squeeze.dim squeeze.dims unsqueeze")
def reshape(call: Call, x: Expr, *ignored: Any) -> Expr:
    return nn.reshaped(x, call.shape)


@op("view.dtype")
def reinterpret(call: Call, x: Expr, dtype: torch.dtype) -> Expr:
    if x.dtype.itemsize != call.dtype.itemsize:
        raise Unsupported("the two dtypes must have one width")
    return nn.bitcast(x, call.dtype)


@moving("expand")
def expand(call: Call, x: Expr, shape: Any, implicit: bool = False) -> Expr:
    return nn.stretched(x, call.shape)


@op("copy", linear_in=2)
def copy(call: Call, x: Expr, source: Expr, non_blocking: bool) -> Expr:
    source = converted(source, x.dtype)
    return nn.stretched(nn.reshaped(source, source.shape[max(source.rank - x.rank, 0) :]), x)


@moving("transpose.int")
def transpose(x: Expr, first: int, second: int) -> Expr:
    swap = {first % x.rank: second % x.rank, second % x.rank: first % x.rank} if x.rank else {}
    return nn.transposed(x, [swap.get(axis, axis) for axis in range(x.rank)])


@moving("flip")
def flip(x: Expr, axes: Ints) -> Expr:
    if not axes:
        return x
    for axis in axes_of(x, axes):
        x = forms.flip(x, axis)
    return x


@moving("repeat")
def repeat(call: Call, x: Expr, counts: Sequence[Entry]) -> Expr:
    x = nn.reshaped(x, (1,) * (len(counts) - x.rank) + x.shape)
    return forms.tiled(x, list(map(call.computed.size, counts)))


@moving("cat")
def cat(call: Call, parts: Sequence[Expr], axis: int) -> Expr:
    """An empty vector may stand among tensors of any rank."""
    kept = [forms.cast(x, call.dtype) for x in parts if x.shape != (0,)]
    return nn.joined(kept, axis % kept[0].rank) if kept else parts[0]


def _start(index: Entry | None, size: Dim) -> Entry:
    """Gives a slice's start, counted from the start of the axis. A negative `index` counts from its end."""
    if index is None:
        return 0
    if isinstance(index, Expr) or (sizes.is_computed(index, size) and not dims.is_at_least(index, 0)):
        position = scalar_of(index)
        return nn.clamp(nn.select(position < 0, position + size, position), 0, size)
    if sizes.at_least(index, 0, likely=not dims.is_at_least(0, index)):
        return index
    return index + size if sizes.at_least(index + size, 0) else 0


def _start_and_step(call: Call, x: Expr, axis: int, start: Entry | None, count: Dim, step: Entry) -> tuple[Dim, int]:
    """Gives the start and the step of a slice of `count` elements."""
    first = _start(start, x.shape[axis]) if count != 0 else 0
    return call.computed.size(first), sizes.number(call.computed.size(step))


@moving("slice.Tensor")
def slice_(call: Call, x: Expr, axis: int, start: Entry | None, end: Entry | None, step: Entry) -> Expr:
    axis %= x.rank
    if not call.symbols.has_values_for(call.result.shape[axis]):  # PyTorch could not tell its length
        return slicing.between(call, x, axis, 0 if start is None else start, 2**62 if end is None else end, step)
    first, stride = _start_and_step(call, x, axis, start, call.shape[axis], step)
    return nn.sliced(x, axis, first, call.shape[axis], stride)


@moving("select.int")
def select(x: Expr, axis: int, index: Entry) -> Expr:
    if isinstance(index, Expr):
        return nn.gather(x, index, axis % x.rank)
    return forms.item(x, axis % x.rank, index if sizes.at_least(index, 0) else index + x.shape[axis])


@moving("split_with_sizes split.Tensor")
def split(call: Call, x: Expr, lengths: Any, axis: int) -> list[Expr]:
    return slicing.pieces(x, axis % x.rank, [call.shape_of(part)[axis] for part in call.fx.meta["val"]])


@op("slice_scatter", linear_in=2)
def slice_scatter(call: Call, x: Expr, part: Expr, axis: int, start: Entry | None, end: Any, step: Entry) -> Expr:
    axis, part = axis % x.rank, converted(part, x.dtype)
    count = part.shape[axis]
    first, stride = _start_and_step(call, x, axis, start, count, step)
    if stride > 1:
        return nn.scatter(x, nn.iota(count) * stride + first, part, axis)
    pieces = (nn.sliced(x, axis, 0, first), part, nn.sliced(x, axis, first + count, x.shape[axis] - first - count))
    return nn.joined([piece for piece in pieces if piece.shape[axis] != 0] or [x], axis)


@op("select_scatter", linear_in=2)
def select_scatter(call: Call, x: Expr, part: Expr, axis: int, index: Entry) -> Expr:
    if isinstance(index, Expr):
        return nn.scatter(x, index, converted(part, x.dtype), axis % x.rank)
    return slice_scatter(call, x, forms.unsqueeze(part, axis % x.rank), axis, index, None, 1)


def _strided(call: Call, base: torch.Tensor, shape: Sequence[Entry], strides: Sequence[Entry], offset: Entry) -> Expr:
    """The positions of a view in the memory of its base, which must have no gaps."""
    own, order, step = call.shape_of(base), memory_order(base), dims.product([])
    for axis in reversed(order):
        if own[axis] != 1 and not sizes.same(call.symbols.size(base.stride(axis)), step):
            raise Unsupported("it looks into the memory of a tensor that has gaps")
        step *= own[axis]
    index = scalar_of(offset) - call.symbols.size(base.storage_offset())
    for axis, (size, stride) in enumerate(zip(shape, strides)):
        index = index + forms.positions(call.computed.size(size), axis, len(shape)) * scalar_of(stride)
    return nn.select(index < 0, nn.dim_value(step, I64), index)


@op("as_strided")
def as_strided(call: Call, x: Expr, shape: Sequence[Entry], strides: Sequence[Entry], offset: Entry | None) -> Expr:
    base: Any = call.fx.args[0]
    while getattr(base.target, "is_view", False):
        base = base.args[0]
    traced, data = base.meta["val"], call.values[base]
    if not isinstance(data, Expr) or data.dtype != x.dtype:
        raise Unsupported("it looks into the memory of a tensor of another dtype")
    index = _strided(call, traced, shape, strides, call.symbols.size(call.result.storage_offset()))
    return nn.gather(forms.merge_axes(nn.transposed(data, memory_order(traced)), 0, data.rank), index, 0)


@op("as_strided_scatter")
def as_strided_scatter(
    call: Call, x: Expr, part: Expr, shape: Sequence[Entry], strides: Sequence[Entry], offset: Entry | None
) -> Expr:
    traced = call.traced(0)
    if offset is None:
        offset = call.symbols.size(traced.storage_offset())
    index, order = _strided(call, traced, shape, strides, offset), memory_order(traced)
    stored = nn.transposed(x, order)
    written = nn.scatter(forms.merge_axes(stored, 0, x.rank), index, part, 0)
    return nn.transposed(nn.reshaped(written, stored.shape), nn.inverse(order))


@moving("resize")
def resize(call: Call, x: Expr, shape: Any) -> Expr:
    flat, size = forms.merge_axes(x, 0, x.rank), dims.product(call.shape)
    kept = sizes.at_most(size, x.type.size)
    return nn.reshaped(forms.pad_axis(nn.sliced(flat, 0, 0, kept), 0, 0, size - kept), call.shape)


@moving("unfold")
def unfold(call: Call, x: Expr, axis: int, size: Dim, step: Dim) -> Expr:
    x = with_axis(x)
    axis %= x.rank
    windows = nn.gather(x, forms.positions((x.shape[axis] - size) // step + 1, 0, 2) * step + nn.iota(size), axis)
    return nn.reshaped(forms.move_axis(windows, axis + 1, x.rank), call.shape)


def _diagonal(x: Expr, offset: int, first: int, second: int, count: Dim) -> tuple[list[int], Expr, Expr]:
    """Move the two axes to the end and merge them, so that a diagonal is a gather along one axis.

    The results are the transposition that was used, the merged tensor, and the diagonal's positions in its last axis.
    """
    pair = [first % x.rank, second % x.rank]
    order, width = [*(axis for axis in range(x.rank) if axis not in pair), *pair], x.shape[second]
    index = nn.iota(count) * (width + 1) + (offset if offset >= 0 else -offset * width)
    return order, forms.merge_axes(nn.transposed(x, order), x.rank - 2, x.rank), index


@moving("diagonal")
def diagonal(call: Call, x: Expr, offset: int, first: int, second: int) -> Expr:
    return nn.gather(*_diagonal(x, offset, first, second, call.shape[-1])[1:], x.rank - 2)


@op("diagonal_scatter", linear_in=2)
def diagonal_scatter(x: Expr, part: Expr, offset: int, first: int, second: int) -> Expr:
    order, merged, index = _diagonal(x, offset, first, second, part.shape[-1])
    written = nn.scatter(merged, index, converted(part, x.dtype), x.rank - 2)
    return nn.transposed(nn.reshaped(written, [x.shape[axis] for axis in order]), nn.inverse(order))


def _padded(call: Call, x: Expr, amounts: Sequence[Entry], value: Any = 0, mode: str = "constant") -> Expr:
    """The amounts are in pairs, from the last axis backwards."""
    by_axis = dict(zip(reversed(range(x.rank)), zip(amounts[::2], amounts[1::2])))
    return slicing.padded(call, x, by_axis, mode, as_tensor(value, x.dtype))


@op("constant_pad_nd", takes_complex=True)
def pad(call: Call, x: Expr | Complex, amounts: Sequence[Entry], value: Any) -> Expr | Complex:
    if isinstance(x, Expr):
        return _padded(call, x, amounts, value)
    return Complex(*(_padded(call, part, amounts, fill) for part, fill in zip(x, (value.real, value.imag))))


def _padded_from_itself(call: Call, x: Expr, amounts: Sequence[Entry], mode: str) -> Expr:
    """A negative amount crops, but only after the other side has been padded from the whole axis."""
    crops = [not isinstance(n, Expr) and not sizes.is_computed(n) and not sizes.at_least(n, 0) for n in amounts]
    x = _padded(call, x, [0 if is_crop else n for n, is_crop in zip(amounts, crops)], mode=mode)
    return _padded(call, x, [n if is_crop else 0 for n, is_crop in zip(amounts, crops)]) if any(crops) else x


for _kind, _mode in ("reflection", "reflect"), ("replication", "edge"):
    _names = " ".join(f"{_kind}_pad{rank}d" for rank in (1, 2, 3))
    moving(_names)(lambda call, x, amounts, mode=_mode: _padded_from_itself(call, x, amounts, mode))
