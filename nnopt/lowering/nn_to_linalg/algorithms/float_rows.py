"""Rows of float32 times one tile of a stored matrix's rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

from nnopt.core.dtypes import F32
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import flatten
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.builder import Cell
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg.algorithms.decoders import Decoder, Row
from nnopt.lowering.nn_to_linalg.algorithms.groups import Group
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.loops import Loops
from nnopt.schedule.narrow import decoded_panel, decoded_tiles
from nnopt.schedule.schedule import Schedule

Step = Callable[[Generic, Row, Index, Number], Number]
"""It adds the terms at one position of a reduction's loops to the total that belongs to a row of the matrix."""


class StagedRows:
    """It holds the rows of the data in the order of their slots, and in the form in which they are multiplied."""

    kernel: KernelBuilder
    decoder: Decoder
    tile: int
    """This many rows of the matrix are multiplied at a time."""
    carried: list[Cell]
    """A loop that stages rows must carry these."""

    def stage(self, slot: Dim, x: Expr, row: Index) -> None:
        raise NotImplementedError

    def multiply_one(self, slot: Dim, first: Row, totals: Tensor) -> None:
        """Writes the products of one row with the tile that starts at `first`, as the only row of `totals`."""
        raise NotImplementedError

    def multiply_many(self, group: Group, first: Row, totals: Tensor) -> None:
        raise NotImplementedError

    def _stream(self, first: Row, depth: Sequence[int], step: Step, totals: Tensor) -> None:
        """Writes a sum whose totals stay in registers while the tile's weights pass."""

        def add(g: Generic, total: Number) -> Number:
            row, at = Row(first.expert, first.number + g.index[0]), g.index[1:]
            g.schedule = self.decoder.fetching(g, row, flatten(at, depth), prod(depth))
            return step(g, row, at, total)

        with self.kernel.reduction([self.tile], depth, (0, F32), add) as (g, total):
            g.store(totals[0, *g.index], total)


class FloatRows(StagedRows):
    def __init__(self, kernel: KernelBuilder, decoder: Decoder, slots: Dim, tile: int) -> None:
        self.kernel, self.decoder, self.tile = kernel, decoder, tile
        self.data = kernel.empty([slots, decoder.columns], F32)
        self.carried = roots(self.data)

    def stage(self, slot: Dim, x: Expr, row: Index) -> None:
        with self.kernel.generic([self.decoder.columns]) as g:
            g.store(self.data[slot, *g.index], self.kernel.element(g, x, [*row, *g.index]))

    def multiply_one(self, slot: Dim, first: Row, totals: Tensor) -> None:
        """A step is one part of a run, whose sum is scaled once."""
        decoder = self.decoder

        def step(g: Generic, row: Row, at: Index, total: Number) -> Number:
            run = flatten(at[:-1], decoder.loops)
            terms, factor = decoder.terms(g, row, run, at[-1]), decoder.factor(g, row, run)
            (a, b), *pairs = [(g.load(self.data[slot, run * decoder.run + place]), term) for place, term in terms]
            if factor is None and not pairs:
                return a.fma(b, total)
            part = a * b
            for a, b in pairs:
                part = a.fma(b, part)
            return part.fma(1.0 if factor is None else factor, total)

        self._stream(first, [*decoder.loops, decoder.parts], step, totals)

    def multiply_many(self, group: Group, first: Row, totals: Tensor) -> None:
        """The tile is decoded into panels, which the usual float32 tiles then multiply."""
        kernel, decoder, machine = self.kernel, self.decoder, self.kernel.target
        lanes, panel = machine.lanes(), decoded_panel(machine)
        decoded = kernel.empty([self.tile // panel, *decoder.loops, *decoder.places, panel], F32)
        decoded = decoded.seen_through(lambda at: [at[0] // panel, *decoder.digits(at[1]), at[0] % panel])
        for vector in kernel.builder.loop(0, self.tile // lanes, roots(decoded)):
            with kernel.generic([*decoder.loops, decoder.parts, lanes]) as g:
                run, part, column = flatten(g.index[:-2], decoder.loops), g.index[-2], vector * lanes + g.index[-1]
                row = Row(first.expert, first.number + column)
                factor = decoder.factor(g, row, run)
                for place, term in decoder.terms(g, row, run, part):
                    g.store(decoded[column, run * decoder.run + place], term if factor is None else term * factor)

        def add(g: Generic, total: Number) -> Number:
            row, column, term = g.index
            return g.load(self.data[group.start + row, term]).fma(g.load(decoded[column, term]), total)

        def schedule(g: Generic, loops: Loops) -> Schedule:
            return decoded_tiles(
                g.numbers(g.index[:1]), g.numbers(g.index[1:2]), replace(loops, itemsize=F32.itemsize), machine
            )

        with kernel.reduction([group.rows, self.tile], [decoder.columns], (0, F32), add, schedule) as (g, total):
            g.store(totals[g.index], total)
