"""Which tensors a design needs, and where each format keeps them. The decoder asks for them by GGUF's names.

A tensor that is missing, has another shape or type, or is left over is refused by name, before any weight is read.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nnopt.frontends.checkpoints.families import Design, Layer
from nnopt.frontends.checkpoints.metadata import DIVISORS
from nnopt.frontends.checkpoints.tensors import BLOCKS, Tensor, stacked
from nnopt.frontends.common.refusals import Refusal, Refused

TABLE, OUTPUT = "token_embd.weight", "output.weight"

_IN_TRANSFORMERS = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_gate_inp": "mlp.gate",
}
_IN_GEMMA = _IN_TRANSFORMERS | {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
_OTHER_SPELLINGS = [
    (r"^language_model\.", ""),
    (r"^model\.language_model\.", "model."),
    (r"\.block_sparse_moe\.", ".mlp."),
    (r"\.w1\.weight$", ".gate_proj.weight"),
    (r"\.w2\.weight$", ".down_proj.weight"),
    (r"\.w3\.weight$", ".up_proj.weight"),
]
"""These turn the names of a decoder in a model that also sees images, and of Mixtral's experts, into the usual ones."""
_NOT_NEEDED = re.compile(r"(model\.)?(vision_tower|multi_modal_projector)\..*|.*\.rotary_emb\.inv_freq")
"""No text reaches an encoder of images. Old folders hold the frequencies, which follow from the config."""

Shape = tuple[int, ...]


class _Need(NamedTuple):
    layer: int | None
    part: str
    shape: Shape
    kind: str = "weight"

    @property
    def name(self) -> str:
        return f"{self.part}.{self.kind}" if self.layer is None else f"blk.{self.layer}.{self.part}.{self.kind}"


