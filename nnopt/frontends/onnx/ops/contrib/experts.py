"""Mixtures of experts: two dense layers for each token, whose weights its router chooses."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from nnopt.core.dtypes import F32
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.experts import mixed, routed
from nnopt.frontends.common.indexing import take_along
from nnopt.frontends.onnx.ops.contrib.blocks import unpacked
from nnopt.frontends.onnx.ops.quantization import spread
from nnopt.frontends.onnx.registry import ORT, op

_PLAIN: dict[str, Callable[[Expr], Expr]] = {
    "relu": nn.relu,
    "gelu": nn.gelu_tanh,
    "silu": nn.silu,
    "identity": lambda x: x,
}
_NOTE = "As on ONNX Runtime's CPU, there is no third layer or sparse mixer, and SwiGLU must be interleaved."


@dataclass(frozen=True)
class _Layer:
    weights: Expr
    bias: Expr | None
    coarse: bool = False

    def __call__(self, x: Expr, chosen: Expr) -> Expr:
        """Older files list the last two sizes of the weights the other way round, over the same memory."""
        nn.check(self.weights.rank == 3, "the weights of the experts must have three axes")
        (experts, a, b), terms = sizes.numbers(self.weights.shape), sizes.number(x.shape[-1])
        nn.check(terms in (a, b) and terms > 0, "the weights of the experts do not fit their data")
        y = nn.ExpertMatMul(self.coarse)(x, chosen, nn.reshaped(self.weights, (experts, a * b // terms, terms)))
        return y if self.bias is None else y + nn.gather(self.bias, chosen, 0)


def _activation(kind: str, fusion: int, alpha: float, beta: float, limit: float) -> Callable[[Expr], Expr]:
    def gated(x: Expr) -> Expr:
        pairs = nn.reshape(x, (*x.shape[:-1], x.shape[-1] // 2, 2))
        gate, linear = (forms.item(pairs, x.rank, i) for i in (0, 1))
        if limit < math.inf:
            gate, linear = nn.minimum(gate, limit), nn.clamp(linear, -limit, limit)
        return gate * nn.sigmoid(gate * alpha) * (linear + beta)

    if kind == "swiglu" and fusion != 1:
        raise Unsupported("SwiGLU is supported only with swiglu_fusion=1")
    return forms.chosen("activation_type", kind, {**_PLAIN, "swiglu": gated})


def _route(logits: Expr, count: int, normalize: int) -> tuple[Expr, Expr]:
    """Among equal logits, ONNX Runtime prefers the later expert."""
    nn.check(logits.rank == 2 and count > 0, "the router must give a matrix, and k must be positive")
    chosen, shares = routed(forms.flip(logits, 1), count, normalize=bool(normalize))
    return logits.shape[1] - 1 - chosen, shares


def _mixture(x: Expr, chosen: Expr, shares: Expr, first: _Layer, act: Callable[[Expr], Expr], second: _Layer) -> Expr:
    nn.check(x.rank in (2, 3), "the input must have two or three axes")
    rows = nn.reshape(x, (dims.product(x.shape[:-1]), 1, x.shape[-1]))
    return nn.reshaped(mixed(second(act(first(rows, chosen)), chosen), shares), x.shape)


def _refuse_others(parts: list[Expr | None], sparse_mixer: int, limits_afterwards: int) -> None:
    if any(part is not None for part in parts):
        raise Unsupported("a third layer, global scales and scales of activations are not supported")
    if sparse_mixer or limits_afterwards:
        raise Unsupported("use_sparse_mixer and swiglu_limit_after_activation are not supported")


@op(f"{ORT}.MoE", widens=True, note=_NOTE)
def mixture_of_experts(
    x: Expr,
    logits: Expr,
    first: Expr,
    first_bias: Expr | None,
    second: Expr,
    second_bias: Expr | None = None,
    third: Expr | None = None,
    third_bias: Expr | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
) -> Expr:
    _refuse_others([third, third_bias], use_sparse_mixer, swiglu_limit_after_activation)
    act = _activation(activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit)
    chosen, shares = _route(logits, k, normalize_routing_weights)
    return _mixture(x, chosen, shares, _Layer(first, first_bias), act, _Layer(second, second_bias))


def _decoded(packed: Expr, scales: Expr, zero_points: Expr | None, bits: int, block: int) -> Expr:
    """The scales have an axis of blocks, or one entry for each row. The zero points are packed like the codes."""
    if bits not in (2, 4, 8):
        raise Unsupported("only experts of 2, 4 or 8 bits are supported")
    nn.check(packed.rank == 3 and scales.rank in (2, 3), "the codes need three axes, and the scales two or three")
    experts, rows, *blocks = sizes.numbers(scales.shape)
    nn.check(experts * rows > 0 and 0 not in blocks, "the scales are empty")
    size = sizes.number(packed.type.size) // (experts * rows)
    codes = nn.cast(unpacked(nn.reshaped(packed, (experts, rows, size)), bits), F32)
    nn.check(not blocks or block * blocks[0] == size * 8 // bits, "the scales do not fit block_size")

    def by_weight(parameter: Expr) -> Expr:
        return spread(parameter, codes.shape, 2, block) if blocks else forms.unsqueeze(parameter, 2)

    if zero_points is None:
        return (codes - 2 ** (bits - 1)) * by_weight(scales)
    zeros = nn.sliced(unpacked(zero_points, bits), scales.rank - 1, 0, scales.shape[-1])
    return (codes - by_weight(nn.cast(zeros, F32))) * by_weight(scales)


@op(f"{ORT}.QMoE", widens=True, note=f"{_NOTE} The weights must be integers of 2, 4 or 8 bits.")
def quantized_mixture_of_experts(
    x: Expr,
    logits: Expr,
    first: Expr,
    first_scales: Expr,
    first_bias: Expr | None,
    second: Expr,
    second_scales: Expr,
    second_bias: Expr | None = None,
    third: Expr | None = None,
    third_scales: Expr | None = None,
    third_bias: Expr | None = None,
    first_zeros: Expr | None = None,
    second_zeros: Expr | None = None,
    third_zeros: Expr | None = None,
    router_weights: Expr | None = None,
    *others: Expr | None,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    block_size: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
) -> Expr:
    """The shares are the softmax of the chosen logits, whatever the attribute says, or come from `router_weights`."""
    if quant_type != "int" or weights_prepacked == 1:
        raise Unsupported("only integer weights that are not packed for a GPU are supported")
    unused = [third, third_scales, third_bias, third_zeros, *others]
    _refuse_others(unused, use_sparse_mixer, swiglu_limit_after_activation)
    act = _activation(activation_type, swiglu_fusion, activation_alpha, activation_beta, swiglu_limit)
    chosen, shares = _route(logits, k, normalize=1)
    if router_weights is not None:
        shares = take_along(router_weights, chosen, 1)
        shares = shares / nn.reduce_sum(shares, [1]) if normalize_routing_weights else shares
    up = _decoded(first, first_scales, first_zeros, fc1_expert_weight_bits or expert_weight_bits, block_size)
    down = _decoded(second, second_scales, second_zeros, fc2_expert_weight_bits or expert_weight_bits, block_size)
    coarse = accuracy_level == 4
    return _mixture(x, chosen, shares, _Layer(up, first_bias, coarse), act, _Layer(down, second_bias, coarse))
