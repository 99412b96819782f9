"""Pools, and their inverse."""

import math
from collections.abc import Callable
from dataclasses import replace

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.onnx import sizes
from nnopt.frontends.onnx.ops import forms
from nnopt.frontends.onnx.ops.windows import Window, explicit_windows, geometry, windows
from nnopt.frontends.onnx.registry import Dims, Ints, Naturals, Node, op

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
    axes = [
        Window(size, 1, 1, 1, 0, 0) if i < 2 or i in over else axes[i - 2].trimmed() for i, size in enumerate(x.shape)
    ]
    return slide(x, [w.taps for w in axes], *geometry(axes))


def _rounded(axes: list[Window], ceil_mode: int, auto_pad: str) -> list[Window]:
    """With automatic padding, the specification's sizes come to the same in both modes."""
    return [w.rounded_up() for w in axes] if ceil_mode and auto_pad in ("NOTSET", "") else axes


def _positions_of_maxima(x: Expr, y: Expr, axes: list[Window], column_major: bool) -> Expr:
    """The first position of each window that holds its maximum, as an index into all of `x`."""
    space, total = x.shape[2:], x.type.size

    def unfolded(z: Expr, fill: nn.Operand) -> Expr:
        for axis, w in reversed(list(enumerate(axes, 2))):
            z = nn.gather(forms.pad_axis(z, axis, w.low, w.high, fill), w.covered(), axis)
        return z

    seen = unfolded(x, 0)
    found = nn.equal(seen, nn.reshape(y, (*y.shape[:2], *(n for count in y.shape[2:] for n in (count, 1)))))
    found = nn.bit_or(found, nn.is_nan(seen)) if dtypes.is_float(x.dtype) else found
    where = unfolded(nn.reshape(nn.iota(total), x.shape), total)
    first = nn.reshape(nn.reduce_min(nn.select(found, where, total), range(3, seen.rank, 2)), y.shape)
    if not column_major:
        return first
    order = nn.reshape(nn.iota(total), (*x.shape[:2], *reversed(space)))
    return nn.gather(nn.reshape(nn.transpose(order, [0, 1, *reversed(range(2, x.rank))]), [total]), first, 0)


@op("MaxPool")
def max_pool(
    node: Node,
    x: Expr,
    *,
    auto_pad: str,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> tuple[Expr, ...]:
    axes = _rounded(windows(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad), ceil_mode, auto_pad)
    y = _pool(nn.max_pool, nn.reduce_max, x, axes)
    return (y, _positions_of_maxima(x, y, axes, bool(storage_order))) if node.wants(1) else (y,)


@op("AveragePool", widens=True)
def average_pool(
    x: Expr,
    *,
    auto_pad: str,
    kernel_shape: Ints,
    count_include_pad: int,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
    divisor: int | None = None,
) -> Expr:
    """A `divisor`, which is no attribute, takes the place of each window's count.

    The specification does not say whether what a window overhangs under `ceil_mode` counts as padding.

    For PyTorch and ONNX Runtime it does not. For ONNX's reference it does, and a dilated window, which PyTorch lacks,
    is held to that by the conformance suite.
    """
    given = windows(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    axes = counted = _rounded(given, ceil_mode, auto_pad)
    sums = _pool(nn.sum_pool, nn.reduce_sum, x, axes)
    if divisor is not None:
        return sums / divisor
    if count_include_pad:
        inside = [w.high if w.dilation > 1 else dims.minimum(g.high, w.high) for g, w in zip(given, axes)]
        counted = [replace(w, size=w.low + w.size + n, low=0, high=w.high - n) for w, n in zip(axes, inside)]
    count = nn.constant(math.prod(w.taps for w in counted if (w.low, w.high) == (0, 0)), x.dtype)
    for axis, w in enumerate(counted, 2):
        if (w.low, w.high) != (0, 0):
            count = count * forms.along(nn.cast(w.taps_inside(), x.dtype), axis, x.rank)
    return sums / count


def _norm(x: Expr, p: int, total: Callable[[Expr], Expr]) -> Expr:
    if p == 1:
        return total(nn.absolute(x))
    return nn.sqrt(total(nn.square(x))) if p == 2 else total(nn.absolute(x) ** p) ** (1 / p)


@op("LpPool", widens=True)
def lp_pool(
    x: Expr,
    *,
    auto_pad: str,
    kernel_shape: Ints,
    p: int,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
) -> Expr:
    axes = _rounded(windows(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad), ceil_mode, auto_pad)
    return _norm(x, p, lambda powers: _pool(nn.sum_pool, nn.reduce_sum, powers, axes))


@op("GlobalAveragePool")
def global_average_pool(x: Expr) -> Expr:
    return nn.reduce_mean(x, range(2, x.rank))


@op("GlobalMaxPool")
def global_max_pool(x: Expr) -> Expr:
    return nn.reduce_max(x, range(2, x.rank))


@op("GlobalLpPool", widens=True)
def global_lp_pool(x: Expr, *, p: int) -> Expr:
    return _norm(x, p, lambda powers: nn.reduce_sum(powers, range(2, x.rank)))


@op("MaxUnpool")
def max_unpool(
    x: Expr,
    indices: Naturals,
    output_shape: Dims | None = None,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    pads: Ints = (),
) -> Expr:
    axes = explicit_windows(x.shape[2:], kernel_shape, strides, (), pads)
    shape = output_shape or (*x.shape[:2], *((w.size - 1) * w.stride + w.taps - w.low - w.high for w in axes))
    return nn.reshape(nn.scatter(forms.full([dims.product(shape)], 0, x.dtype), indices, x, 0), shape)
