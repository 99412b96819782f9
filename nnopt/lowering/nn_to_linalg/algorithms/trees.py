"""Decision trees. A block of rows takes each step of a tree together.

One row's steps each wait for the loads of the last, and its branches cannot be predicted. The rows of a block do not
depend on each other and take no branches, so the CPU overlaps their steps, while the tree stays in L1.
"""

from __future__ import annotations

from nnopt.core.dtypes import F64, I64
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.lowering.nn_to_linalg.tensors import roots
from nnopt.schedule.algorithms import WALKING_ROWS


@algorithm(nn.Forest)
def lower_forest(epilogue: Epilogue, forest: nn.Forest) -> None:
    kernel, out, (keys, nodes, values, walks) = epilogue.kernel, epilogue.result, epilogue.anchor.operands
    builder, (rows, groups, width), count = kernel.builder, out.shape, nodes.shape[0]

    def walk(group: Dim, first: Dim, size: Dim) -> None:
        at, steps = kernel.empty([WALKING_ROWS], I64), kernel.empty([], I64)
        totals = kernel.empty([WALKING_ROWS, width], F64)  # Equal votes then have equal sums, in any order.
        with kernel.generic([size, width]) as g:
            g.store(totals[g.index], nn.neutral(nn.COMBINERS[forest.combine], F64))
        for tree in builder.loop(0, walks.shape[1], roots(at, steps, totals)):
            with kernel.generic([]) as g:
                g.store(steps[()], g.within(kernel.element(g, walks, [group, tree, 1]), count + 1))
            with kernel.generic([size]) as g:
                g.store(at[g.index], g.within(kernel.element(g, walks, [group, tree, 0]), count))
            for _ in builder.loop(0, steps.index_at([]), roots(at)):
                for row in builder.loop(0, size, roots(at)):
                    node = at.index_at([row])
                    with kernel.generic([]) as g:
                        column, threshold, child = (kernel.element(g, nodes, [node, field]) for field in range(3))
                        key = kernel.element(g, keys, [first + row, g.position(g.within(column, keys.shape[1]))])
                        g.store(at[row,], g.within(child + (key > threshold).convert("extui", child.element), count))
            for row in builder.loop(0, size, roots(totals)):
                leaf = at.index_at([row])
                with kernel.generic([width]) as g:
                    here, value = totals[row, *g.index], kernel.element(g, values, [leaf, *g.index])
                    g.store(
                        here, scalars.call(forest.combine, [g.load(here), scalars.cast(value, out.dtype, F64)], F64)
                    )
        with kernel.generic([size, width]) as g:
            g.store(out[first + g.index[0], group, g.index[1]], scalars.cast(g.load(totals[g.index]), F64, out.dtype))

    blocks = dims.ceil_div(rows, WALKING_ROWS)
    for block, group in builder.loops([blocks, groups], roots(out), parallel=kernel.target.threads > 1):
        walk(group, block * WALKING_ROWS, dims.minimum(WALKING_ROWS, rows - block * WALKING_ROWS))
