"""Functions whose plain formulas would overflow, cancel or miss a whole number."""

import math

import numpy as np

from nnopt.core.dtypes import F64
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.casts import converted
from nnopt.frontends.aten.ops.pointwise import promoted
from nnopt.frontends.aten.registry import Call, op

_TAIL = (
    *(1.2329951186255526, -0.1396211168405625, 0.015379652102610162, 0.0680970542546862),
    *(-0.10103906603585294, 0.09373283499865172, -0.06633036582050367, 0.0371675155318432),
    *(-0.01619773397992426, 0.005031970032548695, -0.0007577737141838885, -0.00019925700412184812),
    *(0.00015062311785162067, -2.4398117942079984e-05, -1.1225140354449629e-05, 5.707239573693316e-06),
    *(2.9805960553224094e-07, -8.218020654813745e-07, 7.111912428013234e-08, 1.068344292674979e-07),
    *(-1.635738398213717e-08, -1.2544825403877473e-08, 1.5712153638342643e-09, 9.655408225523027e-10),
)
"""A Chebyshev fit of `(1 + 2x) exp(x^2) erfc(x)` for all x >= 0, in powers of `(x - 4) / (x + 4)`, the lowest first."""
_FAR = 30.0
"""Beyond this, erfc is 0 and the exponential of the square is infinite, even in float64."""


def _scaled_tail(x: Expr) -> Expr:
    """`exp(x^2) erfc(x)` for a float64 x that is not negative."""
    t = 1 - 8 / (x + 4)
    total = nn.constant(_TAIL[-1])
    for coefficient in reversed(_TAIL[:-1]):
        total = total * t + coefficient
    return total * 0.5 / (x + 0.5)


def _exp_of_square(x: Expr, sign: int) -> Expr:
    """`exp(sign * x^2)` for x >= 0. The exponential would magnify the square's rounding, so x is split in two."""
    x = nn.minimum(x, _FAR)
    coarse = nn.floor(x * 4096) / 4096
    return nn.exp(coarse * coarse * sign) * nn.exp((x - coarse) * (x + coarse) * sign)


@op("erfc")
def erfc(x: Expr) -> Expr:
    x = converted(x, F64)
    tail = _scaled_tail(abs(x)) * _exp_of_square(abs(x), -1)
    return nn.select(nn.equal(x, 0), 1, nn.select(x < 0, 2 - tail, tail))


@op("special_erfcx")
def scaled_erfc(x: Expr) -> Expr:
    x = converted(x, F64)
    tail = _scaled_tail(abs(x))
    return nn.select(x < 0, _exp_of_square(abs(x), 1) * 2 - tail, tail)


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
