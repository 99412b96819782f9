"""The codes, scales and zeros of an `nn.Narrow`, as numbers in a kernel."""

from xdsl.dialects.builtin import i32

from nnopt.core.dtypes import F32
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.algorithms.decoders import EACH_BYTE, CodeDecoder, Reader, Row, Streams
from nnopt.lowering.nn_to_linalg.algorithms.stored_forms import Field, form_of_codes
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder


class NarrowDecoder(CodeDecoder):
    """A part is one word, which holds a quad in each of its *planes*."""

    is_in_order = False

    def __init__(self, kernel: KernelBuilder, layout: nn.Narrow, stored: tuple[Expr, ...], experts: int) -> None:
        super().__init__(kernel)
        self.layout, self.experts = layout, experts
        self.codes, self.scales, self.zeros = stored
        rows, columns = layout.matrix_shape(*(x.type for x in stored))
        self.rows, self.run, self.loops = rows // experts, layout.run, [columns // layout.run]
        self.parts, self.planes, self.bits = layout.words, 8 // layout.bits, layout.bits
        self.places, self.largest_code = (4, self.parts, self.planes), 2**layout.bits - 1
        self.shared_zero = None if self.zeros.array is None else float(self.zeros.array)
        """This is the zero of all the blocks if they share one, whole or not, and otherwise None."""
        self.zero = next((code for code in range(self.largest_code + 1) if code == self.shared_zero), None)
        self.form = form_of_codes(layout, self.shared_zero)
        self.multiplies_as_bytes = self.form.multiplies_as_bytes
        self._readers = {x: self._reader(x) for x in stored}

    def _reader(self, x: Expr) -> Reader:
        kernel = self.kernel
        if x not in kernel.constants or not x.rank:
            return lambda g, row, column: kernel.element(g, x, [self.in_stack(row), column][: x.rank])
        _, columns = dims.static(x.shape)
        return self.packed(x, Streams(self.experts, self.rows, columns, kernel.target.lanes(), x.dtype))

    def _of_run(self, g: Generic, x: Expr, row: Row, run: Dim) -> Number:
        stored = self._readers[x](g, row, run * self.run // self.layout.block)
        return scalars.compute(nn.Cast(F32), [stored], x.dtype, F32)

    def scale(self, g: Generic, row: Row, run: Dim) -> Number:
        return self._of_run(g, self.scales, row, run)

    factor = scale

    def zero_of(self, g: Generic, row: Row, run: Dim) -> Number:
        return self._of_run(g, self.zeros, row, run)

    def _word(self, g: Generic, row: Row, run: Dim, word: Dim) -> Number:
        return self._readers[self.codes](g, row, run * self.parts + word)

    def quad(self, g: Generic, row: Row, run: Dim, number: int) -> Number:
        word, plane = divmod(number, self.planes)
        codes = self._word(g, row, run, word)
        shifted = codes.apply("arith.shrui", self.layout.bits * plane) if plane else codes
        return shifted & self.largest_code * EACH_BYTE

    def terms(self, g: Generic, row: Row, run: Dim, part: Dim) -> list[tuple[Dim, Number]]:
        word, terms = self._word(g, row, run, part), []
        for byte in range(4):
            for plane in range(self.planes):
                place = byte * self.run // 4 + part * self.planes + plane
                terms.append((place, self._less_zero(g, row, run, word, 8 * byte + self.layout.bits * plane)))
        return terms

    def weight(self, g: Generic, row: Row, run: Dim, place: Dim) -> Number:
        byte, within = place // (self.run // 4), place % (self.run // 4)
        shift = g.integer(8 * byte + self.layout.bits * (within % self.planes)).convert("trunci", i32)
        centred = self._less_zero(g, row, run, self._word(g, row, run, within // self.planes), shift)
        return centred * self.scale(g, row, run)

    def _less_zero(self, g: Generic, row: Row, run: Dim, word: Number, shift: Number | int) -> Number:
        value = self.form.value_of(Field(word, shift, self.layout.book))
        if self.zero == 0 or self.form.zero is not None:  # There is no zero, or decoding has taken it off.
            return value
        return value - self.zero_of(g, row, run)
