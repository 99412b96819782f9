"""float32 functions as polynomials. LLVM would turn each into one library call per lane.

The coefficients are minimax fits of the relative error, lowest power first. tests/lowering/test_approximations.py
holds each function to its error bound over the whole range.
"""

import math
from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import f32, i32

from nnopt.lowering.numbers import Number

_ROUND = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375  # the first has so few bits that n * it is exact

_EXP = (1, 0.5, 0.16666542, 0.04166628, 0.008366644, 0.0013946554)  # of (e^r - 1) / r, for |r| <= ln(2) / 2
_EXP_SHORT = (1, 0.9999997, 0.49999145, 0.1666764, 0.041898392, 0.008290229)
_LOG = (-0.49999988, 0.33333308, -0.25001523, 0.20003016, -0.1661115, 0.14163469, -0.13208798, 0.13004838, -0.078233816)
_ERF = (
    (1.1283791, 0.19040729, 0.052748837, 0.003765654, 0.0002848838, 2.050084e-06),
    (1, 0.5020768, 0.11410946, 0.01496929, 0.0011625449, 3.809174e-05),
)
_TANH = (
    (1, 0.13381025, 0.0034955875, 2.0609074e-05, 1.3354651e-08),
    (1, 0.46714342, 0.02587698, 0.0003285634, 7.776554e-07),
)


def _polynomial(x: Number, coefficients: Sequence[float]) -> Number:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x.fma(total, coefficient)
    return total


def _power_of_two(biased: Number) -> Number:
    return (biased << 23).convert("bitcast", f32)


def exp(x: Number) -> Number:
    x = x.at_least(-104).at_most(89)
    shifted = x.fma(1 / math.log(2), _ROUND + 254)
    n = shifted - (_ROUND + 254)
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    # 2^n as two factors, so that the result overflows and underflows where it should.
    bits = shifted.convert("bitcast", i32)
    half = bits >> 1
    return r.fma(_polynomial(r, _EXP), 1) * _power_of_two(half) * _power_of_two(bits - half)


def softmax_weight(x: Number) -> Number:
    """e^x for x <= 0, to 3e-7 of the largest weight. It is 0 for NaN, and where it would be subnormal."""
    x = (x > -88).choose(x, -88)
    shifted = x.fma(1 / math.log(2), _ROUND + 127)
    r = (shifted - (_ROUND + 127)).fma(-math.log(2), x)
    return _polynomial(r, _EXP_SHORT) * _power_of_two(shifted.convert("bitcast", i32))


def expm1(x: Number) -> Number:
    return (abs(x) < math.log(2) / 2).choose(x * _polynomial(x, _EXP), exp(x) - 1)


def log(x: Number) -> Number:
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.choose(x * 2.0**23, x).convert("bitcast", i32)
    exponent = (bits - 0x3F3504F3) >> 23  # leaves a mantissa between the square roots of 1/2 and 2
    m = (bits - (exponent << 23)).convert("bitcast", f32) - 1
    n = exponent.convert("sitofp", f32) - is_subnormal.choose(x.like(23), 0)
    result = n.fma(_LN2_HIGH, n.fma(_LN2_LOW, (m * m).fma(_polynomial(m, _LOG), m)))
    special = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def log1p(x: Number) -> Number:
    """The factor x / (u - 1) undoes the rounding of u."""
    u = x + 1
    return (u.equals(1) | u.equals(math.inf)).choose(x, log(u) * (x / (u - 1)))


def _saturating(x: Number, fraction: tuple[Sequence[float], Sequence[float]], limit: float) -> Number:
    """An odd function that has reached 1 at `limit`."""
    square = x * x
    inside = x * _polynomial(square, fraction[0]) / _polynomial(square, fraction[1])
    return (square > limit * limit).choose(x.like(1).apply("math.copysign", x), inside)


APPROXIMATIONS: dict[str, Callable[[Number], Number]] = {
    "math.exp": exp,
    "math.expm1": expm1,
    "math.log": log,
    "math.log1p": log1p,
    "math.erf": lambda x: _saturating(x, _ERF, 3.83).at_least(-1).at_most(1),
    "math.tanh": lambda x: _saturating(x, _TANH, 9).at_least(-1).at_most(1),
}
