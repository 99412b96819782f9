"""The three things that are done with a matrix of weights that stays in a stored form: products, lookups and experts.

How the last operands stand for the matrix is a separate matter. `narrow.py` and `blocks.py` each say that in one class,
and join it with these.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import require_equal
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.axes import AxisMap, check
from nnopt.dialects.nn.contraction import LETTERS, einsum
from nnopt.dialects.nn.indexing import Gather, gather
from nnopt.dialects.nn.movement import broadcast, reshape
from nnopt.dialects.nn.operator import Apply, Expr, Operator


@dataclass(frozen=True)
class ExpertMatMul(Operator):
    """`weights[chosen] @ x`: each row of `x` meets only the matrices that were chosen for it.

    `chosen` is `[..., choices]`, the weights are `[experts, outputs, terms]`, and the result is
    `[..., choices, outputs]`. `x` is `[..., choices, terms]`, or `[..., 1, terms]` if all choices take the same row.
    """

    name = "expert_matmul"
    arity = 3
    has_loops = takes_epilogue = rereads = True
    coarse: bool = False
    """If its weights are codes, the model allows its kernel to round `x` to 8 bits by blocks, as for `Einsum`."""

    def infer(self, *operands: Type) -> Type:
        x, chosen, weights = operands
        check(x.dtype == weights.dtype == F32, "it multiplies float32")
        check(weights.rank == 3 and weights.is_static and weights.size, "it needs a fixed stack of matrices")
        check(dtypes.is_integer(chosen.dtype) and chosen.rank, "the choices must be integers, along a last axis")
        check(x.rank == chosen.rank + 1, "the data must have one axis more than the choices")
        rows = x.shape[:-2] if x.shape[-2] == 1 else x.shape[:-1]
        for own, other in zip(rows, chosen.shape):
            require_equal(own, other, "{0} rows cannot meet {1} choices")
        require_equal(x.shape[-1], weights.shape[2], "{0} columns cannot meet {1}")
        return Type((*chosen.shape, weights.shape[1]), F32)

    def evaluate(self, *operands: Array) -> Array:
        x, chosen, weights = operands
        chosen = Gather(0).evaluate(np.arange(len(weights)), chosen)
        x = np.broadcast_to(x, (*chosen.shape, x.shape[-1]))
        result = np.empty((*chosen.shape, weights.shape[1]), F32)
        for expert in np.unique(chosen):
            result[chosen == expert] = x[chosen == expert].astype(np.float64) @ weights[expert].T
        return result

    @staticmethod
    def in_plain_ops(x: Expr, chosen: Expr, weights: Expr) -> Expr:
        """It copies a matrix for each row, and so is no expansion for the reference to run."""
        rows, x = LETTERS[2 : chosen.rank + 2], broadcast(x, (*chosen.shape, x.shape[-1]))
        return einsum(x, gather(weights, chosen, 0), f"{rows}a,{rows}ba->{rows}b")

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return {axis: (axis, axis, *[None] * (len(operands) - 2)) for axis in range(result.rank - 2)}


def expert_matmul(x: Expr, chosen: Expr, weights: Expr) -> Expr:
    return Apply(ExpertMatMul(), [x, chosen, weights])


@dataclass(frozen=True)
class Stored(Operator):
    """An op whose last operands stand for a float32 matrix."""

    has_loops = takes_epilogue = True

    @property
    def first_stored(self) -> int:
        """The position of the first of those operands."""
        return 1

    def matrix_shape(self, *stored: Type) -> tuple[int, int]:
        raise NotImplementedError

    def matrix(self, *stored: Expr) -> Expr:
        raise NotImplementedError


@dataclass(frozen=True)
class StoredGather(Stored):
    """`matrix[indices]`."""

    def infer(self, *operands: Type) -> Type:
        check(dtypes.is_integer(operands[0].dtype), "indices must be integers")
        return Type((*operands[0].shape, self.matrix_shape(*operands[1:])[1]), F32)

    def expand(self, *operands: Expr) -> Expr:
        return gather(self.matrix(*operands[1:]), operands[0], 0)

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return {axis: (axis, *[None] * (len(operands) - 1)) for axis in range(result.rank - 1)}


@dataclass(frozen=True)
class StoredProduct(Stored):
    rereads = True
    coarse: bool = False
    """The model allows its kernel to round `x` to 8 bits by blocks, as for `Einsum`."""


@dataclass(frozen=True)
class StoredMatMul(StoredProduct):
    """`x @ matrix.T`."""

    def infer(self, *operands: Type) -> Type:
        x, (rows, columns) = operands[0], self.matrix_shape(*operands[1:])
        check(x.dtype == F32 and x.rank, "it multiplies rows of float32")
        require_equal(x.shape[-1], columns, "{0} columns cannot meet {1}")
        return Type((*x.shape[:-1], rows), F32)

    def expand(self, *operands: Expr) -> Expr:
        rows = LETTERS[2 : operands[0].rank + 1]
        return einsum(operands[0], self.matrix(*operands[1:]), f"{rows}a,ba->{rows}b")

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return {axis: (axis, *[None] * (len(operands) - 1)) for axis in range(result.rank - 1)}


@dataclass(frozen=True)
class StoredExperts(StoredProduct):
    """An `ExpertMatMul` whose matrices lie one below the other in the stored one."""

    experts: int = 1

    @property
    def first_stored(self) -> int:
        return 2

    def _stack(self, *stored: Type) -> dims.Shape:
        rows, columns = self.matrix_shape(*stored)
        check(self.experts > 0 and rows % self.experts == 0, "the experts must have equally many rows")
        return self.experts, rows // self.experts, columns

    def infer(self, *operands: Type) -> Type:
        return ExpertMatMul().infer(*operands[:2], Type(self._stack(*operands[2:]), F32))

    def expand(self, *operands: Expr) -> Expr:
        x, chosen, *stored = operands
        return expert_matmul(x, chosen, reshape(self.matrix(*stored), self._stack(*(each.type for each in stored))))

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return ExpertMatMul().axes(result, *operands)
