"""The rows of a product with a stored matrix, in groups that each meet one matrix and share the reading of it.

Each row of the result has a *slot*, and the slots of a group follow each other.
"""

from typing import NamedTuple

from nnopt.core.dtypes import I64
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import unflatten
from nnopt.dialects import nn
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots


class Group(NamedTuple):
    expert: Dim
    start: Dim
    """This is the slot of its first row."""
    rows: Dim


class Groups:
    """The rows of a plain product stay in their order. A group has at most `most` of them."""

    def __init__(self, op: nn.Apply, most: int) -> None:
        self.op, self.most = op, most
        self.slots = dims.product(op.shape[:-1])
        self.count = dims.ceil_div(self.slots, most)

    def group(self, number: Dim) -> Group:
        return Group(0, number * self.most, dims.minimum(self.most, self.slots - number * self.most))

    def in_result(self, slot: Dim) -> Index:
        return unflatten(slot, self.op.shape[:-1])

    def in_data(self, slot: Dim) -> Index:
        """An axis of one row serves all the result's rows along it."""
        return [0 if size == 1 else at for at, size in zip(self.in_result(slot), self.op.operands[0].shape)]


class ExpertGroups(Groups):
    """The rows are sorted by their experts, by counting. An expert that no row has chosen gets no group."""

    def __init__(self, kernel: KernelBuilder, op: nn.Apply, most: int, experts: int) -> None:
        super().__init__(op, most)
        self.kernel, builder, chosen = kernel, kernel.builder, op.operands[1]
        choices, ends = kernel.empty([self.slots], I64), kernel.empty([experts + 1], I64)
        self.order = kernel.empty([self.slots], I64)
        self.table = kernel.empty([experts + self.slots // most, len(Group._fields)], I64)
        made = kernel.empty([1], I64)
        with builder.alone():
            with kernel.generic([self.slots]) as g:
                choice = kernel.element(g, chosen, unflatten(g.index[0], chosen.shape))
                g.store(choices[g.index], g.integer(g.checked(choice, chosen.dtype, experts, kernel.nodes[op])))
            with kernel.generic([experts + 1]) as g:
                g.store(ends[g.index], 0)
        self._set(made, [0], 0)
        for row in builder.loop(0, self.slots, roots(ends)):
            self._next(ends, choices.index_at([row]) + 1)
        for expert in builder.loop(0, experts, roots(ends, made, self.table)):
            start, rows = ends.index_at([expert]), ends.index_at([expert + 1])
            self._set(ends, [expert + 1], start + rows)
            for part in builder.loop(0, dims.ceil_div(rows, most), roots(made, self.table)):
                number = self._next(made, 0)
                for field, value in enumerate(Group(expert, start + part * most, rows - part * most)):
                    self._set(self.table, [number, field], value)
        # Each expert's entry is now the slot of its first row, and moves on as its rows are placed.
        for row in builder.loop(0, self.slots, roots(ends, self.order)):
            self._set(self.order, [self._next(ends, choices.index_at([row]))], row)
        self.count = made.index_at([0])

    def _set(self, tensor: Tensor, index: Index, value: Dim) -> None:
        with self.kernel.generic([]) as g:
            g.store(tensor[index], g.integer(value))

    def _next(self, counters: Tensor, which: Dim) -> Dim:
        """Adds 1 to a counter, and gives what it was before."""
        before = counters.index_at([which])
        self._set(counters, [which], before + 1)
        return before

    def group(self, number: Dim) -> Group:
        expert, start, left = (self.table.index_at([number, field]) for field in range(len(Group._fields)))
        return Group(expert, start, dims.minimum(self.most, left))

    def in_result(self, slot: Dim) -> Index:
        return super().in_result(self.order.index_at([slot]))
