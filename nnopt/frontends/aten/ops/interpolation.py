"""Interpolation, one axis at a time, with the very positions and weights that eager mode's CPU kernels compute.

Each axis has a table of *taps*: for every new pixel, the old pixels that it reads and their weights. The tables are
expressions of the sizes, so they fold where those are constant.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, F64, I32, I64, U8, DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.casts import converted
from nnopt.frontends.aten.registry import Call, op, widened
from nnopt.frontends.aten.tensors import memory_order
from nnopt.frontends.common import forms, sizes

_SMALL_IMAGE = 128
"""Eager mode has a second kernel for the nearest pixel, which it uses if height and width add up to at most this."""
_MOST_FRACTION_BITS = 22
"""The weights for bytes are 16-bit integers with at most this many bits after the point."""


@dataclass(frozen=True)
class _Axis:
    index: int
    old: Dim
    new: Dim
    scale: float | None
    """The caller's scale. It need not be `new / old`, since the new size was rounded down."""

    def step(self, dtype: DType, aligns_corners: bool = False) -> Expr:
        """The distance between two new pixels, in old ones."""
        old, new = nn.dim_value(self.old, dtype), nn.dim_value(self.new, dtype)
        if aligns_corners:
            return nn.select(new > 1, (old - 1) / (new - 1), 0)
        return nn.constant(1 / self.scale, dtype) if self.scale else old / new

    def pixels(self, dtype: DType) -> Expr:
        return converted(nn.iota(self.new), dtype)

    def centres(self, dtype: DType, aligns_corners: bool = False) -> Expr:
        """Gives where each new pixel lies among the old. Eager mode rounds once here, with a fused multiply and add."""
        step = self.step(dtype, aligns_corners)
        if aligns_corners:
            return self.pixels(dtype) * step
        return converted((self.pixels(F64) + 0.5) * converted(step, F64) - 0.5, dtype)

    def grows_by(self, times: int) -> Expr:
        return nn.equal(nn.dim_value(self.new - self.old * times, I64), 0)


def _axes(call: Call, x: Expr, given: Sequence[Any]) -> list[_Axis]:
    """The spatial axes. One overload gives their scales in a list, and the other one by one."""
    scales = given[0] if len(given) == 1 and isinstance(given[0], list | None) else given
    if not all(isinstance(scale, float | int | None) for scale in scales or ()):
        raise sizes.need_numbers(*x.shape)
    return [_Axis(i, x.shape[i], call.shape[i], scale) for i, scale in enumerate(scales or [None] * (x.rank - 2), 2)]


def _uses_second_kernel(call: Call, x: Expr) -> Expr:
    """Whether eager mode takes the nearest pixel with its kernel for channels that lie together, or small images."""
    is_channels_last = x.rank > 3 and list(memory_order(call.traced(0)))[-1] == 1
    has_channels = nn.dim_value(x.shape[1] if is_channels_last else 0, I64) > 3
    if x.rank != 4:
        return has_channels
    return nn.bit_or(has_channels, nn.dim_value(call.shape[2] + call.shape[3], I64) <= _SMALL_IMAGE)


def _nearest_pixels(axis: _Axis, dtype: DType, uses_second_kernel: Expr, is_exact: bool) -> Expr:
    """The two kernels round differently, and the second ignores the scale of an axis that it keeps or doubles."""
    if is_exact:
        first = converted(nn.relu(axis.centres(dtype)), F64) + 0.5
        second = (axis.pixels(F64) + 0.5) * converted(axis.step(F32), F64)
    else:
        first = axis.pixels(dtype) * axis.step(dtype)
        step = nn.select(axis.grows_by(1), 1, nn.select(axis.grows_by(2), 0.5, axis.step(F32)))
        second = axis.pixels(F32) * step
    position = nn.select(uses_second_kernel, converted(second, F32), converted(first, F32))
    return nn.minimum(nn.cast(position, I64), axis.old - 1)


