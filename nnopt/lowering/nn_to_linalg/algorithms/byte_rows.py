"""Rows that are rounded to signed bytes, with a scale for each run, times one tile of a matrix of codes.

Each run is one integer dot product. Its zero comes off through the sum of the row's bytes, and so cancels exactly.
"""

from collections.abc import Sequence
from functools import reduce

from xdsl.dialects.builtin import f32, i8, i32

from nnopt.core.dtypes import F32, I8, I32
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import flatten
from nnopt.core.ways import Way
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.numbers import Number, dot, word_of
from nnopt.lowering.nn_to_linalg.algorithms.decoders import EACH_BYTE, CodeDecoder, Row
from nnopt.lowering.nn_to_linalg.algorithms.float_rows import StagedRows
from nnopt.lowering.nn_to_linalg.algorithms.groups import Group
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.narrow import BYTE_TILE_HEIGHT, byte_tiles, steps_of_a_run, way_for_codes

_LARGEST_BYTE = 127
"""The largest element of each run of a row is rounded to this."""
_ROUNDING, _BITS_OF_ROUNDING = 1.5 * 2**23, 0x4B400000
"""Adding this leaves a small number's nearest integer in the low bits."""
_LEAST_RANGE = 1e-35
"""A run's largest magnitude counts as at least this, so that the reciprocal of its scale cannot overflow."""


