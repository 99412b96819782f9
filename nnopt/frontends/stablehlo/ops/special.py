"""CHLO's special functions. Each is computed in float64 from its series, and rounded once."""

import math
from collections.abc import Callable, Sequence

from nnopt.core.dtypes import F64
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.stablehlo.ops.decomposed import polynomial
from nnopt.frontends.stablehlo.ops.elementwise import declare

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
_SHIFT = 10
"""An argument is raised by this amount, since from there on the asymptotic series are exact to float64."""
_HALLEY_STEPS = 2
"""Each step triples the correct digits, of which the first estimate has nearly three."""
_BESSEL_SPLIT, _BESSEL_NEAR_TERMS, _BESSEL_FAR_TERMS = 20.0, 36, 24
"""Up to the split the power series is used, and beyond it the asymptotic one. Both reach float64 with these terms."""


def _series(x: Expr, coefficients: Sequence[float]) -> Expr:
    """A polynomial, with its lowest coefficient first."""
    return polynomial(x, coefficients[::-1])


def _is_pole(x: Expr) -> Expr:
    return nn.bit_and(x <= 0, nn.equal(x, nn.floor(x)))


def _angle(x: Expr) -> Expr:
    """Pi times the distance from the nearest whole number."""
    return (x - nn.round_even(x)) * math.pi


def _log_gamma(x: Expr) -> Expr:
    """Stirling's series, and the reflection formula for a negative argument."""
    positive = nn.select(x < 0, 1 - x, x)
    is_small, rising = positive < _SHIFT, positive
    for step in range(1, _SHIFT):
        rising = rising * (positive + step)
    z = nn.select(is_small, positive + _SHIFT, positive)
    correction = _series(1 / (z * z), [b / (n * (n - 1)) for n, b in _BERNOULLI.items()]) / z
    total = (z - 0.5) * (nn.log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + correction
    total = nn.select(is_small, total - nn.log(rising), total)
    total = nn.select(nn.bit_or(nn.equal(x, 1), nn.equal(x, 2)), 0, total)
    reflected = math.log(math.pi) - nn.log(abs(nn.sin(_angle(x)))) - total
    return nn.select(_is_pole(x), math.inf, nn.select(x < 0, reflected, total))


def _digamma(x: Expr) -> Expr:
    positive = nn.select(x < 0, 1 - x, x)
    z = positive + _SHIFT
    total = nn.log(z) - 0.5 / z - _series(1 / (z * z), [0, *(b / n for n, b in _BERNOULLI.items())])
    for step in range(_SHIFT):
        total = total - 1 / (positive + step)
    return nn.select(_is_pole(x), math.nan, nn.select(x < 0, total - math.pi / nn.tan(_angle(x)), total))


def _inverse_erf(x: Expr) -> Expr:
    """Winitzki's estimate, and Halley's method. Near 1 the method works on erfc, where nothing cancels."""
    size, bend = abs(x), 0.147
    logarithm = nn.log1p(-size) + nn.log1p(size)
    middle = logarithm / 2 + 2 / (math.pi * bend)
    root = nn.sqrt(nn.sqrt(middle * middle - logarithm / bend) - middle)
    root = nn.select(size < 0.01, size * (math.sqrt(math.pi) / 2), root)
    for _ in range(_HALLEY_STEPS):
        excess = nn.select(size < 0.5, nn.erf(root) - size, (1 - size) - nn.erfc(root))
        root = root - excess / (nn.exp(-(root * root)) * (2 / math.sqrt(math.pi)) + root * excess)
    root = nn.select(nn.equal(size, 1), math.inf, root)
    return nn.select(x < 0, -root, root)


def _scaled_bessel(x: Expr) -> Expr:
    """`exp(-|x|)` times the modified Bessel function of the first order."""
    size = abs(x)
    powers = [1 / (math.factorial(k) * math.factorial(k + 1)) for k in range(_BESSEL_NEAR_TERMS)]
    near = _series(size * size / 4, powers) * size / 2 * nn.exp(-size)
    terms = [1.0]
    for k in range(1, _BESSEL_FAR_TERMS):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4) / (8 * k))
    total = nn.select(size < _BESSEL_SPLIT, near, _series(1 / size, terms) / nn.sqrt(size * (2 * math.pi)))
    return nn.select(x < 0, -total, total)


def _in_float64(function: Callable[..., Expr], *operands: Expr) -> Expr:
    return forms.cast(function(*(forms.cast(x, F64) for x in operands)), operands[0].dtype)


declare("chlo.lgamma", lambda x: _in_float64(_log_gamma, x), floats=True)
declare("chlo.digamma", lambda x: _in_float64(_digamma, x), floats=True)
declare("chlo.erf_inv", lambda x: _in_float64(_inverse_erf, x), floats=True)
declare("chlo.bessel_i1e", lambda x: _in_float64(_scaled_bessel, x), floats=True)
