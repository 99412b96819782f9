"""Reductions merge, and a scalar factor moves after a sum, where it meets fewer elements."""

from dataclasses import replace

import numpy as np

from nnopt.core import dtypes
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, reduce_sum
from nnopt.rewrite import ROUNDING, one_of, rule, scalar, variables
from nnopt.transforms.floats import is_normal
from nnopt.transforms.movement import keeps_shape

x, c, over = variables("x c over")
inner, outer = (one_of(name, nn.Reduce, nn.ReduceMean) for name in ("inner", "outer"))


@rule(outer(x), when=keeps_shape, numerics=ROUNDING)
def drop_reduction(x: Expr) -> Expr:
    return x


def are_of_one_kind(inner: nn.AlongAxes, outer: nn.AlongAxes, x: Expr) -> bool:
    """A mean of integers is rounded, so two of them are not one."""
    return inner.name == outer.name and (isinstance(inner, nn.Reduce) or dtypes.is_float(x.dtype))


@rule(outer(inner(x)), when=are_of_one_kind, numerics=ROUNDING)
def merge_reductions(inner: nn.AlongAxes, outer: nn.AlongAxes, x: Expr) -> Expr:
    """outer(x, inner.over + outer.over)"""
    return replace(outer, over=tuple(sorted({*inner.over, *outer.over})))(x)


def sum_has_room(c: np.generic) -> bool:
    """The factor may be all that keeps a sum of 16-bit floats from overflowing."""
    return not dtypes.is_float(c.dtype) or (not dtypes.is_half(c.dtype) and is_normal(np.asarray(c), c.dtype))


@rule(reduce_sum(x * scalar(c), over), when=sum_has_room, numerics=ROUNDING)
def scale_after_sum(x: Expr, c: np.generic, over: nn.Axes) -> Expr:
    return reduce_sum(x, over) * c


REDUCTION_RULES = [drop_reduction, merge_reductions, scale_after_sum]
