"""Functions of floats as polynomials. LLVM would turn each into one library call per lane.

The coefficients are minimax fits of the relative error, lowest power first. tests/lowering/emit/test_approximations.py
holds each function to its error bound over the whole range.
"""

import math
from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import f32, f64, i32, i64
from xdsl.ir import Attribute

from nnopt.lowering.emit.numbers import Number

EXP_HEADROOM = 2.0**25
"""A softmax multiplies its weights by this, which lifts even the smallest float32 clear of the subnormal numbers."""
_ROUND = 1.5 * 2**23
"""Adding this to a float32 leaves the nearest integer in the low bits."""
_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375
"""These add up to ln(2). The first has so few bits that its product with an exponent is exact."""
_WIDE_ROUND = 1.5 * 2**52
_WIDE_LN2_HIGH, _WIDE_LN2_LOW = float.fromhex("0x1.62e42fep-1"), float.fromhex("0x1.f473de6af278fp-30")
_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163AB
"""These are the first 224 bits of 2 / pi after the point."""
_TURNS = [(_TWO_OVER_PI >> 224 - end & 2**28 - 1) / 2 ** (end + 2) for end in range(28, 197, 28)]
"""These add up to 1 / 2pi, in pieces of 28 bits."""

# Each of these lists the coefficients of a polynomial, or of the top and the bottom of a fraction.
_EXP = (1, 0.5, 0.16666542, 0.04166628, 0.008366644, 0.0013946554)
"""It gives (e^r - 1) / r, for |r| <= ln(2) / 2."""
_EXP_SHORT = (1, 0.9999997, 0.49999145, 0.1666764, 0.041898392, 0.008290229)
_LOG = (-0.49999988, 0.33333308, -0.25001523, 0.20003016, -0.1661115, 0.14163469, -0.13208798, 0.13004838, -0.078233816)
_EXP2 = [coefficient * math.log(2) ** power for power, coefficient in enumerate(_EXP_SHORT)]
_NORMAL_TAIL = (
    *(-1, -1.1511115, -0.45913973, -0.052735902, 0.0074398043),
    *(-0.00043668773, -6.136294e-05, 1.3647312e-05, -7.7054585e-07),
)
"""It gives the tail's logarithm to base 2, and goes on falling past the fitted range of 0 to 6."""
_ATAN = (1, -0.33333153, 0.19993773, -0.14211056, 0.10666004, -0.075522125, 0.043211836, -0.016367914, 0.0029206886)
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


def _growth(x: Number, bias: float) -> tuple[Number, Number]:
    """Splits x into n ln(2) + r, and gives e^r and an integer that has n + bias in its low bits."""
    shifted = x.fma(1 / math.log(2), _ROUND + bias)
    n = shifted - (_ROUND + bias)
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    return r.fma(_polynomial(r, _EXP), 1), shifted.convert("bitcast", i32)


def exp(x: Number) -> Number:
    is_zero = x < -104
    growth, bits = _growth(x.at_least(-104).at_most(89), 254)
    # 2^n as two factors, so that the result overflows and underflows where it should.
    half = bits >> 1
    last = is_zero.choose(0, _power_of_two(bits - half))  # A product that underflows takes many CPUs a hundred cycles.
    return growth * _power_of_two(half) * last


def _wide_growth(x: Number) -> tuple[Number, Number]:
    """Splits a float64 x into n ln(2) + r, and gives e^r - 1 and an integer that has n in its low bits."""
    shifted = x.fma(1 / math.log(2), _WIDE_ROUND)
    n = shifted - _WIDE_ROUND
    r = n.fma(-_WIDE_LN2_LOW, n.fma(-_WIDE_LN2_HIGH, x))
    taylor = [1 / math.factorial(k) for k in range(2, 14)]
    growth = (r * r).fma(_polynomial(r, taylor), r)
    return growth, shifted.convert("bitcast", i64)


def _wide_power_of_two(biased: Number) -> Number:
    return (biased << 52).convert("bitcast", f64)


def wide_exp(x: Number) -> Number:
    growth, n = _wide_growth(x.at_least(-746).at_most(710))
    half = (n + 2046).apply("arith.shrui", 1)
    return (growth + 1) * _wide_power_of_two(half) * (x < -746).choose(0, _wide_power_of_two(n + 2046 - half))


def wide_tanh(x: Number) -> Number:
    growth, n = _wide_growth(abs(x).at_most(20) * 2)
    scale = _wide_power_of_two(n + 1023)
    excess = growth.fma(scale, scale - 1)
    return (excess / (excess + 2)).apply("math.copysign", x)


def softmax_weight(x: Number, headroom: int = 0) -> Number:
    """Gives e^x / 2^headroom for x <= 0, within 3e-7 of the largest weight.

    The result is 0 for NaN, and where it would be subnormal.
    """
    least = -88 + headroom * math.log(2)
    x = (x > least).choose(x, least)
    shifted = x.fma(1 / math.log(2), _ROUND + 127 - headroom)
    r = (shifted - (_ROUND + 127 - headroom)).fma(-math.log(2), x)
    return _polynomial(r, _EXP_SHORT) * _power_of_two(shifted.convert("bitcast", i32))


def raised_exp(x: Number) -> Number:
    """Gives e^x * EXP_HEADROOM for x <= 0, which is never subnormal where e^x is not 0."""
    bias = 127 + math.log2(EXP_HEADROOM)
    growth, bits = _growth(x.at_least(-bias * math.log(2)), bias)
    return growth * _power_of_two(bits)


