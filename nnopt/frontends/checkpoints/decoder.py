"""The decoder that every family is a case of."""

from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.checkpoints.families import Design, Experts, Layer
from nnopt.frontends.checkpoints.step import Step
from nnopt.frontends.checkpoints.weights import Weights
from nnopt.frontends.common import forms
from nnopt.frontends.common.experts import mixed, routed


def _by_head(x: Expr, heads: int) -> Expr:
    tokens, width = x.shape
    return nn.reshape(x, (tokens, heads, width // heads))


def decoder(design: Design, weights: Weights, step: Step, all_positions: bool) -> Expr:
    """The logits that follow each real token, packed, or only each row's last."""
    is_gemma = design.family.is_gemma

    def attention(name: str, number: int, layer: Layer, x: Expr) -> Expr:
        q = _by_head(weights.linear(f"{name}.attn_q", x), design.heads)
        k = _by_head(weights.linear(f"{name}.attn_k", x), design.key_heads)
        v = _by_head(weights.linear(f"{name}.attn_v", x), design.key_heads)
        if design.family.norms_heads:
            q, k = weights.normed(f"{name}.attn_q_norm", q), weights.normed(f"{name}.attn_k_norm", k)
        if layer.rotation is not None:
            q, k = step.rotated(q, layer.rotation), step.rotated(k, layer.rotation)
        return step.cache.attended(number, q, k, v, design.scale, layer.window or 0)

    def feed_forward(name: str, x: Expr) -> Expr:
        gate = nn.gelu_tanh if is_gemma else nn.silu
        inner = gate(weights.linear(f"{name}.ffn_gate", x)) * weights.linear(f"{name}.ffn_up", x)
        return weights.linear(f"{name}.ffn_down", inner)

    def mixture(name: str, experts: Experts, x: Expr) -> Expr:
        scores = weights.linear(f"{name}.ffn_gate_inp", x)
        chosen, shares = routed(scores, experts.chosen, normalize=experts.shares_add_up)
        x = forms.unsqueeze(x, x.rank - 1)
        gate = nn.silu(weights.of_experts(f"{name}.ffn_gate_exps", x, chosen))
        inner = gate * weights.of_experts(f"{name}.ffn_up_exps", x, chosen)
        return mixed(weights.of_experts(f"{name}.ffn_down_exps", inner, chosen), shares)

    x = weights.embedded(step.ids)
    if is_gemma:
        x = x * design.width**0.5
    for number, layer in enumerate(design.layers):
        name = f"blk.{number}"
        y = attention(name, number, layer, weights.normed(f"{name}.attn_norm", x))
        if number == len(design.layers) - 1 and not all_positions:  # from here on, no token reads another
            x, y = step.cache.last(x), step.cache.last(y)
        y = weights.linear(f"{name}.attn_output", y)
        x = x + (weights.normed(f"{name}.post_attention_norm", y) if is_gemma else y)
        y = weights.normed(f"{name}.ffn_norm", x)
        y = feed_forward(name, y) if layer.experts is None else mixture(name, layer.experts, y)
        x = x + (weights.normed(f"{name}.post_ffw_norm", y) if is_gemma else y)
    logits = weights.logits(weights.normed("output_norm", x))
    return logits if design.logit_cap is None else nn.tanh(logits / design.logit_cap) * design.logit_cap
