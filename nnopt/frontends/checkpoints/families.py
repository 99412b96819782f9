"""The families of decoders: what sets each apart, and the design of one model, from which its decoder is built."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nnopt.core.errors import Error, Unsupported
from nnopt.frontends.checkpoints.options import Options
from nnopt.frontends.checkpoints.rotations import Rotation

QKV = frozenset({"attn_q", "attn_k", "attn_v"})
ATTENTION = QKV | {"attn_output"}
FEED_FORWARD = frozenset({"ffn_gate", "ffn_up", "ffn_down"})


@dataclass(frozen=True)
class Family:
    options: Mapping[str, Any]
    """The options of config.json that it has beside the sizes, with what transformers takes if they are left out."""
    biased: frozenset[str] = field(default_factory=frozenset)
    """The products that always have a bias."""
    norms_heads: bool = False
    """Whether each head of the queries and of the keys is normalized."""
    is_gemma: bool = False
    """Gemma scales its embeddings, normalizes what each block gives as well as what it takes, and gates with GELU."""
    pairs_neighbours: bool = False
    """Whether llama.cpp's converter reorders the queries and the keys, so that a rotation turns neighbours."""


_USUAL = {"rms_norm_eps": 1e-6, "rope_theta": 1e4, "max_position_embeddings": 32768, "tie_word_embeddings": False}
_MISTRAL = _USUAL | {"num_key_value_heads": 8, "max_position_embeddings": 131072}
_QWEN = _USUAL | {"num_key_value_heads": 32, "use_sliding_window": False, "sliding_window": 4096}

LLAMA = Family(
    _USUAL | {"max_position_embeddings": 2048, "attention_bias": False, "mlp_bias": False}, pairs_neighbours=True
)
SMOLLM3 = replace(
    LLAMA,
    options={
        **LLAMA.options, "num_key_value_heads": 4, "rope_theta": 2e6, "max_position_embeddings": 32768,
        "tie_word_embeddings": True, "no_rope_layers": None, "no_rope_layer_interval": 4,
    },
)  # fmt: skip
MISTRAL = Family(_MISTRAL | {"sliding_window": 4096, "layer_types": None})
MIXTRAL = Family(
    {
        **_MISTRAL, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": None,
        "num_local_experts": 8, "num_experts_per_tok": 2,
    }
)  # fmt: skip
QWEN2 = Family(_QWEN | {"max_window_layers": 28, "layer_types": None}, biased=QKV)
QWEN3 = Family({**QWEN2.options, "head_dim": 128, "attention_bias": False}, norms_heads=True)
QWEN3_MOE = Family(
    {
        **_QWEN, "num_key_value_heads": 4, "attention_bias": False, "num_local_experts": 128, "num_experts_per_tok": 8,
        "moe_intermediate_size": 768, "norm_topk_prob": False, "decoder_sparse_step": 1, "mlp_only_layers": None,
    },
    norms_heads=True,
)  # fmt: skip
GEMMA3 = Family(
    {
        **_USUAL, "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
        "max_position_embeddings": 131072, "tie_word_embeddings": True, "attention_bias": False,
        "rope_theta": 1e6, "rope_local_base_freq": 1e4, "final_logit_softcapping": None,
        "sliding_window": 4096, "sliding_window_pattern": 6, "layer_types": None,
    },
    norms_heads=True,
    is_gemma=True,
)  # fmt: skip

_BY_MODEL_TYPE = {
    "llama": LLAMA,
    "smollm3": SMOLLM3,
    "mistral": MISTRAL,
    "ministral": MISTRAL,
    "mixtral": MIXTRAL,
    "qwen2": QWEN2,
    "qwen3": QWEN3,
    "qwen3_moe": QWEN3_MOE,
    "gemma3_text": GEMMA3,
    "gemma3": GEMMA3,
}
_BY_ARCHITECTURE = {
    "llama": LLAMA,  # GGUF files of Mistral and Mixtral say this too
    "smollm3": SMOLLM3,
    "qwen2": QWEN2,
    "qwen3": QWEN3,
    "qwen3moe": QWEN3_MOE,
    "gemma3": GEMMA3,
}


def _named(families: Mapping[str, Family], values: Mapping[str, Any], key: str) -> Family:
    if not isinstance(name := values.get(key), str) or name not in families:
        found = f"it has no {key}" if name is None else f"its {key} is {reprlib.repr(name)}"
        raise Unsupported(f"this model's family is not supported: {found}, and nnopt knows {', '.join(families)}")
    return families[name]


def family_in_config(config: Mapping[str, Any]) -> tuple[Family, Options, Options]:
    """The family, the options of its decoder, and those of the whole file. They differ if it also sees images."""
    family = _named(_BY_MODEL_TYPE, config, "model_type")
    if config["model_type"] == "gemma3":
        whole = Options(config)
        return family, whole.part("text_config", family.options), whole
    whole = Options({**family.options, **config})
    return family, whole, whole


def family_in_gguf(metadata: Mapping[str, Any]) -> tuple[Family, Options]:
    """The family, and the options under its name."""
    family = _named(_BY_ARCHITECTURE, metadata, "general.architecture")
    prefix = f"{metadata['general.architecture']}."
    own = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    return family, Options(own, prefix)


@dataclass(frozen=True)
class Experts:
    count: int
    chosen: int
    """How many of them each token goes to."""
    width: int
    shares_add_up: bool
    """Whether the shares of the chosen ones are scaled to a sum of 1."""


@dataclass(frozen=True)
class Layer:
    rotation: Rotation | None
    window: int | None = None
    """How many tokens a query sees, its own included, if not all that came before."""
    experts: Experts | None = None


@dataclass(frozen=True)
class Design:
    """All that a checkpoint says about its decoder, apart from the weights."""

    family: Family
    layers: tuple[Layer, ...]
    vocabulary: int
    width: int
    inner_width: int
    heads: int
    key_heads: int
    depth: int
    epsilon: float
    scale: float
    """The attention scores are multiplied by this."""
    biased: frozenset[str]
    is_tied: bool
    """Whether the embeddings serve as the output layer if the checkpoint has no other."""
    logit_cap: float | None

    def __post_init__(self) -> None:
        if self.heads % self.key_heads:
            raise Error(f"{self.heads} heads of queries cannot share {self.key_heads} heads of keys evenly")
        if self.depth % 2:
            raise Error(f"a head of {self.depth} elements cannot be rotated in pairs")
