"""Arithmetic, comparisons and conversions."""

import inspect
import math
from collections.abc import Callable

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, F64
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.angles import atan2
from nnopt.frontends.stablehlo.broadcasting import elementwise, unstretched
from nnopt.frontends.stablehlo.ops.decomposed import recomposed, sign
from nnopt.frontends.stablehlo.registry import op
from nnopt.frontends.stablehlo.walker import Node


def declare(name: str, function: Callable[..., Expr], *, floats: bool = False) -> None:
    """Registers a function of one element or of two, which may be defined only for floats."""

    def applied(*operands: Expr) -> Expr:
        nn.check(len({x.type.dtype for x in operands}) == 1, "its operands differ in type")
        nn.check(not floats or dtypes.is_float(operands[0].dtype), "it is defined only for floats")
        return elementwise(function, *operands)

    arity = function.arity if isinstance(function, nn.Operator) else len(inspect.signature(function).parameters)
    if arity == 1:
        op(name)(lambda node, x: applied(x))
    else:
        op(name)(lambda node, a, b: applied(a, b))


def _may_be_zero(divisor: Expr) -> bool:
    return dtypes.is_integer(divisor.dtype) and (divisor.array is None or not nn.stored(divisor.array).all())


def _divide(a: Expr, b: Expr) -> Expr:
    """The specification leaves an integer division by 0 open. As in XLA, it gives a number with all bits set."""
    return nn.select(nn.equal(b, 0), ~np.zeros((), a.dtype), a / b) if _may_be_zero(b) else a / b


def _remainder(a: Expr, b: Expr) -> Expr:
    return nn.select(nn.equal(b, 0), a, nn.rem(a, b)) if _may_be_zero(b) else nn.rem(a, b)


def _round_away_from_zero(x: Expr) -> Expr:
    whole = nn.floor(abs(x))
    return nn.select(abs(x) - whole >= 0.5, whole + 1, whole) * sign(x)


def _cube_root(x: Expr) -> Expr:
    """A third is not exact, so one step of Newton's method follows the power."""
    size = abs(forms.cast(x, F64))
    root = size ** (1 / 3)
    is_ordinary = nn.bit_and(size > 0, size < math.inf)
    root = nn.select(is_ordinary, root + (size / (root * root) - root) / 3, size)
    return forms.cast(root, x.dtype) * sign(x)


_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "add": lambda a, b: nn.bit_or(a, b) if a.dtype == BOOL else a + b,
    "multiply": lambda a, b: nn.bit_and(a, b) if a.dtype == BOOL else a * b,
    "subtract": nn.sub,
    "divide": _divide,
    "remainder": _remainder,
    "power": nn.power,
    "maximum": nn.maximum,
    "minimum": nn.minimum,
    "negate": nn.neg,
    "abs": nn.absolute,
    "sign": sign,
    "and": nn.bit_and,
    "or": nn.bit_or,
    "xor": nn.bit_xor,
    "not": nn.bit_not,
    "chlo.square": nn.square,
}
_FUNCTIONS_OF_FLOATS: dict[str, Callable[..., Expr]] = {
    "floor": nn.floor,
    "ceil": nn.ceil,
    "round_nearest_even": nn.round_even,
    "round_nearest_afz": _round_away_from_zero,
    "sqrt": nn.sqrt,
    "rsqrt": nn.rsqrt,
    "cbrt": _cube_root,
    "exponential": nn.exp,
    "exponential_minus_one": nn.expm1,
    "log": nn.log,
    "log_plus_one": nn.log1p,
    "logistic": nn.sigmoid,
    "sine": nn.sin,
    "cosine": nn.cos,
    "tan": nn.tan,
    "tanh": nn.tanh,
    "atan2": atan2,
    "is_finite": lambda x: abs(x) < math.inf,
    "chlo.is_inf": lambda x: nn.equal(abs(x), math.inf),
    "chlo.is_pos_inf": lambda x: nn.equal(x, math.inf),
    "chlo.is_neg_inf": lambda x: nn.equal(x, -math.inf),
    **{
        f"chlo.{function.name}": function
        for function in (nn.asin, nn.acos, nn.atan, nn.tan, nn.sinh, nn.cosh, nn.asinh, nn.acosh, nn.atanh)
    },
    "chlo.erf": nn.erf,
    "chlo.erfc": nn.erfc,
}
for _name, _function in _FUNCTIONS.items():
    declare(_name, _function)
for _name, _function in _FUNCTIONS_OF_FLOATS.items():
    declare(_name, _function, floats=True)


def total_order(x: Expr) -> Expr:
    """Integers in the order of IEEE 754's totalOrder, in which the zeros differ and a NaN has a place by its sign."""
    if not dtypes.is_float(x.dtype):
        return x
    bits = nn.bitcast(x, np.dtype(f"i{x.dtype.itemsize}"))
    return nn.select(bits < 0, nn.bit_xor(bits, np.iinfo(bits.dtype).max), bits)


_COMPARISONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "EQ": nn.equal,
    "NE": lambda a, b: nn.bit_not(nn.equal(a, b)),
    "LT": lambda a, b: a < b,
    "LE": lambda a, b: a <= b,
    "GT": lambda a, b: a > b,
    "GE": lambda a, b: a >= b,
}


@op("compare")
def compare(node: Node, a: Expr, b: Expr, *, comparison_direction: str, compare_type: str = "NOTYPE") -> Expr:
    comparison = forms.chosen("comparison_direction", comparison_direction, _COMPARISONS)
    kinds = ["FLOAT", "TOTALORDER"] if dtypes.is_float(a.dtype) else ["SIGNED" if a.dtype.kind == "i" else "UNSIGNED"]
    forms.one_of("compare_type", compare_type, "NOTYPE", *kinds)
    nn.check(a.dtype == b.dtype, "its operands differ in type")
    if compare_type == "TOTALORDER":
        return elementwise(lambda a, b: comparison(total_order(a), total_order(b)), a, b)
    return elementwise(comparison, a, b)


@op("select")
def select(node: Node, condition: Expr, a: Expr, b: Expr) -> Expr:
    result = elementwise(lambda *operands: recomposed(node.known, nn.select(*operands)), condition, a, b)
    flag = unstretched(condition)
    if not flag.rank and (value := node.known.certain(flag)) is not None:
        return a if value else b
    return result


@op("clamp")
def clamp(node: Node, low: Expr, x: Expr, high: Expr) -> Expr:
    if x.dtype == BOOL:
        return elementwise(lambda x, low, high: nn.minimum(nn.maximum(x, low), high), x, low, high)
    return elementwise(nn.clamp, x, low, high)


@op("convert")
def convert(node: Node, x: Expr) -> Expr:
    return x if x.dtype == node.dtype else elementwise(lambda x: nn.cast(x, node.dtype), x)
