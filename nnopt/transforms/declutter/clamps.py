"""Chains of min and max with constants become one clamp, and bounds that the data cannot reach go."""

from __future__ import annotations

from typing import Any, NamedTuple

from nnopt.core import dtypes
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, clamp, maximum, minimum, relu
from nnopt.rewrite import ROUNDING, View, either, rule, scalar, variables
from nnopt.transforms.declutter.ranges import is_never_negative, range_of

x, low, high, inner, outer, bounds, _ = variables("x low high inner outer bounds _")


class Bounds(NamedTuple):
    """`min(max(x, low), high)`. Where they cross, the upper one wins: `min(max(x, 5), 0)` is 0."""

    low: Any
    high: Any

    def clip(self, number: Any) -> Any:
        return min(max(number, self.low), self.high)

    def __call__(self, x: Expr) -> Expr:
        least, most = dtypes.limits(x.dtype)
        if self.low == least:
            return x if self.high == most else minimum(x, self.high)
        if self.high == most:
            return relu(x) if self.low == 0 else maximum(x, self.low)
        return clamp(x, self.low, self.high)


bounded = View("bounded", x)


@bounded.case(maximum(x, scalar(low)))
@bounded.case(minimum(x, scalar(high)))
@bounded.case(clamp(x, scalar(low), scalar(high)))
def _between(x: Expr, low: Any = None, high: Any = None) -> Bounds | None:
    least, most = dtypes.limits(x.dtype)
    bounds = Bounds(least if low is None else low.item(), most if high is None else high.item())
    has_nan = any(bound != bound for bound in bounds)
    return None if has_nan or x.dtype == dtypes.BOOL else bounds


@bounded.case(relu(x))
def _positive(x: Expr) -> Bounds:
    return Bounds(0, dtypes.limits(x.dtype)[1])


@rule(bounded(bounded(x, inner), outer), numerics=ROUNDING)
def merge_clamps(x: Expr, inner: Bounds, outer: Bounds) -> Expr:
    return Bounds(outer.clip(min(inner)), outer.clip(inner.high))(x)


def is_number(x: Expr) -> bool:
    return x.dtype != dtypes.BOOL


@rule(maximum(x, 0), when=is_number, numerics=ROUNDING)
def use_relu(x: Expr) -> Expr:
    return relu(x)


def stays_within(x: nn.Value, bounds: Bounds) -> bool:
    low, high = range_of(x)
    return bool(bounds.low <= low and high <= bounds.high)


@rule(bounded(x, bounds), when=stays_within, numerics=ROUNDING)
def drop_idle_bounds(x: Expr) -> Expr:
    return x


@rule(either(abs(x), nn.leaky_relu(x, _), nn.elu(x, _)), when=is_never_negative, numerics=ROUNDING)
def drop_idle_negative_side(x: Expr, result: Expr) -> Expr:
    return nn.stretched(x, result)


CLAMP_RULES = [merge_clamps, use_relu, drop_idle_bounds, drop_idle_negative_side]
