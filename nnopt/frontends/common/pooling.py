"""Pools over images `[N, C, ...]`. A window that takes in a whole axis becomes a reduction."""

import math
from collections.abc import Callable
from dataclasses import replace

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.common.windows import Window, geometry

_WIDE = 16
"""A wider window may be meant to take in a whole axis, which is worth a guard to find out."""


def _is_global(w: Window) -> bool:
    if w.dilation > 1 or w.taps == 1 or (w.taps <= _WIDE and not isinstance(w.size, int)) or sizes.is_computed(w.size):
        return False
    return sizes.at_least(w.taps - w.low, w.size, likely=w.stride >= w.taps) and sizes.same(w.count, 1)


def _pool(slide: Callable[..., Expr], reduce: Callable[[Expr, Ints], Expr], x: Expr, axes: list[Window]) -> Expr:
    over = [axis for axis, w in enumerate(axes, 2) if _is_global(w)]
    x = reduce(x, over) if over else x
    if len(over) == len(axes):
        return x
    windows = [Window(size, taps=1, stride=1, dilation=1, low=0, high=0) for size in x.shape]
    for axis, w in enumerate(axes, 2):
        if axis not in over:
            windows[axis] = w.trimmed()
    return slide(x, [w.taps for w in windows], *geometry(windows))


def maxima(x: Expr, axes: list[Window]) -> Expr:
    return _pool(nn.max_pool, nn.reduce_max, x, axes)


def sums(x: Expr, axes: list[Window]) -> Expr:
    return _pool(nn.sum_pool, nn.reduce_sum, x, axes)


def means(x: Expr, axes: list[Window], given: list[Window], counts_padding: bool) -> Expr:
    """The mean of each window. `given` are the `axes` as they were before any rounding up.

    With `counts_padding` the padding counts as elements. What a window overhangs only because it was rounded up does
    not, in PyTorch and ONNX Runtime. In ONNX's reference it does, and a dilated window, which PyTorch lacks, is held
    to that by the conformance suite.
    """
    total, counted = sums(x, axes), axes
    if counts_padding:
        inside = [w.high if w.dilation > 1 else dims.minimum(g.high, w.high) for g, w in zip(given, axes)]
        counted = [replace(w, size=w.low + w.size + n, low=0, high=w.high - n) for w, n in zip(axes, inside)]
    count = nn.constant(math.prod(w.taps for w in counted if (w.low, w.high) == (0, 0)), x.dtype)
    for axis, w in enumerate(counted, 2):
        if (w.low, w.high) != (0, 0):
            count = count * forms.along(nn.cast(w.taps_inside(), x.dtype), axis, x.rank)
    return total / count


def positions_of_maxima(x: Expr, y: Expr, axes: list[Window]) -> Expr:
    """The first position of each window that holds its maximum, as an index into all of `x`."""
    total = x.type.size

    def unfolded(z: Expr, fill: nn.Operand) -> Expr:
        for axis, w in reversed(list(enumerate(axes, 2))):
            z = nn.gather(forms.pad_axis(z, axis, w.low, w.high, fill), w.covered(), axis)
        return z

    seen = unfolded(x, 0)
    found = nn.equal(seen, nn.reshape(y, (*y.shape[:2], *(n for count in y.shape[2:] for n in (count, 1)))))
    found = nn.bit_or(found, nn.is_nan(seen)) if dtypes.is_float(x.dtype) else found
    where = unfolded(nn.reshape(nn.iota(total), x.shape), total)
    return nn.reshape(nn.reduce_min(nn.select(found, where, total), range(3, seen.rank, 2)), y.shape)
