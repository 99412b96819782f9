"""Tiny checkpoints with random weights, written by the formats' own libraries and without PyTorch."""

import json

import gguf
import numpy as np
from safetensors.numpy import save_file

import nnopt

SIZES = {
    "vocab_size": 100,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 12,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-3,
    "rope_theta": 300.0,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_ARCHITECTURES = {"mistral": "llama", "mixtral": "llama", "qwen3_moe": "qwen3moe", "gemma3_text": "gemma3"}


def config_of(model_type="llama", **options):
    return {"model_type": model_type, **SIZES, **options}


def _experts_in(config):
    return config.get("num_local_experts", config.get("num_experts", 0))


def _layer_shapes(config, number):
    kind, width, depth = config["model_type"], config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * depth, config["num_key_value_heads"] * depth
    shapes = {"input_layernorm": (width,), "post_attention_layernorm": (width,), "self_attn.o_proj": (width, queries)}
    shapes |= {f"self_attn.{name}_proj": (rows, width) for name, rows in zip("qkv", (queries, keys, keys))}
    if kind in ("qwen3", "qwen3_moe", "gemma3_text"):
        shapes |= {"self_attn.q_norm": (depth,), "self_attn.k_norm": (depth,)}
    if kind == "gemma3_text":
        shapes |= {"pre_feedforward_layernorm": (width,), "post_feedforward_layernorm": (width,)}

    def feed_forward(prefix, inner):
        names = ("w1", "w3", "w2") if kind == "mixtral" else ("gate_proj", "up_proj", "down_proj")
        return {f"{prefix}.{name}": shape for name, shape in zip(names, [(inner, width)] * 2 + [(width, inner)])}

    is_dense = number in config.get("mlp_only_layers", ()) or (number + 1) % config.get("decoder_sparse_step", 1)
    if is_dense or not _experts_in(config):
        return shapes | feed_forward("mlp", config["intermediate_size"])
    block, inner = "block_sparse_moe" if kind == "mixtral" else "mlp", config["intermediate_size"]
    for expert in range(_experts_in(config)):
        shapes |= feed_forward(f"{block}.experts.{expert}", config.get("moe_intermediate_size", inner))
    return shapes | {f"{block}.gate": (_experts_in(config), width)}


def random_weights(config, dtype=np.float32):
    """By transformers' names."""
    table = config["vocab_size"], config["hidden_size"]
    shapes = {"model.embed_tokens.weight": table, "model.norm.weight": table[1:]}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = table
    for number in range(config["num_hidden_layers"]):
        for part, shape in _layer_shapes(config, number).items():
            shapes[f"model.layers.{number}.{part}.weight"] = shape
            is_biased = config.get("attention_bias" if part.startswith("self_attn") else "mlp_bias")
            is_biased = is_biased or (config["model_type"] == "qwen2" and part[-6:] in ("q_proj", "k_proj", "v_proj"))
            if is_biased and len(shape) == 2:
                shapes[f"model.layers.{number}.{part}.bias"] = shape[:1]
    random = np.random.default_rng(0)

    def draw(shape):
        return random.normal(0, shape[-1] ** -0.5, shape) if len(shape) > 1 else random.normal(0.8, 0.3, shape)

    return {name: draw(shape).astype(dtype) for name, shape in shapes.items()}


def write_folder(folder, config, weights=None, shards=1):
    weights = random_weights(config) if weights is None else weights
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    names = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    places = {name: names[i % shards] if shards > 1 else "model.safetensors" for i, name in enumerate(weights)}
    for file in set(places.values()):
        save_file({name: weights[name] for name in weights if places[name] == file}, folder / file, {"format": "pt"})
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


def architecture_of(config):
    return _ARCHITECTURES.get(config["model_type"], config["model_type"])


def as_gguf_tensors(config, weights):
    """What llama.cpp's converter makes of a folder's weights."""
    architecture = architecture_of(config)
    number = next(number for number, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, tensors = gguf.get_tensor_name_map(number, config["num_hidden_layers"]), {}
    for name, array in weights.items():
        if architecture in ("llama", "smollm3") and ("q_proj" in name or "k_proj" in name):
            halves = array.reshape(-1, 2, config["head_dim"] // 2, *array.shape[1:])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        if architecture == "gemma3" and name.endswith("norm.weight"):
            array = array + 1
        if ".experts." not in name:
            tensors[names.get_name(name, (".weight", ".bias"))] = array.astype(np.float32) if array.ndim == 1 else array
        elif ".experts.0." in name:
            stack = [weights[name.replace("experts.0", f"experts.{i}")] for i in range(_experts_in(config))]
            product = name.split(".")[-2]
            product = {"w1": "gate", "w2": "down", "w3": "up"}.get(product, product.removesuffix("_proj"))
            tensors[f"blk.{name.split('.')[2]}.ffn_{product}_exps.weight"] = np.stack(stack)
    return tensors


_KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "rope.freq_base": "rope_theta",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
}


def write_gguf(path, config, tensors=None, metadata=None, **writer_options):
    """`metadata` adds key-values, where `*` stands for the architecture. A tensor is floats, or a type and bytes."""
    tensors = as_gguf_tensors(config, random_weights(config)) if tensors is None else tensors
    writer = gguf.GGUFWriter(path, architecture := architecture_of(config), **writer_options)
    values = {f"*.{key}": config[name] for key, name in _KEYS.items() if name in config}
    values |= {"*.expert_count": _experts_in(config)} if _experts_in(config) else {}
    for key, value in (values | (metadata or {})).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key.replace("*", architecture), value, kind)
    for name, tensor in tensors.items():
        kind, array = (gguf.GGMLQuantizationType[tensor[0]], tensor[1]) if isinstance(tensor, tuple) else (None, tensor)
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def evaluated(source, ids):
    """The logits after a prompt, worked out in NumPy, which takes far less time than a compile."""
    return nnopt.evaluate(nnopt.load(source), {"input_ids": ids, "attention_mask": np.ones_like(ids)})[0]
