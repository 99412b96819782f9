"""One step of a decoder: its inputs, the positions of the new tokens, and attention over the caches that it extends."""

import numpy as np

from nnopt.core.dtypes import F32, I64
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.checkpoints.families import Design
from nnopt.frontends.checkpoints.rotations import Rotation
from nnopt.frontends.common import forms, heads


class Step:
    """The mask covers the whole text. A token's position counts the real tokens before it, and no padding."""

    def __init__(self, design: Design) -> None:
        batch, length, past = map(dims.symbol, ("batch", "sequence", "past"))
        self._design, self._past = design, past
        self.ids = nn.Placeholder(Type((batch, length), I64))
        mask = nn.Placeholder(Type((batch, past + length), I64))
        self.inputs: dict[str, Expr] = {"input_ids": self.ids, "attention_mask": mask}
        self.presents: dict[str, Expr] = {}
        self._is_real = nn.bit_not(nn.equal(mask, 0))
        self._all_positions = nn.cumulative(nn.cast(self._is_real, I64), 1) - 1
        self._positions = nn.sliced(self._all_positions, 1, past, length)
        self._turns: dict[Rotation, tuple[Expr, Expr]] = {}
        self._biases: dict[int | None, Expr] = {}

    def rotated(self, x: Expr, rotation: Rotation) -> Expr:
        """For `[batch, sequence, heads, depth]`."""
        if rotation not in self._turns:
            angles = nn.reshape(nn.cast(self._positions, F32), (*self.ids.shape, 1, 1)) * rotation.array
            self._turns[rotation] = nn.cos(angles) * rotation.gain, nn.sin(angles) * rotation.gain
        return heads.rotated(x, *self._turns[rotation], interleaved=False)

    def _bias(self, window: int | None) -> Expr:
        """Padding sees itself, so that its softmax is not empty."""
        if window not in self._biases:
            batch, length = self.ids.shape
            total = self._past + length
            keys, own = nn.iota(total), forms.positions(length, 2, 4) + self._past
            sees = nn.bit_and(nn.less_equal(keys, own), nn.reshape(self._is_real, (batch, 1, 1, total)))
            if window is not None:
                oldest = nn.reshape(self._positions, (batch, 1, length, 1)) - window
                sees = nn.bit_and(sees, nn.less(oldest, nn.reshape(self._all_positions, (batch, 1, 1, total))))
            self._biases[window] = nn.select(nn.bit_or(sees, nn.equal(keys, own)), nn.constant(0, F32), -np.inf)
        return self._biases[window]

    def attended(self, layer: int, q: Expr, k: Expr, v: Expr, scale: float, window: int | None) -> Expr:
        """Takes `[batch, sequence, heads, depth]`, and gives the heads merged."""
        seen = []
        for name, new in ("key", k), ("value", v):
            past = nn.Placeholder(Type((q.shape[0], self._design.key_heads, self._past, self._design.depth), F32))
            seen.append(nn.concat([past, heads.swapped(new)], 2))
            self.inputs[f"past_key_values.{layer}.{name}"], self.presents[f"present.{layer}.{name}"] = past, seen[-1]
        return heads.merged(heads.attended(heads.swapped(q), seen[0], seen[1], self._bias(window), scale, hides=True))

    def last(self, x: Expr) -> Expr:
        """Of `[batch, sequence, width]`, each row's last real token."""
        batch, length = self.ids.shape
        is_real = nn.sliced(self._is_real, 1, self._past, length)
        last = nn.reduce_max(nn.select(is_real, nn.iota(length), 0), [1])
        return nn.gather(forms.merge_axes(x, 0, 2), last + forms.positions(batch, 0, 2) * length, 0)
