"""One register tile: its body for each of its vectors, and for a reduction its totals and its epilogue.

The builder shares the loads that the vectors have in common, which gives a depthwise convolution its sliding window.
A product's step is one op for the whole tile. The totals stay in registers, and the epilogue runs on them before
anything is stored.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from xdsl.dialects import arith, cf
from xdsl.ir import Block, Operation, SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import flatten, unflatten
from nnopt.dialects.lowered import DotOp
from nnopt.dialects.nn import yielded
from nnopt.lowering.emit.branches import if_positive
from nnopt.lowering.emit.builder import Builder, Cell
from nnopt.lowering.emit.numbers import way_attr
from nnopt.lowering.linalg_to_affine.along import reduce_along
from nnopt.lowering.linalg_to_affine.grid import Grid, Tile
from nnopt.lowering.linalg_to_affine.lanes import Point
from nnopt.lowering.linalg_to_affine.nests import Evaluator
from nnopt.lowering.linalg_to_affine.prefetching import Prefetcher
from nnopt.lowering.linalg_to_affine.stretches import Sweep
from nnopt.lowering.linalg_to_affine.sums import summing_loops
from nnopt.lowering.linalg_to_affine.totals import OuterStep, TileTotals, Totals
from nnopt.schedule.nests import TRANSPOSE_HEIGHT
from nnopt.schedule.products import is_rare_tile
from nnopt.schedule.schedule import BY_WIDE_ROWS, IN_REGISTERS


def map_tile(body: Evaluator, tile: Tile) -> None:
    """Writes a tile of a nest that has no reduction."""
    points = tile.points()
    if tile.height == TRANSPOSE_HEIGHT:
        for column in zip(*points):
            body.load_transposed(column)
    for point in chain(*points):
        body.fetch_ahead(point, tile.grid.schedule)
        body.store_results(point, {})


@dataclass(frozen=True)
class Reduction:
    """It holds what a reduction needs beside its nest."""

    start: SSAValue
    epilogue: Evaluator
    sum_block: int
    """A long sum is taken in blocks of this many terms. A sum that takes no blocks has 0."""


@dataclass(frozen=True)
class Spill:
    """This is the place of one tile's totals in a buffer of one axis."""

    builder: Builder
    memref: SSAValue
    start: Dim
    stride: int
    """Each row starts this many elements after the one before."""

    def at(self, row: Dim, column: int) -> list[Dim]:
        return [self.start + row * self.stride + column]

    def _places(self, tile: Tile) -> list[tuple[list[Dim], int]]:
        parts = list(zip(tile.column.starts, tile.column.stretch.parts))
        return [(self.at(row, start), width) for row in range(tile.height) for start, width in parts]

    def load(self, tile: Tile) -> list[SSAValue]:
        return [self.builder.load(self.memref, at, width) for at, width in self._places(tile)]

    def store(self, tile: Tile, totals: Sequence[SSAValue]) -> None:
        for (at, _), total in zip(self._places(tile), totals, strict=True):
            self.builder.store(total, self.memref, at)

    def fill(self, tile: Tile, scalar: SSAValue) -> None:
        for row in self.builder.loop(0, tile.height):
            for start, width in zip(tile.column.starts, tile.column.stretch.parts):
                self.builder.store(self.builder.widen(scalar, width), self.memref, self.at(row, start))


