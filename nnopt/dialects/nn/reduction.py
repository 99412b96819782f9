"""Reductions, which keep their axes with size 1, and running totals."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn import elementwise
from nnopt.dialects.nn.axes import Axes, AxisMap, broadcast_axes, check, check_axes, moved
from nnopt.dialects.nn.elementwise import Function
from nnopt.dialects.nn.operator import Apply, Expr, Operator, plain


def neutral(function: Function, dtype: DType) -> int | float:
    """The value that a reduction by `function` starts from."""
    low, high = dtypes.limits(dtype)
    return {"add": 0, "mul": 1, "max": low, "min": high}[function.name]


def summing_dtype(dtype: DType) -> DType:
    """The reference sums floats in float64, so that its own rounding does not count against what it checks."""
    return dtypes.F64 if dtype.kind == "f" else dtype


@dataclass(frozen=True)
class AlongAxes(Operator):
    """An operator that mixes the elements along some axes of its one operand."""

    takes_epilogue = True
    over: Axes
    staged: bool = field(default=False, kw_only=True)
    """Set by code generation: reduce along all but the first of the axes, and then along that one."""

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return broadcast_axes(result, operands, skip=self.over)

    def permuted(self, perm: Axes) -> Self:
        return replace(self, over=moved(self.over, perm))


@dataclass(frozen=True)
class Reduce(AlongAxes):
    computes = has_loops = True
    function: ClassVar[Function]

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        check_axes(self.over, x.rank)
        self.function.infer(x, x)
        return Type(tuple(1 if axis in self.over else dim for axis, dim in enumerate(x.shape)), x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        assert isinstance(self.function.numpy, np.ufunc)
        start = neutral(self.function, x.dtype)
        return self.function.numpy.reduce(x, self.over, summing_dtype(x.dtype), keepdims=True, initial=start)


@dataclass(frozen=True)
class ReduceSum(Reduce):
    name = "reduce_sum"
    function = elementwise.add


@dataclass(frozen=True)
class ReduceProd(Reduce):
    name = "reduce_prod"
    function = elementwise.mul


@dataclass(frozen=True)
class ReduceMax(Reduce):
    name = "reduce_max"
    function = elementwise.maximum


@dataclass(frozen=True)
class ReduceMin(Reduce):
    name = "reduce_min"
    function = elementwise.minimum


@dataclass(frozen=True)
class ReduceMean(AlongAxes):
    name = "reduce_mean"

    def infer(self, *operands: Type) -> Type:
        return ReduceSum(self.over).infer(*operands)

    def expand(self, *operands: Expr) -> Expr:
        (x,) = operands
        count = dims.product(x.shape[axis] for axis in self.over)
        if dtypes.is_integer(x.dtype) and x.dtype.itemsize < 8:  # neither the sum nor the count may fit
            return elementwise.cast(reduce_sum(elementwise.cast(x, dtypes.I64), self.over) / count, x.dtype)
        return reduce_sum(x, self.over) / count


@dataclass(frozen=True)
class Cumulative(Operator):
    """The running sum or product along an axis, each element included."""

    name = "cumulative"
    computes = has_loops = True
    axis: int
    combine: str = "add"

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        check_axes([self.axis], x.rank)
        check(self.combine in ("add", "mul"), "combine must be add or mul")
        return elementwise.add.infer(x, x)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        return (np.cumsum if self.combine == "add" else np.cumprod)(x, self.axis, summing_dtype(x.dtype))

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return broadcast_axes(result, operands, skip=[self.axis])

    def permuted(self, perm: Axes) -> Self:
        return replace(self, axis=perm.index(self.axis))


def reduce_sum(x: Expr, over: Sequence[int]) -> Expr:
    return Apply(ReduceSum(plain(over)), [x])


def reduce_prod(x: Expr, over: Sequence[int]) -> Expr:
    return Apply(ReduceProd(plain(over)), [x])


def reduce_max(x: Expr, over: Sequence[int]) -> Expr:
    return Apply(ReduceMax(plain(over)), [x])


def reduce_min(x: Expr, over: Sequence[int]) -> Expr:
    return Apply(ReduceMin(plain(over)), [x])


def reduce_mean(x: Expr, over: Sequence[int]) -> Expr:
    return Apply(ReduceMean(plain(over)), [x])


def cumulative(x: Expr, axis: int, combine: str = "add") -> Expr:
    return Apply(Cumulative(plain(axis), combine), [x])
