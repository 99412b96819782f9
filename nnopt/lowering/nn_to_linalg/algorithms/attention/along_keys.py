"""Attention for a few queries, as in a decoder's step, whose time is that of reading the keys and values.

The vectors run along each key, where it lies. There may be fewer heads than threads, so a task is a block of positions.
It serves all the queries and heads that share those keys, and gives a softmax of its own, and these are then merged.
"""

import math
from collections.abc import Callable

from nnopt.core.dtypes import F32
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.lowering.emit.approximations import softmax_weight
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg.algorithms.attention.operands import Keys, Operands
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.attention import FEWEST_FOR_TILES, key_blocks, scores_along_keys, values_by_rows
from nnopt.schedule.loops import Loops
from nnopt.schedule.schedule import Schedule


def attend_along_keys(x: Operands) -> None:
    builder, queries = x.kernel.builder, dims.minimum(x.queries, FEWEST_FOR_TILES - 1)
    block, parallel = key_blocks(dims.product(x.heads), x.keys, x.depth, x.kernel.target)
    blocks = dims.ceil_div(x.keys, block)
    softmaxes = Softmaxes(x, blocks, queries, block)
    for *head, number in builder.loops([*softmaxes.key_heads, blocks], softmaxes.carried, parallel=parallel):
        size = block if x.keys % block == 0 else dims.minimum(block, x.keys - number * block)
        softmaxes.compute(number, head, x.block(head, number * block, size), 0)
    with builder.alone():
        softmaxes.merge(0, blocks, 0, blocks)


