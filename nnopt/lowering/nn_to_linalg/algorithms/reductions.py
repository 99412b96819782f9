"""Reductions and pools, of a whole tensor or of a few of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.tensors import Index


@dataclass(frozen=True)
class Rows:
    """A box along the leading axes of a tensor; by default, the whole tensor."""

    starts: Sequence[Dim] = ()
    sizes: Sequence[Dim] = ()
    most: Sequence[Dim] = ()
    """The sizes of the largest such box, which scratch memory must hold."""

    def extents(self, shape: Sequence[Dim]) -> list[Dim]:
        return [*self.sizes, *shape[len(self.sizes) :]]

    def capacity(self, shape: Sequence[Dim]) -> list[Dim]:
        return [*self.most, *shape[len(self.most) :]]

    def in_tensor(self, index: Index) -> Index:
        return [*(i + start for i, start in zip(index, self.starts)), *index[len(self.starts) :]]

    def in_box(self, index: Index) -> Index:
        return [*(i - start for i, start in zip(index, self.starts)), *index[len(self.starts) :]]


def lower_reduction(epilogue: Epilogue, operator: nn.Reduce | nn.Pool, rows: Rows) -> None:
    """A reduction is a pool whose window covers whole axes."""
    kernel, (x,), rank = epilogue.kernel, epilogue.anchor.operands, epilogue.anchor.rank
    window: Sequence[Dim]
    if isinstance(operator, nn.Pool):
        window, strides, dilations = operator.window, operator.strides, operator.dilations
    else:
        window = [dim if axis in operator.over else 1 for axis, dim in enumerate(x.shape)]
        strides = dilations = (1,) * rank

    def step(g: Generic, total: Number) -> Number:
        parts = zip(rows.in_tensor(g.index[:rank]), strides, g.index[rank:], dilations)
        value = kernel.element(g, x, [i * stride + tap * dilation for i, stride, tap, dilation in parts])
        return scalars.call(operator.function.name, [total, value], x.dtype)

    start = nn.neutral(operator.function, x.dtype), x.dtype
    with kernel.reduction(rows.extents(epilogue.anchor.shape), window, start, step) as (g, total):
        epilogue.store(g, rows.in_tensor(g.index), total)
