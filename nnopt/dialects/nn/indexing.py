"""Ops whose positions come from data. A negative index counts from the end; one out of range is an error."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnopt.core.dtypes import I32, I64, Array, is_float, is_integer, is_narrow, working
from nnopt.core.errors import Error
from nnopt.core.shapes.dims import Dim, evaluate
from nnopt.core.shapes.guards import require_at_least, require_equal
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.axes import AxisMap, broadcast_axes, check, check_axes, check_same_dtype, with_dim
from nnopt.dialects.nn.elementwise import add, bit_xor, bitcast, cast, is_nan, less, maximum, minimum, mul, select
from nnopt.dialects.nn.operator import Apply, Expr, Operand, Operator, lift, plain

COMBINERS = {function.name: function for function in (add, mul, minimum, maximum)}


def _checked(indices: Array, size: int) -> Array:
    if indices.size and not -size <= int(indices.min()) <= int(indices.max()) < size:
        culprit = next(index for index in indices.ravel().tolist() if not -size <= index < size)
        raise Error(f"the index {culprit} is out of range for an axis of {size}")
    return indices.astype(np.int64)


@dataclass(frozen=True)
class Gather(Operator):
    """NumPy's `take`: the indices' axes stand in for `axis`."""

    name = "gather"
    takes_narrow = True
    arity = 2
    rereads = True
    axis: int

    def infer(self, *operands: Type) -> Type:
        data, indices = operands
        check_axes([self.axis], data.rank)
        check(is_integer(indices.dtype), "the indices must be integers")
        return Type(with_dim(data.shape, self.axis, *indices.shape), data.dtype)

    def evaluate(self, *operands: Array) -> Array:
        data, indices = operands
        shape = (*data.shape[: self.axis], *indices.shape, *data.shape[self.axis + 1 :])
        if 0 in shape:
            return np.empty(shape, data.dtype)
        return np.take(data, _checked(indices, data.shape[self.axis]), self.axis)

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        end = self.axis + operands[1].rank
        return {
            a: (a, None) if a < self.axis else (None, a - self.axis) if a < end else (a - end + self.axis + 1, None)
            for a in range(result.rank)
        }


@dataclass(frozen=True)
class Scatter(Operator):
    """A copy of `data` in which the elements that `gather(data, indices)` would read are updated, in order."""

    name = "scatter"
    takes_narrow = True
    arity = 3
    has_loops = True
    axis: int
    combine: str = "replace"

    def infer(self, *operands: Type) -> Type:
        data, indices, updates = operands
        check(self.combine in ("replace", *COMBINERS), f"combine must be replace or one of {list(COMBINERS)}")
        check(self.combine == "replace" or not is_narrow(data.dtype), "a type that is only stored cannot be combined")
        check_same_dtype(data, updates)
        expected = Gather(self.axis).infer(data, indices)
        check(expected.rank == updates.rank, f"the updates must be {expected}")
        for a, b in zip(expected.shape, updates.shape):
            require_equal(a, b, "the updates have a dimension of {1} where {0} is needed")
        return data

    def evaluate(self, *operands: Array) -> Array:
        data, indices, updates = operands
        result = data.copy()
        if updates.size:
            where: Any = (*[slice(None)] * self.axis, _checked(indices, data.shape[self.axis]))
            if self.combine == "replace":
                result[where] = updates
            else:
                COMBINERS[self.combine].numpy.at(result, where, updates)  # type: ignore[union-attr]
        return result


@dataclass(frozen=True)
class ArgSort(Operator):
    """The positions of the first `count` elements in sorted order. Ties keep their order; NaN is the largest."""

    name = "arg_sort"
    has_loops = True
    axis: int
    count: Dim
    descending: bool = False

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        check_axes([self.axis], x.rank)
        require_at_least(self.count, 0, "the count is negative")
        require_at_least(x.shape[self.axis], self.count, "an axis of {0} has no {1} elements")
        return Type(with_dim(x.shape, self.axis, self.count), I64)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        x = x.astype(working(x.dtype), copy=False)  # NumPy cannot sort bfloat16 that holds a NaN
        if self.descending:
            backwards = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
            order = x.shape[self.axis] - 1 - np.flip(backwards, self.axis)
        else:
            order = np.argsort(x, self.axis, kind="stable")
        return order[(*[slice(None)] * self.axis, slice(evaluate(self.count, {})))]

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return broadcast_axes(result, operands, skip=[self.axis])


def sort_key(x: Expr) -> Expr:
    """Signed integers in the same order. The two zeros are equal, and so are all NaNs, which are the greatest."""
    wide = I64 if x.dtype.itemsize == 8 else I32
    low, high = np.iinfo(wide).min, np.iinfo(wide).max
    if is_float(x.dtype):
        x = cast(x, working(x.dtype))
        bits = bitcast(x, wide)
        return select(is_nan(x), high, select(less(bits, 0), low - bits, bits))
    if x.dtype.kind == "u" and x.dtype.itemsize == wide.itemsize:
        return bit_xor(bitcast(x, wide), low)
    return cast(x, wide)


def gather(data: Operand, indices: Operand, axis: int) -> Expr:
    return Apply(Gather(plain(axis)), [*lift(data), *lift(indices)])


def scatter(data: Expr, indices: Expr, updates: Expr, axis: int, combine: str = "replace") -> Expr:
    return Apply(Scatter(plain(axis), combine), [data, indices, updates])


def arg_sort(x: Expr, axis: int, count: Dim, descending: bool = False) -> Expr:
    return Apply(ArgSort(plain(axis), plain(count), descending), [x])
