"""What rules need to know before they combine floating-point constants."""

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.dialects import nn


def largest_cancellation(dtype: DType) -> float:
    """By how much two terms that a rule makes cancel may exceed their result. It costs a third of the dtype's bits."""
    return 2.0 ** ((dtypes.float_info(dtype).nmant + 1) // 3)


def is_moderate(values: Array, dtype: DType) -> bool:
    """Whether data of an ordinary size keeps its precision when these are added to it and taken away again."""
    return magnitude(values) <= largest_cancellation(dtype)


def survives_beside(small: Array, large: Array, dtype: DType) -> bool:
    """Whether each of `small` is still accurate when it is added to `large`, and the data then cancels `large`."""
    small, large = (np.abs(nn.stored(values).astype(np.float64)) for values in (small, large))
    return bool((large <= largest_cancellation(dtype) * small).all())


def is_power_of_two(values: Array) -> Array:
    """For each factor, whether a product with it is exact. The sign does not count."""
    return np.asarray(np.abs(np.frexp(values)[0]) == 0.5)


def magnitude(values: Array) -> float:
    return float(np.abs(nn.stored(values).astype(np.float64)).max(initial=0))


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