class Softmaxes:
    """For each block of keys and each query, it keeps the top score, the sum of the weights and the weighted values."""

    def __init__(self, x: Operands, blocks: Dim, queries: Dim, block: int) -> None:
        self.x, self.queries, self.block, kernel = x, queries, block, x.kernel
        is_shared = [k == v == 1 for k, v in zip(x.k.shape, x.v.shape[:-2])]
        self.key_heads = [1 if shared else dim for dim, shared in zip(x.heads, is_shared)]
        self.sharing = [dim if shared else 1 for dim, shared in zip(x.heads, is_shared)]
        """The axes of the heads are parted into those with keys of their own, and those along which keys are shared."""
        self.tops, self.sums = (kernel.empty([blocks, *x.heads, queries], F32) for _ in range(2))
        self.totals = kernel.empty([blocks, *x.heads, queries, x.outputs], F32)
        self.carried = roots(self.tops, self.sums, self.totals)

    def compute(self, number: Dim, head: Index, keys: Keys, first: Dim) -> None:
        """Computes block `number` for the queries from position `first` on."""
        x, kernel, count = self.x, self.x.kernel, keys.size
        together = [*self.sharing, self.queries]
        rank = len(together)
        scaled, scores = kernel.empty([*together, x.depth], F32), kernel.empty([*together, self.block], F32)
        top = kernel.empty(together, F32)  # Other threads write beside the place where it is kept.

        def heads(g: Generic) -> list[Dim]:
            return [a + b for a, b in zip(head, g.index)]

        def kept(g: Generic) -> list[Dim]:
            return [number, *heads(g), g.index[rank - 1]]

        def score(g: Generic, total: Number) -> Number:
            j, d = g.index[rank:]
            return g.load(scaled[*g.index[:rank], d]).fma(keys.key(g, j, d), total)

        def weigh(g: Generic, total: Number) -> Number:
            d, j = g.index[rank:]
            return g.load(scores[*g.index[:rank], j]).fma(keys.value(g, j, d), total)

        def plan_scores(g: Generic, loops: Loops) -> Schedule:
            shared, along, depth = map(g.numbers, (g.index[: rank - 1], g.index[rank : rank + 1], g.index[-1:]))
            return scores_along_keys(loops, shared, along, depth, kernel.target)

        def plan_values(g: Generic, loops: Loops) -> Schedule:
            shared, columns = g.numbers(g.index[: rank - 1]), g.numbers(g.index[rank : rank + 1])
            return values_by_rows(loops, shared, columns, kernel.target)

        with kernel.generic(scaled.shape) as g:
            g.store(scaled[g.index], x.read(g, x.q, heads(g), first + g.index[-2], g.index[-1]) * x.early)
        with kernel.reduction([*together, count], [x.depth], (0, F32), score, plan_scores) as (g, total):
            g.store(scores[g.index], total if x.cap else x.scaled(total))
        if keys.masked is not None or x.cap:
            with kernel.generic([*together, count]) as g:
                value = x.scaled(g.load(scores[g.index])) if x.cap else g.load(scores[g.index])
                if keys.masked is not None:
                    value = keys.masked(g, heads(g), first + g.index[-2], g.index[-1], value)
                g.store(scores[g.index], value)
        with kernel.reduction(together, [count], (-math.inf, F32), _joining("arith.maximumf", scores)) as (g, total):
            g.store(top[g.index], total)
        with kernel.generic([*together, count]) as g:
            g.store(scores[g.index], softmax_weight(g.load(scores[g.index]) - g.load(top[g.index[:-1]]), x.headroom))
        with kernel.reduction(together, [count], (0, F32), _joining("arith.addf", scores)) as (g, total):
            g.store(self.tops[kept(g)], g.load(top[g.index]))
            g.store(self.sums[kept(g)], total)
        with kernel.reduction([*together, x.outputs], [count], (0, F32), weigh, plan_values) as (g, total):
            g.store(self.totals[*kept(g), g.index[-1]], total)

    def merge(self, start: Dim, blocks: Dim, first: Dim, most_blocks: Dim) -> None:
        """Merges the `blocks` from number `start` on, and stores the results of the queries from `first` on.

        Each block fades by how far its largest score lies below the largest of all.
        """
        x, kernel, rows = self.x, self.x.kernel, [*self.x.heads, self.queries]
        largest, factors = (kernel.empty(self.tops.shape[1:], F32) for _ in range(2))
        fading = kernel.empty([most_blocks, *self.tops.shape[1:]], F32)

        def own(g: Generic) -> list[Dim]:
            return [g.index[-1], *g.index[: len(rows)]]

        def kept(g: Generic) -> list[Dim]:
            return [start + g.index[-1], *g.index[: len(rows)]]

        def maximum(g: Generic, total: Number) -> Number:
            return total.apply("arith.maximumf", g.load(self.tops[kept(g)]))

        def add_sums(g: Generic, total: Number) -> Number:
            return g.load(fading[own(g)]).fma(g.load(self.sums[kept(g)]), total)

        def add_totals(g: Generic, total: Number) -> Number:
            return g.load(fading[own(g)]).fma(g.load(self.totals[*kept(g), g.index[-2]]), total)

        def plan_totals(g: Generic, loops: Loops) -> Schedule:
            return values_by_rows(loops, [], g.numbers(g.index[-2:-1]), kernel.target)

        with kernel.reduction(rows, [blocks], (-math.inf, F32), maximum) as (g, total):
            g.store(largest[g.index], total)
        with kernel.generic([blocks, *rows]) as g:
            top = g.load(self.tops[start + g.index[0], *g.index[1:]])
            g.store(fading[g.index], softmax_weight(top - g.load(largest[g.index[1:]])))
        with kernel.reduction(rows, [blocks], (0, F32), add_sums) as (g, total):
            g.store(factors[g.index], x.reciprocal(g, g.load(largest[g.index]), total))
        with kernel.reduction([*rows, x.outputs], [blocks], (0, F32), add_totals, plan_totals) as (g, total):
            *head, query, d = g.index
            x.epilogue.store(g, [*head, first + query, d], total * g.load(factors[g.index[:-1]]))


def _joining(name: str, terms: Tensor) -> Callable[[Generic, Number], Number]:
    return lambda g, total: total.apply(name, g.load(terms[g.index]))
