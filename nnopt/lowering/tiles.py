"""The register-tile generator: one scheduled loop nest to affine loops and vector ops.

It serves products, convolutions, pooling, reductions and elementwise work alike. A tile is a few rows by a few vectors
of the nest's body; the builder shares the loads that its elements have in common. The totals of a reduction stay in
registers, and its epilogue runs before they are stored.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from xdsl.ir import Operation, SSAValue

from nnopt.core import dims
from nnopt.core.dims import Dim
from nnopt.dialects.nn import yielded
from nnopt.lowering.builder import Builder, Cell, element_of, itemsize_of, segments, width_of
from nnopt.lowering.layouts import Layout, flatten, memref_type, unflatten
from nnopt.lowering.nests import LANE, Evaluator, Point, lane_symbol, reduce_lanes
from nnopt.schedule.loops import Schedule, ceil_div

_INLINE_EPILOGUE_OPS = 2
"""A longer epilogue runs as a loop over the tile's rows, so that its code is not repeated for each."""


@dataclass(frozen=True)
class Run:
    """Tiles of one shape along an axis."""

    first: Dim
    stop: Dim
    """In tiles, counted from the start of the axis."""
    start: Dim
    parts: tuple[int, ...]
    """The width of each vector of a tile; for rows, a 1 for each."""

    def position(self, tile: Dim) -> Dim:
        return self.start + (tile - self.first) * sum(self.parts)


def _runs(counts: Sequence[tuple[Dim, tuple[int, ...]]]) -> list[Run]:
    runs: list[Run] = []
    first: Dim = 0
    start: Dim = 0
    for count, parts in counts:
        if count != 0 and parts:
            runs.append(Run(first, first + count, start, parts))
            first, start = first + count, start + count * sum(parts)
    return runs


