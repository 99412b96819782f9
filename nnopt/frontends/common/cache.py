"""Causal attention over a cache that lies in pages, for a decoder whose work runs on its real tokens alone.

`nnopt.core.shapes.paging` describes the ports that it gives the model.
"""

from nnopt.core.dtypes import F32, I64
from nnopt.core.shapes import dims, paging
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.schedule.memory import POSITIONS_IN_PAGE

_OTHER_PAST = (
    "the mask's columns before the new tokens must have a 1 for each token that their row holds; "
    "or give a mask of the new tokens alone"
)


class PagedCache:
    """One step over the cache of all layers. Tensors of tokens are packed, as `[tokens, ...]`."""

    def __init__(self, mask: Expr, columns: Dim, layers: int, key_heads: int, depth: int) -> None:
        """The step's tokens are the last `columns` of the `mask`, which may have columns for the past before them."""
        rows, width = mask.shape
        shape = dims.symbol("pages"), 2 * layers, key_heads, POSITIONS_IN_PAGE, depth
        self._pool = nn.Placeholder(Type(shape, F32))
        self._table = nn.Placeholder(Type((rows, dims.symbol("pages_in_row")), I64))
        self._lengths = nn.Placeholder(Type((rows,), I64))
        self.inputs = dict(zip(paging.HELD, (self._pool, self._table, self._lengths)))
        self._new: dict[int, Expr] = {}

        is_real = nn.bit_not(nn.equal(mask, 0))
        self.packing = packing = nn.Packing(nn.sliced(is_real, 1, width - columns, columns), "tokens")
        lengths = nn.reshape(self._lengths, (rows, 1))
        earlier = nn.reduce_sum(nn.cast(nn.sliced(is_real, 1, 0, width - columns), I64), [1])
        is_same_past = nn.bit_or(nn.equal(earlier, lengths), nn.equal(nn.dim_value(width - columns, I64), 0))
        misfits = forms.scalar(nn.reduce_sum(nn.cast(nn.bit_not(is_same_past), I64), [0, 1]))
        self.definitions = [nn.define(-misfits, "misfits", _OTHER_PAST), packing.definition]
        """The module must be built with these."""
        self.positions = packing.pack(nn.cumulative(nn.cast(packing.mask, I64), 1) + (lengths - 1))
        """For each token, how many real ones come before it in its row."""

    def attended(self, layer: int, q: Expr, k: Expr, v: Expr, scale: float, window: int = 0, cap: float = 0.0) -> Expr:
        """Takes `[tokens, heads, depth]`, and gives the heads merged. `window` and `cap` are as in `RowAttention`."""
        (tokens, heads, depth), (pages, _, key_heads, page, _) = q.shape, self._pool.shape
        grouped, past = [], []
        for x in q, k, v:
            by_key = nn.reshape(x, (tokens, key_heads, x.shape[1] // key_heads, depth))
            grouped.append(nn.transpose(by_key, [1, 2, 0, 3]))
        for number, new in enumerate(grouped[1:], 2 * layer):
            self._new[number] = nn.reshape(new, (1, key_heads, tokens, depth))
            past.append(nn.reshape(nn.sliced(self._pool, 1, number, 1), (pages, key_heads, 1, page, depth)))
        attention = nn.RowAttention(float(scale), causal=True, window=window, cap=float(cap))
        rows = self.packing.counts, nn.iota(tokens)
        y = attention(*grouped, nn.constant(0, F32), *rows, *past, self._table, self._lengths)
        return nn.reshape(nn.transpose(y, [2, 0, 1, 3]), (tokens, heads * depth))

    def last(self, x: Expr) -> Expr:
        """Each row's last token as `[rows, 1, ...]`, or zeros for a row that has none in this step."""
        counts = self.packing.counts
        last = nn.select(nn.equal(counts, 0), self.packing.tokens, nn.cumulative(counts, 0) - 1)
        return nn.gather(nn.with_zeros_after(x), forms.unsqueeze(last, 1), 0)

    @property
    def outputs(self) -> dict[str, Expr]:
        """The outputs that the module must have, once every layer has attended."""
        new = [self._new[number] for number in range(len(self._new))]
        return {paging.NEW: nn.concat(new, 0), paging.REAL: self.packing.mask}