class Reducer:
    """Writes the tiles of one reduction."""

    def __init__(self, builder: Builder, grid: Grid, body: Evaluator, reduction: Reduction) -> None:
        self.builder, self.grid, self.body, self.reduction = builder, grid, body, reduction
        self.schedule, self.epilogue = grid.schedule, reduction.epilogue
        self.outer_step = None if grid.is_along else outer_step(grid, body)
        self.prefetcher = Prefetcher(builder, grid.nest, grid.schedule, grid.row_stretches[-1].stop, grid.steps)

    def compute(self, tile: Tile) -> None:
        """Writes the whole reduction of a tile, and its epilogue."""
        builder, widths, total = self.builder, tile.column.stretch.parts, self.epilogue.nest.body.args[0]
        self.warm_up(tile)
        totals = self.reduce(tile, [builder.widen(self.reduction.start, width) for width in widths * tile.height])
        if tile.height == 1 or (self.schedule.epilogue == IN_REGISTERS and not tile.is_ragged):
            for point, value in zip(chain(*tile.points()), totals):
                self.epilogue.store_results(point, {total: value})
            return
        spill = Spill(builder, builder.allocate([tile.height * sum(widths)], total.type, on_stack=True), 0, sum(widths))
        spill.store(tile, totals)
        self.finish_by_rows(tile, spill)

    def warm_up(self, tile: Tile) -> None:
        """Fetches what the epilogue of a tile reads and writes, if the schedule asks for that."""
        if self.schedule.warm_epilogue:
            for row in self.builder.loop(0, tile.real_rows):
                self.epilogue.prefetch(tile.points_in(row), self.schedule.rows)

    def finish_by_rows(self, tile: Tile, spill: Spill) -> None:
        """Writes the epilogue as a loop over the rows of totals in memory."""
        total = self.epilogue.nest.body.args[0]
        if self.schedule.epilogue == BY_WIDE_ROWS:
            tile = replace(tile, column=tile.column.joined())
        for row in self.builder.loop(0, tile.real_rows):
            for start, point in zip(tile.column.starts, tile.points_in(row)):
                value = self.builder.load(spill.memref, spill.at(row, start), point.width)
                self.epilogue.store_results(point, {total: value})

    def reduce(self, tile: Tile, starts: Sequence[SSAValue], sweep: Sweep | None = None) -> list[SSAValue]:
        """Writes the reduction or one sweep of it, and gives the totals that it leaves, row after row."""
        builder, grid, points = self.builder, self.grid, tile.points()
        if self.outer_step is not None and tile.column.stretch.parts[0] > 1:
            totals: Totals = TileTotals(builder, starts, tile.height, self.outer_step)
        else:
            totals = Totals([Cell(start) for start in starts])
        for _ in if_positive(builder, grid.terms if self.body.may_stray and sweep is None else 1, totals.cells):
            if grid.is_along:
                start, block = self.reduction.start, self.reduction.sum_block
                totals.write(reduce_along(grid, self.body, list(chain(*points)), start, block))
                continue
            for counters in self._steps(tile, points[0][0], totals, sweep):
                self._step(totals, points, counters)
        return totals.read()

    def _steps(self, tile: Tile, corner: Point, totals: Totals, sweep: Sweep | None) -> Iterator[dict[str, Dim]]:
        """Writes the loops of the reduction, and gives their counters for each step that is written out."""
        grid, schedule = self.grid, self.schedule
        origin: list[Dim] = [0] * len(grid.steps)
        stops = grid.steps
        if sweep is not None:
            *origin, part = unflatten(sweep.number, sweep.stops)
            origin.append(part * schedule.depth_block)
            stops = [*[1] * len(grid.stepped), dims.minimum(schedule.depth_block, grid.steps[-1] - origin[-1])]
        is_streaming = schedule.streams > 1 and tile.height == 1
        together = schedule.streams if is_streaming else schedule.depth_unroll
        is_rare = any(
            is_rare_tile(at.stretch.stop - at.stretch.first, at.stretch.stop) for at in (tile.row, tile.column)
        )
        if stops[-1] % together != 0 or (is_rare and not is_streaming):
            together = 1
        rounds, block, terms = stops[-1] // together, self.reduction.sum_block, together * len(grid.taps)
        for *counters, number in summing_loops(self.builder, [*stops[:-1], rounds], totals, block, terms):
            *outer, first = (a + b for a, b in zip(origin, [*counters, 0]))
            if schedule.prefetch and not is_streaming:
                step = flatten([*counters, number * together], stops)
                self.prefetcher.fetch(corner, tile.row, tile.column, sweep, step, together)
            for i in range(together):
                depth = first + (i * rounds + number if is_streaming else number * together + i)
                yield {**grid.named(grid.stepped, outer), **grid.split(schedule.depth, depth)}

    def _step(self, totals: Totals, points: Sequence[Sequence[Point]], counters: dict[str, Dim]) -> None:
        body, grid = self.body, self.grid
        taps = [{**counters, **grid.named(self.schedule.unrolled, tap)} for tap in grid.taps]
        if self.schedule.fetched:
            for point in points[0]:
                body.fetch_ahead(point.with_loops(taps[0]), self.schedule)
        if not isinstance(totals, TileTotals):
            for total, point in zip(totals.cells, chain(*points)):
                for at in taps:
                    total.value = body.next_total(point.with_loops(at), total.value)
            return
        step = self.outer_step
        assert step is not None
        for at in taps:
            columns = [body.evaluate(x.with_loops(at), {}, step.column_factor)[0] for x in points[0]]
            rows = [body.evaluate(row[0].with_loops(at), {}, step.row_factor)[0] for row in points]
            totals.add_outer_product(rows, [self.builder.widen(x, p.width) for x, p in zip(columns, points[0])])


def outer_step(grid: Grid, body: Evaluator) -> OuterStep | None:
    """Reads the body as an outer product, if one factor is the same across a row and the other down a column."""
    rows, columns = ({body.nest.loops[loop] for loop in some} for some in (grid.schedule.rows, grid.columns))
    for step in _products_in(body.nest.body):
        is_row_factor = columns.isdisjoint(body.loops_behind(step.row_factor))
        if is_row_factor and rows.isdisjoint(body.loops_behind(step.column_factor)):
            return step
    return None


def _products_in(body: Block) -> list[OuterStep]:
    """If all that a body does is to add one product to its total, this is that product in each order that it allows."""
    total, combiner = body.args[-1], yielded(body)[0].owner
    if not isinstance(combiner, Operation) or total.uses.get_length() != 1 or total not in combiner.operands[-1:]:
        return []
    if any(isinstance(op, cf.AssertOp) for op in body.ops):
        return []
    if isinstance(combiner, DotOp) and len(combiner.operands) == 3:
        return [OuterStep(combiner.way, *combiner.operands[:2])]
    if combiner.name == "math.fma":
        a, b = combiner.operands[:2]
    elif isinstance(combiner, arith.AddiOp) and isinstance(combiner.lhs.owner, arith.MuliOp):
        a, b = combiner.lhs.owner.operands
    else:
        return []
    return [OuterStep(way_attr("fma"), a, b), OuterStep(way_attr("fma"), b, a)]
