"""Random numbers of each distribution, and sampling from given chances."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, F64, I64, DType
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.casts import converted
from nnopt.frontends.aten.ops.searching import count_before
from nnopt.frontends.aten.registry import Call, Complex, as_tensor, op, widened
from nnopt.frontends.common import forms, noise

_WORD = np.dtype(np.uint64)


def _fractions(call: Call, like: Expr | None = None) -> Expr:
    """Float64 numbers from 0 up to but not including 1, in the shape of `like` or else of the result."""
    return noise.fractions(call, call.shape if like is None else like.shape)


def _exponentials(call: Call, like: Expr | None = None) -> Expr:
    """Float64 numbers of the exponential distribution with a mean of 1. They are never 0."""
    return -nn.log(nn.maximum(_fractions(call, like), 2.0**-54))


def _for_each_part(call: Call, draw: Callable[[], Expr]) -> Expr | Complex:
    """A complex result takes one draw for each of its parts."""
    return Complex(draw(), draw()) if call.result.is_complex() else draw()


@op("rand rand_like uniform", takes_complex=True)
def uniform(call: Call, like: Any, low: float = 0, high: float = 1) -> Expr | Complex:
    return _for_each_part(call, lambda: noise.uniform(call, call.shape, call.dtype, low, high))


@op("randn randn_like normal_functional", takes_complex=True)
def normal(call: Call, like: Any, mean: float = 0, deviation: float = 1) -> Expr | Complex:
    """The two parts of a complex number share the variance."""
    scale = deviation * math.sqrt(0.5) if call.result.is_complex() else deviation
    return _for_each_part(call, lambda: noise.normal(call, call.shape, call.dtype, mean, scale))


def _standard_normal(call: Call, dtype: DType) -> Expr:
    return noise.normal(call, call.shape, dtype, mean=0, scale=1)


@op("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor")
def normal_around(call: Call, mean: Any, deviation: Any) -> Expr:
    dtype = dtypes.working(call.dtype)
    deviation = as_tensor(deviation, dtype)
    call.computed.require(deviation >= 0, "the standard deviation must not be negative")
    return _standard_normal(call, dtype) * deviation + as_tensor(mean, dtype)


op("normal.float_float")(lambda call, mean, deviation, shape: normal(call, shape, mean, deviation))


@op("log_normal")
def log_normal(call: Call, like: Expr, mean: float, deviation: float) -> Expr:
    return nn.exp(_standard_normal(call, F64) * as_tensor(deviation, F64) + as_tensor(mean, F64))


@op("exponential")
def exponential(call: Call, like: Expr, rate: float) -> Expr:
    """Samplers divide by these numbers, so none is left to round to 0."""
    least = float(dtypes.float_info(call.dtype).smallest_subnormal) if rate != math.inf else 0
    return nn.maximum(_exponentials(call) / as_tensor(rate, F64), least)


@op("cauchy")
def cauchy(call: Call, like: Expr, median: float, width: float) -> Expr:
    return nn.tan((_fractions(call) - 0.5) * math.pi) * as_tensor(width, F64) + as_tensor(median, F64)


@op("geometric")
def geometric(call: Call, like: Expr, chance: float) -> Expr:
    return nn.ceil(_exponentials(call) / -nn.log1p(-as_tensor(chance, F64)))


def _whole(call: Call, low: Any, high: Any) -> Expr:
    """Integers from `low` up to but not including `high`.

    A float has too few digits for a wide range, so two draws make 64 bits, which are reduced as in eager mode.
    """
    low, high = (converted(as_tensor(x, I64), _WORD) for x in (low, high))
    upper, lower = (nn.cast(nn.cast(_fractions(call) * 2.0**32, I64), _WORD) for _ in range(2))
    return nn.cast(nn.rem(nn.bit_or(nn.shift_left(upper, 32), lower), high - low) + low, I64)


op("randint")(lambda call, high, shape: _whole(call, 0, high))
op("randint.low")(lambda call, low, high, shape: _whole(call, low, high))
op("randint_like")(lambda call, like, high: _whole(call, 0, high))
op("randint_like.low_dtype")(lambda call, like, low, high: _whole(call, low, high))
op("randperm")(lambda call, count: nn.arg_sort(_fractions(call), 0, call.shape[0]))


@op("bernoulli.p bernoulli.Tensor")
def bernoulli(call: Call, like: Expr, chance: Any) -> Expr:
    chance = as_tensor(chance, F64)
    call.computed.require(nn.bit_and(chance >= 0, chance <= 1), "a chance must lie between 0 and 1")
    return _fractions(call) < chance


op("bernoulli")(lambda call, chance: bernoulli(call, chance, chance))


@op("multinomial")
def multinomial(call: Call, weights: Expr, count: Any, replaces: bool) -> Expr:
    """Draw classes from each row, in proportion to their weights.

    With replacement, a draw is a point on the line of the running totals. Without it, each class arrives after a wait
    that is exponential with its weight as the rate, and the first to arrive are taken.
    """
    weights, last = converted(weights, F64), weights.rank - 1
    is_valid = nn.bit_and(weights >= 0, weights < np.inf)
    call.computed.require(is_valid, "the probabilities hold an infinity, a NaN or a negative number")
    largest = nn.reduce_max(weights, [last])
    call.computed.require(largest > 0, "the probabilities add up to 0")
    weights = weights / largest
    if not replaces and call.shape[last] != 1:
        return nn.arg_sort(weights / _exponentials(call, weights), last, call.shape[last], descending=True)
    totals = nn.cumulative(weights, last)
    points = (1 - _fractions(call)) * nn.sliced(totals, last, totals.shape[last] - 1, 1)
    return count_before(totals, points, includes_equal=False)


@op("native_dropout")
def dropout(call: Call, x: Expr, chance: float, is_training: bool | None) -> tuple[Expr, Expr]:
    if is_training is False:
        return x, forms.full(x.shape, True, BOOL)
    is_kept = _fractions(call) >= chance
    return widened(x) * nn.cast(is_kept, dtypes.working(x.dtype)) * (1 / (1 - chance) if chance < 1 else 0), is_kept
