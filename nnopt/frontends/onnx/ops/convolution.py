"""Convolution of floats and of quantized tensors, its transpose, and Col2Im."""

from dataclasses import replace
from typing import Any

from nnopt.core.shapes.guards import require_equal
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.convolution import biased, convolve, convolve_transposed, folded
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.common.windows import explicit_windows
from nnopt.frontends.onnx.ops.quantization import centered, requantized, spread
from nnopt.frontends.onnx.ops.windows import windows
from nnopt.frontends.onnx.registry import op


def kernel_of(w: Expr, kernel_shape: Ints) -> Ints:
    for size, declared in zip(w.shape[2:], kernel_shape):
        require_equal(size, declared, "the filter has a side of {0} where kernel_shape says {1}")
    return sizes.numbers(w.shape[2:])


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
    axes = windows(x.shape[2:], kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    return convolve(x, w, bias, axes, group)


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
    extras = output_padding or [0] * len(axes)
    if output_shape or auto_pad.startswith("SAME"):
        wanted: Dims = output_shape[-len(axes) :] or [a.size * a.stride for a in axes]
        totals = [a.spread + extra - kept for a, extra, kept in zip(axes, extras, wanted, strict=True)]
        axes = [
            a.padded_by(t, odd_at_end=auto_pad == "SAME_UPPER") if sizes.at_least(t, 0) else replace(a, low=0, high=t)
            for a, t in zip(axes, totals)
        ]
    return convolve_transposed(x, w, bias, axes, group, extras)


@op("Col2Im")
def col2im(
    x: Expr, image_shape: Dims, block_shape: Ints, *, strides: Ints = (), dilations: Ints = (), pads: Ints = ()
) -> Expr:
    return folded(x, explicit_windows(image_shape, block_shape, strides, dilations, pads))
