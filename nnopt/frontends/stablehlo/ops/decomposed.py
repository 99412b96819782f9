"""Reading two things back from the ops into which `jax.export` has taken them apart.

`chlo.erfc` arrives as some sixty ops, which would hide a GELU from the rules. A floored division of sizes arrives as a
truncated one and a correction, which would take a version of the model for each remainder. Each is recognised only if
every op and every constant is as expected, and is otherwise computed as written.
"""

from collections.abc import Sequence
from functools import cache

from nnopt.core.dtypes import F32, I32, I64, DType
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.known import Known
from nnopt.frontends.stablehlo.formulas import is_spelled

_BELOW_ONE = (7.85386146e-5, -8.0101937e-4, 0.00518832775, -0.0268538129, 0.112835854, -0.37612626, 1.12837911)
_BELOW_TWO = (
    *(2.32682e-2, -0.138703942, 0.368742466, -0.582473278, 0.621000468),
    *(-0.494451523, 0.340488, -0.274112701, 0.563825965),
)
_BEYOND = (-10.477664, 12.9772, -7.49551868, 2.92101908, -1.01526523, 0.42184633, -0.282076746, 0.564189494)
_UNDERFLOW = -88.7228394


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Evaluates a polynomial by Horner's rule. Its highest coefficient comes first."""
    total = nn.constant(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@cache
def _spelled_erfc() -> tuple[Expr, Expr]:
    """A placeholder, and its erfc in float32 as an export spells it."""
    x = nn.Placeholder(Type((), F32))
    inverse = 1 / (x * x)
    factor = nn.select(abs(x) < 2, polynomial(inverse, _BELOW_TWO), polynomial(inverse, _BEYOND))
    tail = nn.select(-(x * x) < _UNDERFLOW, 0, nn.exp(-(x * x)) * (1 / abs(x)) * factor)
    return x, nn.select(abs(x) < 1, 1 - x * polynomial(x * x, _BELOW_ONE), nn.select(x < 0, 2 - tail, tail))


def sign(x: Expr) -> Expr:
    """A zero keeps its sign, and a NaN stays."""
    return nn.select(x > 0, 1, x if x.dtype.kind == "u" else nn.select(x < 0, -1, x))


@cache
def _spelled_division(dtype: DType) -> tuple[Expr, Expr, Expr, Expr]:
    """Two placeholders, and their floored quotient and its remainder as JAX spells them."""
    a, b = (nn.Placeholder(Type((), dtype)) for _ in range(2))
    rest = nn.rem(a, b)
    is_inexact = nn.bit_not(nn.equal(rest, 0))
    quotient = nn.select(nn.bit_and(nn.bit_not(nn.equal(sign(a), sign(b))), is_inexact), a / b - 1, a / b)
    return a, b, quotient, nn.select(nn.bit_and(nn.bit_not(nn.equal(rest < 0, b < 0)), is_inexact), rest + b, rest)


def _divided_size(known: Known, last: Expr) -> Expr | None:
    a, b, quotient, remainder = _spelled_division(last.dtype)
    for template in quotient, remainder:
        meanings: dict[Expr, Expr] = {}
        if is_spelled(last, template, meanings):
            size, divisor = known.certain(meanings[a]), meanings[b].array
            if size is not None and divisor is not None and divisor > 0:
                whole = size.item() // divisor.item()
                return nn.dim_value(whole if template is quotient else size.item() - whole * divisor.item(), last.dtype)
    return None


def recomposed(known: Known, last: Expr) -> Expr:
    """What a `select` stands for if it is the last op of one of the two, and otherwise that `select` itself."""
    if last.dtype in (I32, I64) and not last.rank:
        return forms.given_or(_divided_size(known, last), last)
    x, template = _spelled_erfc()
    meanings: dict[Expr, Expr] = {}
    return nn.erfc(meanings[x]) if is_spelled(last, template, meanings) else last
