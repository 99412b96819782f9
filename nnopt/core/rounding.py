"""Conversion to a 16-bit float with one rounding, for types that hold more bits than float32.

A number just above the midpoint of two float16 values may round to that midpoint in float32, and then go down as a tie.
*Rounding to odd* prevents that: where bits are dropped it chooses the neighbour whose last bit is set, which is never
a midpoint of a shorter type. So only the last step rounds to the nearest value.
"""

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, F64, I32, Array, DType

EXACT_IN_FLOAT64 = 2.0**53
"""float64 holds every integer below this."""
DROPPED_BITS = 2**11 - 1
"""The bits of a larger 64-bit integer that float64 may have no room for."""


def would_round_twice(source: DType, result: DType) -> bool:
    """Whether a cast by way of float32 could miss the nearest value. float16 ends before float32 skips an integer."""
    if not dtypes.is_half(result):
        return False
    return source == F64 or (dtypes.is_integer(source) and source.itemsize >= 4 and result != dtypes.F16)


def to_working(x: Array, dtype: DType) -> Array:
    """The array in the working type of `dtype`, such that storing it as `dtype` gives the nearest values."""
    if not would_round_twice(x.dtype, dtype):
        return x.astype(dtypes.working(dtype))
    if dtypes.is_integer(x.dtype) and x.dtype.itemsize == 8:
        dropped = x & DROPPED_BITS
        odd = (x - dropped) | np.where(dropped != 0, DROPPED_BITS + 1, 0).astype(x.dtype)
        x = np.where(np.abs(x.astype(F64)) < EXACT_IN_FLOAT64, x, odd)
    wide = x.astype(F64)
    with np.errstate(all="ignore"):
        nearest = wide.astype(F32)
    went_up, went_down = np.abs(nearest) > np.abs(wide), np.abs(nearest) < np.abs(wide)
    towards_zero = nearest.view(I32) - went_up.astype(I32)
    return np.asarray(towards_zero | (went_up | went_down).astype(I32)).view(F32)
