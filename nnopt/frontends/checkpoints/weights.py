"""A checkpoint's tensors as the operands of products, lookups and norms. Narrow matrices stay narrow."""

from collections.abc import Mapping

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, Array
from nnopt.core.errors import Unsupported
from nnopt.core.system.machine import require_memory
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.checkpoints.families import Design
from nnopt.frontends.checkpoints.layout import OUTPUT, TABLE
from nnopt.frontends.checkpoints.tensors import Tensor
from nnopt.frontends.common import forms

_FLOATS = {"F32": F32, "F16": dtypes.F16, "BF16": dtypes.dtype_spelled("bf16")}


class Weights:
    """Each tensor is read when it is first used. The result of each use is named after it, for profiles and reports.

    A product with quantized blocks is `coarse`: as in llama.cpp, it may round its activations to 8 bits.
    """

    def __init__(self, design: Design, tensors: Mapping[str, Tensor], is_gguf: bool) -> None:
        require_memory(sum(tensor.nbytes for tensor in tensors.values()), "the weights")
        self._design, self._tensors, self._is_gguf = design, tensors, is_gguf
        self._constants: dict[str, Expr] = {}

    def _bytes(self, name: str) -> Array:
        """Queries and keys come in transformers' order, in which a rotation pairs the two halves of a head."""
        data, part = self._tensors[name].read(), name.split(".")[-2]
        if self._is_gguf and self._design.family.pairs_neighbours and part in ("attn_q", "attn_k"):
            heads = self._design.heads if part == "attn_q" else self._design.key_heads
            return data.reshape(heads, self._design.depth // 2, 2, -1).swapaxes(1, 2).reshape(data.shape)
        return data

    def _floats(self, name: str) -> Array:
        tensor = self._tensors[name]
        if tensor.type not in _FLOATS:
            raise Unsupported(f"the tensor {tensor.name!r} is a vector, which must be floats and not {tensor.type}")
        return self._bytes(name).view(_FLOATS[tensor.type])

    def _constant(self, name: str) -> Expr:
        """A matrix or a stack of them, as float32 or else as rows of blocks."""
        if name not in self._constants:
            tensor = self._tensors[name]
            if tensor.type in _FLOATS:
                self._constants[name] = forms.cast(nn.constant(self._floats(name)), F32)
            else:
                self._constants[name] = nn.constant(self._bytes(name).reshape(-1, tensor.row_bytes))
        return self._constants[name]

    def _named(self, name: str, result: Expr) -> Expr:
        assert isinstance(result, nn.Apply)
        result.source_nodes = (self._tensors[name].name.removesuffix(".weight"),)
        return result

    def _product(self, name: str, x: Expr) -> Expr:
        type = self._tensors[name].type
        if type not in _FLOATS:
            return self._named(name, nn.BlockMatMul(type, coarse=True)(x, self._constant(name)))
        rows = nn.LETTERS[2 : x.rank + 1]
        return self._named(name, nn.einsum(x, self._constant(name), f"{rows}a,ba->{rows}b"))

    def embedded(self, ids: Expr) -> Expr:
        type = self._tensors[TABLE].type
        if type not in _FLOATS:
            return self._named(TABLE, nn.BlockGather(type)(ids, self._constant(TABLE)))
        return self._named(TABLE, nn.gather(self._constant(TABLE), ids, 0))

    def logits(self, x: Expr) -> Expr:
        return self._product(OUTPUT if OUTPUT in self._tensors else TABLE, x)

    def linear(self, part: str, x: Expr) -> Expr:
        product, bias = self._product(f"{part}.weight", x), f"{part}.bias"
        return product + self._floats(bias).astype(F32) if bias in self._tensors else product

    def of_experts(self, part: str, x: Expr, chosen: Expr) -> Expr:
        """The product with each chosen expert's matrix, as for `nn.ExpertMatMul`."""
        name = f"{part}.weight"
        tensor, matrices = self._tensors[name], self._constant(name)
        if tensor.type in _FLOATS:
            return self._named(name, nn.expert_matmul(x, chosen, matrices))
        return self._named(
            name, nn.BlockExperts(tensor.type, coarse=True, experts=tensor.shape[0])(x, chosen, matrices)
        )

    def normed(self, part: str, x: Expr) -> Expr:
        name = f"{part}.weight"
        gain = self._floats(name).astype(F32)
        if self._design.family.is_gemma and not self._is_gguf:  # the converter to GGUF has added this already
            gain += np.float32(1)
        return self._named(name, nn.rms_norm(x, [x.rank - 1], self._design.epsilon)) * gain
