"""Ops without operands."""

from dataclasses import dataclass

import numpy as np

from nnopt.core.dtypes import I64, Array, DType
from nnopt.core.shapes.dims import Dim, evaluate
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.attributes import WeightsAttr
from nnopt.dialects.nn.operator import Operator, check_shape


@dataclass(frozen=True)
class Constant(Operator):
    name = "constant"
    arity = 0
    value: WeightsAttr

    def infer(self, *operands: Type) -> Type:
        return self.value.type

    def evaluate(self, *operands: Array) -> Array:
        return self.value.array


@dataclass(frozen=True)
class DimValue(Operator):
    """The size of an open dimension, as a scalar."""

    name = "dim"
    arity = 0
    value: Dim
    dtype: DType = I64

    def infer(self, *operands: Type) -> Type:
        return Type((), self.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return np.array(evaluate(self.value, {}))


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
