"""Identities of scalar functions, and nn-div-to-mul."""

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, broadcast, cast, constant, exp, log, stored, stretched
from nnopt.rewrite import (
    ASSUMES_FINITE,
    ROUNDING,
    RulePass,
    either,
    named,
    one_of,
    other_than,
    rule,
    scalar,
    variables,
)
from nnopt.transforms.declutter.constants import is_cheap_to_copy
from nnopt.transforms.declutter.floats import has_normal_reciprocal, is_moderate, is_normal_product, survives_beside

x, y, a, b, c, weights, before, after, middle, dtype, _ = variables("x y a b c weights before after middle dtype _")
f = one_of("f", nn.Elementwise)
commutative = one_of("f", *(op for op in nn.OPERATORS.values() if isinstance(op, nn.Function) and op.commutative))


@rule(commutative(named(y, constant(_)), named(x, other_than(constant(_)))))
def move_constant_right(f: nn.Function, x: Expr, y: Expr) -> Expr:
    return f(x, y)


@rule(either(x * 1, x / 1, x**1))
def drop_one(x: Expr) -> Expr:
    return x


@rule(either(x + 0, x - 0), numerics=ROUNDING)
def drop_zero(x: Expr) -> Expr:
    return x


def constant_stays_small(a: Array, b: Array) -> bool:
    return np.broadcast(a, b).size <= max(stored(a).size, stored(b).size)


def sum_keeps_precision(a: Array, b: Array) -> bool:
    """`(x + 2^23) - 2^23` is a way to round x, and in `(x - 1) + 1e-8` the second constant is all that is left at 1."""
    return not dtypes.is_float(a.dtype) or (is_moderate(a, a.dtype) and survives_beside(b, a, a.dtype))


@rule(x + constant(a) + constant(b), when=[constant_stays_small, sum_keeps_precision], numerics=ROUNDING)
def merge_addends(x: Expr, a: Array, b: Array) -> Expr:
    return x + (a + b)


def product_stays_normal(a: Array, b: Array) -> bool:
    return not dtypes.is_float(a.dtype) or is_normal_product(a, b, a.dtype)


@rule(x * constant(a) * constant(b), when=[constant_stays_small, product_stays_normal], numerics=ROUNDING)
def merge_factors(x: Expr, a: Array, b: Array) -> Expr:
    return x * (a * b)


def has_axes(y: Expr) -> bool:
    return y.rank > 0


@rule(f(*before, named(y, scalar(c)), *after), when=has_axes)
def shrink_uniform_constant(f: nn.Operator, before: list[Expr], c: np.generic, after: list[Expr]) -> Expr:
    return f(*before, constant(c), *after)


@rule(f(*before, broadcast(x, _), *after), shared=True)
def broadcast_last(f: nn.Operator, before: list[Expr], x: Expr, after: list[Expr], result: Expr) -> Expr:
    return stretched(f(*before, x, *after), result)


def keeps_dtype(x: Expr, dtype: DType) -> bool:
    return x.dtype == dtype


@rule(cast(x, dtype), when=keeps_dtype)
def drop_cast(x: Expr) -> Expr:
    return x


def is_lossless(x: Expr, middle: DType) -> bool:
    """Floats saturate where integers wrap, so even an exact detour through the other kind shows."""
    if dtypes.is_float(x.dtype):
        return dtypes.is_float(middle) and middle.itemsize > x.dtype.itemsize
    return x.dtype == dtypes.BOOL or (dtypes.is_integer(middle) and np.can_cast(x.dtype, middle))


@rule(cast(cast(x, middle), dtype), when=is_lossless, shared=True)
def merge_casts(x: Expr, dtype: DType) -> Expr:
    return cast(x, dtype)


@rule(either(x * 0, x - x), numerics=ASSUMES_FINITE)
def cancel_to_zero(x: Expr) -> Expr:
    return stretched(constant(0, x.dtype), x)


@rule(either(exp(log(x)), log(exp(x))), numerics=ASSUMES_FINITE, shared=True)
def cancel_exp_and_log(x: Expr) -> Expr:
    return x


ARITHMETIC_RULES = [
    move_constant_right,
    drop_one,
    drop_zero,
    cancel_to_zero,
    merge_addends,
    merge_factors,
    cancel_exp_and_log,
    shrink_uniform_constant,
    broadcast_last,
    drop_cast,
    merge_casts,
]


@rule(
    x / either(named(weights, constant(c)), broadcast(named(weights, constant(c)), _)),
    when=[has_normal_reciprocal, is_cheap_to_copy],
    numerics=ROUNDING,
    setting="div_to_mul",
    shared=True,
)
def divide_by_multiplying(x: Expr, c: Array, result: Expr) -> Expr:
    return stretched(x * (1 / stored(c)), result)


DIV_TO_MUL = RulePass("nn-div-to-mul", [divide_by_multiplying])
