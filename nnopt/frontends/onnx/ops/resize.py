"""Resize, one axis at a time. Its tables are expressions of the sizes, so they fold where those are constant."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common import sizes as questions
from nnopt.frontends.common.computed import scalar_of
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.common.resampling import cubic_weight
from nnopt.frontends.common.scaling import scaled_size
from nnopt.frontends.onnx.registry import Floats, Node, op

_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "round_prefer_floor": lambda x: nn.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: nn.floor(x + 0.5),
    "floor": nn.floor,
    "ceil": nn.ceil,
}
_TOWARDS_PREFERRED = {"round_prefer_floor": -1e-6, "round_prefer_ceil": 1e-6}
"""ONNX Runtime takes a float32 coordinate that is so near to a half for a tie."""
_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_CROP = "tf_crop_and_resize"
_MOST_CHANNELS = 4
"""An axis of at most this size is taken to hold an image's channels."""


@dataclass(frozen=True)
class _Axis:
    index: int
    old: Dim
    new: Dim
    scale: tuple[Dim | float | Expr, Dim]
    """The scale as a numerator and a denominator. One that comes from data is in float64.

    It is not always `new / old`, since the new size is rounded.
    """

    @property
    def was_rounded(self) -> bool:
        """Whether the scale is a float32, rather than a ratio of sizes."""
        return isinstance(self.scale[0], float | Expr)

    @property
    def factor(self) -> Dim | None:
        """The scale, if it is a whole number."""
        top, bottom = self.scale
        if isinstance(top, Expr):
            return None
        whole = top // bottom if not isinstance(top, float) else int(top)
        return whole if isinstance(whole, int) and whole * bottom == top else None

    @property
    def order(self) -> tuple[bool, float]:
        """The key by which axes are put in order. The last axis costs most per element, so it goes where x is smallest.

        That is after the other axes that may shrink, and before those that grow. A short one is seldom resized at all.
        """
        top = self.scale[0]
        if top >= 1 if isinstance(top, float) else dims.is_at_least(self.new, self.old):
            return True, -self.index
        return False, self.index if dims.bounds(self.new)[1] > _MOST_CHANNELS else math.inf

    def coordinates(self, transform: str, region: tuple[Expr, Expr] | None) -> Expr:
        """Gives where each new element lies among the old."""
        y, (top, bottom) = nn.cast(nn.iota(self.new), dtypes.F64), self.scale
        if transform in ("align_corners", _CROP):
            start, end = region or nn.lift(nn.constant(0.0), 1)
            span = (end - start) * (self.old - 1)
            single = y * 0 + span / 2 if transform == _CROP else y * 0
            spread = self._if_single(single, y * span / (self.new - 1))
            return spread + start * (self.old - 1)
        if transform == "asymmetric":
            return y * bottom / top
        centres = (y + 0.5) * bottom / top
        if transform == "half_pixel_symmetric":
            centres = centres + (self.old - nn.dim_value(self.new, dtypes.F64) * bottom / top) / 2
        if transform == "pytorch_half_pixel":
            return self._if_single(y, centres - 0.5)
        return centres if transform == "tf_half_pixel_for_nn" else centres - 0.5

    def as_float32(self, at: Expr, transform: str) -> Expr:
        """The coordinates, rounded where ONNX Runtime rounds them. That undoes the rounding of a scale such as 0.7."""
        shift = 0.5 if transform in _CENTRED else 0.0
        if transform == "half_pixel_symmetric":
            old, new = (nn.dim_value(size, dtypes.F32) for size in (self.old, self.new))
            scale = forms.cast(scalar_of(self.scale[0], dtypes.F32), dtypes.F32)
            offset = old / 2 * (1 - new / (scale * old))
            at, shift = self.coordinates("half_pixel", None) + nn.cast(offset, dtypes.F64), 0.0
        return nn.cast(nn.cast(at + shift, dtypes.F32), dtypes.F64) - shift

    def _if_single(self, single: Expr, several: Expr) -> Expr:
        """`single` if the new size is 1, and otherwise `several`."""
        if isinstance(self.new, int):
            return single if self.new == 1 else several
        return nn.select(nn.equal(nn.dim_value(self.new, dtypes.I64), 1), single, several)

    def clamped(self, positions: Expr) -> Expr:
        return nn.clamp(nn.cast(positions, dtypes.I64), 0, self.old - 1)


