"""Functions whose plain formulas would overflow, cancel or miss a whole number."""

import math

import numpy as np

from nnopt.core.dtypes import F64
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.casts import converted
from nnopt.frontends.aten.ops.pointwise import promoted
from nnopt.frontends.aten.registry import Call, op


@op("erfc")
def erfc(x: Expr) -> Expr:
    return nn.erfc(converted(x, F64))


@op("special_erfcx")
def scaled_erfc(x: Expr) -> Expr:
    x = converted(x, F64)
    tail = nn.scaled_tail(abs(x))
    return nn.select(x < 0, nn.exp_of_square(abs(x), 1) * 2 - tail, tail)


def _logarithm(call: Call, x: Expr, base: int) -> Expr:
    """It is exact at the powers of the base.

    For narrower types, rounding a float64 quotient sees to that. In float64, the nearest power is divided out first.
    """
    x = converted(converted(x, call.dtype), F64)
    estimate = nn.log(x) / math.log(base)
    if call.dtype != F64:
        return estimate
    largest = math.floor(math.log(2.0**1020, base))
    whole = nn.clamp(nn.round_even(estimate), -largest, largest)
    return whole + nn.log(x / nn.power(float(base), whole)) / math.log(base)


op("log2")(lambda call, x: _logarithm(call, x, 2))
op("log10")(lambda call, x: _logarithm(call, x, 10))


def safe_scale(a: Expr, b: Expr) -> Expr:
    """A power of two by which two float64 numbers can be multiplied, so that the sum of their squares is in range."""
    larger = nn.maximum(abs(a), abs(b))
    return nn.select(larger > 2.0**500, 2.0**-600, nn.select(larger < 2.0**-500, 2.0**600, nn.constant(1.0)))


def length(a: Expr, b: Expr) -> Expr:
    """The root of `a^2 + b^2`, in float64. It is infinite if either is, even beside a NaN."""
    is_narrow = a.dtype != F64
    a, b = converted(a, F64), converted(b, F64)
    if is_narrow:
        root = nn.sqrt(nn.square(a) + nn.square(b))
    else:
        scale = safe_scale(a, b)
        root = nn.sqrt(nn.square(a * scale) + nn.square(b * scale)) / scale
    return nn.select(nn.bit_or(nn.equal(abs(a), np.inf), nn.equal(abs(b), np.inf)), np.inf, root)


op("hypot")(lambda call, a, b: length(*promoted(call, a, b)))