def column_runs(extent: Dim, lanes: int, vectors: int) -> list[Run]:
    """Whole tiles, and then one narrower tile, or for an open extent single vectors and single elements."""
    whole, rest = extent // (lanes * vectors), extent % (lanes * vectors)
    if isinstance(rest, int):
        return _runs(
            [(whole, (lanes,) * vectors), (1, (lanes,) * (rest // lanes) + (rest % lanes,) * (rest % lanes > 0))]
        )
    return _runs([(whole, (lanes,) * vectors), (extent // lanes - whole * vectors, (lanes,)), (extent % lanes, (1,))])


def row_runs(extent: Dim, schedule: Schedule) -> list[Run]:
    """A known number of rows is shared evenly, since a short tile takes nearly as long as a tall one."""
    height = schedule.height
    if isinstance(extent, int) and extent:
        count = ceil_div(extent, height)
        return _runs(
            [(extent % count, (1,) * (extent // count + 1)), (count - extent % count, (1,) * (extent // count))]
        )
    if schedule.repeat_last_row:
        return _runs([(dims.ceil_div(extent, height), (1,) * height)])
    return _runs([(extent // height, (1,) * height), (extent % height, (1,))])


class Tiler:
    def __init__(
        self, builder: Builder, schedule: Schedule, body: Evaluator, start: SSAValue | None, epilogue: Evaluator | None
    ) -> None:
        """A reduction has both a value to `start` from and an `epilogue`; any other nest has neither."""
        self.builder, self.schedule, self.body, self.start, self.epilogue = builder, schedule, body, start, epilogue
        self.nest = nest = body.nest
        parallel = len(nest.loops) - nest.reductions
        self.is_along = any(loop >= parallel for loop in schedule.columns)
        """Whether the vectors run along the reduction."""
        self.columns = () if self.is_along else schedule.columns
        self.outer = [loop for loop in range(parallel) if loop not in (*schedule.rows, *schedule.columns)]
        inner = (*schedule.depth, *schedule.unrolled, *schedule.paired, *schedule.columns)
        self.steps = [loop for loop in range(parallel, len(nest.loops)) if loop not in inner]
        self.rows = self._extent(schedule.rows)
        self.row_runs = row_runs(self.rows, schedule)
        lanes = (schedule.lanes, schedule.vectors) if self.columns else (1, 1)
        self.column_runs = column_runs(self._extent(self.columns), *lanes)

    def _extent(self, loops: Sequence[int]) -> Dim:
        return dims.product(self.nest.extents[loop] for loop in loops)

    def _split(self, loops: Sequence[int], position: Dim) -> dict[str, Dim]:
        """The counters of merged loops."""
        return self._name(loops, unflatten(position, [self.nest.extents[loop] for loop in loops]))

    def _name(self, loops: Sequence[int], index: Sequence[Dim]) -> dict[str, Dim]:
        return {self.nest.loops[loop]: position for loop, position in zip(loops, index)}

    def emit(self) -> None:
        schedule, builder = self.schedule, self.builder
        if not self.row_runs or not self.column_runs:
            return
        axes = [(self.row_runs, schedule.row_block), (self.column_runs, schedule.column_block)]
        blocks = [dims.ceil_div(runs[-1].stop, size) if size else 1 for runs, size in axes]
        stops = [*(self.nest.extents[loop] for loop in self.outer), *blocks]
        with builder.barrier():
            for *outer, row_block, column_block in builder.loops(stops, parallel=schedule.parallel):
                at = self._name(self.outer, outer)
                if schedule.rows_first:
                    for rows, row in self._tiles(*axes[0], row_block):
                        for columns, column in self._tiles(*axes[1], column_block):
                            self._tile(at, rows, row, columns, column, row_block)
                else:
                    for columns, column in self._tiles(*axes[1], column_block):
                        for rows, row in self._tiles(*axes[0], row_block):
                            self._tile(at, rows, row, columns, column, row_block)

    def _tiles(self, runs: Sequence[Run], size: int, block: Dim) -> Iterator[tuple[Run, Dim]]:
        for run in runs:
            first, stop = run.first, run.stop
            if size:
                first, stop = dims.maximum(first, block * size), dims.minimum(stop, (block + 1) * size)
            for tile in self.builder.loop(first, stop):
                yield run, run.first if run.stop - run.first == 1 else tile

    def _vectors(self, loops: Sequence[int], run: Run, tile: Dim) -> list[Point]:
        starts = itertools.accumulate(run.parts, initial=0)
        return [
            Point(self._split(loops, run.position(tile) + start + lane_symbol(width)), width)
            for start, width in zip(starts, run.parts)
        ]

    def _tile(self, at: dict[str, Dim], rows: Run, row: Dim, columns: Run, column: Dim, block: Dim) -> None:
        schedule, first = self.schedule, rows.position(row)
        vectors = self._vectors(self.columns, columns, column)
        is_ragged = schedule.repeat_last_row and not isinstance(self.rows, int)

        def points(number: Dim) -> list[Point]:
            down = self._split(schedule.rows, number)
            return [Point({**at, **down, **vector.at}, vector.width) for vector in vectors]

        numbers = [
            dims.minimum(first + i, self.rows - 1) if is_ragged and i else first + i for i in range(len(rows.parts))
        ]
        tile = [points(number) for number in numbers]
        if self.epilogue is None:
            for point in itertools.chain(*tile):
                self._store(self.body, point, {})
            return
        if self.is_along:
            totals = self._reduce_along(tile)
        else:
            totals = self._reduce_across(tile, row - block * schedule.row_block)
        argument = self.epilogue.nest.body.args[0]
        if len(tile) == 1 or (len(self.epilogue.nest.body.ops) <= _INLINE_EPILOGUE_OPS and not is_ragged):
            for point, total in zip(itertools.chain(*tile), itertools.chain(*totals)):
                self._store(self.epilogue, point, {argument: total})
            return
        builder, starts = self.builder, list(itertools.accumulate(columns.parts, initial=0))
        type = memref_type(Layout.dense([len(tile), starts[-1]]), argument.type, strided=False)
        spill = builder.op("memref.alloca", [], [type], segments([], [])).results[0]
        for i, line in enumerate(totals):
            for start, width, total in zip(starts, columns.parts, line):
                builder.store(builder.widen(total, width), spill, [i, start])
        for number in builder.loop(0, dims.minimum(len(tile), self.rows - first) if is_ragged else len(tile)):
            for start, point in zip(starts, points(first + number)):
                self._store(self.epilogue, point, {argument: builder.load(spill, [number, start], point.width)})

    def _store(self, evaluator: Evaluator, point: Point, given: dict[SSAValue, SSAValue]) -> None:
        for number, value in enumerate(evaluator.evaluate(point, given)):
            evaluator.store(number, point, value)

    def _step(self, total: Cell, point: Point) -> None:
        (value,) = self.body.evaluate(point, {self.nest.body.args[-1]: total.value})
        total.value = self.builder.widen(value, point.width)

    def _fresh(self, width: int) -> Cell:
        assert self.start is not None
        return Cell(self.builder.widen(self.start, width))

    def _reduce_across(self, tile: Sequence[Sequence[Point]], row_in_block: Dim) -> list[list[SSAValue]]:
        schedule, extents = self.schedule, self.nest.extents
        totals = [[self._fresh(point.width) for point in line] for line in tile]
        cells, points = list(itertools.chain(*totals)), list(itertools.chain(*tile))
        stops = [*(extents[loop] for loop in self.steps), self._extent(schedule.depth)]
        taps = list(itertools.product(*map(range, dims.static(extents[loop] for loop in schedule.unrolled))))
        for counters in self.builder.loops(stops, cells):
            at = {**self._name(self.steps, counters), **self._split(schedule.depth, counters[-1])}
            if schedule.prefetch:
                self._prefetch(points[0], row_in_block, flatten(counters, stops), dims.product(stops))
            for tap in taps:
                for total, point in zip(cells, points):
                    here = Point({**point.at, **at, **self._name(schedule.unrolled, tap)}, point.width)
                    (self._step_pairs if schedule.paired else self._step)(total, here)
        return [[total.value for total in line] for line in totals]

    def _step_pairs(self, total: Cell, point: Point) -> None:
        """Twice the lanes hold both steps of the paired loop. LLVM makes one instruction of multiplying and adding."""
        builder, lane = self.builder, lane_symbol(2 * point.width)
        halved = {name: dims.substitute(position, {LANE: lane // 2}) for name, position in point.at.items()}
        wide = Point({**halved, **self._name(self.schedule.paired, [lane % 2])}, 2 * point.width)
        term = next(operand for operand in self._combiner().operands if operand is not self.nest.body.args[-1])
        products = builder.widen(self.body.evaluate(wide, {}, until=[term])[0], wide.width)
        halves = [builder.shuffle(products, range(first, wide.width, 2)) for first in (0, 1)]
        pairs = builder.lanewise("arith.addi", halves, element_of(products))
        total.value = builder.lanewise("arith.addi", [total.value, pairs], element_of(products))

    def _prefetch(self, point: Point, row_in_block: Dim, step: Dim, steps: Dim) -> None:
        """The tiles of a block each fetch a share of the next panel, so that memory is busy all the time."""
        view, position = self.nest.inputs[-1]
        schedule, tiles = self.schedule, self.row_runs[-1].stop
        width = schedule.lanes * schedule.vectors * (2 if schedule.paired else 1)
        sharing = min(schedule.row_block or width, tiles) if isinstance(tiles, int) else 1
        pace = ceil_div(width, sharing)
        at = {**dict.fromkeys(self.nest.loops, 0), **point.at}
        *panel, last = (dims.substitute(dims.substitute(each, at), {LANE: 0}) for each in position)
        share = row_in_block * (steps * width // sharing) if sharing > 1 else 0
        per_line = 64 // itemsize_of(view.memref)
        for line in range(0, pace, per_line):
            index = [*panel, last + steps * width + share + step * pace + line]
            self.builder.op("memref.prefetch", [view.memref, *map(self.builder.index, index)])

    def _combiner(self) -> Operation:
        op = yielded(self.nest.body)[0].owner
        assert isinstance(op, Operation)
        return op

    def _reduce_along(self, tile: Sequence[Sequence[Point]]) -> list[list[SSAValue]]:
        """Each vector has totals of its own, which hides the latency of adding and keeps long sums accurate."""
        schedule, builder = self.schedule, self.builder
        runs = column_runs(self._extent(schedule.columns), schedule.lanes, schedule.vectors)
        slots = dict.fromkeys(slot for run in runs for slot in enumerate(run.parts))
        totals = [{slot: self._fresh(slot[1]) for slot in slots} for _ in tile]
        cells = [cell for line in totals for cell in line.values()]
        for counters in builder.loops([self.nest.extents[loop] for loop in self.steps], cells):
            for run in runs:
                used = [line[slot] for line in totals for slot in enumerate(run.parts)]
                for column in builder.loop(run.first, run.stop, used):
                    for (point,), line in zip(tile, totals):
                        for i, vector in enumerate(self._vectors(schedule.columns, run, column)):
                            at = {**point.at, **self._name(self.steps, counters), **vector.at}
                            self._step(line[i, vector.width], Point(at, vector.width))
        name = self._combiner().name.replace("math.fma", "arith.addf")

        def join(values: Sequence[SSAValue]) -> SSAValue:
            return reduce(lambda a, b: builder.lanewise(name, [a, b], element_of(a)), values)

        def finish(values: Sequence[SSAValue]) -> SSAValue:
            widths = dict.fromkeys(map(width_of, values))
            return join([reduce_lanes(builder, name, join([v for v in values if width_of(v) == w])) for w in widths])

        return [[finish([cell.value for cell in line.values()] or [self._fresh(1).value])] for line in totals]
