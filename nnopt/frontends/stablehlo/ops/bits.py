"""Ops on the bits of numbers."""

import math

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import DType
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.stablehlo.broadcasting import elementwise
from nnopt.frontends.stablehlo.ops.elementwise import declare
from nnopt.frontends.stablehlo.registry import op
from nnopt.frontends.stablehlo.walker import Node


def _as(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype == dtype else nn.bitcast(x, dtype)


def _bits(x: Expr, kind: str = "u") -> Expr:
    """The same bits as an unsigned integer, or as a signed one for the kind "i"."""
    return _as(x, np.dtype(f"{kind}{x.dtype.itemsize}"))


def _shift_right(x: Expr, count: Expr, kind: str) -> Expr:
    nn.check(dtypes.is_integer(x.dtype), "it is defined only for integers")
    return _as(nn.shift_right(_bits(x, kind), _bits(count, kind)), x.dtype)


def _count_ones(x: Expr) -> Expr:
    """Neighbouring fields are added, and their width doubles until one is left."""
    nn.check(dtypes.is_integer(x.dtype), "it is defined only for integers")
    counts, width = _bits(x), 8 * x.dtype.itemsize
    for field in (1 << step for step in range(width.bit_length() - 1)):
        mask = ((1 << width) - 1) // ((1 << field) + 1)
        counts = nn.bit_and(counts, mask) + nn.bit_and(nn.shift_right(counts, field), mask)
    return _as(counts, x.dtype)


def _count_leading_zeros(x: Expr) -> Expr:
    nn.check(dtypes.is_integer(x.dtype), "it is defined only for integers")
    filled, width = _bits(x), 8 * x.dtype.itemsize
    for step in range(width.bit_length() - 1):
        filled = nn.bit_or(filled, nn.shift_right(filled, 1 << step))
    return _count_ones(_as(nn.bit_not(filled), x.dtype))


def _high_half_of_product(a: Expr, b: Expr) -> Expr:
    nn.check(dtypes.is_integer(a.dtype), "it is defined only for integers")
    if a.dtype.itemsize < 8:
        wide = np.dtype(f"{a.dtype.kind}8")
        return nn.cast(nn.shift_right(nn.cast(a, wide) * nn.cast(b, wide), 8 * a.dtype.itemsize), a.dtype)
    mask = (1 << 32) - 1
    a_low, b_low = nn.bit_and(_bits(a), mask), nn.bit_and(_bits(b), mask)
    a_high, b_high = nn.shift_right(_bits(a), 32), nn.shift_right(_bits(b), 32)
    middle = a_high * b_low + nn.shift_right(a_low * b_low, 32)
    carry = nn.shift_right(a_low * b_high + nn.bit_and(middle, mask), 32)
    high = _as(a_high * b_high + nn.shift_right(middle, 32) + carry, a.dtype)
    return high if a.dtype.kind == "u" else high - nn.select(a < 0, b, 0) - nn.select(b < 0, a, 0)


def _next_after(x: Expr, target: Expr) -> Expr:
    bits = _bits(x, "i")
    least = nn.bit_or(nn.bit_and(_bits(target, "i"), np.iinfo(bits.dtype).min), 1)
    grows = nn.equal(x < target, x > 0)
    moved = _as(nn.select(nn.equal(x, 0), least, nn.select(grows, bits + 1, bits - 1)), x.dtype)
    return nn.select(
        nn.bit_or(nn.is_nan(x), nn.is_nan(target)), math.nan, nn.select(nn.equal(x, target), target, moved)
    )


declare("shift_left", nn.shift_left)
declare("shift_right_arithmetic", lambda x, count: _shift_right(x, count, "i"))
declare("shift_right_logical", lambda x, count: _shift_right(x, count, "u"))
declare("popcnt", _count_ones)
declare("count_leading_zeros", _count_leading_zeros)
declare("chlo.mulhi", _high_half_of_product)
declare("chlo.next_after", _next_after, floats=True)


@op("bitcast_convert")
def bitcast_convert(node: Node, x: Expr) -> Expr:
    """A narrower type gains a last axis and a wider one loses it. The lowest bits come first."""
    own, new = x.dtype.itemsize, node.dtype.itemsize
    if own == new:
        return elementwise(lambda x: _as(x, node.dtype), x)
    wide = np.dtype(f"u{max(own, new)}")
    shifts = nn.constant(np.arange(0, 8 * max(own, new), 8 * min(own, new)), wide)
    if own > new:
        return _as(nn.cast(nn.shift_right(forms.unsqueeze(_bits(x), x.rank), shifts), np.dtype(f"u{new}")), node.dtype)
    nn.check(x.shape[-1:] == shifts.shape, f"the last axis of its operand must have {new // own} elements")
    words = nn.reduce_sum(nn.shift_left(nn.cast(_bits(x), wide), shifts), [x.rank - 1])
    return _as(forms.squeeze(words, [x.rank - 1]), node.dtype)


@op("reduce_precision")
def reduce_precision(node: Node, x: Expr, *, exponent_bits: int, mantissa_bits: int) -> Expr:
    """It rounds to the nearest, and ties to even. What is then too small to be normal becomes 0."""
    nn.check(dtypes.is_float(x.dtype), "it is defined only for floats")
    nn.check(exponent_bits > 0 and mantissa_bits >= 0, "it needs an exponent of at least one bit")
    info, rounded = dtypes.float_info(x.dtype), x
    if (dropped := info.nmant - mantissa_bits) > 0:
        bits = _bits(x)
        bits = bits + nn.bit_and(nn.shift_right(bits, dropped), 1) + ((1 << (dropped - 1)) - 1)
        rounded = _as(nn.shift_left(nn.shift_right(bits, dropped), dropped), x.dtype)
    if exponent_bits < info.nexp:
        bias = (1 << (exponent_bits - 1)) - 1
        rounded = nn.select(abs(rounded) < 2.0 ** (1 - bias), rounded * 0, rounded)
        rounded = nn.select(abs(rounded) >= 2.0 ** (bias + 1), rounded * math.inf, rounded)
    return nn.select(nn.is_nan(x), x, rounded)
