"""Attention in tiles with a running softmax, so that the scores never leave the L1 cache.

Everything is transposed, with queries along the vectors: the scores are K Q^T and the result is V^T P. So K and V are
read where they lie, the softmax needs no sums across lanes, and the weights come out as the second product wants them.
"""

import math

from nnopt.core.dtypes import F32
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.lowering.emit.approximations import softmax_weight
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg.algorithms.attention.operands import Keys, Operands
from nnopt.lowering.nn_to_linalg.algorithms.attention.visible import VisibleKeys, can_skip
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.attention import AttentionBlocks, attention_blocks
from nnopt.schedule.loops import Loops, typical
from nnopt.schedule.products import Tiling, schedule_inner_product
from nnopt.schedule.schedule import Schedule


def attend_in_tiles(x: Operands) -> None:
    kernel, builder, queries = x.kernel, x.kernel.builder, x.queries
    blocks = attention_blocks(dims.product(x.heads), queries, x.keys, x.depth, kernel.target)
    width = blocks.queries
    # If the queries fill a tile, the last tile steps back to end with them. Otherwise it repeats the last query.
    is_full = dims.is_at_least(queries, width)
    for operand in x.k, x.v, x.mask:  # These are read an element at a time.
        kernel.keep(operand, dense=blocks.copies_keys and operand is not x.mask)
    visible = VisibleKeys(x) if can_skip(x) else None
    for *head, number in builder.loops([*x.heads, dims.ceil_div(queries, width)], x.results, parallel=blocks.parallel):
        first = dims.minimum(number * width, queries - width) if is_full else number * width
        tile = Tile(x, blocks, head, first, None if is_full else queries)
        begin, end = (0, x.keys) if visible is None else visible.span(head, first, tile.count)
        for block in builder.loop(0, dims.ceil_div(end - begin, blocks.keys), tile.carried):
            start, is_whole = begin + block * blocks.keys, (end - begin) % blocks.keys == 0
            tile.add(x.block(head, start, blocks.keys if is_whole else dims.minimum(blocks.keys, end - start)))
        tile.finish()


class Tile:
    """A tile holds some queries of one head, and their softmax over the blocks of keys that were added so far."""

    def __init__(self, x: Operands, blocks: AttentionBlocks, head: Index, first: Dim, end: Dim | None) -> None:
        """The queries start at `first`. If they may reach `end` before the tile is full, the last one is repeated."""
        self.x, self.head, self.first, self.end = x, head, first, end
        self.width = width = blocks.queries
        self.panel = blocks.panel
        self.count = width if end is None else dims.minimum(width, end - first)
        kernel, tiles = x.kernel, dims.product(x.heads) * dims.ceil_div(x.queries, width)
        self.repeats = typical(tiles * dims.ceil_div(x.keys, blocks.keys))
        self.scaled, self.totals, self.scores = map(self._panels, (x.depth, x.outputs, blocks.keys))
        self.largest, self.sums, self.fading = (kernel.empty([width], F32) for _ in range(3))
        self.carried = roots(self.totals, self.scores, self.largest, self.sums, self.fading)
        with kernel.generic([x.depth, width]) as g:
            d, i = g.index
            g.store(self.scaled[d, i], x.read(g, x.q, head, self._query(i), d) * x.early)
        with kernel.generic([width]) as g:
            g.store(self.largest[g.index], -math.inf)
            g.store(self.sums[g.index], 0)
        with kernel.generic([x.outputs, width]) as g:
            g.store(self.totals[g.index], 0)

    def _query(self, column: Dim) -> Dim:
        return self.first + column if self.end is None else dims.minimum(self.first + column, self.end - 1)

    def _panels(self, rows: Dim) -> Tensor:
        """Makes a scratch tensor that is indexed by row and query, and lies in panels of queries."""
        panel = self.panel
        tensor = self.x.kernel.empty([self.width // panel, rows, panel], F32)
        return tensor.seen_through(lambda index: [index[1] // panel, index[0], index[1] % panel])

    def _plan(self, g: Generic, loops: Loops) -> Schedule:
        target, down, across = self.x.kernel.target, g.numbers(g.index[:1]), g.numbers(g.index[1:2])
        return schedule_inner_product(loops, target, Tiling(down, across, self.panel, target.lanes()), self.repeats)

    def add(self, keys: Keys) -> None:
        x, kernel, width, panel, count = self.x, self.x.kernel, self.width, self.panel, keys.size
        scores, totals, largest, sums, fading = self.scores, self.totals, self.largest, self.sums, self.fading

        def score(g: Generic, total: Number) -> Number:
            j, i, d = g.index
            return keys.key(g, j, d).fma(g.load(self.scaled[d, i]), total)

        def maximum(g: Generic, total: Number) -> Number:
            return total.apply("arith.maximumf", g.load(scores[g.index[::-1]]))

        def add(g: Generic, total: Number) -> Number:
            return total + g.load(scores[g.index[::-1]])

        def weigh(g: Generic, total: Number) -> Number:
            d, i, j = g.index
            return keys.value(g, j, d).fma(g.load(scores[j, i]), total)

        with kernel.reduction([count, width], [x.depth], (0, F32), score, self._plan) as (g, total):
            j, i = g.index
            product = x.scaled(total)
            if keys.masked is not None:
                product = keys.masked(g, self.head, self._query(i), j, product)
            g.store(scores[j, i], product)
        with kernel.reduction([width], [count], (-math.inf, F32), maximum) as (g, total):
            before = g.load(largest[g.index])
            after = total.apply("arith.maximumf", before)
            g.store(largest[g.index], after)
            g.store(fading[g.index], softmax_weight(before - after))
        with kernel.generic([width // panel, count, panel]) as g:
            j, i = g.index[1], g.index[0] * panel + g.index[2]
            g.store(scores[j, i], softmax_weight(g.load(scores[j, i]) - g.load(largest[i,]), x.headroom))
        with kernel.reduction([width], [count], (0, F32), add) as (g, total):
            g.store(sums[g.index], g.load(sums[g.index]).fma(g.load(fading[g.index]), total))
        with kernel.reduction([x.outputs, width], [count], (0, F32), weigh, self._plan) as (g, total):
            g.store(totals[g.index], g.load(totals[g.index]).fma(g.load(fading[g.index[1:]]), total))

    def finish(self) -> None:
        x, sums = self.x, self.sums
        with x.kernel.generic([self.width]) as g:
            g.store(sums[g.index], x.reciprocal(g, g.load(self.largest[g.index]), g.load(sums[g.index])))
        with x.kernel.generic([self.count, x.outputs]) as g:
            i, d = g.index
            x.epilogue.store(g, [*self.head, self.first + i, d], g.load(self.totals[d, i]) * g.load(sums[i,]))
