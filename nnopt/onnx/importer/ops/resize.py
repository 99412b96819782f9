"""Resize, one axis at a time. Its tables are expressions of the sizes, so they fold where those are constant."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.importer import sizes as questions
from nnopt.onnx.importer.ops import forms
from nnopt.onnx.importer.registry import Dims, Floats, Ints, op
from nnopt.onnx.importer.scaling import scaled_size

_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "round_prefer_floor": lambda x: nn.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: nn.floor(x + 0.5),
    "floor": nn.floor,
    "ceil": nn.ceil,
}
_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_CROP = "tf_crop_and_resize"


@dataclass(frozen=True)
class _Axis:
    index: int
    old: Dim
    new: Dim
    scale: tuple[Dim | float, Dim]
    """As a fraction. It is not always `new / old`, since the new size is rounded."""

    @property
    def factor(self) -> Dim | None:
        """The scale, if it is a whole number."""
        top, bottom = self.scale
        whole = top // bottom if not isinstance(top, float) else int(top)
        return whole if isinstance(whole, int) and whole * bottom == top else None

    def coordinates(self, transform: str, region: tuple[Expr, Expr] | None) -> Expr:
        """Where each new element lies among the old."""
        y, (top, bottom) = nn.cast(nn.iota(self.new), dtypes.F64), self.scale
        if transform in ("align_corners", _CROP):
            start, end = region or nn.lift(nn.constant(0.0), 1)
            span = (end - start) * (self.old - 1)
            spread = (
                y * 0 + span / 2 * (transform == _CROP) if questions.same(self.new, 1) else y * span / (self.new - 1)
            )
            return spread + start * (self.old - 1)
        if transform == "asymmetric":
            return y * bottom / top
        if transform == "pytorch_half_pixel" and questions.same(self.new, 1):
            return y
        centres = (y + 0.5) * bottom / top
        if transform == "half_pixel_symmetric":
            centres = centres + (self.old - nn.dim_value(self.new, dtypes.F64) * bottom / top) / 2
        return centres if transform == "tf_half_pixel_for_nn" else centres - 0.5

    def clamped(self, positions: Expr) -> Expr:
        return nn.clamp(nn.cast(positions, dtypes.I64), 0, self.old - 1)


def _by_scale(index: int, old: Dim, scale: float) -> _Axis:
    nn.check(0 < scale < math.inf, f"the scale {scale} is not positive")
    return _Axis(index, old, scaled_size(old, scale), (scale, 1))


def _by_sizes(axes: Ints, old: Dims, new: Dims, policy: str) -> list[_Axis]:
    if policy == "stretch":
        return [_Axis(index, a, b, (b, a)) for index, a, b in zip(axes, old, new, strict=True)]
    is_largest = forms.chosen("keep_aspect_ratio_policy", policy, {"not_larger": False, "not_smaller": True})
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
    # Noise must not break a tie. A scale such as 0.7 was rounded to float32, and doing the same here undoes that.
    if isinstance(axis.scale[0], float):
        shift = 0.5 if transform in _CENTRED else 0.0
        at = nn.cast(nn.cast(at + shift, dtypes.F32), dtypes.F64) - shift
    else:
        at = nn.round_even(at * 2**24) / 2**24
    return nn.gather(x, axis.clamped(forms.chosen("nearest_mode", rounding, _ROUNDINGS)(at)), axis.index)


def cubic_weight(distance: Expr, a: float) -> Expr:
    """Keys's kernel, for distances that are not negative."""
    near = (distance * (a + 2) - (a + 3)) * nn.square(distance) + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return nn.select(nn.less_equal(distance, 1), near, nn.select(nn.less(distance, 2), far, 0))


def _filtered(x: Expr, axis: _Axis, at: Expr, cubic_a: float | None, antialias: int, exclude_outside: int) -> Expr:
    """Linear without `cubic_a`. Antialiasing stretches the kernel by as much as the axis shrinks."""
    (top, bottom), reach = axis.scale if antialias else (1, 1), 1 if cubic_a is None else 2
    if isinstance(top, float):
        top, bottom = top.as_integer_ratio()
    radius = dims.maximum(dims.ceil_div(reach * bottom, top), reach)
    is_stretched = not dims.is_at_least(top, bottom)
    stretch = nn.maximum(nn.dim_value(bottom, dtypes.F64) / top, 1) if is_stretched else 1.0
    at = forms.unsqueeze(at, 1)
    taps = nn.floor(at) + nn.cast(nn.iota(2 * radius) - (radius - 1), dtypes.F64)
    distance = nn.absolute(taps - at) / stretch
    weights = nn.relu(1 - distance) if cubic_a is None else cubic_weight(distance, cubic_a)
    if exclude_outside:
        weights = nn.select(nn.equal(nn.clamp(taps, 0, axis.old - 1), taps), weights, 0)
    if exclude_outside or is_stretched:
        weights = weights / nn.reduce_sum(weights, [1])
    indices, weights = axis.clamped(taps), forms.cast(weights, x.dtype)
    if not isinstance(radius, int) or radius > 2:
        weights = nn.reshape(weights, (*weights.shape, *[1] * (x.rank - axis.index - 1)))
        total = nn.reduce_sum(nn.gather(x, indices, axis.index) * weights, [axis.index + 1])
        return forms.squeeze(total, [axis.index + 1])
    first, *rest = (
        nn.gather(x, forms.item(indices, 1, tap), axis.index)
        * forms.along(forms.item(weights, 1, tap), axis.index, x.rank)
        for tap in range(2 * radius)
    )
    return sum(rest, first)


@op("Resize", since=11)
def resize(
    x: Expr,
    roi: Expr | None = None,
    scales: Floats = (),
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
    nn.check(bool(scales) != bool(sizes), "it needs either scales or sizes")
    axes = forms.axes_in(range(x.rank) if axes is None else axes, x.rank)
    old = [x.shape[axis] for axis in axes]
    if scales:
        plan = [_by_scale(*axis) for axis in zip(axes, old, scales, strict=True)]
    else:
        plan = _by_sizes(axes, old, sizes, keep_aspect_ratio_policy)
    if mode != "nearest":
        x = forms.cast(
            x, dtypes.F64 if dtype == dtypes.F64 or (dtype.itemsize > 2 and dtype != dtypes.F32) else dtypes.F32
        )
    is_outside: list[Expr] = []
    for i, axis in reversed(list(enumerate(plan))):  # the last axis costs most per element, so it goes while x is small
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
            x = _filtered(x, axis, at, cubic_a, antialias, exclude_outside)
        if region is not None:
            is_outside.append(forms.along(nn.bit_or(nn.less(at, 0), nn.less(axis.old - 1, at)), axis.index, x.rank))
    for outside in is_outside:
        x = nn.select(outside, forms.cast(nn.constant(extrapolation_value), x.dtype), x)
    return forms.cast(nn.round_even(x) if x.dtype != dtype and dtypes.is_integer(dtype) else x, dtype)


@op("Upsample", "Resize")
def upsample(x: Expr, scales: Floats, *, mode: str) -> Expr:
    """Before opset 11 there is one transform, and nearest rounds down when enlarging and up when shrinking."""
    for rounding, own in (("ceil", [min(s, 1.0) for s in scales]), ("floor", [max(s, 1.0) for s in scales])):
        x = resize(
            x,
            scales=own,
            mode="linear" if mode == "bilinear" else mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode=rounding,
            cubic_coeff_a=-0.75,
            exclude_outside=0,
            extrapolation_value=0.0,
        )
    return x
