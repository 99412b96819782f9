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
from nnopt.lowering.nn_to_linalg.algorithms.attention.operands import Operands
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.attention import FEWEST_FOR_TILES, key_blocks, scores_along_keys, values_by_rows
from nnopt.schedule.loops import Loops
from nnopt.schedule.schedule import Schedule


def attend_along_keys(x: Operands) -> None:
    kernel, queries = x.kernel, dims.minimum(x.queries, FEWEST_FOR_TILES - 1)
    is_shared = [k == v == 1 for k, v in zip(x.k.shape, x.v.shape[:-2])]
    # The axes of the heads are parted into those with keys of their own, and those along which keys are shared.
    own = [1 if shared else dim for dim, shared in zip(x.heads, is_shared)]
    sharing = [dim if shared else 1 for dim, shared in zip(x.heads, is_shared)]
    rows, together = [*x.heads, queries], [*sharing, queries]
    block, parallel = key_blocks(dims.product(x.heads), x.keys, x.depth, kernel.target)
    blocks = dims.ceil_div(x.keys, block)
    scaled = kernel.empty([*rows, x.depth], F32)
    tops, sums = kernel.empty([blocks, *rows], F32), kernel.empty([blocks, *rows], F32)
    totals = kernel.empty([blocks, *rows, x.outputs], F32)
    with kernel.builder.alone(), kernel.generic(scaled.shape) as g:
        g.store(scaled[g.index], x.read(g, x.q, g.index[:-2], *g.index[-2:]) * x.early)

    def attend(head: Index, number: Dim) -> None:
        start, rank = number * block, len(rows)
        count = block if x.keys % block == 0 else dims.minimum(block, x.keys - start)
        scores = kernel.empty([*together, block], F32)

        def row(g: Generic) -> list[Dim]:
            return [a + b for a, b in zip([*head, 0], g.index)]

        def score(g: Generic, total: Number) -> Number:
            j, d = g.index[rank:]
            return g.load(scaled[*row(g), d]).fma(x.read(g, x.k, head, start + j, d), total)

        def weigh(g: Generic, total: Number) -> Number:
            d, j = g.index[rank:]
            return g.load(scores[*g.index[:rank], j]).fma(x.read(g, x.v, head, start + j, d), total)

        def plan_scores(g: Generic, loops: Loops) -> Schedule:
            heads, keys, depth = map(g.numbers, (g.index[: rank - 1], g.index[rank : rank + 1], g.index[-1:]))
            return scores_along_keys(loops, heads, keys, depth, kernel.target)

        def plan_values(g: Generic, loops: Loops) -> Schedule:
            return values_by_rows(
                loops, g.numbers(g.index[: rank - 1]), g.numbers(g.index[rank : rank + 1]), kernel.target
            )

        with kernel.reduction([*together, count], [x.depth], (0, F32), score, plan_scores) as (g, total):
            g.store(scores[g.index], x.scaled(total))
        if x.is_masked:
            with kernel.generic([*together, count]) as g:
                *at, query = row(g)
                unmasked = g.load(scores[g.index])
                g.store(scores[g.index], x.masked(unmasked, x.read(g, x.mask, at, query, start + g.index[-1])))
        with kernel.reduction(together, [count], (-math.inf, F32), _joining("arith.maximumf", scores)) as (g, total):
            g.store(tops[number, *row(g)], total)
        with kernel.generic([*together, count]) as g:
            g.store(
                scores[g.index], softmax_weight(g.load(scores[g.index]) - g.load(tops[number, *row(g)]), x.headroom)
            )
        with kernel.reduction(together, [count], (0, F32), _joining("arith.addf", scores)) as (g, total):
            g.store(sums[number, *row(g)], total)
        with kernel.reduction([*together, x.outputs], [count], (0, F32), weigh, plan_values) as (g, total):
            g.store(totals[number, *row(g), g.index[-1]], total)

    for *head, number in kernel.builder.loops([*own, blocks], roots(tops, sums, totals), parallel=parallel):
        attend(head, number)
    _merge(x, tops, sums, totals)


def _joining(name: str, terms: Tensor) -> Callable[[Generic, Number], Number]:
    return lambda g, total: total.apply(name, g.load(terms[g.index]))


def _merge(x: Operands, tops: Tensor, sums: Tensor, totals: Tensor) -> None:
    """Merges the blocks' softmaxes. Each fades by how far its largest score lies below the largest of all."""
    kernel, (blocks, *rows) = x.kernel, tops.shape
    largest, factors, fading = kernel.empty(rows, F32), kernel.empty(rows, F32), kernel.empty(tops.shape, F32)

    def by_block(g: Generic) -> list[Dim]:
        return [g.index[-1], *g.index[: len(rows)]]

    def maximum(g: Generic, total: Number) -> Number:
        return total.apply("arith.maximumf", g.load(tops[by_block(g)]))

    def add_sums(g: Generic, total: Number) -> Number:
        return g.load(fading[by_block(g)]).fma(g.load(sums[by_block(g)]), total)

    def add_totals(g: Generic, total: Number) -> Number:
        return g.load(fading[by_block(g)]).fma(g.load(totals[*by_block(g), g.index[-2]]), total)

    with kernel.builder.alone():
        with kernel.reduction(rows, [blocks], (-math.inf, F32), maximum) as (g, total):
            g.store(largest[g.index], total)
        with kernel.generic(tops.shape) as g:
            g.store(fading[g.index], softmax_weight(g.load(tops[g.index]) - g.load(largest[g.index[1:]])))
        with kernel.reduction(rows, [blocks], (0, F32), add_sums) as (g, total):
            g.store(factors[g.index], x.reciprocal(g, g.load(largest[g.index]), total))
        with kernel.reduction([*rows, x.outputs], [blocks], (0, F32), add_totals) as (g, total):
            x.epilogue.store(g, g.index, total * g.load(factors[g.index[:-1]]))
