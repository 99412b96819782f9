"""What rules need to know before they combine floating-point constants."""

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType

LARGEST_CANCELLATION = 4096.0
"""Rules do not regroup a sum around a larger constant, where rounding would cost whole digits of an ordinary result."""


def is_normal(values: Array, dtype: DType) -> bool:
    """Whether all are finite and keep their full precision in `dtype`, which zero does not."""
    limits, size = dtypes.float_info(dtype), np.abs(values.astype(np.float64))
    return bool(((size >= float(limits.smallest_normal)) & (size <= float(limits.max))).all())


def is_normal_product(a: Array, b: Array, dtype: DType) -> bool:
    """Whether `a * b` neither overflows nor underflows."""
    product = np.asarray(a.astype(np.float64) * b.astype(np.float64))
    return is_normal(product[~np.isfinite(product) | ((a != 0) & (b != 0))], dtype)
