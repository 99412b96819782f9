"""Reductions merge, and a factor that enlarges moves after a sum, where it meets fewer elements."""

from dataclasses import replace

import numpy as np

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, reduce_sum
from nnopt.rewrite import ROUNDING, one_of, rule, scalar, variables
from nnopt.transforms.declutter.floats import magnitude
from nnopt.transforms.declutter.movement import keeps_shape

x, c, over = variables("x c over")
inner, outer = (one_of(name, nn.Reduce, nn.ReduceMean) for name in ("inner", "outer"))
pool = one_of("pool", nn.Pool)


@rule(outer(x), when=keeps_shape, numerics=ROUNDING)
def drop_reduction(x: Expr) -> Expr:
    return x


def are_of_one_kind(inner: nn.AlongAxes, outer: nn.AlongAxes, x: Expr) -> bool:
    """Two means are not one: one of integers is rounded, and the sum in a single one of floats overflows sooner."""
    is_float_product = isinstance(inner, nn.ReduceProd) and dtypes.is_float(x.dtype)  # overflows by its order
    return inner.name == outer.name and isinstance(inner, nn.Reduce) and not is_float_product


@rule(outer(inner(x)), when=are_of_one_kind, numerics=ROUNDING)
def merge_reductions(inner: nn.AlongAxes, outer: nn.AlongAxes, x: Expr) -> Expr:
    """outer(x, inner.over + outer.over)"""
    return replace(outer, over=tuple(sorted({*inner.over, *outer.over})))(x)


def sum_has_room(c: np.generic) -> bool:
    """A factor below 1 may be all that keeps a sum of floats from overflowing."""
    return not dtypes.is_float(c.dtype) or 1 <= magnitude(np.asarray(c)) < np.inf


@rule(reduce_sum(x * scalar(c), over), when=sum_has_room, numerics=ROUNDING)
def scale_after_sum(x: Expr, c: np.generic, over: nn.Axes) -> Expr:
    return reduce_sum(x, over) * c


def _pooled_axes(pool: nn.Pool, x: Expr, result: Expr) -> list[int]:
    return [axis for axis in range(x.rank) if axis not in pool.axes(result.type, x.type)]


def covers_whole_axes(pool: nn.Pool, x: Expr, result: Expr) -> bool:
    return all(
        (result.shape[axis], pool.dilations[axis]) == (1, 1)
        and dims.is_at_least(pool.window[axis], pool.low[axis] + x.shape[axis])
        for axis in _pooled_axes(pool, x, result)
    )


@rule(pool(x), when=covers_whole_axes, numerics=ROUNDING)
def pool_by_reducing(pool: nn.Pool, x: Expr, result: Expr) -> Expr:
    """(reduce_sum | reduce_max)(x)"""
    return (reduce_sum if pool.function is nn.add else nn.reduce_max)(x, _pooled_axes(pool, x, result))


REDUCTION_RULES = [pool_by_reducing, drop_reduction, merge_reductions, scale_after_sum]