class ByteRows(StagedRows):
    """The same run of all rows lies together. After the last row come a few with a scale of 0, to fill a tile."""

    decoder: CodeDecoder

    def __init__(self, kernel: KernelBuilder, decoder: CodeDecoder, slots: Dim, tile: int) -> None:
        self.kernel, self.decoder, self.tile = kernel, decoder, tile
        self.one_way, self.tile_way = way_for_codes(kernel.target), way_for_codes(kernel.target, decoder.run)
        is_too_large = decoder.largest_code > _LARGEST_BYTE and not _takes_unsigned(self.one_way)
        self.lowered_by = 128 if is_too_large else 0
        """Codes count from this much further on, so that they fit a signed byte."""
        self.largest_product = (self.lowered_by or decoder.largest_code) * (_LARGEST_BYTE + 1)
        runs = [decoder.runs, slots + BYTE_TILE_HEIGHT - 1]
        self.has_float_sums = decoder.has_offsets or decoder.zero is None
        self.numbers_per_run = 2 if self.has_float_sums else 1
        """A run of codes has a scale, and with float sums also an offset or a zero of its own."""
        self.scales, self.sums = kernel.empty(runs, F32), kernel.empty(runs, F32 if self.has_float_sums else I32)
        """Where the zero comes off in integers, the sum of a run's bytes is kept times its negative."""
        shape, dtype = (decoder.run, I8) if decoder.is_in_order else (decoder.run // 4, I32)
        self.bytes = kernel.empty([*runs, shape], dtype)
        self.carried = roots(self.scales, self.sums, self.bytes)
        for run in kernel.builder.loop(0, decoder.runs, self.carried):
            with kernel.generic([BYTE_TILE_HEIGHT - 1]) as g:
                g.store(self.scales[run, slots + g.index[0]], 0)
                g.store(self.sums[run, slots + g.index[0]], 0)

    def stage(self, slot: Dim, x: Expr, row: Index) -> None:
        """The bytes lie in words as the codes do. A run that holds a NaN or an infinity has that as its scale."""
        kernel, decoder, length = self.kernel, self.decoder, self.decoder.run
        inverses = kernel.empty([decoder.runs], F32)

        def element(g: Generic, place: Dim) -> Number:
            return kernel.element(g, x, [*row, g.index[0] * length + place])

        def rounded(g: Generic, place: Dim) -> Number:
            return element(g, place).fma(g.load(inverses[g.index[:1]]), _ROUNDING).convert("bitcast", i32)

        def largest(g: Generic, total: Number) -> Number:
            """As integers, magnitudes keep their order, and NaN is the largest."""
            return total.apply("arith.maxui", element(g, g.index[1]).convert("bitcast", i32) & 0x7FFFFFFF)

        def add(g: Generic, total: Number) -> Number:
            return total + rounded(g, g.index[1])

        with kernel.reduction([decoder.runs], [length], (0, I32), largest) as (g, total):
            size = total.convert("bitcast", f32).at_least(_LEAST_RANGE)
            g.store(self.scales[*g.index, slot], size * (1 / _LARGEST_BYTE))
            g.store(inverses[g.index], size.like(_LARGEST_BYTE) / size)
        with kernel.generic([decoder.runs, self.bytes.shape[-1]]) as g:
            run, place = g.index
            if decoder.is_in_order:
                g.store(self.bytes[run, slot, place], rounded(g, place).convert("trunci", i8))
            else:
                quarters = [(rounded(g, i * length // 4 + place) & 0xFF) << 8 * i for i in range(4)]
                g.store(self.bytes[run, slot, place], reduce(Number.__or__, quarters))
        with kernel.reduction([decoder.runs], [length], (0, I32), add) as (g, total):
            whole = total - length * _BITS_OF_ROUNDING
            kept = whole.convert("sitofp", f32) if self.has_float_sums else whole * -self._whole_zero
            g.store(self.sums[*g.index, slot], kept)

    @property
    def _whole_zero(self) -> int:
        return (self.decoder.zero or 0) - self.lowered_by

    def word_of_data(self, g: Generic, way: Way, run: Dim, slot: Dim, number: Dim) -> Number:
        """Reads the bytes of one step of a way."""
        count = way.terms // self.bytes.dtype.itemsize
        return _word_of([g.load(self.bytes[run, slot, number * count + i]) for i in range(count)], way)

    def _codes(self, g: Generic, way: Way, row: Row, run: Dim) -> list[Number]:
        """Gives the codes of a run, in the words of a way."""
        quads = [self.decoder.quad(g, row, run, number) for number in range(self.decoder.run // 4)]
        quads = [quad ^ self.lowered_by * EACH_BYTE for quad in quads] if self.lowered_by else quads
        count = way.terms // 4
        return [_word_of(quads[start : start + count], way) for start in range(0, len(quads), count)]

    def _products(self, way: Way, pairs: Sequence[tuple[Number, Number]], total: Number | None = None) -> Number:
        """Each pair is a word of the data and one of codes. Codes that could saturate the way go in two halves."""
        largest = self.largest_product
        if not _takes_unsigned(way):
            return dot(way, largest, pairs, total)
        if way.is_exact(largest):
            return dot(way, largest, [(codes, data) for data, codes in pairs], total)
        low, high = ([(codes >> shift & 15 * EACH_BYTE, data) for data, codes in pairs] for shift in (0, 4))
        largest = 15 * (_LARGEST_BYTE + 1)
        return (dot(way, largest, high) << 4) + dot(way, largest, low, total)

    def _of_codes(self, g: Generic, row: Row, run: Dim) -> list[Number]:
        """Gives the scale of a run of codes, and then its offset or its own zero if it has one."""
        decoder = self.decoder
        if decoder.has_offsets:
            return [decoder.scale(g, row, run), decoder.offset(g, row, run)]
        if decoder.zero is None:
            return [decoder.scale(g, row, run), decoder.zero_of(g, row, run)]
        return [decoder.scale(g, row, run)]

    def _add_run(self, g: Generic, at: Index, products: Number, of_codes: Sequence[Number], total: Number) -> Number:
        """Adds a run's integer dot product to a total. `at` is the run and the slot."""
        scale, own = of_codes[0], g.load(self.sums[at])
        if not self.has_float_sums:
            value = (products + own).convert("sitofp", f32) * scale
        elif self.decoder.has_offsets:
            value = products.convert("sitofp", f32).fma(scale, of_codes[1] * own)
        else:
            value = (-own).fma(of_codes[1], products.convert("sitofp", f32)) * scale
        return value.fma(g.load(self.scales[at]), total)

    def multiply_one(self, slot: Dim, first: Row, totals: Tensor) -> None:
        way = self.one_way

        def step(g: Generic, row: Row, at: Index, total: Number) -> Number:
            run = flatten(at, self.decoder.loops)
            words = self._codes(g, way, row, run)
            pairs = [(self.word_of_data(g, way, run, slot, i), codes) for i, codes in enumerate(words)]
            return self._add_run(g, [run, slot], self._products(way, pairs), self._of_codes(g, row, run), total)

        self._stream(first, self.decoder.loops, step, totals)

    def multiply_many(self, group: Group, first: Row, totals: Tensor) -> None:
        """One run after another is unpacked to bytes, and passed by all the rows, whose totals stay in L1."""
        kernel, decoder, way = self.kernel, self.decoder, self.tile_way
        words, steps = decoder.run // way.terms, steps_of_a_run(way, decoder.run)
        rows, together = dims.round_up(group.rows, BYTE_TILE_HEIGHT), words // steps
        codes = kernel.empty([words, self.tile], way.word)
        numbers = kernel.empty([self.numbers_per_run, self.tile], F32)
        with kernel.generic([rows, self.tile]) as g:
            g.store(totals[g.index], 0)
        for at in kernel.builder.loops(decoder.loops, roots(totals, codes, numbers)):
            run = flatten(at, decoder.loops)
            self.unpack_run(way, first, run, codes, numbers)

            def add(g: Generic, total: Number, run: Dim = run) -> Number:
                row, column, step = g.index
                g.schedule = byte_tiles(way, kernel.target)
                some = [step * together + i for i in range(together)]
                pairs = [(self.word_of_data(g, way, run, group.start + row, i), g.load(codes[i, column])) for i in some]
                return self._products(way, pairs, total)

            with kernel.reduction([rows, self.tile], [steps], (0, I32), add) as (g, products):
                self.add_to_totals(g, run, group, products, numbers, totals)

    def unpack_run(self, way: Way, first: Row, run: Dim, codes: Tensor, numbers: Tensor) -> None:
        """Stores one run of a tile as words of codes, and as the numbers that scale it. Both have a column for each."""
        with self.kernel.generic([self.tile]) as g:
            row = Row(first.expert, first.number + g.index[0])
            g.schedule = self.decoder.fetching(g, row, run, self.decoder.runs)
            for tensor, values in (codes, self._codes(g, way, row, run)), (numbers, self._of_codes(g, row, run)):
                for number, value in enumerate(values):
                    g.store(tensor[number, *g.index], value)

    def add_to_totals(
        self, g: Generic, run: Dim, group: Group, products: Number, numbers: Tensor, totals: Tensor
    ) -> None:
        """Writes the epilogue of one run, in a nest over the rows of a group and the columns of a tile."""
        of_codes = [g.load(numbers[i, g.index[1]]) for i in range(self.numbers_per_run)]
        total = self._add_run(g, [run, group.start + g.index[0]], products, of_codes, g.load(totals[g.index]))
        g.store(totals[g.index], total)


def _takes_unsigned(way: Way) -> bool:
    """Such a way takes the codes as its left terms, and any other takes them as its right ones."""
    return way.types is not None and way.types[0].kind == "u"


def _word_of(parts: Sequence[Number], way: Way) -> Number:
    return parts[0] if len(parts) == 1 else word_of(way, parts)
