"""Slices, gathers and scatters at positions that come from data.

No index is an error in StableHLO. A read or a slice is moved until it fits, and a scatter drops what falls outside.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from nnopt.core import dtypes
from nnopt.core.dtypes import I64
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_at_least, require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.computed import Entry, scalar_of
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.common.indexing import flat_index
from nnopt.frontends.stablehlo.formulas import Formula
from nnopt.frontends.stablehlo.ops.movement import check_axes, check_lengths
from nnopt.frontends.stablehlo.ops.reduction import check_same_shape
from nnopt.frontends.stablehlo.registry import op
from nnopt.frontends.stablehlo.steps import stride_of
from nnopt.frontends.stablehlo.walker import Node

_FAR = 1 << 61
"""An index beyond this is outside every tensor, and adding a position in a window to it cannot overflow."""


def _as_int64(index: Expr) -> Expr:
    nn.check(dtypes.is_integer(index.dtype), "its indices must be integers")
    if index.dtype.itemsize < 8:
        return nn.cast(index, I64)
    return forms.cast(nn.clamp(index, 0 if index.dtype.kind == "u" else -_FAR, _FAR), I64)


def _clamped_start(node: Node, start: Entry, size: Dim, length: Dim) -> Entry:
    """Where a slice of `length` elements starts once it has been moved into an axis of `size`."""
    require_at_least(size, length, "a slice of {1} elements does not fit an axis of {0}")
    if size == length:
        return 0
    if isinstance(start, Expr):
        nn.check(start.rank == 0 and dtypes.is_integer(start.dtype), "its indices must be integer scalars")
        stride = stride_of(node.known, start)
        if stride is not None and stride.step is not None and stride.lies_in(0, size - length):
            return stride.value
        value = node.known.certain(start)
        if value is None:
            return nn.clamp(_as_int64(start), 0, size - length)
        start = value.item()
    return dims.minimum(dims.maximum(start, 0), size - length)


def _window_at(x: Expr, axis: int, start: Entry, length: Dim, step: int = 1) -> Expr:
    if not isinstance(start, Expr):
        return nn.sliced(x, axis, start, length, step)
    if length == 1:
        return forms.unsqueeze(nn.gather(x, start, axis), axis)
    return nn.gather(x, (nn.iota(length) if step == 1 else nn.iota(length) * step) + start, axis)


@op("dynamic_slice")
def dynamic_slice(node: Node, x: Expr, *starts: Expr, slice_sizes: Ints) -> Expr:
    check_lengths(x.rank, starts, slice_sizes)
    for axis, (start, length) in enumerate(zip(starts, slice_sizes)):
        x = _window_at(x, axis, _clamped_start(node, start, x.shape[axis], length), length)
    return x


@op("real_dynamic_slice")
def real_dynamic_slice(node: Node, x: Expr, starts: Expr, limits: Expr, strides: Expr) -> Expr:
    """JAX gives the limits as the starts plus the lengths, so the lengths are known even where the starts are data."""
    nn.check(starts.type == limits.type and starts.shape == (x.rank,), "it needs a start and a limit for each axis")
    if limits.operator is nn.add and starts in limits.operands:
        first, second = limits.operands
        lengths = second if first is starts else first
    else:
        lengths = limits - starts
    spans = node.sizes_in(nn.stretched(lengths, starts), x.rank)
    steps = sizes.numbers(node.sizes_in(strides, x.rank))
    nn.check(min(steps, default=1) > 0, "its strides must be positive")
    for axis, (start, span, step) in enumerate(zip(node.computed.entries(starts), spans, steps)):
        x = _window_at(x, axis, _clamped_start(node, start, x.shape[axis], span), dims.ceil_div(span, step), step)
    return x


class _Merged(NamedTuple):
    """A tensor in which some axes have become one, in the place of the first, so that one index serves them all."""

    data: Expr
    axis: int
    order: list[int]
    shape: Dims

    @staticmethod
    def of(x: Expr, axes: Ints) -> "_Merged":
        first = min(axes, default=0)
        order = [*range(first), *axes, *(axis for axis in range(first, x.rank) if axis not in axes)]
        turned = forms.transpose(x, order)
        return _Merged(forms.merge_axes(turned, first, first + len(axes)), first, order, turned.shape)

    def restored(self, data: Expr) -> Expr:
        return forms.transpose(nn.reshaped(data, self.shape), nn.inverse(self.order))


@op("dynamic_update_slice")
def dynamic_update_slice(node: Node, x: Expr, update: Expr, *starts: Expr) -> Expr:
    check_lengths(x.rank, starts, update.shape)
    nn.check(x.dtype == update.dtype, "its operands differ in type")
    begins = [_clamped_start(node, *each) for each in zip(starts, x.shape, update.shape)]
    axes = [axis for axis in range(x.rank) if x.shape[axis] != update.shape[axis]]
    if not axes:
        return update
    parts = [forms.positions(update.shape[a], i, len(axes)) + scalar_of(begins[a]) for i, a in enumerate(axes)]
    merged, index = _Merged.of(x, axes), flat_index(parts, [x.shape[axis] for axis in axes])
    return merged.restored(nn.scatter(merged.data, index, forms.transpose(update, merged.order), merged.axis))


@dataclass
class _Windows:
    """The windows that a gather reads or a scatter writes, one for each position in a batch of start indices.

    An axis of the operand is *picked* unless every window covers all of it. The picked axes are merged, and indexed by
    a tensor with the axes of the batch and then those of the window in each picked axis that the window keeps.
    """

    shape: Dims
    """The shape of the operand."""
    lengths: Dims
    """The length of a window along each axis of the operand."""
    dropped: Ints
    """The axes of the operand that a window does not have."""
    batch: Dims
    starts: dict[int, Expr]
    """For some axes of the operand, where each window starts. Each broadcasts to the shape of the batch."""
    places: Ints
    """Which axes of the tensor of all windows belong to a window. Its other axes are those of the batch."""

    @property
    def picked(self) -> list[int]:
        return [
            a for a, size in enumerate(self.shape) if a in self.starts or a in self.dropped or self.lengths[a] != size
        ]

    def positions(self) -> dict[int, Expr]:
        """For each picked axis, the position in it of each element of each window."""
        spanned = [axis for axis in self.picked if axis not in self.dropped]
        positions = {}
        for axis in self.picked:
            terms = [forms.positions(self.lengths[axis], spanned.index(axis), len(spanned))] if axis in spanned else []
            if (start := self.starts.get(axis)) is not None:
                terms.append(nn.reshaped(start, (*start.shape, *[1] * len(spanned))))
            positions[axis] = reduce(nn.add, terms) if terms else nn.constant(0, I64)
        return positions

    def flat(self, positions: Mapping[int, Expr]) -> Expr:
        index = flat_index([nn.constant(0, I64)] if not positions else list(positions.values()), self._picked_sizes)
        return nn.stretched(index, (*self.batch, *(self.lengths[a] for a in self.picked if a not in self.dropped)))

    @property
    def _picked_sizes(self) -> Dims:
        return [self.shape[axis] for axis in self.picked] or [1]

    def layout(self, merged: _Merged) -> list[int]:
        """For each axis of what `nn` gathers or scatters, the axis that StableHLO gives it."""
        kept = [axis for axis in range(len(self.shape)) if axis not in self.dropped]
        own = [self.places[kept.index(axis)] for axis in merged.order if axis in kept]
        of_batch = [axis for axis in range(len(kept) + len(self.batch)) if axis not in self.places]
        return [*own[: merged.axis], *of_batch, *own[merged.axis :]]


def _starts(indices: Expr, vector_axis: int, targets: Ints, rank: int) -> tuple[Dims, dict[int, Expr]]:
    """The shape of the batch, and the component of the indices for each of the operand's axes in `targets`."""
    check_axes(targets, rank)
    check_axes([vector_axis], indices.rank + 1)
    indices = forms.unsqueeze(indices, vector_axis) if vector_axis == indices.rank else indices
    require_equal(indices.shape[vector_axis], len(targets), "an index has {0} components for {1} axes")
    starts = {axis: _as_int64(forms.item(indices, vector_axis, i)) for i, axis in enumerate(targets)}
    return nn.with_dim(indices.shape, vector_axis), starts


