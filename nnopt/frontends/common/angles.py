"""The angle of a point, in whichever quadrant it lies."""

import math

import numpy as np

from nnopt.dialects import nn
from nnopt.dialects.nn import Expr


def is_negative(x: Expr) -> Expr:
    """Whether a float's sign bit is set, as it also is for -0.0."""
    return nn.bitcast(x, np.dtype(f"i{x.dtype.itemsize}")) < 0


def atan2(y: Expr, x: Expr) -> Expr:
    is_tie = nn.equal(abs(y), abs(x))  # whose quotient may be NaN
    angle = nn.atan(nn.select(is_tie, nn.cast(abs(x) > 0, x.dtype), abs(y / x)))
    angle = nn.select(is_negative(x), math.pi - angle, angle)
    return nn.select(is_negative(y), -angle, angle)
