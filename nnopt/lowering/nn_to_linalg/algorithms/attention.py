"""Attention in tiles with a running softmax, so that the scores never leave the L1 cache.

Everything is transposed, with queries along the vectors: the scores are K Q^T and the result is V^T P. So K and V are
read where they lie, the softmax needs no sums across lanes, and the weights come out as the second product wants them.
"""

import math

from nnopt.core.dtypes import F32
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.approximations import softmax_weight
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.algorithms import attention_blocks
from nnopt.schedule.loops import Loops, Schedule, typical
from nnopt.schedule.products import lanes_of, schedule_product

MOST_KEYS = 1 << 20
"""What an open number of keys is taken to stay below."""


def _flops(op: nn.Apply) -> Dim:
    keys, depth = op.operands[1].shape[-2:]
    return 2 * dims.product(op.shape[:-1]) * keys * (depth + op.shape[-1])


@algorithm(nn.Attention, flops=_flops, stores_tiles=True)
def lower_attention(epilogue: Epilogue, attention: nn.Attention) -> None:
    kernel, builder = epilogue.kernel, epilogue.kernel.builder
    q, k, v, mask = epilogue.anchor.operands
    *heads, queries, outputs = epilogue.anchor.shape
    keys, depth = k.shape[-2:]
    blocks = attention_blocks(dims.product(heads), queries, keys, depth, kernel.target)
    width, panel = blocks.queries, blocks.panel
    is_full = dims.is_at_least(queries, width)  # then the last tile steps back; otherwise it repeats the last query
    repeats = typical(dims.product(heads) * dims.ceil_div(queries, width) * dims.ceil_div(keys, blocks.keys))
    # The weights are divided by their sum only at the end. Until then they are so small that it stays below 1.
    headroom = ((keys if isinstance(keys, int) else MOST_KEYS) - 1).bit_length()
    early, late = (attention.scale, 1.0) if attention.scales_first else (1.0, attention.scale)
    is_masked = mask.operator != nn.constant(0, F32).operator

    def panels(rows: Dim) -> Tensor:
        """By row and query."""
        tensor = kernel.empty([width // panel, rows, panel], F32)
        return tensor.seen_through(lambda index: [index[1] // panel, index[0], index[1] % panel])

    def plan(g: Generic, loops: Loops) -> Schedule:
        down, across = g.numbers(g.index[:1]), g.numbers(g.index[1:2])
        return schedule_product(loops, kernel.target, down, across, panel, lanes_of(4, kernel.target), repeats=repeats)

    def attend(head: Index, first: Dim) -> None:
        def read(g: Generic, expr: Expr, row: Dim, column: Dim) -> Number:
            index = [*head, row, column][len(head) + 2 - expr.rank :]
            return kernel.element(g, expr, [0 if dim == 1 else i for i, dim in zip(index, expr.shape)])

        def query(column: Dim) -> Dim:
            return first + column if is_full else dims.minimum(first + column, queries - 1)

        scaled, totals, scores = panels(depth), panels(outputs), panels(blocks.keys)
        largest, sums, fading = (kernel.empty([width], F32) for _ in range(3))
        with kernel.generic([depth, width]) as g:
            d, i = g.index
            g.store(scaled[d, i], read(g, q, query(i), d) * early)
        with kernel.generic([width]) as g:
            g.store(largest[g.index], -math.inf)
            g.store(sums[g.index], 0)
        with kernel.generic([outputs, width]) as g:
            g.store(totals[g.index], 0)

        def add_block(start: Dim, count: Dim) -> None:
            def score(g: Generic, total: Number) -> Number:
                j, i, d = g.index
                return read(g, k, start + j, d).fma(g.load(scaled[d, i]), total)

            def maximum(g: Generic, total: Number) -> Number:
                return total.apply("arith.maximumf", g.load(scores[g.index[::-1]]))

            def add(g: Generic, total: Number) -> Number:
                return total + g.load(scores[g.index[::-1]])

            def weigh(g: Generic, total: Number) -> Number:
                d, i, j = g.index
                return read(g, v, start + j, d).fma(g.load(scores[j, i]), total)

            with kernel.reduction([count, width], [depth], (0, F32), score, plan) as (g, total):
                j, i = g.index
                product = total if late == 1 else total * late
                g.store(scores[j, i], product + read(g, mask, query(i), start + j) if is_masked else product)
            with kernel.reduction([width], [count], (-math.inf, F32), maximum) as (g, total):
                before = g.load(largest[g.index])
                after = total.apply("arith.maximumf", before)
                g.store(largest[g.index], after)
                g.store(fading[g.index], softmax_weight(before - after))
            with kernel.generic([width // panel, count, panel]) as g:
                j, i = g.index[1], g.index[0] * panel + g.index[2]
                g.store(scores[j, i], softmax_weight(g.load(scores[j, i]) - g.load(largest[i,]), headroom))
            with kernel.reduction([width], [count], (0, F32), add) as (g, total):
                g.store(sums[g.index], g.load(sums[g.index]).fma(g.load(fading[g.index]), total))
            with kernel.reduction([outputs, width], [count], (0, F32), weigh, plan) as (g, total):
                g.store(totals[g.index], g.load(totals[g.index]).fma(g.load(fading[g.index[1:]]), total))

        for block in builder.loop(0, dims.ceil_div(keys, blocks.keys), roots(totals, scores, largest, sums, fading)):
            start = block * blocks.keys
            add_block(start, blocks.keys if keys % blocks.keys == 0 else dims.minimum(blocks.keys, keys - start))

        # A row whose largest score is not finite has a softmax of NaN throughout, a fully masked row among them.
        with kernel.generic([width]) as g:
            is_finite = abs(g.load(largest[g.index])) < math.inf
            total = g.load(sums[g.index])
            factor = is_finite.choose(total.like(1) / total, 0 if attention.zero_nan else math.nan)
            g.store(sums[g.index], factor if dims.is_at_least(keys, 1) else g.integer(keys).equals(0).choose(0, factor))
        with kernel.generic([width if is_full else dims.minimum(width, queries - first), outputs]) as g:
            i, d = g.index
            epilogue.store(g, [*head, first + i, d], g.load(totals[d, i]) * g.load(sums[i,]))

    results = roots(*(tensor for _, tensor in epilogue.targets))
    tiles = dims.ceil_div(queries, width)
    for *head, tile in builder.loops([*heads, tiles], results, parallel=blocks.parallel):
        attend(head, dims.minimum(tile * width, queries - width) if is_full else tile * width)
