"""What kernels ask of a stored matrix, whichever form it has, and the packed layout that all forms share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnopt.core.dtypes import Array, DType
from nnopt.core.program import Weight
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import unflatten
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg.algorithms.stored_forms import stored_type, widened
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder
from nnopt.lowering.nn_to_linalg.tensors import Index
from nnopt.schedule.loops import SHORTEST_CACHE_LINE
from nnopt.schedule.narrow import NARROW_STREAMS, whole_tile
from nnopt.schedule.schedule import Schedule

EACH_BYTE = 0x01010101
"""Multiplying a byte by this puts a copy of it in each byte of a word."""


class Row(NamedTuple):
    """This is a row of one expert's matrix, and so a column of a product. A plain matrix is expert 0."""

    expert: Dim
    number: Dim


Reader = Callable[[Generic, Row, Dim], Number]
"""It loads the element at a position in a row."""


@dataclass(frozen=True)
class Streams:
    """Matrices lie as `[experts, streams, tiles, columns, lanes]`, with each vector of their rows in the next stream.

    The layout depends on nothing but the machine, so a product and a gather of one table share it. The last tile is
    filled up with zeros.
    """

    experts: int
    rows: int
    columns: int
    lanes: int
    dtype: DType

    @property
    def shape(self) -> tuple[int, ...]:
        tiles = dims.ceil_div(self.rows, NARROW_STREAMS * self.lanes)
        return self.experts, NARROW_STREAMS, tiles, self.columns, self.lanes

    def locate(self, index: Index) -> Index:
        expert, row, column = index
        vector = row // self.lanes
        return expert, vector % NARROW_STREAMS, vector // NARROW_STREAMS, column, row % self.lanes

    def elements(self, array: Array) -> Array:
        """Views the constant as `[experts, rows, ...]`, whose other axes together are the columns."""
        return array.reshape(self.experts, self.rows, self.columns)

    def pack(self, array: Array) -> Weight:
        def write(out: Array) -> None:
            per_tile, source = NARROW_STREAMS * self.lanes, self.elements(array)
            whole, rest = divmod(self.rows, per_tile)
            for matrix, packed in zip(source, out):
                rows = packed.reshape(NARROW_STREAMS, -1, *matrix.shape[1:], self.lanes)
                rows = np.moveaxis(rows, (1, -1), (0, 2))
                rows[:whole] = matrix[: whole * per_tile].reshape(rows[:whole].shape)
                if rest:
                    rows[whole][np.divmod(np.arange(rest), self.lanes)] = matrix[whole * per_tile :]

        return Weight(self.shape, self.dtype, write)


class Decoder:
    """Reads a stored matrix inside a `linalg.generic`. Rows may be asked for up to the end of the last tile.

    A *run* is a stretch of a row whose weights are `(code - zero) * scale + offset`, with one zero, scale and offset.
    A *part* of a run is as many weights as come from one load.
    """

    rows: int
    """Each expert has this many rows."""
    run: int
    loops: Sequence[int]
    """These loops, one inside the other, go through the runs of a row."""
    parts: int
    places: Sequence[int]
    """The places in a run are written in digits of these sizes, of which one is the number of the part."""
    bits: float
    """Memory holds about this many bits for each weight."""
    span: int = 0
    """The bytes of a row that one run reads may lie this far apart."""

    def __init__(self, kernel: KernelBuilder) -> None:
        self.kernel = kernel
        self._streams: list[tuple[Streams, Reader]] = []

    def packed(self, constant: Expr, packing: Streams) -> Reader:
        tensor = self.kernel.packed(constant, packing).seen_through(packing.locate)
        self._streams.append((packing, lambda g, row, column: g.load(tensor[*row, column])))
        return self._streams[-1][1]

    def fetching(self, g: Generic, row: Row, step: Dim, steps: int) -> Schedule:
        """Starts the body of a nest over a tile, and gives its schedule, for one of the `steps` along the rows.

        One element in each cache line of the step's share becomes a first input, which the schedule fetches ahead of.
        """
        for packing, read in self._streams:
            per_line = max(SHORTEST_CACHE_LINE // (packing.lanes * packing.dtype.itemsize), 1)
            for column in range(0, dims.ceil_div(packing.columns, steps), per_line):
                read(g, row, step * packing.columns // steps + column)
        return whole_tile(len(g.inputs), self.span, self.kernel.target)

    @property
    def runs(self) -> int:
        return int(np.prod(self.loops))

    @property
    def columns(self) -> int:
        return self.runs * self.run

    def digits(self, column: Dim) -> Index:
        return unflatten(column, [*self.loops, *self.places])

    def in_stack(self, row: Row) -> Dim:
        """Gives the place of a row in an operand that is not packed, and so ends with its last row."""
        return row.expert * self.rows + dims.minimum(row.number, self.rows - 1)

    def terms(self, g: Generic, row: Row, run: Dim, part: Dim) -> list[tuple[Dim, Number]]:
        """Gives the weights of one part before their `factor`, each with its place in the run."""
        raise NotImplementedError

    def factor(self, g: Generic, row: Row, run: Dim) -> Number | None:
        """Gives what the terms of a run must still be multiplied by, if anything."""
        return None


class CodeDecoder(Decoder):
    """The weights are codes of at most 8 bits. Four of them, as the unsigned bytes of a word, are a *quad*."""

    multiplies_as_bytes: bool
    largest_code: int
    zero: int | None
    """This is the zero of all runs if they share a whole one, and otherwise None."""
    has_offsets: bool = False
    is_in_order: bool
    """A quad holds four neighbouring codes if this is set, and otherwise one from each quarter of the run."""

    def weight(self, g: Generic, row: Row, run: Dim, place: Dim) -> Number:
        """Decodes any one element of the matrix."""
        raise NotImplementedError

    def quad(self, g: Generic, row: Row, run: Dim, number: int) -> Number:
        raise NotImplementedError

    def scale(self, g: Generic, row: Row, run: Dim) -> Number:
        raise NotImplementedError

    def zero_of(self, g: Generic, row: Row, run: Dim) -> Number:
        """It is asked only if `zero` is None."""
        raise NotImplementedError

    def offset(self, g: Generic, row: Row, run: Dim) -> Number:
        """It is asked only if there are offsets."""
        raise NotImplementedError


class FloatDecoder(Decoder):
    """The weights are a stack of float matrices, which stay in 16 bits if they are widened constants."""

    run, parts, places = 1, 1, ()

    def __init__(self, kernel: KernelBuilder, stack: Expr) -> None:
        experts, self.rows, columns = dims.static(stack.shape)
        super().__init__(kernel)
        self.stack, self.loops = stack, [columns]
        self.stored, constant = stored_type(kernel, stack), kernel.constant_behind(stack)
        self.bits = 8 * self.stored.itemsize
        packing = Streams(experts, self.rows, columns, kernel.target.lanes(), self.stored)
        self._packed = None if constant is None else self.packed(constant, packing)

    def terms(self, g: Generic, row: Row, run: Dim, part: Dim) -> list[tuple[Dim, Number]]:
        if self._packed is None:
            return [(0, self.kernel.element(g, self.stack, [row.expert, self.in_stack(Row(0, row.number)), run]))]
        return [(0, widened(self.kernel, self._packed(g, row, run), self.stored))]
