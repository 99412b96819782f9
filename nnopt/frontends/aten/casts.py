"""Casts as eager PyTorch does them. They differ from `nn.cast` where a float does not fit an integer type."""

from functools import cache

import numpy as np
import torch

from nnopt.core import dtypes
from nnopt.core.dtypes import I32, I64, U8, DType
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr

_U64 = np.dtype(np.uint64)


def converted(x: Expr, dtype: DType) -> Expr:
    """`x` in another dtype. A float becomes a wide integer first and then wraps, so that -1.0 is 255 as a byte."""
    if x.dtype == dtype:
        return x
    if not (dtypes.is_float(x.dtype) and dtypes.is_integer(dtype)):
        return nn.cast(x, dtype)
    if dtype == _U64:
        return nn.select(x < 0, nn.cast(nn.cast(x, I64), dtype), nn.cast(x, dtype))
    wide = I64 if dtype == U8 or not np.can_cast(dtype, I32) else I32
    whole = nn.cast(x, wide)
    if _overflow_gives_least():
        least = dtypes.limits(wide)[0]
        whole = nn.select(converted(x, dtypes.working(x.dtype)) < -float(least), whole, least)
    return converted(whole, dtype)


@cache
def _overflow_gives_least() -> bool:
    """Whether NaN and floats that are too large become the least integer, as on x86. Other CPUs saturate.

    PyTorch leaves this to the CPU's instruction, so it is asked.
    """
    with torch.utils._python_dispatch._disable_current_modes():
        return int(torch.tensor(torch.inf, device="cpu").to(torch.int32)) < 0
