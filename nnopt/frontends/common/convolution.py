"""Convolutions of images `[N, C, ...]`, and the ops that spread windows over an image.

A transposed convolution is written as plain ones, one for each phase of the stride.
"""

import math
from dataclasses import dataclass

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.common.indexing import flat_index
from nnopt.frontends.common.windows import Window, geometry

_MOST_PHASES = 1 << 16
"""Each phase may become a convolution of its own, so their number is bounded."""


def biased(y: Expr, bias: Expr | None) -> Expr:
    if bias is None:
        return y
    require_equal(bias.type.size, y.shape[1], "the bias has {0} elements for {1} channels")
    return y + forms.along(bias, 1, y.rank)


def convolve(x: Expr, w: Expr, bias: Expr | None, axes: list[Window], groups: int) -> Expr:
    """The filter is `[filters, C / groups, taps...]`. Operands of int16 are summed in int32."""
    if groups > 1:
        sizes.number(w.shape[0])
    if sizes.may_guess() and not sizes.is_computed(*x.shape):
        for size in x.shape[2:]:
            sizes.at_least(size, 1)  # the guard lets rules take padding away
    return biased(nn.conv(x, w, *geometry(axes), groups, widen=x.dtype == dtypes.I16), bias)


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


def convolve_transposed(x: Expr, w: Expr, bias: Expr | None, axes: list[Window], groups: int, extras: Ints) -> Expr:
    """The filter is `[C, filters / groups, taps...]`.

    Along each axis, the result is lengthened at its end by one of `extras`, and cropped by the window's padding.
    """
    rank = len(axes)
    nn.check(math.prod(a.stride for a in axes) <= _MOST_PHASES, "its strides are too large")
    lengths = [a.spread + extra - a.low - a.high for a, extra in zip(axes, extras, strict=True)]
    starts = [a.low // a.stride for a in axes]
    counts = [dims.ceil_div(a.low + length, a.stride) - start for a, length, start in zip(axes, lengths, starts)]

    def all_phases(chosen: list[_Phases]) -> Expr:
        if len(chosen) == rank:
            return _convolve_phases(x, w, groups, chosen, starts, counts)
        return nn.joined([all_phases([*chosen, p]) for p in _phases(axes[len(chosen)])], 2 + len(chosen))

    y = nn.transpose(all_phases([]), [0, 1, rank + 2, *(axis for i in range(rank) for axis in (rank + 3 + i, 2 + i))])
    y = nn.reshape(y, (x.shape[0], groups * w.shape[1], *(count * a.stride for a, count in zip(axes, counts))))
    for axis, (a, length) in enumerate(zip(axes, lengths), 2):
        y = nn.sliced(y, axis, a.low % a.stride, length)
    return biased(y, bias)


def folded(x: Expr, axes: list[Window]) -> Expr:
    """Add the patches `[N, C * taps, positions]` up into an image, each where its window lies."""
    rank, batch, channels = len(axes), x.shape[0], x.shape[1] // math.prod(a.taps for a in axes)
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
