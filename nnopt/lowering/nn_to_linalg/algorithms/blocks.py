"""The blocks of a GGUF file, as numbers in a kernel.

Packing only transposes the file's words, so that a vector holds the same word of several rows. Every number is then
shifted and masked out of its word, from where the form's row in `core/block_forms.py` says that it lies.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from xdsl.dialects.builtin import f32, i16

from nnopt.core.block_forms import Bits, BlockForm, Integers
from nnopt.core.dtypes import F16, I16, I32, Array, DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.algorithms.decoders import EACH_BYTE, CodeDecoder, Reader, Row, Streams
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder

_SPREAD = 0x00204081
"""Multiplying four neighbouring bits by this puts a copy of each at the bottom of a byte of its own."""


@dataclass(frozen=True)
class BlockStreams(Streams):
    """The columns are the elements that the same bytes of each block make up."""

    size: int
    """A block has this many bytes."""
    taken: range

    def elements(self, array: Array) -> Array:
        blocks = array if array.strides[-1] == 1 else array.copy()
        blocks = blocks.reshape(self.experts, self.rows, -1, self.size)
        return blocks[..., self.taken.start : self.taken.stop].view(self.dtype)


def _bytes_of_words(form: BlockForm) -> range:
    """These bytes of a block are packed as words. That leaves out a scale only if the block is no whole words."""
    if form.size % 4 == 0:
        return range(form.size)
    return range(2, form.size) if form.scale == 0 else range(form.size - 2)


class BlockDecoder(CodeDecoder):
    """A part is one quad."""

    multiplies_as_bytes = is_in_order = True

    def __init__(self, kernel: KernelBuilder, form: BlockForm, data: Expr, experts: int) -> None:
        super().__init__(kernel)
        self.form, self.data, self.experts, self.span = form, data, experts, form.size
        rows, size = dims.static(data.shape)
        self.rows, self.run, self.parts = rows // experts, form.run, form.run // 4
        self.loops, self.places = [size // form.size, form.weights // form.run], (self.parts, 4)
        self.bits, self.has_offsets = 8 * form.size / form.weights, form.offset is not None
        self.zero, self.largest_code = (128, 255) if form.book else (form.codes.zero, 2**form.codes.bits - 1)
        self._in_words = _bytes_of_words(form)
        self._words = self._reader(self._in_words, I32)
        self._scales = None if form.scale in self._in_words else self._reader(range(form.scale, form.scale + 2), I16)

    def _reader(self, taken: range, dtype: DType) -> Reader:
        kernel, size, count = self.kernel, self.form.size, len(taken) // dtype.itemsize
        if self.data in kernel.constants:
            shape = self.experts, self.rows, self.loops[0] * count, kernel.target.lanes()
            return self.packed(self.data, BlockStreams(*shape, dtype, size, taken))

        def from_bytes(g: Generic, row: Row, column: Dim) -> Number:
            first = column // count * size + taken.start + column % count * dtype.itemsize
            parts = [kernel.element(g, self.data, [self.in_stack(row), first + i]) for i in range(dtype.itemsize)]
            wide = [part.convert("extui", nn.element_type(dtype)) << 8 * i for i, part in enumerate(parts)]
            return reduce(Number.__or__, wide)

        return from_bytes

    def _from(self, g: Generic, row: Row, run: Dim, position: Dim) -> Number:
        """Gives the word that holds a bit of the run's block, shifted so that this is its lowest."""
        position -= 8 * self._in_words.start
        word = self._words(g, row, run // self.loops[1] * (len(self._in_words) // 4) + position // 32)
        shift = position % 32
        if shift == 0:
            return word
        return word.apply("arith.shrui", shift if isinstance(shift, int) else g.integer(shift, I32))

    def _half(self, g: Generic, row: Row, run: Dim, byte: int) -> Number:
        if self._scales is not None and byte == self.form.scale:
            bits = self._scales(g, row, run // self.loops[1])
        else:
            bits = self._from(g, row, run, 8 * byte).convert("trunci", i16)
        return scalars.widen(bits, F16)

    def _integer(self, g: Generic, row: Row, run: Dim, integers: Integers, number: Dim) -> Number:
        """Gives an integer of the run's block, before its zero is taken off."""
        whole = _joined(integers, lambda part: self._from(g, row, run, part.position(number)) & 2**part.width - 1)
        return whole ^ integers.flipped if integers.flipped else whole

    def _of_run(self, g: Generic, row: Row, run: Dim, byte: int, factors: Integers | None) -> Number:
        half = self._half(g, row, run, byte)
        if factors is None:
            return half
        return half * _centred(self._integer(g, row, run, factors, run % self.loops[1]), factors.zero)

    def scale(self, g: Generic, row: Row, run: Dim) -> Number:
        return self._of_run(g, row, run, self.form.scale, self.form.steps)

    def offset(self, g: Generic, row: Row, run: Dim) -> Number:
        assert self.form.offset is not None
        offset = self._of_run(g, row, run, self.form.offset, self.form.shifts)
        return -offset if self.form.shifts else offset

    def _codes(self, g: Generic, row: Row, run: Dim, number: Dim) -> Number:
        """Gives four neighbouring codes in the bytes of a word. Each part has them a byte apart, or else a bit."""
        codes, first = self.form.codes, run % self.loops[1] * self.run + 4 * number

        def four(part: Bits) -> Number:
            word = self._from(g, row, run, part.position(first))
            spread = (word & 15) * _SPREAD if part.position(1) - part.position(0) == 1 else word
            return spread if part.width == 8 else spread & (2**part.width - 1) * EACH_BYTE

        whole = _joined(codes, four)
        return whole ^ codes.flipped * EACH_BYTE if codes.flipped else whole

    def quad(self, g: Generic, row: Row, run: Dim, number: int) -> Number:
        codes = self._codes(g, row, run, number)
        return codes.bytes_looked_up(tuple(entry + 128 for entry in self.form.book)) if self.form.book else codes

    def _term(self, g: Generic, row: Row, run: Dim, code: Number) -> Number:
        form = self.form
        value = code.looked_up(form.book) if form.book else _centred(code, form.codes.zero)
        return value.fma(self.scale(g, row, run), self.offset(g, row, run)) if self.has_offsets else value

    def terms(self, g: Generic, row: Row, run: Dim, part: Dim) -> list[tuple[Dim, Number]]:
        codes = self._codes(g, row, run, part)
        return [(4 * part + i, self._term(g, row, run, codes >> 8 * i & 0xFF)) for i in range(4)]

    def factor(self, g: Generic, row: Row, run: Dim) -> Number | None:
        return None if self.has_offsets else self.scale(g, row, run)

    def weight(self, g: Generic, row: Row, run: Dim, place: Dim) -> Number:
        code = self._integer(g, row, run, self.form.codes, run % self.loops[1] * self.run + place)
        term, factor = self._term(g, row, run, code), self.factor(g, row, run)
        return term if factor is None else term * factor


def _joined(integers: Integers, read: Callable[[Bits], Number]) -> Number:
    first, *others = integers.parts
    whole, below = read(first), first.width
    for part in others:
        whole, below = whole | read(part) << below, below + part.width
    return whole


def _centred(integer: Number, zero: int) -> Number:
    return (integer - zero if zero else integer).convert("sitofp", f32)
