"""Each family and each option against transformers, from a folder and from a GGUF file."""

import json

import gguf
import ml_dtypes
import numpy as np
import pytest
import torch
import transformers
from checkpoints import tiny

import nnopt

IDS = np.random.default_rng(1).integers(3, 100, (2, 19))
Q8_0, Q4_1 = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_1
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
GEMMA = {"tie_word_embeddings": True, "query_pre_attn_scalar": 12, "sliding_window": 5}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 20}

# A case has a config as transformers 4 spelled it, and what a GGUF file adds to the sizes if it can say the same.
CASES = {
    "llama": (tiny.config_of(), {}),
    "tied, with biases": (tiny.config_of(tie_word_embeddings=True, attention_bias=True, mlp_bias=True), {}),
    "linear": (
        tiny.config_of(rope_scaling={"type": "linear", "factor": 3.0}),
        {"*.rope.scaling.type": "linear", "*.rope.scaling.factor": 3.0},
    ),
    "llama3": (tiny.config_of(rope_scaling=LLAMA3 | {"original_max_position_embeddings": 64}), None),
    "yarn": (
        tiny.config_of("qwen2", rope_scaling=YARN),
        {"*.rope.scaling.type": "yarn", "*.rope.scaling.factor": 4.0, "*.rope.scaling.original_context_length": 64},
    ),
    "yarn with options": (
        tiny.config_of(rope_scaling=YARN | {"beta_fast": 4, "truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5}),
        None,
    ),
    "yarn with a gain": (tiny.config_of(rope_scaling=YARN | {"attention_factor": 0.7, "beta_slow": 2}), None),
    "smollm3": (tiny.config_of("smollm3", num_hidden_layers=4), {}),
    "mistral": (tiny.config_of("mistral", sliding_window=4), None),
    "ministral": (
        tiny.config_of("mistral", sliding_window=4, layer_types=["full_attention", "sliding_attention"]),
        None,
    ),
    "qwen2, window off": (tiny.config_of("qwen2", sliding_window=4, max_window_layers=1), {}),
    "qwen2, window on": (tiny.config_of("qwen2", sliding_window=4, max_window_layers=1, use_sliding_window=True), None),
    "qwen3": (tiny.config_of("qwen3", attention_bias=True), {}),
    "gemma3": (
        tiny.config_of(
            "gemma3_text", **GEMMA, num_hidden_layers=6, rope_scaling={"rope_type": "linear", "factor": 8.0}
        ),
        {"*.attention.sliding_window": 5, "*.rope.scaling.type": "linear", "*.rope.scaling.factor": 8.0},
    ),
    "gemma3 with options": (
        tiny.config_of(
            "gemma3_text", **GEMMA, sliding_window_pattern=2, rope_local_base_freq=20.0, final_logit_softcapping=2.0
        ),
        {
            "*.attention.sliding_window": 5,
            "*.attention.sliding_window_pattern": [True, False],
            "*.rope.freq_base_swa": 20.0,
            "*.final_logit_softcapping": 2.0,
        },
    ),
    "gemma3 with a scale": (tiny.config_of("gemma3_text", **GEMMA | {"query_pre_attn_scalar": 5}), None),
    "mixtral": (tiny.config_of("mixtral", num_local_experts=5, num_experts_per_tok=2), {}),
    "qwen3_moe": (tiny.config_of("qwen3_moe", **EXPERTS, norm_topk_prob=True), {}),
    "qwen3_moe with dense layers": (
        tiny.config_of("qwen3_moe", **EXPERTS, num_hidden_layers=4, decoder_sparse_step=2, mlp_only_layers=[3]),
        None,
    ),
    "qwen3_moe with a window": (
        tiny.config_of("qwen3_moe", **EXPERTS, sliding_window=4, use_sliding_window=True),
        None,
    ),
}


def logits_of_transformers(model, ids=IDS):
    with torch.no_grad():
        return model(torch.tensor(ids)).logits.numpy()


def in_transformers(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def assert_evaluates_to(source, logits):
    assert_close(tiny.evaluated(source, IDS), logits[:, -1:])


@pytest.mark.parametrize("case", CASES)
def test_a_family_means_what_it_does_in_transformers(case, tmp_path):
    config, metadata = CASES[case]
    model = in_transformers(tiny.write_folder(tmp_path / "old", config))
    expected = logits_of_transformers(model)
    assert_evaluates_to(tmp_path / "old", expected)
    model.save_pretrained(tmp_path / "new", save_original_format=False)
    assert "rope_parameters" in json.loads((tmp_path / "new/config.json").read_text())
    assert_evaluates_to(tmp_path / "new", expected)
    if metadata is not None:
        assert_evaluates_to(tiny.write_gguf(tmp_path / "model.gguf", config, metadata=metadata), expected)


def test_a_gguf_file_scales_its_rotation_by_a_tensor(tmp_path):
    config, _ = CASES["llama3"]
    model = in_transformers(tiny.write_folder(tmp_path, config))
    divisors = 300.0 ** -(np.arange(6) / 6) / model.model.rotary_emb.inv_freq.numpy()
    tensors = tiny.as_gguf_tensors(config, tiny.random_weights(config))
    file = tiny.write_gguf(tmp_path / "model.gguf", config, tensors | {"rope_freqs.weight": divisors.astype("f4")})
    assert_evaluates_to(file, logits_of_transformers(model))


def test_a_gguf_file_may_hold_experts_one_by_one_or_with_gate_and_up_joined(tmp_path):
    config, _ = CASES["mixtral"]
    tensors = tiny.as_gguf_tensors(config, tiny.random_weights(config))
    for product in "gate", "up", "down":
        stack = tensors.pop(f"blk.0.ffn_{product}_exps.weight")
        tensors |= {f"blk.0.ffn_{product}.{number}.weight": matrix for number, matrix in enumerate(stack)}
    parts = [tensors.pop(f"blk.1.ffn_{product}_exps.weight") for product in ("gate", "up")]
    tensors["blk.1.ffn_gate_up_exps.weight"] = np.concatenate(parts, 1)
    expected = logits_of_transformers(in_transformers(tiny.write_folder(tmp_path, config)))
    assert_evaluates_to(tiny.write_gguf(tmp_path / "model.gguf", config, tensors), expected)


@pytest.mark.slow
def test_a_quantized_file_is_the_model_of_its_decoded_weights(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 16, "tie_word_embeddings": True}
    config = tiny.config_of("mixtral", **sizes, num_hidden_layers=1, num_local_experts=3, num_experts_per_tok=2)
    weights = tiny.random_weights(config)
    tensors = tiny.as_gguf_tensors(config, weights)
    for name in (name for name, weight in weights.items() if weight.ndim == 2 and ".gate." not in name):
        kind = Q8_0 if "embed" in name else Q4_1
        weights[name] = gguf.dequantize(gguf.quantize(weights[name], kind), kind)
    for name in (name for name, tensor in tensors.items() if tensor.ndim > 1 and "gate_inp" not in name):
        kind = Q8_0 if "embd" in name else Q4_1
        tensors[name] = kind.name, gguf.quantize(tensors[name], kind)
    file = tiny.write_gguf(tmp_path / "model.gguf", config, tensors)
    expected = logits_of_transformers(in_transformers(tiny.write_folder(tmp_path, config, weights)))[:, -1:]
    model = nnopt.compile(file, settings=nnopt.Settings(exact_activations=True))
    assert_close(model.stream().run({"input_ids": IDS, "attention_mask": np.ones_like(IDS)})[0], expected)
    products = [op.operator for op in nnopt.load(file).walk() if op.name in ("nn.block_matmul", "nn.block_experts")]
    assert len(products) == 8 and all(product.coarse for product in products)


def test_gemma_that_also_sees_images_reads_text(tmp_path):
    text = tiny.config_of("gemma3_text", **GEMMA)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision | {"image_size": 28}, mm_tokens_per_image=4
    )
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    for original in True, False:
        model.save_pretrained(folder := tmp_path / str(original), save_original_format=original)
        assert_evaluates_to(folder, logits_of_transformers(model))


@pytest.mark.parametrize(
    ("case", "dtype"),
    [("gemma3 with options", ml_dtypes.bfloat16), pytest.param("qwen3_moe", np.float16, marks=pytest.mark.slow)],
)
def test_a_stream_honours_padding_on_either_side(case, dtype, tmp_path):
    config, _ = CASES[case]
    expected = logits_of_transformers(
        in_transformers(tiny.write_folder(tmp_path, config, tiny.random_weights(config, dtype)))
    )
    stream, masks, read = nnopt.compile(tmp_path).stream(), [], [0, 0]
    for step in ["0001111", "1111100"], ["1", "1"], ["1100", "0111"], ["0", "1"], ["1", "1"], ["111", "101"]:
        masks.append(mask := np.array([list(map(int, row)) for row in step]))
        ids = np.zeros_like(mask)
        for row, count in enumerate(mask.sum(1)):
            ids[row, mask[row] == 1] = IDS[row, read[row] : read[row] + count]
            read[row] += count
        (logits,) = stream.run({"input_ids": ids, "attention_mask": np.concatenate(masks, 1)})
        assert logits.shape == (2, 1, 100)
        for row in np.flatnonzero(mask.any(1)):
            assert_close(logits[row, 0], expected[row, read[row] - 1])