def _batch_positions(shape: Dims, batch: Dims, own: Ints, partners: Ints, vector_axis: int) -> dict[int, Expr]:
    """Along a batching axis of the operand, each window lies at its own position in the batch."""
    check_lengths(len(own), partners)
    nn.check(vector_axis not in partners, "the axis of the index vectors cannot be a batching axis")
    places = [partner - 1 if partner > vector_axis else partner for partner in partners]
    check_axes(places, len(batch))
    for axis, place in zip(own, places):
        require_equal(shape[axis], batch[place], "the operand has a batch of {0}, and the indices one of {1}")
    return {axis: forms.positions(batch[place], place, len(batch)) for axis, place in zip(own, places)}


def _check_places(places: Ints, count: int, batch: Dims) -> None:
    check_lengths(count, places)
    check_axes(places, count + len(batch))
    nn.check(list(places) == sorted(places), "the axes of its windows must be in order")


@op("gather", ignoring=["indices_are_sorted"])
@op("dynamic_gather", ignoring=["indices_are_sorted"])
def gather(
    node: Node,
    x: Expr,
    indices: Expr,
    *computed_sizes: Expr,
    slice_sizes: Ints = (),
    offset_dims: Ints = (),
    collapsed_slice_dims: Ints = (),
    operand_batching_dims: Ints = (),
    start_indices_batching_dims: Ints = (),
    start_index_map: Ints = (),
    index_vector_dim: int = 0,
) -> Expr:
    nn.check(len(computed_sizes) == (node.op.name == "stablehlo.dynamic_gather"), "its operands do not fit it")
    lengths: Dims = node.sizes_in(computed_sizes[0], x.rank) if computed_sizes else slice_sizes
    dropped = [*collapsed_slice_dims, *operand_batching_dims]
    check_lengths(x.rank, lengths)
    check_axes(dropped, x.rank)
    check_axes([*start_index_map, *operand_batching_dims], x.rank)
    if any(lengths[axis] != 1 for axis in dropped):
        raise Unsupported("a slice must have one element along each axis that it drops")
    batch, given = _starts(indices, index_vector_dim, start_index_map, x.rank)
    _check_places(offset_dims, x.rank - len(dropped), batch)
    starts = _batch_positions(x.shape, batch, operand_batching_dims, start_indices_batching_dims, index_vector_dim)
    for axis, length in enumerate(lengths):
        if axis in operand_batching_dims:
            continue
        if axis in given and batch and x.shape[axis] != length:
            require_at_least(x.shape[axis], length, "a slice of {1} elements does not fit an axis of {0}")
            starts[axis] = nn.clamp(given[axis], 0, x.shape[axis] - length)
        else:  # All windows share this part of the axis.
            x = _window_at(x, axis, _clamped_start(node, given.get(axis, 0), x.shape[axis], length), length)
    windows = _Windows(x.shape, lengths, dropped, batch, starts, offset_dims)
    merged = _Merged.of(x, windows.picked)
    if starts or batch:
        found = nn.gather(merged.data, windows.flat(windows.positions()), merged.axis)
    else:
        found = forms.squeeze(merged.data, [merged.axis])
    return forms.transpose(found, nn.inverse(windows.layout(merged)))


