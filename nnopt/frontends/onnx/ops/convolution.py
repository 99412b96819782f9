"""Convolution, of floats and of quantized tensors."""

from typing import Any

from nnopt.core import dtypes
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.onnx import sizes
from nnopt.frontends.onnx.ops import forms
from nnopt.frontends.onnx.ops.quantization import centered, requantized, spread
from nnopt.frontends.onnx.ops.windows import geometry, windows
from nnopt.frontends.onnx.registry import Ints, op


def kernel_of(w: Expr, kernel_shape: Ints) -> Ints:
    for size, declared in zip(w.shape[2:], kernel_shape):
        require_equal(size, declared, "the filter has a side of {0} where kernel_shape says {1}")
    return sizes.numbers(w.shape[2:])


def biased(y: Expr, bias: Expr | None) -> Expr:
    if bias is None:
        return y
    require_equal(bias.type.size, y.shape[1], "the bias has {0} elements for {1} channels")
    return y + forms.along(bias, 1, y.rank)


@op("Conv", widens=True)
def conv(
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
) -> Expr:
    if group > 1:
        sizes.number(w.shape[0])
    if sizes.may_guess() and not sizes.is_computed(*x.shape):
        for size in x.shape[2:]:
            sizes.at_least(size, 1)  # the guard lets rules take padding away
    axes = windows(x.shape[2:], kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    return biased(nn.conv(x, w, *geometry(axes), group, widen=x.dtype == dtypes.I16), bias)


@op("ConvInteger")
def conv_integer(x: Expr, w: Expr, x_zero: Expr | None = None, w_zero: Expr | None = None, **window: Any) -> Expr:
    """The zero points are subtracted first, so padding with zero is right."""
    return conv(
        centered(x, forms.optional(forms.scalar, x_zero)),
        centered(w, forms.optional(spread, w_zero, w.shape, 0)),
        **window,
    )


@op("QLinearConv")
def q_linear_conv(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr,
    w: Expr,
    w_scale: Expr,
    w_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
    bias: Expr | None = None,
    **window: Any,
) -> Expr:
    total = biased(conv_integer(x, w, x_zero, w_zero, **window), bias)
    scales = [forms.scalar(x_scale), spread(w_scale, total.shape, 1), forms.scalar(y_scale)]
    return requantized(total, scales, forms.scalar(y_zero))