def gelu(x: Number) -> Number:
    """It uses the tail of the normal distribution, which needs no division and does not cancel as 1 + erf(x) does."""
    z = _polynomial(abs(x), _NORMAL_TAIL).at_least(-127)
    shifted = z + (_ROUND + 127)
    tail = _polynomial(z - (shifted - (_ROUND + 127)), _EXP2) * _power_of_two(shifted.convert("bitcast", i32))
    return x * (x < 0).choose(tail, x.like(1) - tail)


def _over_logistic(top: Number, x: Number) -> Number:
    """Gives top / (1 + e^-x). The 1 hides any underflow, so the power of two needs only one factor."""
    x = x.at_least(-89).at_most(80)
    shifted = x.fma(-1 / math.log(2), _ROUND + 126)
    r = (shifted - (_ROUND + 126)).fma(math.log(2), x)
    doubled = [2 * coefficient * (-1) ** power for power, coefficient in enumerate(_EXP_SHORT)]
    return top / _polynomial(r, doubled).fma(_power_of_two(shifted.convert("bitcast", i32)), 1)


def gelu_tanh(x: Number) -> Number:
    scale = 2 * math.sqrt(2 / math.pi)
    return _over_logistic(x, x * (x * x).fma(0.044715 * scale, scale))


def expm1(x: Number) -> Number:
    return (abs(x) < math.log(2) / 2).choose(x * _polynomial(x, _EXP), exp(x) - 1)


def log(x: Number) -> Number:
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.choose(x * 2.0**23, x).convert("bitcast", i32)
    exponent = (bits - 0x3F3504F3) >> 23  # This leaves a mantissa between the square roots of 1/2 and 2.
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
    """Gives an odd function as a fraction of two polynomials, and as 1 with the sign of x beyond `limit`."""
    square = x * x
    inside = x * _polynomial(square, fraction[0]) / _polynomial(square, fraction[1])
    return (square > limit * limit).choose(x.like(1).apply("math.copysign", x), inside)


def atan(x: Number) -> Number:
    is_large = abs(x) > 1
    z = is_large.choose(x.like(1) / abs(x), abs(x))
    angle = z * _polynomial(z * z, _ATAN)
    return is_large.choose(x.like(math.pi / 2) - angle, angle).apply("math.copysign", x)


def _sine(x: Number, phase: float) -> Number:
    """Gives sin(x + phase * pi), accurately however large x is.

    Each piece of 1 / 2pi has so few bits that its product with x is exact in float64. So whole turns can be dropped
    piece by piece.
    """
    wide = x.convert("extf", f64)
    products = [wide * piece for piece in _TURNS]
    fractions = [product - product.apply("math.roundeven") for product in products]
    half_turns = sum(fractions[1:], fractions[0]).fma(2, phase)
    n = half_turns.apply("math.roundeven")
    sign = abs((n * 0.5).apply("math.roundeven").fma(2, -n)).fma(-2, 1)
    r = (half_turns - n) * sign * math.pi
    taylor = [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)]
    return (r * _polynomial(r * r, taylor)).convert("truncf", f32)


def power(x: Number, y: Number) -> Number:
    """Gives e^(y log |x|) in float64, where the product keeps enough digits, with the special cases of C's `pow`."""
    size = abs(x).convert("extf", f64)
    bits = size.convert("bitcast", i64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    m = (bits - (exponent << 52)).convert("bitcast", f64)
    s = (m - 1) / (m + 1)
    series = s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(8)])
    logarithm = exponent.convert("trunci", i32).convert("sitofp", f64).fma(math.log(2), series)
    logarithm = size.equals(0).choose(-math.inf, (size < math.inf).choose(logarithm, size))
    z = (y.convert("extf", f64) * logarithm).at_least(-200).at_most(200)
    rounding = _WIDE_ROUND + 1023
    shifted = z.fma(1 / math.log(2), rounding)
    growth = _polynomial((shifted - rounding).fma(-math.log(2), z), [1 / math.factorial(k) for k in range(10)])
    result = (growth * _wide_power_of_two(shifted.convert("bitcast", i64))).convert("truncf", f32)
    is_whole = y.apply("math.roundeven").equals(y)
    is_odd = is_whole & ~(y * 0.5).apply("math.roundeven").equals(y * 0.5)
    result = is_odd.choose(result.apply("math.copysign", x), result)
    result = ((x < 0) & (x > -math.inf) & ~is_whole).choose(math.nan, result)
    return (y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf))).choose(1, result)


COMPOSITES: dict[str, Callable[[Number], Number]] = {
    "raised_exp": raised_exp,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "sigmoid": lambda x: _over_logistic(x.like(1), x),
    "silu": lambda x: _over_logistic(x, x),
}
"""These scalar functions are cheaper as a whole than as their expansions."""

_NARROW: dict[str, Callable[..., Number]] = {
    "math.atan": atan,
    "math.sin": lambda x: x.equals(0).choose(x, _sine(x, 0)),
    "math.cos": lambda x: _sine(x, 0.5),
    "math.powf": power,
    "math.exp": exp,
    "math.expm1": expm1,
    "math.log": log,
    "math.log1p": log1p,
    "math.erf": lambda x: _saturating(x, _ERF, 3.83).at_least(-1).at_most(1),
    "math.tanh": lambda x: _saturating(x, _TANH, 9).at_least(-1).at_most(1),
}
APPROXIMATIONS: dict[Attribute, dict[str, Callable[..., Number]]] = {
    f32: _NARROW,
    f64: {"math.exp": wide_exp, "math.tanh": wide_tanh},
}
"""This gives the approximation of each op of the math dialect that has one, by the type and the op's name."""