def _shapes_in(design: Design, layer: Layer) -> dict[str, Shape]:
    width, queries, keys = design.width, design.heads * design.depth, design.key_heads * design.depth
    shapes: dict[str, Shape] = {"attn_norm": (width,), "ffn_norm": (width,)}
    shapes |= {"attn_q": (queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
    shapes |= {"attn_output": (width, queries)}
    if design.family.norms_heads:
        shapes |= {"attn_q_norm": (design.depth,), "attn_k_norm": (design.depth,)}
    if design.family.is_gemma:
        shapes |= {"post_attention_norm": (width,), "post_ffw_norm": (width,)}
    if layer.experts is None:
        inner = design.inner_width
        return shapes | {"ffn_gate": (inner, width), "ffn_up": (inner, width), "ffn_down": (width, inner)}
    count, inner = layer.experts.count, layer.experts.width
    shapes |= {"ffn_gate_exps": (count, inner, width), "ffn_up_exps": (count, inner, width)}
    return shapes | {"ffn_down_exps": (count, width, inner), "ffn_gate_inp": (count, width)}


def _needs(design: Design) -> Iterator[_Need]:
    yield _Need(None, "output_norm", (design.width,))
    for number, layer in enumerate(design.layers):
        for part, shape in _shapes_in(design, layer).items():
            yield _Need(number, part, shape)
            if part in design.biased:
                yield _Need(number, part, shape[:1], "bias")


def arranged(design: Design, tensors: Mapping[str, Tensor], is_gguf: bool) -> dict[str, Tensor]:
    """The tensors that the design needs, with each layer's experts in one stack. `OUTPUT` is absent if tied."""
    stock = _GgufStock(design, tensors) if is_gguf else _FolderStock(design, tensors)
    table, output = (_Need(None, part, (design.vocabulary, design.width)) for part in ("token_embd", "output"))
    needs = {need.name: need for need in _needs(design)}
    if design.is_tied and stock.has(table) != stock.has(output):  # a tied table may be saved under either name
        needs[TABLE] = table if stock.has(table) or is_gguf else output
    else:
        needs |= {TABLE: table, OUTPUT: output}
    found = {name: stock.find(need) for name, need in needs.items()}
    if refusals := stock.refusals():
        raise Refused(refusals)
    return {name: tensor for name, tensor in found.items() if tensor is not None}


class _Stock:
    """The tensors of a checkpoint, and which have been taken. A method that gives None has noted a refusal."""

    def __init__(self, design: Design, tensors: Mapping[str, Tensor]) -> None:
        self._design, self._tensors = design, tensors
        self._taken: set[str] = set()
        self._refusals: list[Refusal] = []

    def _name_of(self, need: _Need) -> str:
        raise NotImplementedError

    def has(self, need: _Need) -> bool:
        return self._name_of(need) in self._tensors

    def _take(self, name: str, shape: Shape) -> Tensor | None:
        self._taken.add(name)
        if (tensor := self._tensors.get(name)) is None:
            reason = "it is missing"
        elif tensor.type not in BLOCKS:
            reason = f"the type {tensor.type[:20]} is not supported"
        elif tensor.shape != shape:
            reason = f"the shape is {list(tensor.shape)}, but the model's sizes need {list(shape)}"
        else:
            return tensor
        self._refusals.append(Refusal("tensor", tensor.name if tensor else name, reason))
        return None

    def _part_of(self, name: str, need: _Need, sizes: Mapping[str, int]) -> Tensor | None:
        """Takes the needed part of a tensor that joins the outputs of several parts, which have these sizes."""
        axis, total = max(len(need.shape) - 2, 0), sum(sizes.values())
        whole = self._take(name, (*need.shape[:axis], total, *need.shape[axis + 1 :]))
        first = sum(list(sizes.values())[: list(sizes).index(need.part)])
        return whole and whole.outputs(first, sizes[need.part])

    def _gate_or_up(self, name: str, need: _Need) -> Tensor | None:
        return self._part_of(name, need, dict.fromkeys(["ffn_gate_exps", "ffn_up_exps"], need.shape[1]))

    def _one_by_one(self, pattern: str, need: _Need) -> Tensor | None:
        """Experts that each have a tensor of their own. The pattern has braces for the expert's number."""
        experts = []
        for number in range(need.shape[0]):
            name = pattern.format(number)
            experts.append(self._take(name, need.shape[1:]))
            if name not in self._tensors:  # the count may be absurd
                break
        found = [expert for expert in experts if expert is not None]
        return stacked(found) if len(found) == need.shape[0] else None

    def refusals(self) -> list[Refusal]:
        unused = [tensor.name for name, tensor in self._tensors.items() if name not in self._taken]
        return self._refusals + [Refusal("tensor", name, "this model has no use for it") for name in unused]


class _GgufStock(_Stock):
    def __init__(self, design: Design, tensors: Mapping[str, Tensor]) -> None:
        super().__init__(design, {name: tensor for name, tensor in tensors.items() if name != DIVISORS})

    def _name_of(self, need: _Need) -> str:
        return need.name

    def find(self, need: _Need) -> Tensor | None:
        """A tensor that is not there by its own name may be joined with others, or be stored expert by expert."""
        if self.has(need):
            return self._take(need.name, need.shape)
        design, layer = self._design, f"blk.{need.layer}"
        keys = design.key_heads * design.depth
        sizes = {"attn_q": design.heads * design.depth, "attn_k": keys, "attn_v": keys}
        qkv, gate_and_up = f"{layer}.attn_qkv.{need.kind}", f"{layer}.ffn_gate_up_exps.weight"
        each_expert = f"{layer}.{need.part.removesuffix('_exps')}.{{}}.weight"
        if need.part in sizes and qkv in self._tensors:
            return self._part_of(qkv, need, sizes)
        if need.part in ("ffn_gate_exps", "ffn_up_exps") and gate_and_up in self._tensors:
            return self._gate_or_up(gate_and_up, need)
        if need.part.endswith("_exps") and each_expert.format(0) in self._tensors:
            return self._one_by_one(each_expert, need)
        return self._take(need.name, need.shape)  # this notes that it is missing


class _FolderStock(_Stock):
    def __init__(self, design: Design, tensors: Mapping[str, Tensor]) -> None:
        usual: dict[str, Tensor] = {}
        for name, tensor in tensors.items():
            for pattern, replacement in _OTHER_SPELLINGS:
                name = re.sub(pattern, replacement, name)
            if name in usual:
                raise Refused([Refusal("tensor", tensor.name, f"it is there twice, also as {usual[name].name!r}")])
            if not _NOT_NEEDED.fullmatch(name):
                usual[name] = tensor
        super().__init__(design, usual)

    def _name_of(self, need: _Need) -> str:
        part = (_IN_GEMMA if self._design.family.is_gemma else _IN_TRANSFORMERS)[need.part]
        return f"{part}.{need.kind}" if need.layer is None else f"model.layers.{need.layer}.{part}.{need.kind}"

    def find(self, need: _Need) -> Tensor | None:
        if not need.part.endswith("_exps"):
            return self._take(self._name_of(need), need.shape)
        experts, product = f"model.layers.{need.layer}.mlp.experts", need.part.split("_")[1]
        if f"{experts}.gate_up_proj" not in self._tensors:
            return self._one_by_one(f"{experts}.{{}}.{product}_proj.weight", need)
        if product == "down":
            return self._take(f"{experts}.down_proj", need.shape)
        return self._gate_or_up(f"{experts}.gate_up_proj", need)
