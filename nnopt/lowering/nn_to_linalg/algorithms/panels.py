"""The packed form of a product's right operand."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnopt.core.dtypes import I32, Array, DType
from nnopt.core.program import Weight
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape, static
from nnopt.core.shapes.regrouping import flatten
from nnopt.core.target import BYTES_PER_WORD
from nnopt.dialects import nn
from nnopt.lowering.nn_to_linalg.tensors import Index


@dataclass(frozen=True)
class Panels:
    """`[outer..., columns / width, depth..., width]`: each tile of columns is one run of memory.

    The operand is seen with one axis for each loop that it varies along. With a width of 0 the columns simply come
    last.
    """

    unpacked: Shape
    outer: nn.Axes
    columns: nn.Axes
    depth: nn.Axes
    width: int
    dtype: DType
    paired: bool = False
    """The last depth axis, of size 2, comes after the columns."""

    def _arrange(self, values: Sequence[Dim], panel: Sequence[Dim], columns: Sequence[Dim]) -> Shape:
        depth = [values[axis] for axis in self.depth]
        end = len(depth) - self.paired
        return (*(values[axis] for axis in self.outer), *panel, *depth[:end], *columns, *depth[end:])

    @property
    def shape(self) -> Shape:
        columns = [self.unpacked[axis] for axis in self.columns]
        if not self.width:
            return self._arrange(self.unpacked, [], columns)
        return self._arrange(self.unpacked, [dims.ceil_div(dims.product(columns), self.width)], [self.width])

    def locate(self, index: Index) -> Index:
        columns = [index[axis] for axis in self.columns]
        if not self.width:
            return self._arrange(index, [], columns)
        column = flatten(columns, [self.unpacked[axis] for axis in self.columns])
        return self._arrange(index, [column // self.width], [column % self.width])

    def pack(self, array: Array) -> Weight:
        def write(out: Array) -> None:
            order = static(self._arrange(range(len(self.unpacked)), [], self.columns))
            unpacked = array.reshape(static(self.unpacked)).transpose(order)
            if not self.width:
                out[...] = unpacked
                return
            first = len(order) - self.paired - len(self.columns)
            unpacked = unpacked.reshape(*unpacked.shape[:first], -1, *unpacked.shape[len(order) - self.paired :])
            whole, rest = divmod(unpacked.shape[first], self.width)
            source, target = np.moveaxis(unpacked, first, 0), np.moveaxis(out, (len(self.outer), first + 1), (0, 1))
            target[:whole] = source[: whole * self.width].reshape(target[:whole].shape)
            if rest:
                target[whole, :rest] = source[whole * self.width :]

        return Weight(static(self.shape), self.dtype, write)


@dataclass(frozen=True)
class WordPanels:
    """Panels of bytes, of which each four along one axis are an element."""

    panels: Panels
    axis: int
    dtype: DType = I32

    @property
    def shape(self) -> Shape:
        return self.panels.shape

    def pack(self, array: Array) -> Weight:
        def write(out: Array) -> None:
            shape, after = static(self.panels.unpacked), self.axis + 1
            split = array.reshape(*shape[:after], BYTES_PER_WORD, *shape[after:])
            self.panels.pack(np.ascontiguousarray(np.moveaxis(split, after, -1)).view(I32)).write(out)

        return Weight(static(self.shape), I32, write)
