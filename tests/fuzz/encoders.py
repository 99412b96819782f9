"""Random encoders with ragged batches, for `skip_padding`. Their sizes are often equal, and so tell no axis."""

from random import Random

import numpy as np

import nnopt
from nnopt.core.dtypes import BOOL, F32, I64
from nnopt.dialects import nn


class Encoder:
    def __init__(self, seed):
        self.random, self.numbers = Random(seed), np.random.default_rng(seed)
        pick = self.random.choice
        self.sizes = pick([1, 2, 4, 4]), pick([4, 4, 7, 19])
        self.declared = [pick([size, name, name]) for size, name in zip(self.sizes, ("rows", "n"))]
        self.heads, self.depth = pick([1, 2, 4]), pick([2, 4])
        self.width = self.heads * self.depth
        self.mixes = False
        """Whether some op reads the padding, so that the products before it must compute that."""
        types = {
            "ids": (I64, self.declared),
            "mask": (I64, self.declared),
            "other": (F32, [*self.declared, self.width]),
        }
        self.module = nnopt.build(self._outputs, **types)

    def feeds(self):
        """Each row is full, empty, padded on one side or has holes."""
        rows, n = (
            size if size == own else self.random.choice([1, 3, size]) for size, own in zip(self.sizes, self.declared)
        )
        lengths, holes = self.numbers.integers(n + 1, size=(rows, 1)), self.numbers.random((rows, n)) < 0.5
        kinds = [np.arange(n) < lengths, np.arange(n) >= lengths, holes, holes | True, holes & False]
        mask = np.choose(self.numbers.integers(5, size=(rows, 1)), kinds).astype(I64)
        other = self.numbers.normal(size=(rows, n, self.width)).astype(F32)
        return {"ids": self.numbers.integers(20, size=(rows, n)), "mask": mask, "other": other}

    def expected(self, feeds):
        tokens, *others = nnopt.evaluate(self.module, feeds)
        return [np.where(feeds["mask"][..., None], tokens, 0), *others]

    def _weights(self, *shape):
        return nn.constant(self.numbers.normal(0, shape[0] ** -0.5, shape).astype(F32))

    def _outputs(self, ids, mask, other):
        self.mask, self.other, (self.rows, self.n) = mask, other, mask.shape
        x = nn.gather(self._weights(20, self.width), ids, 0)
        x = x + nn.slice_axis(self._weights(19, self.width), 0, 0, self.n)
        for _ in range(self.random.randint(1, 2)):
            x = nn.layer_norm(x + self._attention(x, x), [2], 1e-5)
            x = x + self._between(x)
        return [x, *(self._read(x) for _ in range(self.random.randint(0, 2)))]

    def _linear(self, x):
        weights = self._weights(self.width, self.width)
        if x.rank == 3 and self.random.random() < 0.3:
            return nn.reshape(nn.reshape(x, (x.shape[0] * x.shape[1], self.width)) @ weights, x.shape)
        return x @ weights + self._weights(self.width)

    def _attention(self, queries, x):
        rows, n, heads, pick = self.rows, self.n, self.heads, self.random.choice
        q, k, v = (nn.reshape(self._linear(y), (rows, n, heads, self.depth)) for y in (queries, x, x))
        q, k, v = (nn.transpose(y, [0, 2, 1, 3]) for y in (q, k, v))
        seen = nn.reshape(nn.cast(self.mask, BOOL), (rows, 1, 1, n))
        behind = nn.reshape(nn.iota(n), (n, 1)) - nn.iota(n)
        seen = pick([seen, seen, nn.bit_and(seen, behind >= 0), nn.bit_and(seen, abs(behind) <= 1)])
        low, spelling = pick([-1e9, float(np.finfo(F32).min), -np.inf]), pick(["op", "op", "merged", "add", "select"])
        added = nn.select(seen, nn.constant(0, F32), low)
        if low != -np.inf and self.random.random() < 0.5:
            added = (1 - nn.cast(seen, F32)) * low
        if spelling == "op":
            y = nn.attention(q, k, v, added, 0.5, zero_nan=low == -np.inf)
        elif spelling == "merged":
            parts = q, k, v, nn.broadcast(added, (rows, heads, *added.shape[2:]))
            parts = [nn.reshape(part, (rows * heads, *part.shape[2:])) for part in parts]
            y = nn.reshape(nn.attention(*parts, 0.5, zero_nan=low == -np.inf), q.shape)
        else:
            scores = nn.tanh(q @ nn.transpose(k, [0, 1, 3, 2])) + nn.cast(behind, F32) / 8
            weights = nn.softmax(scores + added if spelling == "add" else nn.select(seen, scores, low), [3])
            y = nn.select(nn.is_nan(weights), 0, weights) @ v
        return self._linear(nn.reshape(nn.transpose(y, [0, 2, 1, 3]), x.shape))

    def _between(self, x):
        kind = self.random.choice(["plain"] * 4 + ["turned", "unit", "by row", "conv", "sum", "scale"])
        self.mixes |= kind in ("conv", "sum", "scale")
        if kind == "turned":
            return nn.transpose(nn.gelu(self._linear(nn.transpose(x, [1, 0, 2]))), [1, 0, 2])
        if kind == "unit":
            return x / nn.sqrt(nn.reduce_sum(x * x, [2]))
        if kind == "by row":
            return self._linear(x * nn.reduce_max(self.other, [1]))
        if kind == "conv":
            filters = self._weights(self.width, self.width, 3)
            return nn.transpose(nn.conv(nn.transpose(x, [0, 2, 1]), filters, [1], [1], [1], [1]), [0, 2, 1])
        if kind == "sum":
            return nn.cumulative(x, 1) / 8
        if kind == "scale":
            return x / nn.reduce_max(abs(x), [0, 1, 2])
        return self._linear(nn.relu(self._linear(x)))

    def _read(self, x):
        """An output that is not of the text's own tokens."""
        kind = self.random.choice(["first", "last", "mean", "weighted", "max", "gather", "across", "all"])
        weights = nn.cast(nn.reshape(self.mask, (self.rows, self.n, 1)), F32)
        self.mixes |= kind == "all"
        if kind in ("first", "last"):
            return nn.tanh(self._linear(nn.slice_axis(x, 1, 0 if kind == "first" else self.n - 1, 1)))
        if kind == "mean":
            return nn.reduce_sum(x * weights, [1]) / nn.maximum(nn.reduce_sum(weights, [1]), 1)
        if kind == "weighted":  # not by the mask, so it reads some padding
            return nn.einsum(x, nn.reduce_max(nn.relu(self.other - 1), [2]), "amk,amn->akn")
        if kind == "max":
            return nn.reduce_max(nn.select(nn.equal(weights, 0), -9, x), [1])
        if kind == "gather":
            ends = nn.reshape(nn.maximum(nn.reduce_sum(self.mask, [1]) - 1, 0), (self.rows,))
            return nn.gather(nn.reshape(x, (self.rows * self.n, self.width)), nn.iota(self.rows) * self.n + ends, 0)
        return self._attention(self.other, x) if kind == "across" else nn.reduce_mean(x, [1])
