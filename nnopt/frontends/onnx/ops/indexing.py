"""Gathers and scatters. All become a gather or a scatter along one axis, of a tensor whose indexed axes are merged."""

from nnopt.core import dtypes
from nnopt.core.errors import Error
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.indexing import checked, flat_index, put_along, scattered, take_along
from nnopt.frontends.onnx.registry import Naturals, op


def _tuple_index(data: Expr, indices: Expr, batch: int) -> tuple[Expr, Expr]:
    """The data with its indexed axes merged, and the positions there of the tuples in the last axis of `indices`."""
    depth, last = sizes.number(indices.shape[-1]), indices.rank - 1
    if batch + depth > data.rank or not 0 <= batch <= last:
        raise Error(f"tuples of {depth} indices do not fit {data.rank} axes after {batch} batch axes")
    for size, used in zip(data.shape[:batch], indices.shape):
        require_equal(size, used, "the batch dimensions {0} and {1} differ")
    parts = [forms.positions(size, axis, last) for axis, size in enumerate(data.shape[:batch])]
    parts += [checked(forms.item(indices, last, i), data.shape[batch + i]) for i in range(depth)]
    flat = flat_index(parts, data.shape[: len(parts)]) if parts else nn.constant(0, dtypes.I64)
    return forms.merge_axes(data, 0, len(parts)), nn.stretched(flat, indices.shape[:-1])


@op("Gather", moves=True)
def gather(data: Expr, indices: Expr, *, axis: int) -> Expr:
    """A guard that an open axis has a first or a last element lets the gather of that become a slice."""
    axis = forms.axis_in(axis, data.rank)
    size, array = data.shape[axis], indices.array
    takes_an_end = array is not None and array.size == 1 and array.item() in (0, -1)
    if takes_an_end and sizes.may_guess() and not sizes.is_computed(size):
        sizes.at_least(size, 1)
    return nn.gather(data, indices, axis)


@op("GatherElements", moves=True)
def gather_elements(data: Expr, indices: Expr, *, axis: int) -> Expr:
    axis = forms.axis_in(axis, data.rank)
    return take_along(data, checked(indices, data.shape[axis]), axis)


@op("GatherND", moves=True)
def gather_nd(data: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    return nn.gather(*_tuple_index(data, indices, batch_dims), 0)


def _combine(reduction: str) -> str:
    forms.one_of("reduction", reduction, "none", "add", "mul", "min", "max", "mean")
    return "replace" if reduction == "none" else reduction


@op("ScatterElements", "Scatter")
def scatter_elements(data: Expr, indices: Expr, updates: Expr, *, axis: int, reduction: str = "none") -> Expr:
    axis = forms.axis_in(axis, data.rank)
    return put_along(data, checked(indices, data.shape[axis]), updates, axis, _combine(reduction))


@op("ScatterND")
def scatter_nd(data: Expr, indices: Expr, updates: Expr, *, reduction: str = "none") -> Expr:
    return nn.reshaped(scattered(*_tuple_index(data, indices, 0), updates, _combine(reduction)), data.shape)


@op("TensorScatter")
def tensor_scatter(cache: Expr, update: Expr, starts: Naturals | None = None, *, axis: int, mode: str) -> Expr:
    forms.one_of("mode", mode, "linear", "circular")
    axis = forms.axis_in(axis, cache.rank)
    nn.check(axis > 0, "the axis cannot be the batch's")
    rank, size = axis + 1, cache.shape[axis]
    steps = nn.iota(update.shape[axis])
    steps = steps if starts is None else steps + forms.along(forms.cast(starts, dtypes.I64), 0, rank)
    parts = [forms.positions(dim, other, rank) for other, dim in enumerate(cache.shape[:axis])]
    parts.append(forms.floor_mod(steps, size) if mode == "circular" else checked(steps, size))
    index = flat_index(parts, cache.shape[:rank])
    return nn.reshaped(nn.scatter(forms.merge_axes(cache, 0, rank), index, update, 0), cache.shape)


def reversed_up_to(x: Expr, lengths: Expr) -> Expr:
    """Reverse the first `lengths[b]` steps of each sequence in `[time, batch, ...]`."""
    time, batch = x.shape[:2]
    steps, lengths = forms.positions(time, 0, 2), forms.cast(lengths, dtypes.I64)
    source = nn.select(nn.less(steps, lengths), lengths - 1 - steps, steps)
    return nn.gather(forms.merge_axes(x, 0, 2), source * batch + nn.iota(batch), 0)


@op("ReverseSequence")
def reverse_sequence(x: Expr, lengths: Naturals, *, batch_axis: int, time_axis: int) -> Expr:
    nn.check({batch_axis, time_axis} == {0, 1}, "the batch and time axes must be 0 and 1")
    return forms.move_axis(reversed_up_to(forms.move_axis(x, time_axis, 0), lengths), 0, time_axis)
