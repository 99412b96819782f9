"""The packed form of a product's right factor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnopt.core.dtypes import Array, DType
from nnopt.core.program import Weight
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape, static
from nnopt.core.shapes.regrouping import flatten
from nnopt.dialects import nn
from nnopt.lowering.nn_to_linalg.tensors import Index


@dataclass(frozen=True)
class Panels:
    """The layout is `[outer..., columns / width, depth..., width]`, so that each tile of columns lies in one piece.

    The factor is seen with one axis for each loop that it varies along. With a width of 0 the columns simply come last.
    """

    unpacked: Shape
    outer: nn.Axes
    columns: nn.Axes
    depth: nn.Axes
    width: int
    dtype: DType
    words: int | None = None
    """If it is set, each element is a word of neighbouring terms along this axis, whose size then counts the words."""
    spare_words: int = 0
    """This many of those words, at the end of the axis, are zeros that the factor does not have."""

    def _arrange(self, values: Sequence[Dim], panel: Sequence[Dim], columns: Sequence[Dim]) -> Shape:
        return (*(values[axis] for axis in self.outer), *panel, *(values[axis] for axis in self.depth), *columns)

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

    def _elements(self, array: Array) -> Array:
        """Gives the factor in the shape `unpacked`."""
        shape = static(self.unpacked)
        if self.words is None:
            return array.reshape(shape)
        after = self.words + 1
        real, count = shape[self.words] - self.spare_words, self.dtype.itemsize // array.dtype.itemsize
        terms = array.reshape(*shape[: self.words], real, count, *shape[after:])
        if self.spare_words:
            terms = np.pad(terms, [(0, self.spare_words if axis == self.words else 0) for axis in range(terms.ndim)])
        return np.ascontiguousarray(np.moveaxis(terms, after, -1)).view(self.dtype).reshape(shape)

    def pack(self, array: Array) -> Weight:
        def write(out: Array) -> None:
            arranged = self._elements(array).transpose(*self.outer, *self.depth, *self.columns)
            if not self.width:
                out[...] = arranged
                return
            first_column = arranged.ndim - len(self.columns)
            merged = arranged.reshape(*arranged.shape[:first_column], math.prod(arranged.shape[first_column:]))
            source, target = np.moveaxis(merged, -1, 0), np.moveaxis(out, (len(self.outer), -1), (0, 1))
            whole, rest = divmod(len(source), self.width)
            target[:whole] = source[: whole * self.width].reshape(target[:whole].shape)
            if rest:
                target[whole, :rest] = source[whole * self.width :]

        return Weight(static(self.shape), self.dtype, write)
