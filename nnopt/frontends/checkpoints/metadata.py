"""The design of a decoder from a GGUF file's key-values. Where they leave something open, llama.cpp decides."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nnopt.core.dtypes import F32
from nnopt.core.errors import Error
from nnopt.frontends.checkpoints import rotations
from nnopt.frontends.checkpoints.families import (
    ATTENTION,
    FEED_FORWARD,
    Design,
    Experts,
    Family,
    Layer,
    family_in_gguf,
)
from nnopt.frontends.checkpoints.options import MOST_DEPTH, MOST_LAYERS, Options
from nnopt.frontends.checkpoints.rotations import Rotation
from nnopt.frontends.checkpoints.tensors import Tensor
from nnopt.frontends.common.refusals import Refusal, Refused

DIVISORS = "rope_freqs.weight"
"""This tensor has a divisor for each frequency of the rotation, which is how the converter writes Llama 3's scaling."""

_HARMLESS = re.compile(r"vocab_size|rope\.scaling\.finetuned|(vision|mm)\..*")
"""The last two describe an encoder of images, which lies in a file of its own."""
_NEUTRAL = {
    "attention.causal": True,
    "attention.sliding_window": 0,
    "pooling_type": 0,
    "tensor_data_layout": "Meta AI original pth",
    "expert_count": 0,
    "expert_used_count": 0,
    "expert_group_count": 0,
    "expert_group_used_count": 0,
    "expert_shared_count": 0,
    "expert_shared_feed_forward_length": 0,
    "expert_gating_func": 1,  # softmax
    "nextn_predict_layers": 0,
}
_CHANGING_THE_MODEL = "adapter.", "prism.", "xielu.", "general.tensor_extra"
"""Outside the family's own keys, only these bear on the logits. Publishers add notes under names of their own."""
_LAYERS_OF_LARGEST_GEMMA = 62
"""Gemma 3 27B scales its scores by `width / heads`. Its file does not say so, and llama.cpp too goes by the layers."""


def design_in_gguf(metadata: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Design:
    family, options = family_in_gguf(metadata)
    Options(metadata).choice("general.type", "model", "model")
    width, heads = options.count("embedding_length"), options.count("attention.head_count")
    depth = options.count("attention.key_length", width // heads, most=MOST_DEPTH)
    for name in "attention.value_length", "rope.dimension_count":
        options.choice(name, depth, depth)
    layers = _layers(family, options, depth, tensors)
    is_largest_gemma = family.is_gemma and len(layers) == _LAYERS_OF_LARGEST_GEMMA
    table = tensors.get("token_embd.weight")
    biased = {product for product in ATTENTION | FEED_FORWARD if f"blk.0.{product}.bias" in tensors}
    if "blk.0.attn_qkv.bias" in tensors:
        biased |= ATTENTION - {"attn_output"}
    design = Design(
        family,
        layers,
        vocabulary=max(table.shape[0], 1) if table and table.shape else 1,
        width=width,
        inner_width=options.count("feed_forward_length"),
        heads=heads,
        key_heads=options.count("attention.head_count_kv", heads),
        depth=depth,
        epsilon=options.number("attention.layer_norm_rms_epsilon"),
        scale=(width / heads if is_largest_gemma else depth) ** -0.5,
        biased=family.biased | biased,
        is_tied=True,
        logit_cap=options.number_or_off("final_logit_softcapping") if family.is_gemma else None,
    )
    others = [Refusal("option", key, "it is not supported") for key in metadata if key.startswith(_CHANGING_THE_MODEL)]
    if refusals := options.refusals(_HARMLESS, _NEUTRAL) + others:
        raise Refused(refusals)
    return design


def _layers(family: Family, options: Options, depth: int, tensors: Mapping[str, Tensor]) -> tuple[Layer, ...]:
    count = options.count("block_count", most=MOST_LAYERS)
    usual = Layer(_rotation(options, depth, tensors.get(DIVISORS)), experts=_experts(options))
    if "sliding_window_pattern" in family.options:
        window = options.count("attention.sliding_window", 0, least=0)
        near = Rotation.plain(options.number("rope.freq_base_swa", family.options["rope_local_base_freq"]), depth)
        near = replace(near, gain=options.number("rope.scaling.attn_factor", 1))
        other = replace(usual, rotation=near, window=window) if window else usual
        period = family.options["sliding_window_pattern"]
        slides = _all_but_each(options, "attention.sliding_window_pattern", count, period)
        return tuple(other if does else usual for does in slides)
    if "no_rope_layers" in family.options:
        rotates = _all_but_each(options, "attention.rope_pattern", count, family.options["no_rope_layer_interval"])
        return tuple(usual if does else replace(usual, rotation=None) for does in rotates)
    return (usual,) * count


def _all_but_each(options: Options, name: str, count: int, period: int) -> list[bool]:
    """A pattern of layers is either a list, or a period whose last layer is left out."""
    if isinstance(options.get(name), list):
        return options.for_each_layer(name, count, False, True)
    period = options.count(name, period)
    return [(number + 1) % period > 0 for number in range(count)]


def _experts(options: Options) -> Experts | None:
    if not (count := options.count("expert_count", 0, least=0)):
        return None
    width = options.count("expert_feed_forward_length", options.count("feed_forward_length"))
    return Experts(count, options.count("expert_used_count", most=count), width, shares_add_up=True)


def _rotation(options: Options, depth: int, divisors: Tensor | None) -> Rotation:
    base, context = options.number("rope.freq_base", 1e4), options.count("context_length")
    kind = options.choice("rope.scaling.type", "linear", "none", "linear", "yarn")
    older = options.number_or_off("rope.scale_linear")
    factor = options.number_or_off("rope.scaling.factor") or older or 1.0
    trained = options.count("rope.scaling.original_context_length", 0, least=0) or context
    if kind == "yarn":
        turns = options.number("rope.scaling.yarn_beta_slow", 1), options.number("rope.scaling.yarn_beta_fast", 32)
        truncates = options.flag("rope.scaling.yarn_truncate", True)
        rotation = rotations.yarn(base, depth, factor, trained, *turns, truncates)
        rotation = replace(rotation, gain=rotations.yarn_gain(factor))
    else:
        rotation = Rotation.plain(base, depth).slowed(factor if kind == "linear" else 1.0)
    if divisors is not None:
        if (divisors.type, divisors.shape) != ("F32", (depth // 2,)):
            raise Error(f"the tensor {DIVISORS!r} must be {depth // 2} numbers in F32")
        rotation = rotation.slowed(divisors.read().view(F32))
    return replace(rotation, gain=rotation.gain * options.number("rope.scaling.attn_factor", 1))
