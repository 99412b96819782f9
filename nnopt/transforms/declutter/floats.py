"""What rules need to know before they combine floating-point constants."""

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.dialects import nn

LARGEST_CANCELLATION = 4096.0
"""Rules do not regroup a sum around a larger constant, where rounding would cost whole digits of an ordinary result."""


def is_normal(values: Array, dtype: DType) -> bool:
    """Whether all are finite and keep their full precision in `dtype`, which zero does not."""
    limits, size = dtypes.float_info(dtype), np.abs(values.astype(np.float64))
    return bool(((size >= float(limits.smallest_normal)) & (size <= float(limits.max))).all())


def is_normal_product(a: Array, b: Array, dtype: DType) -> bool:
    """Whether `a * b` neither overflows nor underflows. A dead channel's factor is tiny already, and may stay so."""
    a, b, limits = np.abs(a.astype(np.float64)), np.abs(b.astype(np.float64)), dtypes.float_info(dtype)
    least = float(limits.smallest_normal)
    return bool(((a * b <= float(limits.max)) & ((a * b >= least) | (np.minimum(a, b) < least))).all())


def has_normal_reciprocal(c: Array) -> bool:
    return dtypes.is_float(c.dtype) and is_normal(1 / nn.stored(c).astype(np.float64), c.dtype)


def is_not_rounded_next(result: nn.Value) -> bool:
    """A step turns the last bit into a whole unit: `floor(41 / 41)` is 1, but `floor(41 * (1 / 41))` is 0."""
    users = [use.operation.operator for use in result.value.uses if isinstance(use.operation, nn.Op)]
    to_integer = any(isinstance(user, nn.Cast) and dtypes.is_integer(user.dtype) for user in users)
    return not to_integer and {nn.floor, nn.ceil, nn.round_even}.isdisjoint(users)
