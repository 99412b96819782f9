"""The forms that several families of ops are built from. Each leaves out an op that would do nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import DType
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, Operand

Dims: TypeAlias = Sequence[Dim]
Ints: TypeAlias = Sequence[int]
T = TypeVar("T")


def chosen(attribute: str, value: str, options: Mapping[str, T]) -> T:
    if value not in options:
        raise Error(f"{attribute} is {value!r}, expected one of {', '.join(options)}")
    return options[value]


def one_of(attribute: str, value: str, *options: str) -> None:
    chosen(attribute, value, dict.fromkeys(options))


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def axes_in(axes: Iterable[int], rank: int) -> list[int]:
    result = [axis_in(axis, rank) for axis in axes]
    nn.check(len(set(result)) == len(result), "an axis is repeated")
    return result


def cast(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype == dtype else nn.cast(x, dtype)


def transpose(x: Expr, perm: Sequence[int]) -> Expr:
    return x if list(perm) == list(range(x.rank)) else nn.transpose(x, perm)


def pad(x: Expr, value: Operand, low: Sequence[Dim], high: Sequence[Dim]) -> Expr:
    return x if all(amount == 0 for amount in (*low, *high)) else nn.pad(x, value, low, high)


def pad_axis(x: Expr, axis: int, low: Dim, high: Dim, value: Operand = 0) -> Expr:
    zeros = (0,) * x.rank
    return pad(x, value, nn.with_dim(zeros, axis, low), nn.with_dim(zeros, axis, high))


def flip(x: Expr, axis: int) -> Expr:
    return x if x.shape[axis] in (0, 1) else nn.slice_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def scalar(x: Expr) -> Expr:
    """Exporters often write a vector of one element where the specification says a scalar."""
    return nn.reshaped(x, ())


def squeeze(x: Expr, axes: Sequence[int]) -> Expr:
    return nn.reshaped(x, (dim for axis, dim in enumerate(x.shape) if axis not in axes))


def unsqueeze(x: Expr, axis: int) -> Expr:
    return nn.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def item(x: Expr, axis: int, index: Dim) -> Expr:
    """One position of an axis, without that axis."""
    return squeeze(nn.sliced(x, axis, index, 1), [axis])


def stack(parts: Sequence[Expr], axis: int) -> Expr:
    return nn.joined([unsqueeze(x, axis) for x in parts], axis)


def move_axis(x: Expr, source: int, target: int) -> Expr:
    perm = [axis for axis in range(x.rank) if axis != source]
    return transpose(x, [*perm[:target], source, *perm[target:]])


def merge_axes(x: Expr, start: int, stop: int) -> Expr:
    return nn.reshaped(x, (*x.shape[:start], dims.product(x.shape[start:stop]), *x.shape[stop:]))


def tiled(x: Expr, repeats: Dims) -> Expr:
    """NumPy's `tile`, with a count for each axis."""
    nn.check(len(repeats) == x.rank, f"it needs {x.rank} repeats, not {len(repeats)}")
    for axis, count in enumerate(repeats):
        if count != 1:
            copies = nn.broadcast(unsqueeze(x, axis), nn.with_dim(x.shape, axis, count, x.shape[axis]))
            x = merge_axes(copies, axis, axis + 2)
    return x


def along(vector: Expr, axis: int, rank: int) -> Expr:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    return nn.reshaped(vector, (vector.type.size, *[1] * (rank - axis - 1)))


def positions(size: Dim, axis: int, rank: int) -> Expr:
    return along(nn.iota(size), axis, rank)


def full(shape: Sequence[Dim], value: float, dtype: DType) -> Expr:
    return nn.stretched(nn.constant(value, dtype), shape)


def int64s(values: Iterable[int]) -> Expr:
    return nn.constant(np.array(list(values), dtypes.I64))


def floor_mod(a: Expr, b: Operand) -> Expr:
    """The remainder of integers, with the sign of the divisor."""
    rest, (_, divisor) = nn.rem(a, b), nn.lift(a, b)
    signs_differ = nn.bit_xor(nn.less(rest, 0), nn.less(divisor, 0))
    return nn.select(nn.bit_and(signs_differ, nn.bit_not(nn.equal(rest, 0))), rest + divisor, rest)


def optional(function: Callable[..., Expr], x: Expr | None, *arguments: object) -> Expr | None:
    """A function of an input that may be absent."""
    return None if x is None else function(x, *arguments)


def given_or(x: Expr | None, default: Expr) -> Expr:
    return default if x is None else x