def _scattered(
    formula: Formula, tensors: Sequence[Expr], index: Expr, updates: Sequence[Expr], axis: int, is_unique: bool
) -> list[Expr]:
    """Applies a region, which takes the old elements and then the updates, at each index in turn."""
    count, results = len(tensors), []
    for position, (x, update, result) in enumerate(zip(tensors, updates, formula.results)):
        old, new = formula.arguments[position::count]
        if result is new:
            results.append(nn.scatter(x, index, update, axis))
        elif result.operator is nn.sub and result.operands == (old, new):
            results.append(nn.scatter(x, index, -update, axis, "add"))
        elif (function := formula.combiner(position)) is not None and function.name in nn.COMBINERS:
            results.append(nn.scatter(x, index, update, axis, function.name))
    if len(results) == count:
        return results
    if not is_unique:
        raise Unsupported("unless its indices are unique, it can only set, add, subtract, multiply, or keep an extreme")
    combined = formula(*(nn.gather(x, index, axis) for x in tensors), *updates)
    return [nn.scatter(x, index, update, axis) for x, update in zip(tensors, combined)]


def _is_inside(node: Node, position: Expr, size: Dim) -> bool:
    """Whether all of a small tensor of positions is known to lie in an axis."""
    value = node.known.certain(position) if position.type.is_static else None
    if value is None or value.dtype == object:
        return False
    return value.size == 0 or (value.min() >= 0 and dims.is_at_least(size - 1, int(value.max())))


