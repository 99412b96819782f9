"""ConvTranspose as plain convolutions, one for each phase of the stride, and Col2Im, which also spreads windows."""

import math
from dataclasses import dataclass, replace

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.onnx import sizes
from nnopt.frontends.onnx.ops import forms
from nnopt.frontends.onnx.ops.convolution import biased, kernel_of
from nnopt.frontends.onnx.ops.indexing import flat_index
from nnopt.frontends.onnx.ops.windows import Window, explicit_windows
from nnopt.frontends.onnx.registry import Dims, Ints, op


@dataclass(frozen=True)
class _Phases:
    """Along one axis of a transposed convolution, output `q * stride + phase` is a plain convolution at `q`.

    These are `count` consecutive phases that share its geometry, each with `taps` of the filter's taps.
    """

    count: int
    first_tap: int
    taps: int
    tap_step: int
    dilation: int
    delay: int


def _phases(w: Window) -> list[_Phases]:
    """Group the phases of an axis by their geometry.

    Padding the filter with zeros would make all phases alike, but costs work and turns an infinity into NaN.
    """
    if w.stride == 1 or (w.dilation == 1 and w.taps % w.stride == 0):
        return [_Phases(w.stride, 0, w.taps // w.stride, 1, w.dilation, 0)]
    common, result = math.gcd(w.stride, w.dilation), []
    first_taps = {tap * w.dilation % w.stride: tap for tap in reversed(range(w.taps))}
    for phase in range(w.stride):
        taps = range(first_taps.get(phase, w.taps), w.taps, w.stride // common)
        delay = taps.start * w.dilation // w.stride
        result.append(_Phases(1, taps.start, len(taps), taps.step, w.dilation // common, delay))
    return result


def _convolve_phases(x: Expr, w: Expr, groups: int, phases: list[_Phases], starts: Dims, counts: Dims) -> Expr:
    """The outputs of one `_Phases` for each axis, as `[N, groups, phases..., filters, q...]`.

    Along each axis, q takes `counts` values from `starts`.
    """
    rank, (channels, filters) = len(phases), w.shape[:2]
    lead = (x.shape[0], groups, *(p.count for p in phases), filters)
    if any(p.taps == 0 for p in phases):
        return forms.full((*lead, *counts), 0, x.dtype)
    for axis, p in enumerate(phases, 2):
        w = nn.sliced(w, axis, p.first_tap, p.taps * p.count, p.tap_step)
    w = nn.reshape(w, (groups, channels // groups, filters, *(n for p in phases for n in (p.taps, p.count))))
    w = nn.transpose(w, [0, *range(4, w.rank, 2), 2, 1, *range(3, w.rank, 2)])
    w = forms.merge_axes(w, 0, rank + 2)
    for axis in range(2, w.rank):
        w = forms.flip(w, axis)
    low = [p.delay + (p.taps - 1) * p.dilation - start for p, start in zip(phases, starts)]
    high = [start + count - p.delay - size for p, start, count, size in zip(phases, starts, counts, x.shape[2:])]
    before, after = ([dims.maximum(amount, 0) for amount in side] for side in (low, high))
    y = nn.conv(x, w, [1] * rank, [p.dilation for p in phases], before, after, groups)
    for axis, (amount, count) in enumerate(zip(low, counts), 2):
        y = nn.sliced(y, axis, dims.maximum(-amount, 0), count)
    return nn.reshape(y, (*lead, *counts))


@op("ConvTranspose", widens=True)
def conv_transpose(
    x: Expr,
    w: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Expr:
    forms.one_of("auto_pad", auto_pad or "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    axes = explicit_windows(x.shape[2:], kernel_of(w, kernel_shape), strides, dilations, pads)
    rank = len(axes)
    nn.check(math.prod(a.stride for a in axes) <= 1 << 16, "its strides are too large")
    extras = output_padding or [0] * rank
    whole = [(a.size - 1) * a.stride + a.reach + extra for a, extra in zip(axes, extras, strict=True)]
    if output_shape or auto_pad.startswith("SAME"):
        wanted: Dims = output_shape[-rank:] or [a.size * a.stride for a in axes]
        totals = [size - kept for size, kept in zip(whole, wanted, strict=True)]
        axes = [
            a.padded_by(t, auto_pad) if sizes.at_least(t, 0) else replace(a, low=0, high=t)
            for a, t in zip(axes, totals)
        ]
    lengths = [size - a.low - a.high for a, size in zip(axes, whole)]
    starts = [a.low // a.stride for a in axes]
    counts = [dims.ceil_div(a.low + length, a.stride) - start for a, length, start in zip(axes, lengths, starts)]

    def all_phases(chosen: list[_Phases]) -> Expr:
        if len(chosen) == rank:
            return _convolve_phases(x, w, group, chosen, starts, counts)
        return nn.joined([all_phases([*chosen, p]) for p in _phases(axes[len(chosen)])], 2 + len(chosen))

    y = nn.transpose(all_phases([]), [0, 1, rank + 2, *(axis for i in range(rank) for axis in (rank + 3 + i, 2 + i))])
    y = nn.reshape(y, (x.shape[0], group * w.shape[1], *(count * a.stride for a, count in zip(axes, counts))))
    for axis, (a, length) in enumerate(zip(axes, lengths), 2):
        y = nn.sliced(y, axis, a.low % a.stride, length)
    return biased(y, bias)


@op("Col2Im")
def col2im(
    x: Expr, image_shape: Dims, block_shape: Ints, *, strides: Ints = (), dilations: Ints = (), pads: Ints = ()
) -> Expr:
    axes = explicit_windows(image_shape, block_shape, strides, dilations, pads)
    rank, batch, channels = len(axes), x.shape[0], x.shape[1] // math.prod(block_shape)
    padded: list[Dim] = [a.low + a.size + a.high for a in axes]
    parts = [
        forms.along(nn.iota(a.taps) * a.dilation, i, 2 * rank)
        + forms.along(nn.iota(a.count) * a.stride, rank + i, 2 * rank)
        for i, a in enumerate(axes)
    ]
    index = flat_index(parts, padded)
    canvas = forms.full((batch, channels, dims.product(padded)), 0, x.dtype)
    y = nn.scatter(canvas, index, nn.reshape(x, (batch, channels, *index.shape)), 2, "add")
    y = nn.reshape(y, (batch, channels, *padded))
    for axis, a in enumerate(axes, 2):
        y = nn.sliced(y, axis, a.low, a.size)
    return y
