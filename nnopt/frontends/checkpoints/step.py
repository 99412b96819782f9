"""One step of a decoder: its inputs, its real tokens, their rotation, and the cache that they attend over."""

from nnopt.core.dtypes import F32, I64
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.checkpoints.families import Design
from nnopt.frontends.checkpoints.rotations import Rotation
from nnopt.frontends.common import forms, heads
from nnopt.frontends.common.cache import PagedCache


class Step:
    """A token's position counts the real tokens before it, and no padding."""

    def __init__(self, design: Design) -> None:
        batch, length, width = map(dims.symbol, ("batch", "sequence", "mask_length"))
        ids, mask = nn.Placeholder(Type((batch, length), I64)), nn.Placeholder(Type((batch, width), I64))
        self.cache = PagedCache(mask, length, len(design.layers), design.key_heads, design.depth)
        self.inputs = {"input_ids": ids, "attention_mask": mask, **self.cache.inputs}
        self.ids = self.cache.packing.pack(ids)
        is_unknown = nn.bit_or(nn.less(self.ids, 0), nn.less_equal(design.vocabulary, self.ids))
        unknown = forms.scalar(nn.reduce_sum(nn.cast(is_unknown, I64), [0]))
        fault = f"each real token in input_ids must be from 0 to {design.vocabulary - 1}"
        self.definitions = [*self.cache.definitions, nn.define(-unknown, "unknown", fault)]
        """The module must be built with these. A lookup alone would count a negative id from the table's end."""
        self._turns: dict[Rotation, tuple[Expr, Expr]] = {}

    def rotated(self, x: Expr, rotation: Rotation) -> Expr:
        """Rotates queries or keys of the shape `[tokens, heads, depth]` by their tokens' positions."""
        if rotation not in self._turns:
            angles = nn.reshape(nn.cast(self.cache.positions, F32), (*self.ids.shape, 1, 1)) * rotation.array
            self._turns[rotation] = nn.cos(angles) * rotation.gain, nn.sin(angles) * rotation.gain
        return heads.rotated(x, *self._turns[rotation], interleaved=False)
