"""Powers with small constant exponents become products and roots, which cost a fraction of `pow`."""

import numpy as np

from nnopt.core import dtypes
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, sqrt, square
from nnopt.rewrite import ASSUMES_FINITE, ROUNDING, either, named, rule, variables
from nnopt.transforms.declutter.ranges import is_never_negative

x, n = variables("x n")


@rule(either(x * x, x**2), numerics=ROUNDING)
def use_square(x: Expr) -> Expr:
    return square(x)


@rule(x**3, numerics=ROUNDING)
def cube_by_multiplying(x: Expr) -> Expr:
    return square(x) * x


@rule(1 / sqrt(x), numerics=ROUNDING)
def use_rsqrt(x: Expr) -> Expr:
    return nn.rsqrt(x)


@rule(sqrt(square(x)), numerics=ASSUMES_FINITE)
def cancel_root_of_square(x: Expr) -> Expr:
    """It holds only while the square neither overflows nor fades."""
    return abs(x)


@rule(x**0)
def drop_zeroth_power(x: Expr) -> Expr:
    return nn.stretched(nn.constant(1, x.dtype), x)


def _repeated(x: Expr, times: int) -> Expr:
    if times == 1:
        return x
    return _repeated(x, times - 1) * x if times % 2 else square(_repeated(x, times // 2))


def _exponent(n: Expr) -> float:
    return float(np.ravel(n.array)[0])  # type: ignore[arg-type]


def has_bits_to_spare(x: Expr) -> bool:
    """Each of the products is rounded, which in 16 bits would show."""
    return not dtypes.is_half(x.dtype)


@rule(x ** named(n, either(-4, -3, -2, -1, 4, 5, 6, 7, 8)), when=has_bits_to_spare, numerics=ROUNDING)
def raise_by_multiplying(x: Expr, n: Expr) -> Expr:
    """The reciprocal comes first, so that no step overflows unless the result does."""
    return _repeated(x if _exponent(n) > 0 else 1 / x, int(abs(_exponent(n))))


@rule(x ** named(n, either(-1.5, -0.5, 0.5, 1.5, 2.5)), when=[has_bits_to_spare, is_never_negative], numerics=ROUNDING)
def raise_by_root(x: Expr, n: Expr) -> Expr:
    """`pow` takes minus infinity and a negative zero as positive, and a root does not."""
    return _repeated(sqrt(x) if _exponent(n) > 0 else nn.rsqrt(abs(x)), int(abs(2 * _exponent(n))))


POWER_RULES = [
    use_square,
    cube_by_multiplying,
    use_rsqrt,
    cancel_root_of_square,
    drop_zeroth_power,
    raise_by_multiplying,
    raise_by_root,
]
