"""Pools, and their inverse."""

from collections.abc import Callable

from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, pooling
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.common.windows import explicit_windows
from nnopt.frontends.onnx.ops.windows import rounded, windows
from nnopt.frontends.onnx.registry import Naturals, Node, op


def _in_column_order(positions: Expr, x: Expr) -> Expr:
    """Positions in all of `x`, counted as if its spatial axes were stored in reverse order."""
    order = nn.reshape(nn.iota(x.type.size), (*x.shape[:2], *reversed(x.shape[2:])))
    return nn.gather(nn.reshape(nn.transpose(order, [0, 1, *reversed(range(2, x.rank))]), [x.type.size]), positions, 0)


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
    axes = rounded(windows(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad), ceil_mode, auto_pad)
    y = pooling.maxima(x, axes)
    if not node.wants(1):
        return (y,)
    positions = pooling.positions_of_maxima(x, y, axes)
    return y, _in_column_order(positions, x) if storage_order else positions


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
) -> Expr:
    given = windows(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    return pooling.means(x, rounded(given, ceil_mode, auto_pad), given, counts_padding=bool(count_include_pad))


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
    axes = rounded(windows(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad), ceil_mode, auto_pad)
    return _norm(x, p, lambda powers: pooling.sums(powers, axes))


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
