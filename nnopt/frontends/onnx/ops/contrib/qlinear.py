"""The ops that ONNX Runtime's quantizer writes, in a domain of its own, between the standard integer ops."""

from __future__ import annotations

import math

from nnopt.core import dtypes
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, pooling
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.onnx.ops import activation, movement
from nnopt.frontends.onnx.ops.quantization import centered, dequantize_linear, quantize_linear, quantized, spread
from nnopt.frontends.onnx.ops.windows import rounded, windows
from nnopt.frontends.onnx.registry import ORT, op


def _real(x: Expr, scale: Expr, zero: Expr | None) -> Expr:
    return nn.cast(centered(x, forms.optional(forms.scalar, zero)), scale.dtype) * forms.scalar(scale)


def _like(x: Expr, y: Expr, scale: Expr, zero: Expr | None) -> Expr:
    """`y` quantized to the type of `x`."""
    return quantized(y / forms.scalar(scale), forms.optional(forms.scalar, zero), x.dtype)


def _rounded_last(x: Expr, y: Expr, scale: Expr, zero: Expr | None) -> Expr:
    """Like `_like`, for the kernels that add the zero point before they round, where an odd one turns ties around."""
    y = y / forms.scalar(scale)
    return quantized(y if zero is None else y + nn.cast(forms.scalar(zero), y.dtype), None, x.dtype)


@op(f"{ORT}.QuantizeLinear")
def quantize(x: Expr, scale: Expr, zero: Expr | None = None, *, axis: int = 1) -> Expr:
    return quantize_linear(x, scale, zero, axis=axis)


@op(f"{ORT}.DequantizeLinear")
def dequantize(x: Expr, scale: Expr, zero: Expr | None = None, *, axis: int = 1) -> Expr:
    return dequantize_linear(x, scale, zero, axis=axis)


@op(f"{ORT}.QLinearWhere")
def where(
    condition: Expr, a: Expr, a_scale: Expr, a_zero: Expr, b: Expr, b_scale: Expr, b_zero: Expr, scale: Expr, zero: Expr
) -> Expr:
    return _like(a, nn.select(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), scale, zero)


def _declare_binary(name: str, function: nn.Function) -> None:
    @op(f"{ORT}.{name}")
    def binary(
        a: Expr,
        a_scale: Expr,
        a_zero: Expr | None,
        b: Expr,
        b_scale: Expr,
        b_zero: Expr | None,
        scale: Expr,
        zero: Expr | None = None,
    ) -> Expr:
        return _rounded_last(a, function(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), scale, zero)


_declare_binary("QLinearAdd", nn.add)
_declare_binary("QLinearMul", nn.mul)


@op(f"{ORT}.QLinearSigmoid")
def sigmoid(x: Expr, x_scale: Expr, x_zero: Expr | None, scale: Expr, zero: Expr | None = None) -> Expr:
    return _like(x, nn.sigmoid(_real(x, x_scale, x_zero)), scale, zero)


@op(f"{ORT}.QLinearLeakyRelu")
def leaky_relu(
    x: Expr, x_scale: Expr, x_zero: Expr | None, scale: Expr, zero: Expr | None = None, *, alpha: float = 0.01
) -> Expr:
    return _like(x, activation.leaky_relu(_real(x, x_scale, x_zero), alpha=alpha), scale, zero)


@op(f"{ORT}.QLinearGlobalAveragePool")
def global_average_pool(
    x: Expr, x_scale: Expr, x_zero: Expr | None, scale: Expr, zero: Expr, *, channels_last: int = 0
) -> Expr:
    over = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return _like(x, nn.reduce_mean(_real(x, x_scale, x_zero), over), scale, zero)


@op(f"{ORT}.QLinearAveragePool")
def average_pool(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None,
    scale: Expr,
    zero: Expr | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    strides: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Expr:
    """Unlike AveragePool, it counts what a window overhangs under `ceil_mode` as padding."""
    channels = x.rank - 1 if channels_last else 1
    image = forms.move_axis(_real(x, x_scale, x_zero), channels, 1)
    given = windows(image.shape[2:], kernel_shape, strides, (), pads, auto_pad)
    axes = rounded(given, ceil_mode, auto_pad)
    if count_include_pad:
        y = pooling.sums(image, axes) / math.prod(kernel_shape)
    else:
        y = pooling.means(image, axes, given, counts_padding=False)
    is_global = not any(pads) and nn.with_dim(x.shape, channels)[1:] == tuple(kernel_shape)  # which has another kernel
    return (_like if is_global else _rounded_last)(x, forms.move_axis(y, 1, channels), scale, zero)


@op(f"{ORT}.QLinearSoftmax")
def softmax(
    x: Expr, x_scale: Expr, x_zero: Expr | None, scale: Expr, zero: Expr, *, opset: int, axis: int = -1
) -> Expr:
    axis = forms.axis_in(axis, x.rank)
    return _like(x, nn.softmax(_real(x, x_scale, x_zero), range(axis, x.rank if opset < 13 else axis + 1)), scale, zero)


@op(f"{ORT}.QLinearConcat")
def concat(scale: Expr, zero: Expr, *triples: Expr, axis: int) -> Expr:
    parts = zip(triples[::3], triples[1::3], triples[2::3], strict=True)
    return movement.concat(*(_like(zero, _real(*part), scale, zero) for part in parts), axis=axis)


@op(f"{ORT}.QGemm")
def gemm(
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    c: Expr | None = None,
    scale: Expr | None = None,
    zero: Expr | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    """Without a zero point of its own, the result is in floats."""
    left, right = centered(a, forms.scalar(a_zero)), centered(b, spread(b_zero, b.shape, 0 if transB else 1))
    total = nn.einsum(left, right, f"{'km' if transA else 'mk'},{'nk' if transB else 'kn'}->mn", widen=True)
    factor = forms.scalar(a_scale) * spread(b_scale, total.shape, 1) * alpha
    y = nn.cast(total if c is None else total + c, dtypes.F32) * factor
    y = y if scale is None else y / forms.scalar(scale)
    return y if zero is None else quantized(y, forms.scalar(zero), zero.dtype)