@op("scatter", regions=1, ignoring=["indices_are_sorted"])
def scatter(
    node: Node,
    *operands: Expr,
    update_window_dims: Ints = (),
    inserted_window_dims: Ints = (),
    input_batching_dims: Ints = (),
    scatter_indices_batching_dims: Ints = (),
    scatter_dims_to_operand_dims: Ints = (),
    index_vector_dim: int = 0,
    unique_indices: bool = False,
) -> list[Expr]:
    """Each element that falls outside goes to one spare position, which is cut off afterwards."""
    count = len(operands) // 2
    nn.check(count > 0 and len(operands) == 2 * count + 1, "it takes tensors, indices, and an update for each tensor")
    formula = node.formula(2 * count, count)
    tensors, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    if [x.dtype for x in formula.arguments] != [x.dtype for x in (*tensors, *updates)]:
        raise Unsupported("its region must take the types of its operands")
    check_same_shape(tensors)
    check_same_shape(updates)
    shape, dropped = tensors[0].shape, [*inserted_window_dims, *input_batching_dims]
    check_axes(dropped, len(shape))
    check_axes([*scatter_dims_to_operand_dims, *input_batching_dims], len(shape))
    batch, given = _starts(indices, index_vector_dim, scatter_dims_to_operand_dims, len(shape))
    _check_places(update_window_dims, len(shape) - len(dropped), batch)
    nn.check(updates[0].rank == len(update_window_dims) + len(batch), "its updates do not fit its indices")
    spans = iter(updates[0].shape[axis] for axis in update_window_dims)
    lengths = [1 if axis in dropped else next(spans) for axis in range(len(shape))]
    if 0 in (*shape, *updates[0].shape):
        return list(tensors)
    for size, length in zip(shape, lengths):
        require_at_least(size, length, "a window of {1} elements does not fit an axis of {0}")
    own = _batch_positions(shape, batch, input_batching_dims, scatter_indices_batching_dims, index_vector_dim)
    windows = _Windows(shape, lengths, dropped, batch, given | own, update_window_dims)
    positions, merged = windows.positions(), [_Merged.of(x, windows.picked) for x in tensors]
    index, axis = windows.flat(positions), merged[0].axis
    size = merged[0].data.shape[axis]
    doubtful = [a for a in given if not _is_inside(node, positions[a], shape[a])]
    for a in doubtful:
        index = nn.select(nn.bit_and(positions[a] >= 0, positions[a] < shape[a]), index, size)
    roomy = [forms.pad_axis(each.data, axis, 0, 1 if doubtful else 0) for each in merged]
    turned = [forms.transpose(update, windows.layout(merged[0])) for update in updates]
    results = _scattered(formula, roomy, index, turned, axis, unique_indices)
    return [each.restored(nn.sliced(result, axis, 0, size)) for each, result in zip(merged, results)]
