"""The range of a value, as far as the ops that compute it tell."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import DType
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.schedule.graphs import LARGEST_SCANNED, MOST_RANGE_STEPS


class Range(NamedTuple):
    """Every element is between these, or is NaN. A zero may have either sign."""

    low: float
    high: float


_NOT_NEGATIVE, _UNIT, _SIGNED_UNIT = Range(0, math.inf), Range(0, 1), Range(-1, 1)
_OF_FLOAT_OPS = {
    **dict.fromkeys(["abs", "square", "sqrt", "exp", "softplus", "cosh", "acos", "acosh"], _NOT_NEGATIVE),
    **dict.fromkeys(["sigmoid", "softmax"], _UNIT),
    **dict.fromkeys(["tanh", "erf", "sin", "cos"], _SIGNED_UNIT),
    "log_softmax": Range(-math.inf, 0),
}
_KEEP_POSITIVE = ("tanh", "erf", "silu", "gelu", "gelu_tanh", "hard_swish", "reduce_sum", "reduce_mean", "sum_pool")
"""These give no negative result on floats that are not negative."""
_MONOTONE = (nn.minimum, nn.maximum, nn.relu, nn.clamp)
_MONOTONE_ON_FLOATS = (nn.add, nn.sub, nn.mul, nn.neg, nn.floor, nn.ceil, nn.round_even)
"""Each is monotone in each operand alone, so its extremes lie in the corners. Integers would wrap around."""


def range_of(x: nn.Value) -> Range:
    return _Search().range_of(x.value)


def is_never_negative(x: nn.Value) -> bool:
    return range_of(x).low >= 0


class _Search:
    """One search for a range. It looks at a bounded number of ops, so that asking of every op takes linear time."""

    def __init__(self) -> None:
        self.steps = 0

    def range_of(self, value: SSAValue) -> Range:
        dtype, op = nn.type_of(value).dtype, value.owner
        self.steps += 1
        found = self._of_op(op, dtype) if isinstance(op, nn.Op) and self.steps <= MOST_RANGE_STEPS else None
        return found or Range(*dtypes.limits(dtype))

    def _of_op(self, op: nn.Op, dtype: DType) -> Range | None:
        operator, operands, is_float = op.operator, op.inputs, dtypes.is_float(dtype)
        if isinstance(operator, nn.Constant):
            array = nn.stored(operator.value.array)
            return _spanning([array.min().item(), array.max().item()]) if 0 < array.size <= LARGEST_SCANNED else None
        if (sources := _only_picks_from(op)) is not None:
            return _spanning(bound for source in sources for bound in self.range_of(source))
        if is_float and operator is nn.mul and operands[0] is operands[1]:
            return _NOT_NEGATIVE
        if operator in _MONOTONE or (is_float and (operator in _MONOTONE_ON_FLOATS or isinstance(operator, nn.Cast))):
            return self._at_corners(op)
        if not is_float:
            return None
        if operator is nn.div:
            divisor = self.range_of(operands[1])
            return self._at_corners(op) if divisor.low > 0 or divisor.high < 0 else None
        own = _OF_FLOAT_OPS.get(operator.name)
        if operator.name in _KEEP_POSITIVE and self.range_of(operands[0]).low >= 0:
            return Range(0, own.high if own else math.inf)
        return own

    def _at_corners(self, op: nn.Op) -> Range | None:
        operands = ((self.range_of(operand), nn.type_of(operand).dtype) for operand in op.inputs)
        return _at_corners(op.operator, *operands)


@lru_cache(maxsize=1024)
def _at_corners(operator: nn.Operator, *operands: tuple[Range, DType]) -> Range | None:
    """The range of a monotone op. Most operands may be anything, so the same few questions come again and again."""
    corners = zip(*product(*(bounds for bounds, _ in operands)))
    arrays = [np.array(column, dtype) for column, (_, dtype) in zip(corners, operands)]
    results = nn.evaluate_operator(operator, arrays).tolist()
    if operator is nn.mul:  # next to zero times infinity, the products come close to both
        results = [0 if result != result else result for result in results]
    return _spanning(results)


def _only_picks_from(op: nn.Op) -> list[SSAValue] | None:
    """The operands among whose elements each of the result's is found. The greatest of no elements is none of them."""
    match op.operator:
        case nn.Reshape() | nn.Transpose() | nn.Broadcast() | nn.Slice() | nn.Concat() | nn.Pad():
            return list(op.operands)
        case nn.Gather():
            return [op.operands[0]]
        case nn.Select():
            return list(op.operands[1:])
        case nn.ReduceMax(over) | nn.ReduceMin(over):
            is_filled = all(dims.is_at_least(nn.type_of(op.operands[0]).shape[axis], 1) for axis in over)
        case nn.MaxPool(_, dilations, low, high, window):
            is_filled = set(dilations) <= {1} and all(map(dims.is_at_least, window * 2, (n + 1 for n in low + high)))
        case _:
            return None
    return [op.operands[0]] if is_filled else None


def _spanning(bounds: Iterable[float]) -> Range | None:
    bounds = list(bounds)
    return None if any(bound != bound for bound in bounds) else Range(min(bounds), max(bounds))
