"""How a schedule cuts a nest into tiles, and which points of the nest each tile stands for."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.shapes.regrouping import unflatten
from nnopt.lowering.linalg_to_affine.lanes import Point, lane_symbol
from nnopt.lowering.linalg_to_affine.nests import Nest
from nnopt.lowering.linalg_to_affine.stretches import TileAt, column_stretches, row_stretches
from nnopt.schedule.schedule import Schedule


class Grid:
    def __init__(self, nest: Nest, schedule: Schedule) -> None:
        self.nest, self.schedule = nest, schedule
        parallel = len(nest.loops) - nest.reductions
        self.is_along = any(loop >= parallel for loop in schedule.columns)
        """This says whether the vectors run along the reduction."""
        self.columns = schedule.beside if self.is_along else schedule.columns
        """A tile runs across these parallel loops."""
        self.outer = [loop for loop in range(parallel) if loop not in (*schedule.rows, *self.columns)]
        self.rows = self.extent(schedule.rows)
        self.results, self.terms = dims.product(nest.extents[:parallel]), dims.product(nest.extents[parallel:])

        self.row_stretches = row_stretches(self.rows, schedule)
        lanes, vectors = (1, schedule.breadth) if self.is_along else (schedule.lanes, schedule.vectors)
        self.column_stretches = column_stretches(self.extent(self.columns), lanes, vectors, masks=schedule.masks)
        self.row_block, self.column_block = schedule.blocks(self.rows, self.extent(self.columns), self.terms)

        inner = (*schedule.depth, *schedule.unrolled, *schedule.columns)
        self.stepped = [loop for loop in range(parallel, len(nest.loops)) if loop not in inner]
        """These reduction loops stay loops of their own, around the merged depth."""
        self.steps = [*(nest.extents[loop] for loop in self.stepped), self.extent(schedule.depth)]
        """These are the extents of the stepped loops, followed by that of the depth."""
        unrolled = dims.static(nest.extents[loop] for loop in schedule.unrolled)
        self.taps = list(itertools.product(*map(range, unrolled)))
        """Each tap is one position in the reduction loops that are written out."""

    @property
    def tasks(self) -> list[Dim]:
        """Gives the extents of the outer loops, and then the number of blocks down and across."""
        axes = (self.row_stretches, self.row_block), (self.column_stretches, self.column_block)
        blocks = [ceil_div(stretches[-1].stop, size) if size else 1 for stretches, size in axes]
        return [*(self.nest.extents[loop] for loop in self.outer), *blocks]

    def extent(self, loops: Sequence[int]) -> Dim:
        return dims.product(self.nest.extents[loop] for loop in loops)

    def named(self, loops: Sequence[int], index: Sequence[Dim]) -> dict[str, Dim]:
        return {self.nest.loops[loop]: position for loop, position in zip(loops, index)}

    def split(self, loops: Sequence[int], position: Dim) -> dict[str, Dim]:
        """Gives the counter of each of these merged loops, from a position along them all."""
        return self.named(loops, unflatten(position, [self.nest.extents[loop] for loop in loops]))

    def vectors(self, loops: Sequence[int], at: TileAt) -> list[Point]:
        """Gives the vectors of one tile along these merged loops."""
        first = at.stretch.position(at.number)
        parts = zip(at.starts, at.stretch.parts)
        return [Point(self.split(loops, first + start + lane_symbol(n)), n, at.stretch.last) for start, n in parts]


@dataclass(frozen=True)
class Tile:
    grid: Grid
    outer: Sequence[Dim]
    """These are the counters of the grid's outer loops."""
    row: TileAt
    column: TileAt

    @property
    def first_row(self) -> Dim:
        return self.row.stretch.position(self.row.number)

    @property
    def height(self) -> int:
        return len(self.row.stretch.parts)

    @property
    def is_ragged(self) -> bool:
        """Says whether it may reach past the last row, which it then computes again in place of the missing ones."""
        return self.grid.schedule.repeats_rows and not isinstance(self.grid.rows, int)

    @property
    def real_rows(self) -> Dim:
        return dims.minimum(self.height, self.grid.rows - self.first_row) if self.is_ragged else self.height

    def points_in(self, row: Dim) -> list[Point]:
        """Gives the vectors of one row, which is counted from the tile's first."""
        return self._points([self.first_row + row])[0]

    def points(self) -> list[list[Point]]:
        """Gives the vectors of each of its rows."""
        rows = [self.first_row + i for i in range(self.height)]
        if self.is_ragged:
            rows[1:] = [dims.minimum(row, self.grid.rows - 1) for row in rows[1:]]
        return self._points(rows)

    def _points(self, rows: Sequence[Dim]) -> list[list[Point]]:
        grid = self.grid
        outer, vectors = grid.named(grid.outer, self.outer), grid.vectors(grid.columns, self.column)
        counters = [{**outer, **grid.split(grid.schedule.rows, row)} for row in rows]
        return [[vector.with_loops(at) for vector in vectors] for at in counters]
