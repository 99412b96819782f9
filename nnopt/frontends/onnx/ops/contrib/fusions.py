"""Ops that ONNX Runtime's optimizers make of several standard ones: norms, activations and products."""

from __future__ import annotations

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, I32
from nnopt.core.errors import Error
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.onnx.ops import activation, contraction, convolution, normalization
from nnopt.frontends.onnx.ops.quantization import dequantize_linear
from nnopt.frontends.onnx.ops.recurrent import activation_named
from nnopt.frontends.onnx.registry import ORT, Floats, Naturals, Node, op

_STANDARD_DOMAIN = "It may also be in the standard domain, at any opset."


@op(f"{ORT}.LayerNormalization", note=_STANDARD_DOMAIN)
def layer_norm(
    node: Node,
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Expr, ...]:
    y, *moments = normalization.layer_normalization(
        node, forms.cast(x, dtypes.working(x.dtype)), scale, bias, axis=axis, epsilon=epsilon, stash_type=stash_type
    )
    return forms.cast(y, scale.dtype), *moments


def _inverse_root(x: Expr, over: Ints, epsilon: float) -> Expr:
    return forms.cast(nn.rsqrt(nn.reduce_mean(nn.square(x), over) + epsilon), F32)


@op(f"{ORT}.SimplifiedLayerNormalization", note=_STANDARD_DOMAIN)
def rms_norm(x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> tuple[Expr, Expr]:
    x, over = forms.cast(x, dtypes.working(x.dtype)), range(forms.axis_in(axis, x.rank), x.rank)
    y = nn.rms_norm(x, over, epsilon) * forms.cast(scale, x.dtype)
    return forms.cast(y, scale.dtype), _inverse_root(x, over, epsilon)


def _wide_sum(x: Expr, *others: Expr | None) -> Expr:
    wide = dtypes.working(x.dtype)
    return sum((forms.cast(other, wide) for other in others if other is not None), forms.cast(x, wide))


@op(f"{ORT}.SkipLayerNormalization")
def skip_layer_norm(
    x: Expr, skip: Expr, scale: Expr, shift: Expr | None = None, bias: Expr | None = None, *, epsilon: float = 1e-12
) -> tuple[Expr, ...]:
    total, over = _wide_sum(x, bias, skip), [x.rank - 1]
    y = _wide_sum(nn.layer_norm(total, over, epsilon) * forms.cast(scale, total.dtype), shift)
    moments = forms.cast(nn.reduce_mean(total, over), F32), _inverse_root(nn.deviations(total, over), over, epsilon)
    return forms.cast(y, x.dtype), *moments, forms.cast(total, x.dtype)


@op(f"{ORT}.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Expr, skip: Expr, scale: Expr, bias: Expr | None = None, *, epsilon: float = 1e-12
) -> tuple[Expr, ...]:
    total = _wide_sum(x, bias, skip)
    y, inverse = rms_norm(total, scale, epsilon=epsilon)
    return y, forms.full(inverse.shape, 0, F32), inverse, forms.cast(total, x.dtype)


@op(f"{ORT}.EmbedLayerNormalization", widens=True)
def embed_layer_norm(
    words: Naturals,
    segments: Naturals | None,
    word_table: Expr,
    position_table: Expr,
    segment_table: Expr | None,
    scale: Expr,
    shift: Expr,
    mask: Expr | None = None,
    positions: Naturals | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Expr, ...]:
    """Without segment ids, all tokens are in the first segment. The second output counts the mask's ones by row."""
    nn.check(segments is None or segment_table is not None, "it has segment_ids, but no segment_embedding")
    placed = (
        nn.sliced(position_table, 0, 0, words.shape[1])
        if positions is None
        else nn.gather(position_table, positions, 0)
    )
    total = nn.gather(word_table, words, 0) + placed
    if segment_table is not None:
        total = total + nn.gather(segment_table, forms.given_or(segments, nn.constant(0, I32)), 0)
    counts = forms.full(words.shape[:1], 0, I32)
    if mask is not None:
        counts = forms.squeeze(nn.reduce_sum(nn.cast(nn.equal(mask, 1), I32), [1]), [1])
    return nn.layer_norm(total, [2], epsilon) * scale + shift, counts, total


@op(f"{ORT}.QEmbedLayerNormalization")
def quantized_embed_layer_norm(
    words: Naturals, segments: Naturals | None, *rest: Expr | None, epsilon: float = 1e-12
) -> tuple[Expr, ...]:
    """The rest are five quantized tensors, the mask, their five scales and their five zero points."""
    word, position, segment, scale, shift = (
        None if codes is None or step is None else dequantize_linear(codes, step, zero)
        for codes, step, zero in zip(rest[:5], rest[6:11], rest[11:], strict=True)
    )
    if word is None or position is None or scale is None or shift is None:
        raise Error("a table or its scale is missing")
    return embed_layer_norm(words, segments, word, position, segment, scale, shift, rest[5], epsilon=epsilon)[:2]


@op(f"{ORT}.Gelu", f"{ORT}.BiasGelu", widens=True)
def gelu(x: Expr, bias: Expr | None = None) -> Expr:
    return nn.gelu(_wide_sum(x, bias))


@op(f"{ORT}.FastGelu", widens=True)
def fast_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    return nn.gelu_tanh(_wide_sum(x, bias))


@op(f"{ORT}.QuickGelu", widens=True)
def quick_gelu(x: Expr, *, alpha: float = 1.702) -> Expr:
    return activation.swish(x, alpha=alpha)


def _activated(y: Expr, name: str, parameters: Floats) -> Expr:
    """The activation takes the parameters in order, whatever it calls them."""
    if not name:
        return y
    if name == "Clip":
        return nn.clamp(y, *parameters)
    return activation_named(name, dict.fromkeys(("alpha", "beta", "gamma"), iter(parameters)))(y)


@op(f"{ORT}.FusedConv", widens=True)
def fused_conv(
    x: Expr,
    w: Expr,
    bias: Expr | None = None,
    added: Expr | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Expr:
    window = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations, "pads": pads}
    y = convolution.conv(x, w, bias, auto_pad=auto_pad, group=group, **window)
    return _activated(_wide_sum(y, added), activation, activation_params)


@op(f"{ORT}.FusedGemm", widens=True)
def fused_gemm(
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    y = contraction.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = [x for x in (activation_alpha, activation_beta, activation_gamma) if x is not None]
    return _activated(y, activation, given)


@op(f"{ORT}.FusedMatMul", f"{ORT}.TransposeMatMul", widens=True)
def fused_matmul(
    node: Node,
    a: Expr,
    b: Expr,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Expr:
    def arranged(x: Expr, is_transposed: int, has_rows_first: int) -> Expr:
        x = forms.move_axis(x, 0, x.rank - 2) if has_rows_first else x
        return forms.move_axis(x, x.rank - 1, x.rank - 2) if is_transposed and x.rank > 1 else x

    y = contraction.matmul(node, arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))
    return y if alpha == 1 else y * alpha


@op(f"{ORT}.CDist")
def distances(a: Expr, b: Expr, *, metric: str = "sqeuclidean") -> Expr:
    forms.one_of("metric", metric, "euclidean", "sqeuclidean")
    squares = contraction.squared_distances(a, b)
    return nn.sqrt(squares) if metric == "euclidean" else squares
