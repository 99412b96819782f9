"""Norms and softmax."""

from collections.abc import Callable

import numpy as np

from nnopt.core import dtypes
from nnopt.core.errors import Unsupported
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.common.selection import arg_extreme
from nnopt.frontends.onnx.registry import Node, op
from nnopt.onnx.format.tensors import dtype_coded

_DEVIATION_EPSILON = float(np.float32(1e-9))
"""What MeanVarianceNormalization added before it had an attribute for it."""


def _variance(x: Expr, over: Ints) -> Expr:
    return nn.reduce_mean(nn.square(nn.deviations(x, over)), over)


def _per_channel(x: Expr, scale: Expr, bias: Expr) -> Expr:
    return x * forms.along(scale, 1, x.rank) + forms.along(bias, 1, x.rank)


@op("BatchNormalization", note="The outputs for training need opset 14.")
def batch_normalization(
    node: Node,
    x: Expr,
    scale: Expr,
    bias: Expr,
    mean: Expr,
    variance: Expr,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
) -> tuple[Expr, ...]:
    if node.opset < 14 and any(node.outputs[1:]):
        raise Unsupported("its training mode is supported from opset 14")
    dtype = max((x.dtype, scale.dtype, mean.dtype), key=lambda dtype: dtype.itemsize)
    if training_mode or len({x.dtype, scale.dtype, mean.dtype}) > 1:
        dtype = dtypes.working(dtype)
    data = forms.cast(x, dtype)
    data = forms.merge_axes(data, 1, x.rank) if x.rank == 1 or not spatial else data
    parameters = [forms.merge_axes(forms.cast(p, dtype), 0, p.rank) for p in (scale, bias, mean, variance)]
    running: list[Expr] = []
    if training_mode:
        over = [0, *range(2, data.rank)]
        measured = [forms.merge_axes(m, 0, m.rank) for m in (nn.reduce_mean(data, over), _variance(data, over))]
        running = [old * momentum + new * (1 - momentum) for old, new in zip(parameters[2:], measured)]
        y = _per_channel(nn.layer_norm(data, over, epsilon), *parameters[:2])
    else:
        y = nn.apply(nn.BatchNorm(epsilon), data, *parameters)
    return forms.cast(nn.reshaped(y, x.shape), x.dtype), *(forms.cast(r, mean.dtype) for r in running)


@op("LayerNormalization")
def layer_normalization(
    node: Node, x: Expr, scale: Expr, bias: Expr | None = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Expr, ...]:
    over, wide = range(forms.axis_in(axis, x.rank), x.rank), dtypes.working(x.dtype)
    y = nn.layer_norm(forms.cast(x, wide), over, epsilon) * forms.cast(scale, wide)
    y = forms.cast(y if bias is None else y + forms.cast(bias, wide), x.dtype)
    if not any(node.outputs[1:]):
        return (y,)
    mean, variance = nn.reduce_mean(forms.cast(x, wide), over), _variance(forms.cast(x, wide), over)
    return y, *(forms.cast(moment, dtype_coded(stash_type)) for moment in (mean, nn.rsqrt(variance + epsilon)))


@op("RMSNormalization", ignores=("stash_type",))
def rms_normalization(x: Expr, scale: Expr, *, axis: int, epsilon: float) -> Expr:
    return forms.cast(nn.rms_norm(x, range(forms.axis_in(axis, x.rank), x.rank), epsilon), scale.dtype) * scale


@op("InstanceNormalization", widens=True)
def instance_normalization(x: Expr, scale: Expr, bias: Expr, *, epsilon: float) -> Expr:
    return _per_channel(nn.layer_norm(x, range(2, x.rank), epsilon), scale, bias)


@op("GroupNormalization", ignores=("stash_type",), widens=True)
def group_normalization(node: Node, x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float) -> Expr:
    """Before opset 21, the scale and the bias are per group."""
    groups = nn.reshape(x, nn.with_dim(x.shape, 1, num_groups, x.shape[1] // num_groups))
    y = nn.layer_norm(groups, range(2, groups.rank), epsilon)
    if node.opset < 21:
        return nn.reshape(_per_channel(y, scale, bias), x.shape)
    return _per_channel(nn.reshape(y, x.shape), scale, bias)


@op("MeanVarianceNormalization", widens=True)
def mean_variance_normalization(x: Expr, *, axes: Ints, epsilon: float = _DEVIATION_EPSILON) -> Expr:
    over = sorted({forms.axis_in(axis, x.rank) for axis in axes or range(x.rank)})
    centred = nn.deviations(x, over)
    return centred / (nn.sqrt(nn.reduce_mean(nn.square(centred), over)) + epsilon)


@op("LpNormalization", widens=True)
def lp_normalization(x: Expr, *, axis: int, p: int) -> Expr:
    nn.check(p in (1, 2), "p must be 1 or 2")
    over = [forms.axis_in(axis, x.rank)]
    norm = nn.reduce_sum(nn.absolute(x), over) if p == 1 else nn.sqrt(nn.reduce_sum(nn.square(x), over))
    return nn.select(nn.equal(norm, 0), 0, x / norm)


@op("LRN", widens=True)
def local_response_normalization(x: Expr, *, size: int, alpha: float, beta: float, bias: float) -> Expr:
    ones, rest = [1] * x.rank, [0] * (x.rank - 2)
    total = nn.sum_pool(
        nn.square(x), [1, size, *ones[2:]], ones, ones, [0, (size - 1) // 2, *rest], [0, size // 2, *rest]
    )
    return x * (total * (alpha / size) + bias) ** -beta


def _hardmax(x: Expr, over: Ints) -> Expr:
    if x.type.size == 0:
        return x
    axis = over[0]
    rows = forms.merge_axes(x, axis, over[-1] + 1)
    is_first = nn.equal(arg_extreme(rows, axis, largest=True), forms.positions(rows.shape[axis], axis, rows.rank))
    return nn.reshaped(nn.cast(is_first, x.dtype), x.shape)


def _declare_softmax(name: str, function: Callable[[Expr, Ints], Expr]) -> None:
    @op(name)
    def softmax(node: Node, x: Expr, *, axis: int) -> Expr:
        """Before opset 13 it spans all the axes from `axis` on."""
        axis = forms.axis_in(axis, x.rank)
        return function(x, range(axis, x.rank if node.opset < 13 else axis + 1))


_declare_softmax("Softmax", nn.softmax)
_declare_softmax("LogSoftmax", nn.log_softmax)
_declare_softmax("Hardmax", _hardmax)
