"""Windows that give the same results from fewer terms."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import constant
from nnopt.rewrite import ROUNDING, one_of, rule, variables
from nnopt.schedule.algorithms import SECOND_PASS
from nnopt.schedule.loops import typical

x, w = variables("x w")
conv, pool = one_of("conv", nn.Conv), one_of("pool", nn.Pool)


def has_finite_weights(w: Array) -> bool:
    """An infinite one would make a NaN of the padding."""
    return bool(np.isfinite(w).all())


def meets_only_padding(conv: nn.Conv, x: nn.Expr, w: Array, result: nn.Expr) -> bool:
    return any(any(idle) for idle in _idle_taps(conv, x, w, result))


def _idle_taps(conv: nn.Conv, x: nn.Expr, w: Array, result: nn.Expr) -> Iterator[tuple[int, int]]:
    """For each axis, how many of the first and of the last taps never reach the data. At least one tap stays."""
    space = slice(1, -1) if conv.channels_last else slice(2, None)
    for size, count, taps, *geometry in zip(
        x.shape[space], result.shape[space], w.shape[2:], conv.strides, conv.dilations, conv.low, conv.high
    ):
        stride, dilation, low, high = geometry
        first = sum(dims.is_at_least(low, (count - 1) * stride + tap * dilation + 1) for tap in range(taps))
        last = sum(dims.is_at_least(tap * dilation, low + size) for tap in range(taps))
        fits = dims.is_at_least(low, first * dilation) and dims.is_at_least(high, last * dilation)
        yield (first, last) if fits and first + last < taps else (0, 0)


@rule(conv(x, constant(w)), when=[meets_only_padding, has_finite_weights])
def drop_taps_in_padding(conv: nn.Conv, x: nn.Expr, w: Array, result: nn.Expr) -> nn.Expr:
    """This serves an image that is one row high, and a filter that is dilated to more than the image."""
    idle = list(_idle_taps(conv, x, w, result))
    kept = w[:, :, *(slice(first, taps - last) for (first, last), taps in zip(idle, w.shape[2:]))]
    low = tuple(amount - first * step for amount, (first, _), step in zip(conv.low, idle, conv.dilations))
    high = tuple(amount - last * step for amount, (_, last), step in zip(conv.high, idle, conv.dilations))
    return replace(conv, low=low, high=high, winograd=0)(x, kept)


def _separated(pool: nn.Pool) -> tuple[nn.Pool, nn.Pool]:
    """Gives a pool along the first axis that the window spans, and one along the others."""
    axis = next((axis for axis, taps in enumerate(pool.window) if taps > 1), 0)
    others = [other for other in range(len(pool.window)) if other != axis]
    return _along(pool, [axis]), _along(pool, others)


def _along(pool: nn.Pool, axes: Collection[int]) -> nn.Pool:
    """The pool that slides along these axes alone, and leaves the others as they are."""
    geometry = {}
    for name, amounts in pool.parameters.items():
        idle = 0 if name in ("low", "high") else 1
        geometry[name] = tuple(amount if axis in axes else idle for axis, amount in enumerate(amounts))
    return replace(pool, **geometry)


def overlaps_much(pool: nn.Pool, x: nn.Expr, result: nn.Expr) -> bool:
    first, rest = _separated(pool)
    apart = first(x).type.size * (math.prod(first.window) + SECOND_PASS) + result.type.size * math.prod(rest.window)
    return rest.window != pool.window and typical(apart) < typical(result.type.size * math.prod(pool.window))


def stays_as_accurate(pool: nn.Pool, x: nn.Expr) -> bool:
    """A sum that is long, or of 16-bit floats, is taken in a wider type than its result's."""
    is_short = math.prod(pool.window) <= dtypes.LONGEST_FLOAT32_SUM
    return isinstance(pool, nn.MaxPool) or (is_short and not dtypes.is_half(x.dtype))


@rule(pool(x), when=[overlaps_much, stays_as_accurate], numerics=ROUNDING)
def pool_one_axis_at_a_time(pool: nn.Pool, x: nn.Expr) -> nn.Expr:
    first, rest = _separated(pool)
    return rest(first(x))
