"""Decision trees."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnopt.core.dtypes import F32, F64, I32, I64, Array
from nnopt.core.shapes.guards import require_at_least, require_equal
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.axes import AxisMap, check
from nnopt.dialects.nn.indexing import COMBINERS
from nnopt.dialects.nn.operator import Apply, Expr, Operator
from nnopt.dialects.nn.reduction import neutral


@dataclass(frozen=True)
class Forest(Operator):
    """Walks each row of integer keys `[rows, columns]` down some trees, and combines the values where the walks end.

    `nodes[n]` holds a column, a threshold and a child. A step goes to that child, or to the node after it if the row's
    key in that column is above the threshold; a leaf is its own child. `values` is `[nodes, width]`, and
    `walks[group, tree]` holds a root and a number of steps. The result is `[rows, groups, width]`. A column or a node
    that does not exist stands for the last, and no walk has more steps than there are nodes.
    """

    name = "forest"
    arity = 4
    has_loops = rereads = True
    combine: str = "add"

    def infer(self, *operands: Type) -> Type:
        keys, nodes, values, walks = operands
        check(self.combine in ("add", "min", "max"), "combine must be add, min or max")
        check(keys.rank == 2 and keys.dtype in (I32, I64), "the keys must be a matrix of int32 or int64")
        check(nodes.shape[1:] == (3,) and nodes.dtype == keys.dtype, "the nodes must be triples of the keys' type")
        check(values.rank == 2 and values.dtype in (F32, F64), "the values must be a matrix of float32 or float64")
        check(walks.shape[2:] == (2,) and walks.dtype == I32, "the walks must be a matrix of pairs of int32")
        require_equal(values.shape[0], nodes.shape[0], "there are {0} values for {1} nodes")
        for size in (keys.shape[1], nodes.shape[0]):
            require_at_least(size, 1, "it needs a column and a node")
        return Type((keys.shape[0], walks.shape[0], values.shape[1]), values.dtype)

    def evaluate(self, *operands: Array) -> Array:
        keys, nodes, values, walks = operands

        def inside(positions: Array, size: int) -> Array:
            return np.where((positions >= 0) & (positions < size), positions, size - 1)

        function, rows = COMBINERS[self.combine], np.arange(len(keys))
        totals = np.full((len(keys), len(walks), values.shape[1]), neutral(function, F64), F64)
        for group, tree in np.ndindex(walks.shape[:2]):
            root, steps = walks[group, tree]
            at = inside(np.full(len(keys), root), len(nodes))
            for _ in range(inside(steps, len(nodes) + 1)):
                column, threshold, child = nodes[at].T
                at = inside(child + (keys[rows, inside(column, keys.shape[1])] > threshold), len(nodes))
            totals[:, group] = function.evaluate(totals[:, group], values[at])
        return totals

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return {0: (0, None, None, None)}


def forest(keys: Expr, nodes: Expr, values: Expr, walks: Expr, combine: str = "add") -> Expr:
    return Apply(Forest(combine), [keys, nodes, values, walks])