def _nearest(call: Call, x: Expr, axes: Sequence[_Axis], is_exact: bool) -> Expr:
    uses_second_kernel = _uses_second_kernel(call, x)
    for axis in axes:
        times = dims.exact_quotient(axis.new, axis.old)
        # A step that was rounded down, as 1 / 41 is, makes the first copy of a pixel fall on the pixel before.
        if isinstance(times, int) and axis.scale in (None, times) and float(np.float32(1 / times)) >= 1 / times:
            copies = nn.broadcast(forms.unsqueeze(x, axis.index + 1), nn.with_dim(x.shape, axis.index, axis.old, times))
            x = forms.merge_axes(copies, axis.index, axis.index + 2)
        else:
            pixels = _nearest_pixels(axis, F64 if x.dtype == F64 else F32, uses_second_kernel, is_exact)
            x = nn.gather(x, pixels, axis.index)
    return x


class _Filter(NamedTuple):
    reach: int
    """How many pixels it reads on either side."""
    weight: Callable[[Expr], Expr]
    """The weight of a pixel at a distance from 0 to the reach."""


def _cubic(a: float) -> _Filter:
    """Keys's kernel, whose slope at a distance of 1 is `a`."""

    def weight(distance: Expr) -> Expr:
        near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
        return nn.select(distance <= 1, near, ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a)

    return _Filter(2, weight)


def _sinc(x: Expr) -> Expr:
    return nn.select(nn.equal(x, 0), 1, nn.sin(x * math.pi) / (x * math.pi))


_LINEAR = _Filter(1, lambda distance: 1 - distance)
_LANCZOS = _Filter(3, lambda distance: _sinc(distance) * _sinc(distance / 3))


class _Taps(NamedTuple):
    """Three tables of the shape `[new pixels, taps]`."""

    pixels: Expr
    weights: Expr
    is_read: Expr | None = None
    """This says which taps count, if not all do. The others must not spread a NaN or an infinity."""


def _plain_taps(axis: _Axis, kernel: _Filter, dtype: DType, aligns_corners: bool, copies_same_size: bool) -> _Taps:
    """The pixels within the filter's reach. Beyond an edge, the pixel at the edge is repeated."""
    centres = axis.centres(dtype, aligns_corners)
    centres = nn.relu(centres) if kernel is _LINEAR else centres
    if copies_same_size:
        centres = nn.select(axis.grows_by(1), axis.pixels(dtype), centres)
    centres = forms.unsqueeze(centres, 1)
    below = nn.minimum(nn.floor(centres), nn.dim_value(axis.old - 1, dtype))
    offsets = nn.iota(2 * kernel.reach) - (kernel.reach - 1)
    distances = abs(nn.clamp(centres - below, 0, 1) - converted(offsets, dtype))
    return _Taps(nn.clamp(nn.cast(below, I64) + offsets, 0, axis.old - 1), kernel.weight(distances))


def _antialiased_taps(call: Call, axis: _Axis, kernel: _Filter, dtype: DType, aligns_corners: bool) -> _Taps:
    """The filter is stretched by as much as the axis shrinks, and ends at the edges. Equal sizes are a copy."""
    step = nn.select(axis.grows_by(1), 1, axis.step(dtype, aligns_corners))
    stretch = nn.maximum(step, 1)
    reach, centres = stretch * kernel.reach, forms.unsqueeze((axis.pixels(dtype) + 0.5) * step, 1)
    count = call.computed.size(nn.cast(nn.ceil(reach), I64) * 2 + 1)
    start, end = (nn.cast(converted(edge, F64) + 0.5, I64) for edge in (centres - reach, centres + reach))
    pixels = nn.relu(start) + nn.iota(count)
    is_read = pixels < nn.minimum(end, axis.old)
    distances = abs((converted(pixels, dtype) - centres + 0.5) / stretch)
    weights = nn.select(nn.bit_and(is_read, distances < kernel.reach), kernel.weight(distances), 0)
    total = nn.reduce_sum(weights, [1])
    return _Taps(nn.minimum(pixels, axis.old - 1), weights / nn.select(nn.equal(total, 0), 1, total), is_read)


def _weighted_sum(x: Expr, axis: int, taps: _Taps) -> Expr:
    if taps.is_read is None:
        terms = []
        for tap in range(sizes.number(taps.pixels.shape[1])):
            pixels, weights = forms.item(taps.pixels, 1, tap), forms.item(taps.weights, 1, tap)
            terms.append(nn.gather(x, pixels, axis) * forms.along(weights, axis, x.rank))
        return sum(terms[1:], terms[0])
    shape = (*taps.pixels.shape, *[1] * (x.rank - axis - 1))
    values = nn.select(nn.reshaped(taps.is_read, shape), nn.gather(x, taps.pixels, axis), 0)
    return forms.squeeze(nn.reduce_sum(values * nn.reshaped(taps.weights, shape), [axis + 1]), [axis + 1])


