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
from nnopt.lowering.nn_to_linalg.algorithms.attention.operands import Operands
from nnopt.lowering.nn_to_linalg.algorithms.attention.visible import VisibleKeys, can_skip
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.attention import attention_blocks
from nnopt.schedule.loops import Loops, typical
from nnopt.schedule.products import Tiling, schedule_inner_product
from nnopt.schedule.schedule import Schedule


def attend_in_tiles(x: Operands) -> None:
    kernel, builder = x.kernel, x.kernel.builder
    heads, queries, outputs, keys, depth = x.heads, x.queries, x.outputs, x.keys, x.depth
    blocks = attention_blocks(dims.product(heads), queries, keys, depth, kernel.target)
    width, panel = blocks.queries, blocks.panel
    is_full = dims.is_at_least(queries, width)  # then the last tile steps back; otherwise it repeats the last query
    repeats = typical(dims.product(heads) * dims.ceil_div(queries, width) * dims.ceil_div(keys, blocks.keys))
    for operand in x.k, x.v, x.mask:  # these are read an element at a time
        kernel.keep(operand, dense=blocks.copies_keys and operand is not x.mask)
    visible = VisibleKeys(x) if can_skip(x) else None

    def panels(rows: Dim) -> Tensor:
        """Makes a scratch tensor that is indexed by row and query, and lies in panels of queries."""
        tensor = kernel.empty([width // panel, rows, panel], F32)
        return tensor.seen_through(lambda index: [index[1] // panel, index[0], index[1] % panel])

    def plan(g: Generic, loops: Loops) -> Schedule:
        down, across = g.numbers(g.index[:1]), g.numbers(g.index[1:2])
        return schedule_inner_product(loops, kernel.target, Tiling(down, across, panel, kernel.target.lanes()), repeats)

    def attend(head: Index, first: Dim) -> None:
        def query(column: Dim) -> Dim:
            return first + column if is_full else dims.minimum(first + column, queries - 1)

        scaled, totals, scores = panels(depth), panels(outputs), panels(blocks.keys)
        largest, sums, fading = (kernel.empty([width], F32) for _ in range(3))
        with kernel.generic([depth, width]) as g:
            d, i = g.index
            g.store(scaled[d, i], x.read(g, x.q, head, query(i), d) * x.early)
        with kernel.generic([width]) as g:
            g.store(largest[g.index], -math.inf)
            g.store(sums[g.index], 0)
        with kernel.generic([outputs, width]) as g:
            g.store(totals[g.index], 0)

        def add_block(start: Dim, count: Dim) -> None:
            def score(g: Generic, total: Number) -> Number:
                j, i, d = g.index
                return x.read(g, x.k, head, start + j, d).fma(g.load(scaled[d, i]), total)

            def maximum(g: Generic, total: Number) -> Number:
                return total.apply("arith.maximumf", g.load(scores[g.index[::-1]]))

            def add(g: Generic, total: Number) -> Number:
                return total + g.load(scores[g.index[::-1]])

            def weigh(g: Generic, total: Number) -> Number:
                d, i, j = g.index
                return x.read(g, x.v, head, start + j, d).fma(g.load(scores[j, i]), total)

            with kernel.reduction([count, width], [depth], (0, F32), score, plan) as (g, total):
                j, i = g.index
                product = x.scaled(total)
                if x.is_masked:
                    product = x.masked(product, x.read(g, x.mask, head, query(i), start + j))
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
            with kernel.reduction([outputs, width], [count], (0, F32), weigh, plan) as (g, total):
                g.store(totals[g.index], g.load(totals[g.index]).fma(g.load(fading[g.index[1:]]), total))

        count = width if is_full else dims.minimum(width, queries - first)
        begin, end = (0, keys) if visible is None else visible.span(head, first, count)
        carried = roots(totals, scores, largest, sums, fading)
        for block in builder.loop(0, dims.ceil_div(end - begin, blocks.keys), carried):
            start, is_whole = begin + block * blocks.keys, (end - begin) % blocks.keys == 0
            add_block(start, blocks.keys if is_whole else dims.minimum(blocks.keys, end - start))
        with kernel.generic([width]) as g:
            g.store(sums[g.index], x.reciprocal(g, g.load(largest[g.index]), g.load(sums[g.index])))
        with kernel.generic([count, outputs]) as g:
            i, d = g.index
            x.epilogue.store(g, [*head, first + i, d], g.load(totals[d, i]) * g.load(sums[i,]))

    tiles = dims.ceil_div(queries, width)
    for *head, tile in builder.loops([*heads, tiles], x.results, parallel=blocks.parallel):
        attend(head, dims.minimum(tile * width, queries - width) if is_full else tile * width)
