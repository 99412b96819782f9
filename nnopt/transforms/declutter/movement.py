"""Movements that do nothing vanish, and pairs of them merge."""

from operator import add

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.dialects import nn
from nnopt.dialects.nn import (
    Axes,
    Expr,
    broadcast,
    concat,
    constant,
    gather,
    joined,
    pad,
    reshape,
    reshaped,
    slice_axis,
    sliced,
    stretched,
    transpose,
    transposed,
)
from nnopt.rewrite import one_of, rule, variables
from nnopt.schedule.graphs import MOST_MERGED_PARTS

x, p, q, shape, axis, indices, fill, _ = variables("x p q shape axis indices fill _")
start, size, step, low, high, parts, before, after = variables("start size step low high parts before after")
inner_start, inner_step, inner_low, inner_high = variables("inner_start inner_step inner_low inner_high")
more, inner_axis, picks = variables("more inner_axis picks")
resize = one_of("f", nn.Reshape, nn.Broadcast, nn.Pad, nn.Concat)


def keeps_shape(x: Expr, result: Expr) -> bool:
    return x.shape == result.shape


@rule(resize(x, *_), when=keeps_shape)
def drop_idle_movement(x: Expr) -> Expr:
    return x


@rule(reshape(reshape(x, _), shape), shared=True)
def merge_reshapes(x: Expr, shape: Shape) -> Expr:
    return reshaped(x, shape)


@rule(transpose(transpose(x, p), q), shared=True)
def merge_transposes(x: Expr, p: Axes, q: Axes) -> Expr:
    return transposed(x, [p[i] for i in q])


def moves_only_unit_axes(x: Expr, p: Axes) -> bool:
    others = [axis for axis in p if x.shape[axis] != 1]
    return others == sorted(others)


@rule(transpose(x, p), when=moves_only_unit_axes)
def transpose_by_reshaping(x: Expr, result: Expr) -> Expr:
    return reshaped(x, result.shape)


@rule(broadcast(broadcast(x, _), shape), shared=True)
def merge_broadcasts(x: Expr, shape: Shape) -> Expr:
    return stretched(x, shape)


def takes_everything(x: Expr, axis: int, size: Dim, step: int) -> bool:
    return size == x.shape[axis] and (step == 1 or size in (0, 1))


@rule(slice_axis(x, axis, _, size, step), when=takes_everything)
def drop_slice(x: Expr) -> Expr:
    return x


@rule(slice_axis(slice_axis(x, axis, inner_start, _, inner_step), axis, start, size, step), shared=True)
def merge_slices(x: Expr, axis: int, inner_start: Dim, inner_step: int, start: Dim, size: Dim, step: int) -> Expr:
    return sliced(x, axis, inner_start + start * inner_step if size != 0 else 0, size, inner_step * step)


@rule(pad(pad(x, fill, inner_low, inner_high), fill, low, high))
def merge_pads(x: Expr, fill: Expr, inner_low: Shape, inner_high: Shape, low: Shape, high: Shape) -> Expr:
    return pad(x, fill, list(map(add, inner_low, low)), list(map(add, inner_high, high)))


def has_empty_part(parts: list[Expr], axis: int) -> bool:
    return len({part.shape[axis] == 0 for part in parts}) == 2


@rule(concat([*parts], axis), when=has_empty_part)
def drop_empty_parts(parts: list[Expr], axis: int) -> Expr:
    return joined([part for part in parts if part.shape[axis] != 0], axis)


def has_few_parts(before: list[Expr], parts: list[Expr], after: list[Expr]) -> bool:
    return len(before) + len(parts) + len(after) <= MOST_MERGED_PARTS


@rule(concat([*before, concat([*parts], axis), *after], axis), when=has_few_parts)
def merge_concats(before: list[Expr], parts: list[Expr], after: list[Expr], axis: int) -> Expr:
    return concat([*before, *parts, *after], axis)


def follow_each_other(start: Dim, size: Dim, step: int, inner_start: Dim) -> bool:
    return inner_start == start + size * step


@rule(
    concat(
        [*before, slice_axis(x, axis, start, size, step), slice_axis(x, axis, inner_start, more, step), *after], axis
    ),
    when=follow_each_other,
    shared=True,
)
def join_slices(
    before: list[Expr], x: Expr, axis: int, start: Dim, size: Dim, more: Dim, step: int, after: list[Expr]
) -> Expr:
    return joined([*before, sliced(x, axis, start, size + more, step), *after], axis)


def picks_among_indices(indices: Expr, axis: int, inner_axis: int) -> bool:
    return inner_axis <= axis < inner_axis + indices.rank


@rule(gather(gather(x, indices, inner_axis), picks, axis), when=picks_among_indices)
def merge_gathers(x: Expr, indices: Expr, inner_axis: int, picks: Expr, axis: int) -> Expr:
    return gather(x, gather(indices, picks, axis - inner_axis), inner_axis)


def stays_within_slice(indices: Array, start: Dim, size: Dim) -> bool:
    is_known = isinstance(start, int) and isinstance(size, int) and indices.size > 0
    return is_known and bool(-size <= int(indices.min()) and int(indices.max()) < size)  # type: ignore[operator]


@rule(gather(slice_axis(x, axis, start, size, step), constant(indices), axis), when=stays_within_slice)
def gather_from_whole(x: Expr, indices: Array, axis: int, start: int, size: int, step: int) -> Expr:
    return gather(x, constant(start + indices.astype(np.int64) % size * step), axis)


def is_run_within_axis(x: Expr, indices: Array, axis: int) -> bool:
    """An index out of range must stay an error of the call."""
    if indices.size == 0:
        return False
    first, last = int(indices.flat[0]), int(indices.flat[0]) + indices.size - 1
    inside = dims.is_usually_at_least(x.shape[axis], last + 1 if first >= 0 else -first) and (first >= 0 or last < 0)
    return inside and np.array_equal(indices.ravel(), np.arange(first, last + 1))


@rule(gather(x, constant(indices), axis), when=is_run_within_axis)
def gather_by_slicing(x: Expr, indices: Array, axis: int, result: Expr) -> Expr:
    first = int(indices.flat[0])
    return reshaped(sliced(x, axis, first if first >= 0 else x.shape[axis] + first, indices.size), result.shape)


MOVEMENT_RULES = [
    drop_idle_movement,
    merge_reshapes,
    merge_transposes,
    transpose_by_reshaping,
    merge_broadcasts,
    drop_slice,
    merge_slices,
    merge_pads,
    drop_empty_parts,
    merge_concats,
    join_slices,
    merge_gathers,
    gather_from_whole,
    gather_by_slicing,
]