def _weighted_bytes(x: Expr, axis: int, taps: _Taps) -> Expr:
    """Bytes are summed in fixed point, with as many bits after the point as let the largest weight fit 16 bits."""
    weights = largest = taps.weights
    if taps.is_read is None:  # The taps that repeat an edge pixel are added up before they are rounded.
        order = nn.iota(weights.shape[1])
        is_same = nn.equal(forms.unsqueeze(taps.pixels, 2), forms.unsqueeze(taps.pixels, 1))
        is_earlier = order <= forms.unsqueeze(order, 1)
        shares = nn.select(nn.bit_and(is_same, is_earlier), forms.unsqueeze(weights, 1), 0)
        largest = forms.squeeze(nn.reduce_sum(shares, [2]), [2])
        comes_again = nn.reduce_max(nn.bit_and(is_same, nn.bit_not(is_earlier)), [2])
        weights = nn.select(forms.squeeze(comes_again, [2]), 0, largest)
    powers = nn.constant(2.0 ** np.arange(1, _MOST_FRACTION_BITS + 1))
    fits = forms.scalar(nn.reduce_max(largest, [0, 1])) * powers + 0.5 < 2.0**15
    bits = forms.scalar(nn.reduce_sum(nn.cast(fits, I32), [0]))
    one = nn.shift_left(1, bits)
    whole = nn.cast(weights * nn.cast(one, F64) + nn.select(weights < 0, nn.constant(-0.5), 0.5), I32)
    total = _weighted_sum(nn.cast(x, I32), axis, taps._replace(weights=whole))
    return nn.cast(nn.clamp(nn.shift_right(total + one / 2, bits), 0, 255), U8)


def _filtered(call: Call, x: Expr, axes: list[_Axis], kernel: _Filter, aligns_corners: bool, antialias: bool) -> Expr:
    """The last axis costs most for each pixel, so it goes first if it grows. For bytes, the order is eager mode's."""
    x, is_bytes = widened(x), x.dtype == U8
    dtype = F64 if is_bytes else dtypes.working(x.dtype)
    copies_same_size = kernel is _LINEAR or is_bytes or antialias
    for axis in reversed(axes) if is_bytes or dims.is_at_least(axes[-1].new, axes[-1].old) else axes:
        if axis.old == axis.new and (copies_same_size or axis.scale in (None, 1)):
            continue
        if antialias:
            taps = _antialiased_taps(call, axis, kernel, dtype, aligns_corners)
        else:
            taps = _plain_taps(axis, kernel, dtype, aligns_corners, copies_same_size)
        x = (_weighted_bytes if is_bytes else _weighted_sum)(x, axis.index, taps)
    return x


def _declare_nearest(name: str, *, is_exact: bool) -> None:
    op(f"{name} {name}.vec")(lambda call, x, shape, *scales: _nearest(call, x, _axes(call, x, scales), is_exact))


def _declare_filter(name: str, kernel: _Filter, *, antialias: bool = False) -> None:
    @op(f"{name} {name}.vec")
    def interpolate(call: Call, x: Expr, shape: Any, aligns_corners: bool, *scales: Any) -> Expr:
        return _filtered(call, x, _axes(call, x, scales), kernel, aligns_corners, antialias)


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _declare_nearest(f"upsample_nearest{_rank}d", is_exact=False)
    _declare_nearest(f"_upsample_nearest_exact{_rank}d", is_exact=True)
    _declare_filter(f"upsample_{_linear}{_rank}d", _LINEAR)
_declare_filter("upsample_bicubic2d", _cubic(-0.75))
_declare_filter("_upsample_bilinear2d_aa", _LINEAR, antialias=True)
_declare_filter("_upsample_bicubic2d_aa", _cubic(-0.5), antialias=True)
_declare_filter("_upsample_lanczos2d_aa", _LANCZOS, antialias=True)
