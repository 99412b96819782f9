"""Weights of a few bits as kernels read them: their packed layout, and their codes as numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import i32

from nnopt.core.dtypes import F32, Array, DType
from nnopt.core.program import Weight
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape, static
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.algorithms.stored_forms import Field, form_of_codes
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder
from nnopt.lowering.nn_to_linalg.tensors import Index
from nnopt.schedule.narrow import NARROW_STREAMS


@dataclass(frozen=True)
class Streams:
    """A matrix lies as `[streams, tiles, columns, lanes]`, with each vector of its rows in the next stream.

    The layout depends on nothing but the machine, so a product and a gather of one table share it.
    """

    unpacked: Shape
    lanes: int
    dtype: DType

    @property
    def shape(self) -> Shape:
        rows, columns = self.unpacked
        return NARROW_STREAMS, dims.ceil_div(rows, NARROW_STREAMS * self.lanes), columns, self.lanes

    def locate(self, index: Index) -> Index:
        row, column = index
        return row // self.lanes % NARROW_STREAMS, row // self.lanes // NARROW_STREAMS, column, row % self.lanes

    def pack(self, array: Array) -> Weight:
        def write(out: Array) -> None:
            per_tile = NARROW_STREAMS * self.lanes
            whole, rest = divmod(len(array), per_tile)
            rows = out.transpose(1, 0, 3, 2)
            rows[:whole] = array[: whole * per_tile].reshape(rows[:whole].shape)
            if rest:
                rows[whole][np.divmod(np.arange(rest), self.lanes)] = array[whole * per_tile :]

        return Weight(static(self.shape), self.dtype, write)


class Decoder:
    """Reads the matrix of an `nn.Narrow` inside a `linalg.generic`. Its rows are the columns of a product."""

    def __init__(self, kernel: KernelBuilder, op: nn.Apply) -> None:
        assert isinstance(op.operator, nn.Narrow)
        self.kernel, self.layout = kernel, op.operator
        self.codes, self.scales, self.zeros = op.operands[1:]
        self.rows, self.columns = self.layout.matrix_shape(*(x.type for x in op.operands[1:]))
        self.runs, self.planes = self.columns // self.layout.run, 8 // self.layout.bits
        self.zero = None if self.zeros.array is None else float(self.zeros.array)
        """This is the zero of all the blocks if they share one, and otherwise None."""
        self.form = form_of_codes(op.operator, self.zero)
        self.is_packed = all(x in kernel.constants or not x.rank for x in op.operands[1:])
        """If all operands are packed, a whole vector of rows can be read even at the end."""
        self._readers = {x: self._reader(x) for x in op.operands[1:]}

    def _reader(self, x: Expr) -> Callable[[Generic, Index], Number]:
        kernel = self.kernel
        if x not in kernel.constants:
            return lambda g, index: kernel.element(g, x, index[: x.rank])
        packing = Streams(x.shape, kernel.target.lanes(), x.dtype)
        packed = kernel.packed(x, packing).seen_through(packing.locate)
        return lambda g, index: g.load(packed[index])

    def _of_run(self, g: Generic, x: Expr, row: Dim, run: Dim) -> Number:
        stored = self._readers[x](g, [row, run * self.layout.run // self.layout.block])
        return scalars.compute(nn.Cast(F32), [stored], x.dtype, F32)

    def scale(self, g: Generic, row: Dim, run: Dim) -> Number:
        return self._of_run(g, self.scales, row, run)

    def zero_of(self, g: Generic, row: Dim, run: Dim) -> Number:
        return self._of_run(g, self.zeros, row, run)

    def word(self, g: Generic, row: Dim, run: Dim, word: Dim) -> Number:
        return self._readers[self.codes](g, [row, run * self.layout.words + word])

    def centred(self, g: Generic, row: Dim, run: Dim, word: Dim) -> Iterator[tuple[Dim, Number]]:
        """Yields the codes of one word less their zero, each with its place in the run."""
        bits, stored = self.layout.bits, self.word(g, row, run, word)
        for byte in range(4):
            for plane in range(self.planes):
                place = byte * self.layout.run // 4 + word * self.planes + plane
                yield place, self._less_zero(g, row, run, stored, 8 * byte + bits * plane)

    def weight(self, g: Generic, row: Dim, column: Dim) -> Number:
        """Decodes any one element of the matrix."""
        layout, run, place = self.layout, column // self.layout.run, column % self.layout.run
        byte, within = place // (layout.run // 4), place % (layout.run // 4)
        shift = g.integer(8 * byte + layout.bits * (within % self.planes)).convert("trunci", i32)
        centred = self._less_zero(g, row, run, self.word(g, row, run, within // self.planes), shift)
        return centred * self.scale(g, row, run)

    def _less_zero(self, g: Generic, row: Dim, run: Dim, word: Number, shift: Number | int) -> Number:
        value = self.form.value_of(Field(word, shift, self.layout.book))
        if self.zero == 0 or self.form.zero is not None:  # there is no zero, or decoding has taken it off
            return value
        return value - self.zero_of(g, row, run)
