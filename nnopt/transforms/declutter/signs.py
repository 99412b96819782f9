"""Negations cancel, or become part of the op that takes them."""

from nnopt.core import dtypes
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.rewrite import ROUNDING, either, one_of, rule, shorthand, variables

x, y = variables("x y")
involution = one_of("f", nn.neg, nn.bit_not)
product, extreme = one_of("f", nn.mul, nn.div), one_of("f", nn.minimum, nn.maximum)
even = one_of("f", nn.absolute, nn.square, nn.cos, nn.cosh)


@shorthand
def negated(x: Expr) -> Expr:
    return either(-x, x * -1)


@rule(involution(involution(x)), shared=True)
def drop_double_negation(x: Expr) -> Expr:
    return x


@rule(x + negated(y), shared=True)
def subtract_for_adding(x: Expr, y: Expr) -> Expr:
    return x - y


@rule(x - negated(y), shared=True)
def add_for_subtracting(x: Expr, y: Expr) -> Expr:
    return x + y


@rule(negated(x - y), numerics=ROUNDING)
def turn_difference(x: Expr, y: Expr) -> Expr:
    return y - x


def is_float(x: Expr) -> bool:
    """The negation of an integer may wrap around."""
    return dtypes.is_float(x.dtype)


@rule(product(-x, -y), when=is_float, shared=True)
def cancel_signs(f: nn.Function, x: Expr, y: Expr) -> Expr:
    return f(x, y)


@rule(-extreme(-x, -y), when=is_float)
def mirror_extreme(f: nn.Function, x: Expr, y: Expr) -> Expr:
    return (nn.maximum if f is nn.minimum else nn.minimum)(x, y)


@rule(even(either(negated(x), abs(x))), when=is_float, numerics=ROUNDING, shared=True)
def drop_sign_before_even_function(f: nn.Function, x: Expr) -> Expr:
    return f(x)


SIGN_RULES = [
    drop_double_negation,
    subtract_for_adding,
    add_for_subtracting,
    turn_difference,
    cancel_signs,
    mirror_extreme,
    drop_sign_before_even_function,
]
