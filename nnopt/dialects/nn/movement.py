"""Ops that move elements without changing them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nnopt.core.dtypes import I64, Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, evaluate, static
from nnopt.core.shapes.guards import require_at_least, require_equal
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.axes import (
    Axes,
    AxisMap,
    broadcast_axes,
    check,
    check_axes,
    check_same_dtype,
    check_shape,
    with_dim,
)
from nnopt.dialects.nn.operator import Apply, Expr, Operand, Operator, Var, apply, plain


@dataclass(frozen=True)
class Reshape(Operator):
    name = "reshape"
    takes_narrow = True
    shape: tuple[Dim, ...]

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        check_shape(self.shape)
        require_equal(x.size, dims.product(self.shape), "{0} elements cannot take a shape of {1} elements")
        return Type(self.shape, x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].reshape(static(self.shape))

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        """An axis survives if it has the same size and as many elements before it."""
        (x,) = operands
        old = {(dims.product(x.shape[:axis]), dim): axis for axis, dim in enumerate(x.shape)}
        new = {axis: (dims.product(result.shape[:axis]), dim) for axis, dim in enumerate(result.shape)}
        return {axis: (old[key],) for axis, key in new.items() if key in old and key[1] != 1 and x.size != 0}


@dataclass(frozen=True)
class Transpose(Operator):
    """Axis i of the result is axis perm[i] of the operand."""

    name = "transpose"
    takes_narrow = True
    perm: Axes

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        check(sorted(self.perm) == list(range(x.rank)), f"{list(self.perm)} is not a permutation of {x.rank} axes")
        return Type(tuple(x.shape[axis] for axis in self.perm), x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].transpose(self.perm)

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return {axis: (source,) for axis, source in enumerate(self.perm)}


@dataclass(frozen=True)
class Broadcast(Operator):
    name = "broadcast"
    takes_narrow = True
    shape: tuple[Dim, ...]

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        check(x.rank <= len(self.shape), "a broadcast cannot drop axes")
        check_shape(self.shape)
        for old, new in zip(reversed(x.shape), reversed(self.shape)):
            if old != 1:
                require_equal(old, new, "a dimension of {0} cannot be broadcast to {1}")
        return Type(self.shape, x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], static(self.shape))

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return broadcast_axes(result, operands)

    def permuted(self, perm: Axes) -> Self:
        return type(self)(tuple(self.shape[axis] for axis in perm))


@dataclass(frozen=True)
class Slice(Operator):
    """`size` elements of one axis, from `start`, `step` apart. The step may be negative."""

    name = "slice"
    takes_narrow = True
    axis: int
    start: Dim
    size: Dim
    step: int = 1

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        check_axes([self.axis], x.rank)
        check(self.step != 0, "the step is 0")
        check_shape((self.size,))
        if self.size != 0:
            ends = (self.start, self.start + (self.size - 1) * self.step)
            low, high = ends if self.step > 0 else reversed(ends)
            require_at_least(low, 0, "the slice reaches position {0}")
            require_at_least(x.shape[self.axis] - 1, high, "the slice reaches position {1}, past the last, {0}")
        return Type(with_dim(x.shape, self.axis, self.size), x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        start, size = static((self.start, self.size))
        before = (slice(None),) * self.axis
        return operands[0][(*before, slice(start, None, self.step))][(*before, slice(size))]

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return broadcast_axes(result, operands, skip=[self.axis])

    def permuted(self, perm: Axes) -> Self:
        return type(self)(perm.index(self.axis), self.start, self.size, self.step)


@dataclass(frozen=True)
class Concat(Operator):
    name = "concat"
    takes_narrow = True
    arity = None
    axis: int

    def infer(self, *operands: Type) -> Type:
        check(operands, "there is nothing to join")
        check_same_dtype(*operands)
        check_axes([self.axis], operands[0].rank)
        shape = operands[0].shape
        for x in operands[1:]:
            check(x.rank == len(shape), "the operands' ranks differ")
            shape = tuple(
                a + b if axis == self.axis else require_equal(a, b, "dimensions {0} and {1} differ")
                for axis, (a, b) in enumerate(zip(shape, x.shape))
            )
        return Type(shape, operands[0].dtype)

    def evaluate(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return broadcast_axes(result, operands, skip=[self.axis])

    def permuted(self, perm: Axes) -> Self:
        return type(self)(perm.index(self.axis))


@dataclass(frozen=True)
class Pad(Operator):
    """Surrounds the first operand with the second, a scalar."""

    name = "pad"
    takes_narrow = True
    arity = 2
    low: tuple[Dim, ...]
    high: tuple[Dim, ...]

    def infer(self, *operands: Type) -> Type:
        x, value = operands
        check_same_dtype(x, value)
        check(value.rank == 0, "the padding value must be a scalar")
        check(len(self.low) == len(self.high) == x.rank, "low and high need one entry per axis")
        check_shape(self.low + self.high)
        return Type(tuple(a + dim + b for a, dim, b in zip(self.low, x.shape, self.high)), x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        x, value = operands
        low, high = static(self.low), static(self.high)
        result = np.full([a + dim + b for a, dim, b in zip(low, x.shape, high)], value, x.dtype)
        result[tuple(slice(a, a + dim) for a, dim in zip(low, x.shape))] = x
        return result

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return {axis: (axis, None) for axis in range(result.rank) if self.low[axis] == 0 and self.high[axis] == 0}

    def permuted(self, perm: Axes) -> Self:
        return type(self)(tuple(self.low[axis] for axis in perm), tuple(self.high[axis] for axis in perm))


@dataclass(frozen=True)
class Iota(Operator):
    """0, 1, ..., size - 1."""

    name = "iota"
    arity = 0
    size: Dim

    def infer(self, *operands: Type) -> Type:
        check_shape((self.size,))
        return Type((self.size,), I64)

    def evaluate(self, *operands: Array) -> Array:
        return np.arange(evaluate(self.size, {}))


def reshape(x: Expr, shape: Sequence[Dim]) -> Expr:
    return Apply(Reshape(plain(shape)), [x])


def transpose(x: Expr, perm: Sequence[int]) -> Expr:
    return Apply(Transpose(plain(perm)), [x])


def broadcast(x: Expr, shape: Sequence[Dim]) -> Expr:
    return Apply(Broadcast(plain(shape)), [x])


def slice_axis(x: Expr, axis: int, start: Dim, size: Dim, step: int = 1) -> Expr:
    return Apply(Slice(*plain([axis, start, size, step])), [x])


def concat(parts: Sequence[Expr], axis: int) -> Expr:
    """In a pattern, one variable may stand for all the parts."""
    return Apply(Concat(plain(axis)), [parts] if isinstance(parts, Var) else parts)


def pad(x: Expr, value: Operand, low: Sequence[Dim], high: Sequence[Dim]) -> Expr:
    return apply(Pad(plain(low), plain(high)), x, value)


def iota(size: Dim) -> Expr:
    return Apply(Iota(plain(size)), [])
