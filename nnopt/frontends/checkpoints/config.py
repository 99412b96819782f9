"""The design of a decoder from its config.json, in the spellings of both transformers 4 and 5."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nnopt.frontends.checkpoints import rotations
from nnopt.frontends.checkpoints.families import (
    ATTENTION,
    FEED_FORWARD,
    Design,
    Experts,
    Family,
    Layer,
    family_in_config,
)
from nnopt.frontends.checkpoints.options import MOST_DEPTH, MOST_LAYERS, Options
from nnopt.frontends.checkpoints.rotations import Rotation
from nnopt.frontends.common.refusals import Refusal, Refused

_HARMLESS = re.compile(
    r"""
    # Who wrote the file, and for which library.
    _.* | .*_version | unsloth.* | transformers\.js_config | model_type | model_name | (torch_)?dtype | is_llama_config
    | torchscript | use_bfloat16 | tf_legacy_loss | (attn|cache)_implementation | use_flash_attn.* | use_cache
    | return_dict.* | output_(attentions|hidden_states|router_logits|scores|past) | chunk_size_feed_forward
    # Training.
    | initializer_range | .*dropout.* | .*_pdrop | pretraining_tp | gradient_checkpointing | router_aux_loss_coef
    | router_jitter_noise | finetuned | finetuning_task | problem_type | id2label | label2id | num_labels
    # Tokens, and the choice among them.
    | .*_token_(ids?|index) | tokenizer_class | prefix | task_specific_params | (min|max)_(length|new_tokens)
    | do_sample | temperature | top_[kp] | typical_p | .*_penalty | num_(beams|beam_groups|return_sequences)
    | early_stopping | .*no_repeat_ngram_size | bad_words_ids | .*suppress_tokens | remove_invalid_values
    | max_sequence_length
    # The encoder of images, which no text reaches.
    | vision_config | mm_tokens_per_image
    # Published models of families that do not read it have it too.
    | max_window_layers | is_decoder
    """,
    re.VERBOSE | re.DOTALL,
)
_NEUTRAL = {
    "attention_bias": False,
    "mlp_bias": False,
    "qkv_bias": False,
    "use_sliding_window": False,
    "use_bidirectional_attention": False,
    "is_causal": True,
    "partial_rotary_factor": 1,
    "rope_interleaved": False,
    "use_mrope": False,
    "is_encoder_decoder": False,
    "add_cross_attention": False,
    "tie_encoder_decoder": False,
    "pruned_heads": {},
    "shared_expert_intermediate_size": 0,
}
_FULL, _SLIDING = "full_attention", "sliding_attention"


def design_in_config(config: Mapping[str, Any]) -> Design:
    family, options, whole = family_in_config(config)
    classes = whole.get("architectures", [])
    if not isinstance(classes, list) or not all(str(name).endswith(("CausalLM", "Generation")) for name in classes):
        raise whole.wrong("architectures", "that of a model which writes text, such as ['LlamaForCausalLM']")
    if whole.has("quantization_config"):
        reason = "quantized safetensors are not supported; take the model's GGUF file, or its weights as floats"
        raise Refused([Refusal("option", "quantization_config", reason)])

    width, heads = options.count("hidden_size"), options.count("num_attention_heads")
    depth = options.count("head_dim", width // heads, most=MOST_DEPTH)
    for name in "hidden_act", "hidden_activation":
        activations = ("gelu_pytorch_tanh", "gelu_new") if family.is_gemma else ("silu", "swish")
        options.choice(name, activations[0], *activations)
    biased = family.biased
    for name, products in ("attention_bias", ATTENTION), ("mlp_bias", FEED_FORWARD):
        if name in family.options and options.flag(name):
            biased |= products
    design = Design(
        family,
        _layers(family, options, depth),
        vocabulary=options.count("vocab_size"),
        width=width,
        inner_width=options.count("intermediate_size"),
        heads=heads,
        key_heads=options.count("num_key_value_heads", heads),
        depth=depth,
        epsilon=options.number("rms_norm_eps"),
        scale=(options.number("query_pre_attn_scalar") if family.is_gemma else depth) ** -0.5,
        biased=biased,
        is_tied=whole.flag("tie_word_embeddings", options.flag("tie_word_embeddings")),
        logit_cap=options.number_or_off("final_logit_softcapping") if family.is_gemma else None,
    )
    if refusals := whole.refusals(_HARMLESS, _NEUTRAL | {"use_qk_norm": family.norms_heads}):
        raise Refused(refusals)
    return design


def _layers(family: Family, options: Options, depth: int) -> tuple[Layer, ...]:
    count = options.count("num_hidden_layers", most=MOST_LAYERS)
    far, near = _rotations(family, options, depth)
    windows, experts = _windows(family, options, count), _experts(family, options, count)
    layers = [Layer(near if window else far, window, each) for window, each in zip(windows, experts)]
    if "no_rope_layers" in family.options:
        interval = options.count("no_rope_layer_interval")
        rotates = [(number + 1) % interval for number in range(count)]
        if options.has("no_rope_layers"):
            rotates = options.for_each_layer("no_rope_layers", count, 0, 1)
        layers = [layer if does else replace(layer, rotation=None) for layer, does in zip(layers, rotates)]
    return tuple(layers)


def _windows(family: Family, options: Options, count: int) -> list[int | None]:
    size = None
    if "use_sliding_window" in family.options and not options.flag("use_sliding_window"):
        options.get("sliding_window")  # it is switched off
    elif "sliding_window" in family.options and options.has("sliding_window"):
        size = options.count("sliding_window")

    slides = [size is not None] * count
    if "max_window_layers" in family.options and size:
        slides = [number >= options.count("max_window_layers", least=0) for number in range(count)]
    if "sliding_window_pattern" in family.options:
        slides = [(number + 1) % options.count("sliding_window_pattern") > 0 for number in range(count)]
    if options.has("layer_types"):
        listed = [kind == _SLIDING for kind in options.for_each_layer("layer_types", count, _FULL, _SLIDING)]
        if listed != slides and "layer_types" not in family.options:
            raise options.wrong("layer_types", "the same for all layers in this family, and agree with its window")
        slides = listed
    if size is None and any(slides):
        raise options.wrong("sliding_window", "set and switched on, since some layers slide")
    return [size if does else None for does in slides]


def _experts(family: Family, options: Options, count: int) -> list[Experts | None]:
    if "num_local_experts" not in family.options:
        return [None] * count
    total = options.count("num_experts", options.count("num_local_experts"))
    chosen = options.count("num_experts_per_tok", most=total)
    if "moe_intermediate_size" not in family.options:
        return [Experts(total, chosen, options.count("intermediate_size"), shares_add_up=True)] * count
    experts = Experts(total, chosen, options.count("moe_intermediate_size"), options.flag("norm_topk_prob"))
    step, dense = options.count("decoder_sparse_step"), options.get("mlp_only_layers", [])
    if not isinstance(dense, list):
        raise options.wrong("mlp_only_layers", "a list of layers")
    return [None if number in dense or (number + 1) % step else experts for number in range(count)]


def _rotations(family: Family, options: Options, depth: int) -> tuple[Rotation, Rotation]:
    """The rotation of the layers that see the whole text, and that of the layers with a window."""
    context, base = options.count("max_position_embeddings"), options.number("rope_theta")
    if options.get("rope_scaling") and options.get("rope_parameters") not in (None, options.get("rope_scaling")):
        raise options.wrong("rope_parameters", "left out, or the same as rope_scaling")
    scaling = options.part("rope_scaling" if options.get("rope_scaling") else "rope_parameters")
    if "rope_local_base_freq" not in family.options:
        return (_rotation(scaling, base, depth, context),) * 2
    near_base = options.number("rope_local_base_freq")
    if scaling.has(_FULL) or scaling.has(_SLIDING):
        far, near = scaling.part(_FULL), scaling.part(_SLIDING)
        return _rotation(far, base, depth, context), _rotation(near, near_base, depth, context)
    return _rotation(scaling, base, depth, context), Rotation.plain(near_base, depth)


def _rotation(options: Options, base: float, depth: int, context: int) -> Rotation:
    kinds = "default", "linear", "llama3", "yarn"
    older = options.get("type") if options.has("rope_type") else options.choice("type", "default", *kinds)
    kind, base = options.choice("rope_type", older, *kinds), options.number("rope_theta", base)
    plain = Rotation.plain(base, depth)
    if kind == "default":
        return plain
    trained = options.count("original_max_position_embeddings", context)
    factor = options.number("factor", context / trained if kind == "yarn" else None)
    if kind == "linear":
        return plain.slowed(factor)
    if kind == "llama3":
        turns = options.number("low_freq_factor"), options.number("high_freq_factor")
        return rotations.llama3(plain, factor, trained, *turns)

    gain = rotations.yarn_gain(factor)
    above, below = options.number_or_off("mscale"), options.number_or_off("mscale_all_dim")
    if above and below:
        gain = rotations.yarn_gain(factor, above) / rotations.yarn_gain(factor, below)
    turns = options.number("beta_slow", 1), options.number("beta_fast", 32)
    scaled = rotations.yarn(base, depth, factor, trained, *turns, options.flag("truncate", True))
    return replace(scaled, gain=options.number("attention_factor", gain))
