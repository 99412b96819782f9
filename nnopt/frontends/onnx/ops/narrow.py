"""Conversions to and from the types of 8 bits or fewer that are only stored, in terms of their bits."""

from typing import Any

import ml_dtypes
import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, F64, I8, I32, I64, U8, DType
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms

_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)


def is_narrow_integer(dtype: DType) -> bool:
    return dtypes.is_narrow(dtype) and "int" in dtype.name


def bits_of(dtype: DType) -> int:
    if not dtypes.is_narrow(dtype):
        return 8 * dtype.itemsize
    return (ml_dtypes.iinfo if is_narrow_integer(dtype) else ml_dtypes.finfo)(dtype).bits


def range_of(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of a narrow integer type."""
    count = 1 << bits_of(dtype)
    return (0, count - 1) if dtype.name.startswith("u") else (-count // 2, count // 2 - 1)


def widened(x: Expr) -> Expr:
    """A narrow tensor in the smallest type that can be computed with and holds all its values.

    Others stay as they are.
    """
    if not dtypes.is_narrow(x.dtype):
        return x
    wide = I8 if is_narrow_integer(x.dtype) else F32
    if x.array is not None:
        return nn.constant(x.array.astype(wide))
    with np.errstate(invalid="ignore"):
        return nn.gather(nn.constant(np.arange(256, dtype=U8).view(x.dtype).astype(wide)), nn.bitcast(x, U8), 0)


def narrowed(x: Expr, dtype: DType, *, saturate: bool = True, round_mode: str = "up") -> Expr:
    """Convert to a narrow type. Integers lose their high bits, and floats are rounded to the nearest, ties to even."""
    if is_narrow_integer(dtype):
        code = nn.bit_and(forms.cast(x, I64), 2 ** bits_of(dtype) - 1)
    elif dtype == _POWERS_OF_TWO:
        code = _power_code(nn.absolute(forms.cast(x, F64)), saturate, round_mode)
    else:
        code = _float_code(forms.cast(x, F32 if x.dtype.itemsize < 4 or x.dtype == F32 else F64), dtype, saturate)
    return nn.bitcast(nn.cast(code, U8), dtype)


def _float_code(x: Expr, dtype: DType, saturate: bool) -> Expr:
    """The code of a magnitude counts the type's values below it, so one rounding of a scaled value finds it."""

    def code_of(number: Any) -> int:
        with np.errstate(all="ignore"):
            return int(np.array(number, F32).astype(dtype).view(U8))

    narrow, wide, word = dtypes.float_info(dtype), dtypes.float_info(x.dtype), I32 if x.dtype == F32 else I64
    bias, size = wide.maxexp - 1, nn.minimum(nn.absolute(x), 4 * float(narrow.max))
    exponent = nn.maximum(nn.shift_right(nn.bitcast(size, word), wide.nmant) - bias, narrow.minexp)
    scale = nn.bitcast(nn.shift_left(narrow.nmant + bias - exponent, wide.nmant), x.dtype)
    code = nn.cast(nn.round_even(size * scale), word) + nn.shift_left(exponent - narrow.minexp, narrow.nmant)
    largest, sign = code_of(narrow.max), 1 << narrow.bits - 1
    code = nn.select(nn.less(largest, code), largest if saturate else code_of(np.inf), code)
    code = nn.select(nn.is_nan(x), code_of(np.nan), code)
    is_negative = nn.less(nn.bitcast(x, word), 0)
    if code_of(-0.0) == 0:  # the code that would be -0 stands for NaN
        is_negative = nn.bit_and(is_negative, nn.less(0, code))
    return nn.select(is_negative, nn.bit_or(code, sign), code)


def _power_code(size: Expr, saturate: bool, round_mode: str) -> Expr:
    """Adding to the bits of a float64 carries into its exponent just where the rounding goes up."""
    carry = forms.chosen("round_mode", round_mode, {"up": 2**52 - 1, "nearest": 2**51, "down": 0})
    code = nn.shift_right(nn.bitcast(nn.minimum(size, 2.0**200), I64) + carry, 52) - (1023 - 127)
    inside = nn.clamp(code, 0, 254)
    return nn.select(nn.is_nan(size), 255, inside if saturate else nn.select(nn.equal(inside, code), code, 255))
