"""Products of 8-bit weights that give floats, and that may quantize their other operand as they go."""

from __future__ import annotations

from nnopt.core.dtypes import F32, I16, U8
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.onnx.ops import recurrent
from nnopt.frontends.onnx.ops.quantization import centered, matmul_integer, quantized, spread
from nnopt.frontends.onnx.registry import ORT, Floats, Node, Texts, op


def _in_bytes(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Bytes, a scale and a zero point that span the values of x, and zero."""
    low = nn.minimum(forms.scalar(nn.reduce_min(x, range(x.rank))), 0)
    high = nn.maximum(forms.scalar(nn.reduce_max(x, range(x.rank))), 0)
    scale = nn.select(nn.equal(low, high), 1, (high - low) / 255)
    zero = quantized(-low / scale, None, U8)
    return quantized(x / scale, zero, U8), scale, zero


@op(f"{ORT}.MatMulIntegerToFloat", widens=True)
def matmul_integer_to_float(
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero: Expr | None = None,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    """Each scale broadcasts with the result."""
    a_scale, b_scale = (forms.scalar(scale) if scale.type.size == 1 else scale for scale in (a_scale, b_scale))
    y = nn.cast(matmul_integer(a, b, a_zero, b_zero), F32) * (a_scale * b_scale)
    return y if bias is None else y + bias


@op(f"{ORT}.DynamicQuantizeMatMul", widens=True)
def dynamic_matmul(a: Expr, b: Expr, b_scale: Expr, b_zero: Expr | None = None, bias: Expr | None = None) -> Expr:
    codes, scale, zero = _in_bytes(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


def _quantizing(scales: Expr) -> recurrent.Multiply:
    def multiply(x: Expr, weights: Expr, direction: int) -> Expr:
        codes, scale, zero = _in_bytes(x)
        total = nn.matmul(centered(codes, zero), nn.transpose(weights, [1, 0]), widen=True)
        return nn.cast(total, F32) * (scale * spread(forms.item(scales, 0, direction), total.shape, -1))

    return multiply


@op(f"{ORT}.DynamicQuantizeLSTM")
def dynamic_lstm(
    node: Node,
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None,
    lengths: Expr | None,
    initial_h: Expr | None,
    initial_c: Expr | None,
    peepholes: Expr | None,
    w_scale: Expr,
    w_zero: Expr,
    r_scale: Expr,
    r_zero: Expr,
    *,
    direction: str = "forward",
    hidden_size: int | None = None,
    clip: float | None = None,
    activations: Texts = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    input_forget: int = 0,
) -> tuple[Expr, ...]:
    """The input is quantized once for all steps, and the state at each step."""

    def as_in_lstm(weights: Expr, zero: Expr) -> Expr:
        zero = nn.reshaped(zero, (zero.shape[0], 1, zero.type.size // zero.shape[0]))
        return nn.transpose(forms.cast(centered(weights, zero), I16), [0, 2, 1])

    return recurrent.lstm(
        *(node, x, as_in_lstm(w, w_zero), as_in_lstm(r, r_zero), bias, lengths, initial_h, initial_c, peepholes),
        multiplies=(_quantizing(w_scale), _quantizing(r_scale)),
        direction=direction,
        hidden_size=hidden_size,
        clip=clip,
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        input_forget=input_forget,
    )
