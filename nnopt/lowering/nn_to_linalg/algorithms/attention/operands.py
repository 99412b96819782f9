"""What both methods of attention share: the sizes, the reading of operands, and the end of the softmax."""

import math
from collections.abc import Callable
from typing import NamedTuple

from nnopt.core.dtypes import F32
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.tensors import Index

MOST_KEYS = 1 << 20
"""An open number of keys is taken to stay below this, which settles how far their weights are scaled down."""


Read = Callable[[Generic, Dim, Dim], Number]
"""It reads an element of a key or a value, given the key's number in its block and the element's."""
Masking = Callable[[Generic, Index, Dim, Dim, Number], Number]
"""It masks a score, given the head, the query's position, the key's number in its block, and the score."""


class Keys(NamedTuple):
    """This is a block of one head's keys and values. Neither method knows any more of where they lie."""

    size: Dim
    key: Read
    value: Read
    masked: Masking | None


class Operands:
    def __init__(self, epilogue: Epilogue, attention: nn.Attention, cap: float = 0.0) -> None:
        self.epilogue, self.kernel, self.attention, self.cap = epilogue, epilogue.kernel, attention, cap
        self.q, self.k, self.v, self.mask = epilogue.anchor.operands[:4]
        *self.heads, self.queries, self.outputs = epilogue.anchor.shape
        self.keys, self.depth = self.k.shape[-2:]
        self.results = epilogue.carried
        self.is_masked = self.mask.operator != nn.constant(0, F32).operator
        self.early = attention.scale if attention.scales_first else 1.0
        self.late = 1.0 if attention.scales_first else attention.scale
        """The queries are multiplied by `early`, and their products with the keys by `late`."""
        self.headroom = ((self.keys if isinstance(self.keys, int) else MOST_KEYS) - 1).bit_length()
        """The weights are divided by 2 to this power, so that their sum stays below 1 until they are divided by it."""

    def read(self, g: Generic, expr: Expr, head: Index, row: Dim, column: Dim) -> Number:
        index = [*head, row, column][len(head) + 2 - expr.rank :]
        element = self.kernel.element(g, expr, [0 if dim == 1 else i for i, dim in zip(index, expr.shape)])
        return scalars.widen(element, expr.dtype)

    def block(self, head: Index, start: Dim, size: Dim) -> Keys:
        """Gives the keys from `start` on, under the op's own mask."""

        def masked(g: Generic, at: Index, query: Dim, j: Dim, score: Number) -> Number:
            return self.masked(score, self.read(g, self.mask, at, query, start + j))

        return self.block_of(self.k, self.v, head, start, size, masked if self.is_masked else None)

    def block_of(self, k: Expr, v: Expr, head: Index, start: Dim, size: Dim, masked: Masking | None) -> Keys:
        def reader(expr: Expr) -> Read:
            return lambda g, j, d: self.read(g, expr, head, start + j, d)

        return Keys(size, reader(k), reader(v), masked)

    def scaled(self, product: Number) -> Number:
        score = product if self.late == 1 else product * self.late
        return (score / self.cap).apply("math.tanh") * self.cap if self.cap else score

    def masked(self, score: Number, mask: Number) -> Number:
        return mask.equals(-math.inf).choose(mask, score + mask) if self.attention.hides else score + mask

    def reciprocal(self, g: Generic, largest: Number, total: Number) -> Number:
        """Gives the reciprocal of the sum of a row's weights.

        A row whose largest score is not finite has a softmax of NaN throughout, a fully masked row among them.
        """
        factor = (abs(largest) < math.inf).choose(total.like(1) / total, 0 if self.attention.zero_nan else math.nan)
        return factor if dims.is_at_least(self.keys, 1) else g.integer(self.keys).equals(0).choose(0, factor)