def _by_scale(node: Node, index: int, old: Dim, scale: float | Expr) -> _Axis:
    if not isinstance(scale, Expr):
        nn.check(0 < scale < math.inf, f"the scale {scale} is not positive")
        with suppress(questions.Undecidable):
            return _Axis(index, old, scaled_size(old, scale), (scale, 1))
    factor = scalar_of(scale, dtypes.F32)
    new = nn.select(nn.less(0, factor), nn.cast(factor * old, dtypes.I64), -1)
    top = nn.cast(scale, dtypes.F64) if isinstance(scale, Expr) else scale
    return _Axis(index, old, node.computed.size(new, "a scale is not positive"), (top, 1))


def _scales(node: Node, scales: Expr | Floats | None) -> list[float | Expr]:
    if not isinstance(scales, Expr):
        return list(scales or ())
    if (value := node.known.decided(scales)) is not None and value.dtype == object:  # a ratio of open sizes
        return node.known.numbers(scales).ravel().tolist()
    return node.computed.entries(scales)


def _by_sizes(node: Node, axes: Ints, old: Dims, new: Dims, policy: str) -> list[_Axis]:
    if policy == "stretch":
        return [_Axis(index, a, b, (b, a)) for index, a, b in zip(axes, old, new, strict=True)]
    is_largest = forms.chosen("keep_aspect_ratio_policy", policy, {"not_larger": False, "not_smaller": True})
    if questions.is_computed(*old, *new):
        ratios = (scalar_of(b, dtypes.F64) / a for b, a in zip(new, old, strict=True))
        scale = reduce(nn.maximum if is_largest else nn.minimum, ratios)
        rounded = (node.computed.size(nn.cast(scale * a + 0.5, dtypes.I64)) for a in old)
        return [_Axis(index, a, b, (scale, 1)) for index, a, b in zip(axes, old, rounded)]
    (top, bottom), *others = zip(new, old, strict=True)
    for b, a in others:
        if questions.at_least(b * bottom, top * a) == is_largest:
            top, bottom = b, a
    return [
        _Axis(i, a, top if a == bottom else (2 * a * top + bottom) // (2 * bottom), (top, bottom))
        for i, a in zip(axes, old)
    ]


def _nearest(x: Expr, axis: _Axis, at: Expr, transform: str, rounding: str) -> Expr:
    floors = rounding == "floor" and transform in ("asymmetric", "tf_half_pixel_for_nn")
    if axis.factor and (floors or (transform in _CENTRED and rounding.startswith("round"))):
        copies = nn.broadcast(
            forms.unsqueeze(x, axis.index + 1), nn.with_dim(x.shape, axis.index, axis.old, axis.factor)
        )
        return forms.merge_axes(copies, axis.index, axis.index + 2)
    if axis.was_rounded:
        at = axis.as_float32(at, transform) + _TOWARDS_PREFERRED.get(rounding, 0.0)
    else:  # a ratio of sizes is exact, so noise must not break a tie
        at = nn.round_even(at * 2**24) / 2**24
    return nn.gather(x, axis.clamped(forms.chosen("nearest_mode", rounding, _ROUNDINGS)(at)), axis.index)


def _stretch(node: Node, scale: tuple[Dim | float | Expr, Dim], reach: int) -> tuple[Expr | None, Dim]:
    """By how much an axis shrinks, if it may, and how many taps a kernel then has on either side."""
    top, bottom = scale
    if isinstance(top, Expr):
        stretch = nn.maximum(1 / top, 1)
        return stretch, node.computed.size(nn.cast(nn.ceil(stretch * reach), dtypes.I64))
    if isinstance(top, float):
        top, bottom = top.as_integer_ratio()
    radius = dims.maximum(dims.ceil_div(reach * bottom, dims.maximum(top, 1)), reach)
    return None if dims.is_at_least(top, bottom) else nn.maximum(nn.dim_value(bottom, dtypes.F64) / top, 1), radius


def _filtered(
    node: Node, x: Expr, axis: _Axis, at: Expr, cubic_a: float | None, antialias: int, exclude_outside: int
) -> Expr:
    """Resize one axis with a cubic kernel, or with a linear one if `cubic_a` is None.

    Antialiasing stretches the kernel by as much as the axis shrinks.
    """
    stretch, radius = _stretch(node, axis.scale if antialias else (1, 1), 1 if cubic_a is None else 2)
    at = forms.unsqueeze(at, 1)
    taps = nn.floor(at) + nn.cast(nn.iota(2 * radius) - (radius - 1), dtypes.F64)
    distance = nn.absolute(taps - at) / (1.0 if stretch is None else stretch)
    weights = nn.relu(1 - distance) if cubic_a is None else cubic_weight(distance, cubic_a)
    if exclude_outside:
        weights = nn.select(nn.equal(nn.clamp(taps, 0, axis.old - 1), taps), weights, 0)
    if exclude_outside or stretch is not None:
        weights = weights / nn.reduce_sum(weights, [1])
    indices, weights = axis.clamped(taps), forms.cast(weights, x.dtype)

    def weighted(values: Expr, shares: Expr) -> Expr:
        """An axis that turns out to keep its size must not spread an infinity to its neighbours."""
        return (
            nn.select(nn.equal(shares, 0), 0, values * shares) if questions.is_computed(axis.new) else values * shares
        )

    if not isinstance(radius, int) or radius > 2:
        weights = nn.reshape(weights, (*weights.shape, *[1] * (x.rank - axis.index - 1)))
        total = nn.reduce_sum(weighted(nn.gather(x, indices, axis.index), weights), [axis.index + 1])
        return forms.squeeze(total, [axis.index + 1])
    first, *rest = (
        weighted(
            nn.gather(x, forms.item(indices, 1, tap), axis.index),
            forms.along(forms.item(weights, 1, tap), axis.index, x.rank),
        )
        for tap in range(2 * radius)
    )
    return sum(rest, first)


@op("Resize", since=11)
def resize(
    node: Node,
    x: Expr,
    roi: Expr | None = None,
    scales: Expr | Floats | None = None,
    sizes: Dims = (),
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: Ints | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Expr:
    transform, dtype = coordinate_transformation_mode, x.dtype
    others = ("align_corners", "asymmetric", "tf_half_pixel_for_nn", _CROP)
    forms.one_of("coordinate_transformation_mode", transform, *_CENTRED, *others)
    cubic_a = forms.chosen("mode", mode, {"nearest": None, "linear": None, "cubic": cubic_coeff_a})
    factors = _scales(node, scales)
    nn.check(bool(factors) != bool(sizes), "it needs either scales or sizes")
    axes = forms.axes_in(range(x.rank) if axes is None else axes, x.rank)
    old = [x.shape[axis] for axis in axes]
    if factors:
        plan = [_by_scale(node, *axis) for axis in zip(axes, old, factors, strict=True)]
    else:
        plan = _by_sizes(node, axes, old, sizes, keep_aspect_ratio_policy)
    if mode != "nearest":
        needs_doubles = dtype.itemsize > 2 and dtype != dtypes.F32
        x = forms.cast(x, dtypes.F64 if needs_doubles else dtypes.F32)
    is_outside: list[Expr] = []
    for i, axis in sorted(enumerate(plan), key=lambda pair: pair[1].order):
        region = None
        if transform == _CROP and roi is not None and roi.type.size != 0:
            start, end = (forms.cast(forms.item(roi, 0, at), dtypes.F64) for at in (i, len(plan) + i))
            region = (start, end)
        elif axis.old == axis.new and (axis.factor == 1 or axis.old == 0):
            continue
        at = axis.coordinates(transform, region)
        if mode == "nearest":
            x = _nearest(x, axis, at, transform, nearest_mode)
        else:
            x = _filtered(node, x, axis, at, cubic_a, antialias, exclude_outside)
        if region is not None:
            is_outside.append(forms.along(nn.bit_or(nn.less(at, 0), nn.less(axis.old - 1, at)), axis.index, x.rank))
    for outside in is_outside:
        x = nn.select(outside, forms.cast(nn.constant(extrapolation_value), x.dtype), x)
    return forms.cast(nn.round_even(x) if x.dtype != dtype and dtypes.is_integer(dtype) else x, dtype)


@op("Upsample", "Resize")
def upsample(node: Node, x: Expr, scales: Expr | Floats, *, mode: str) -> Expr:
    """Before opset 11 there is one transform, and nearest rounds down when enlarging and up when shrinking."""
    factors = _scales(node, scales)
    for rounding, pick, function in ("ceil", min, nn.minimum), ("floor", max, nn.maximum):
        x = resize(
            node,
            x,
            scales=[function(s, 1.0) if isinstance(s, Expr) else pick(s, 1.0) for s in factors],  # type: ignore[misc]
            mode="linear" if mode == "bilinear" else mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode=rounding,
            cubic_coeff_a=-0.75,
            exclude_outside=0,
            extrapolation_value=0.0,
        )
    return x
