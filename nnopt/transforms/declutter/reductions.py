"""Reductions merge, pools take in their padding, and a factor that enlarges moves after a sum."""

from dataclasses import replace
from operator import add

import numpy as np

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Shape
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, reduce_sum
from nnopt.rewrite import ROUNDING, either, one_of, rule, scalar, variables
from nnopt.transforms.declutter.floats import magnitude
from nnopt.transforms.declutter.movement import keeps_shape

x, c, over, low, high = variables("x c over low high")
inner, outer = (one_of(name, nn.Reduce, nn.ReduceMean) for name in ("inner", "outer"))
pool, sum_pool, max_pool = (one_of("pool", kind) for kind in (nn.Pool, nn.SumPool, nn.MaxPool))


@rule(outer(x), when=keeps_shape, numerics=ROUNDING)
def drop_reduction(x: Expr) -> Expr:
    return x


def are_of_one_kind(inner: nn.AlongAxes, outer: nn.AlongAxes, x: Expr) -> bool:
    """Two means are not one: one of integers is rounded, and the sum in a single one of floats overflows sooner."""
    is_float_product = isinstance(inner, nn.ReduceProd) and dtypes.is_float(x.dtype)  # overflows by its order
    return inner.name == outer.name and isinstance(inner, nn.Reduce) and not is_float_product


@rule(outer(inner(x)), when=are_of_one_kind, numerics=ROUNDING)
def merge_reductions(inner: nn.AlongAxes, outer: nn.AlongAxes, x: Expr) -> Expr:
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
    return (reduce_sum if pool.function is nn.add else nn.reduce_max)(x, _pooled_axes(pool, x, result))


def has_elements(x: Expr) -> bool:
    """A pool leaves an empty axis empty, however it is padded."""
    return x.type.size != 0


@rule(
    either(sum_pool(nn.pad(x, 0, low, high)), max_pool(nn.pad(x, -np.inf, low, high))), when=has_elements, shared=True
)
def pool_over_padding(pool: nn.Pool, x: Expr, low: Shape, high: Shape) -> Expr:
    return replace(pool, low=tuple(map(add, pool.low, low)), high=tuple(map(add, pool.high, high)))(x)


REDUCTION_RULES = [pool_over_padding, pool_by_reducing, drop_reduction, merge_reductions, scale_after_sum]
