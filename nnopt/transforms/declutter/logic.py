"""Functions that change nothing the second time, choices that choose nothing, and bits against constants."""

import numpy as np

from nnopt.core import dtypes
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, bit_and, bit_not, bit_or, bit_xor, select, stretched
from nnopt.rewrite import either, named, one_of, rule, scalar, shorthand, variables

x, y, c, once, _ = variables("x y c once _")
rounding, rounded = (one_of(name, nn.floor, nn.ceil, nn.round_even) for name in ("outer", "inner"))
lattice = one_of("f", nn.minimum, nn.maximum, bit_and, bit_or)
bitwise = one_of("f", bit_and, bit_or, bit_xor)


@shorthand
def sign(x: Expr) -> Expr:
    return select(x > 0, 1, select(x < 0, -1, x))


@rule(
    either(abs(named(once, abs(_))), rounding(named(once, rounded(_))), sign(named(once, sign(x)))),
    shared=True,
)
def drop_second_application(once: Expr) -> Expr:
    return once


def is_integer(x: Expr) -> bool:
    return not dtypes.is_float(x.dtype)


@rule(rounding(named(once, nn.cast(x, _))), when=is_integer, shared=True)
def drop_rounding_of_integer(once: Expr) -> Expr:
    return once


@rule(lattice(x, x))
def drop_twin(x: Expr) -> Expr:
    return x


@shorthand
def beside(x: Expr, y: Expr) -> Expr:
    return either(lattice(x, y), lattice(y, x))


@rule(beside(named(once, beside(_, y)), y), shared=True)
def drop_repeated_operand(once: Expr) -> Expr:
    return once


@rule(bitwise(x, scalar(c)))
def combine_with_uniform_bits(f: nn.Function, x: Expr, c: np.generic) -> Expr | None:
    """It is for a constant whose bits are all clear or all set."""
    if c == 0:
        return stretched(nn.constant(c), x) if f is bit_and else x
    if ~c == 0:  # type: ignore[operator]
        if f is bit_xor:
            return bit_not(x)
        return x if f is bit_and else stretched(nn.constant(c), x)
    return None


@rule(select(bit_not(c), x, y), shared=True)
def swap_branches(c: Expr, x: Expr, y: Expr) -> Expr:
    return select(c, y, x)


@rule(select(scalar(c), x, y))
def choose_branch(c: bool, x: Expr, y: Expr, result: Expr) -> Expr:
    return stretched(x if c else y, result)


@rule(select(_, x, x))
def drop_idle_choice(x: Expr, result: Expr) -> Expr:
    return stretched(x, result)


def is_not_positive(c: np.generic) -> bool:
    return bool(c <= 0)  # type: ignore[operator]


@rule(nn.less_equal(scalar(c), either(nn.iota(_), nn.reshape(nn.iota(_), _))), when=is_not_positive, shared=True)
def drop_sign_test_of_positions(result: Expr) -> Expr:
    """transformers spells "every query" so, which would give a mask of keys an axis for the queries too."""
    return stretched(nn.constant(True), result)


LOGIC_RULES = [
    drop_second_application,
    drop_rounding_of_integer,
    drop_twin,
    drop_repeated_operand,
    combine_with_uniform_bits,
    swap_branches,
    choose_branch,
    drop_idle_choice,
    drop_sign_test_of_positions,
]
