"""The tail of the normal distribution, where `1 - erf(x)` would cancel."""

from nnopt.core.dtypes import F64
from nnopt.dialects.nn.elementwise import FLOAT, Function, absolute, cast, equal, exp, floor, minimum, select
from nnopt.dialects.nn.operator import Expr, constant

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


def scaled_tail(x: Expr) -> Expr:
    """`exp(x^2) erfc(x)` for a float64 x that is not negative."""
    t = 1 - 8 / (x + 4)
    total = constant(_TAIL[-1])
    for coefficient in reversed(_TAIL[:-1]):
        total = total * t + coefficient
    return total * 0.5 / (x + 0.5)


def exp_of_square(x: Expr, sign: int) -> Expr:
    """`exp(sign * x^2)` for x >= 0. The exponential would magnify the square's rounding, so x is split in two."""
    x = minimum(x, _FAR)
    coarse = floor(x * 4096) / 4096
    return exp(coarse * coarse * sign) * exp((x - coarse) * (x + coarse) * sign)


def _erfc(x: Expr) -> Expr:
    if x.dtype != F64:
        return cast(_erfc(cast(x, F64)), x.dtype)
    tail = scaled_tail(absolute(x)) * exp_of_square(absolute(x), -1)
    return select(equal(x, 0), 1, select(x < 0, 2 - tail, tail))


erfc = Function("erfc", 1, FLOAT, expansion=_erfc)
