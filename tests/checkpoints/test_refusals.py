"""What we do not know is refused by name, and what cannot change the logits is not."""

import re

import numpy as np
import pytest
from checkpoints import tiny

import nnopt

IDS = np.array([[5, 7, 11]])
YARN = {"rope_type": "yarn", "factor": 2.0}


def assert_refused(source, *words):
    with pytest.raises(nnopt.Error) as caught:
        nnopt.load(source)
    for word in (str(source), *words):
        assert word in str(caught.value)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"model_type": "phi3"}, "'phi3'"),
        ({"model_type": None}, "no model_type"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSeq"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "'auto_map'"),
        ({"quantization_config": {"quant_method": "awq"}}, "'quantization_config'"),
        ({"residual_multiplier": 0.2}, "'residual_multiplier'"),
        ({"hidden_act": "relu2"}, "'relu2'"),
        ({"sliding_window": 4}, "'sliding_window'"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "'layer_types'"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "'layer_types'"),
        ({"partial_rotary_factor": 0.5}, "'partial_rotary_factor'"),
        ({"rope_interleaved": True}, "'rope_interleaved'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "'dynamic'"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "'longrope'"),
        ({"rope_scaling": {"rope_type": "linear"}}, "'rope_scaling.factor' is missing"),
        ({"rope_parameters": YARN | {"mrope_section": [2, 2, 2]}}, "'rope_parameters.mrope_section'"),
        ({"rope_parameters": YARN, "rope_scaling": YARN | {"factor": 3.0}}, "'rope_parameters'"),
        ({"model_type": "mistral", "attention_bias": True}, "'attention_bias'"),
        ({"model_type": "gemma3_text", "attn_logit_softcapping": 50.0}, "'attn_logit_softcapping'"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "'use_bidirectional_attention'"),
        ({"num_key_value_heads": 4}, "cannot share"),
        ({"num_hidden_layers": 2**31}, "'num_hidden_layers'"),
        ({"head_dim": 2**30}, "'head_dim'"),
        ({"hidden_size": "48"}, "'hidden_size'"),
        ({"rms_norm_eps": float("nan")}, "'rms_norm_eps'"),
        ({"num_hidden_layers": 1}, "'model.layers.1."),
        ({"num_hidden_layers": 3}, "'model.layers.2."),
        ({"attention_bias": True}, "self_attn.q_proj.bias'"),
        ({"vocab_size": 99}, "need [99, 48]"),
        ({"model_type": "mixtral", "num_local_experts": 2**30}, "mlp.experts.0.gate_proj.weight'"),
    ],
)
def test_an_option_of_a_folder_is_refused_by_name(options, named, tmp_path):
    tiny.write_folder(tmp_path, tiny.config_of() | options, tiny.random_weights(tiny.config_of()))
    assert_refused(tmp_path, named)


@pytest.mark.parametrize(
    ("metadata", "named"),
    [
        ({"*.attention.causal": False}, "'llama.attention.causal'"),
        ({"*.attention.scale": 0.5}, "'llama.attention.scale'"),
        ({"*.attention.sliding_window": 4}, "'llama.attention.sliding_window'"),
        ({"*.attention.head_count_kv": [2, 1]}, "'llama.attention.head_count_kv'"),
        ({"*.attention.value_length": 6}, "'llama.attention.value_length'"),
        ({"*.rope.dimension_count": 6}, "'llama.rope.dimension_count'"),
        ({"*.rope.scaling.type": "longrope"}, "'longrope'"),
        ({"*.rope.scaling.type": "yarn", "*.rope.scaling.yarn_log_multiplier": 0.1}, "yarn_log_multiplier'"),
        ({"*.expert_gating_func": 2}, "'llama.expert_gating_func'"),
        ({"*.pooling_type": 1}, "'llama.pooling_type'"),
        ({"general.type": "adapter"}, "'adapter'"),
        ({"prism.hadamard.version": 1}, "'prism.hadamard.version'"),
    ],
)
def test_a_key_of_a_gguf_file_is_refused_by_name(metadata, named, tmp_path):
    assert_refused(tiny.write_gguf(tmp_path / "model.gguf", tiny.config_of(), metadata=metadata), named)


def test_a_gguf_file_of_another_family_is_refused(tmp_path):
    assert_refused(tiny.write_gguf(tmp_path / "model.gguf", tiny.config_of("gemma2"), {}), "'gemma2'", "qwen3moe")


def test_all_wrong_tensors_are_named_in_one_error(tmp_path):
    config = tiny.config_of(hidden_size=256)
    tensors = tiny.as_gguf_tensors(config, tiny.random_weights(config))
    tensors["blk.0.attn_sinks.weight"] = np.ones(6, np.float32)
    tensors["blk.1.attn_q.weight"] = "IQ2_XS", np.zeros((72, 74), np.uint8)
    del tensors["blk.1.ffn_norm.weight"]
    lines = "'blk.0.attn_sinks.weight': this model has no use", "IQ2_XS", "'blk.1.ffn_norm.weight': it is missing"
    assert_refused(tiny.write_gguf(tmp_path / "model.gguf", config, tensors), *lines)


def test_notes_and_options_that_are_off_are_accepted(tmp_path):
    config = tiny.config_of()
    expected = tiny.evaluated(tiny.write_folder(tmp_path / "plain", config), IDS)
    notes = {"_name_or_path": "x", "unsloth_version": "2025.3", "is_llama_config": True, "temperature": 0.6}
    off = {"rope_interleaved": False, "sliding_window": None, "partial_rotary_factor": 1.0, "rope_scaling": None}
    weights = tiny.random_weights(config) | {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(6, np.float32)}
    folder = tiny.write_folder(tmp_path / "noted", config | notes | off, weights)
    np.testing.assert_array_equal(tiny.evaluated(folder, IDS), expected)
    metadata = {"publisher.quantized_by": "x", "*.expert_count": 0, "*.rope.scaling.type": "none", "*.vocab_size": 100}
    file = tiny.write_gguf(tmp_path / "model.gguf", config, metadata=metadata)
    np.testing.assert_allclose(tiny.evaluated(file, IDS), expected, atol=1e-5)


def test_an_unknown_output_is_refused(tmp_path):
    with pytest.raises(nnopt.Error, match=re.escape("did you mean 'all_logits'?")):
        nnopt.compile(tiny.write_folder(tmp_path, tiny.config_of()), outputs=["all_logit"])
