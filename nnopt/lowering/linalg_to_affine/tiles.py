"""The register-tile generator: one scheduled loop nest to affine loops and vector ops."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce

from xdsl.ir import Operation, SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.shapes.regrouping import flatten, unflatten
from nnopt.dialects.nn import yielded
from nnopt.lowering.emit.builder import Builder, Cell, element_of, width_of
from nnopt.lowering.linalg_to_affine.lanes import LANE, Point, lane_symbol, lanes_inside, reduce_lanes
from nnopt.lowering.linalg_to_affine.nests import Evaluator
from nnopt.lowering.linalg_to_affine.prefetching import Prefetcher
from nnopt.lowering.linalg_to_affine.reductions import ADDING
from nnopt.lowering.linalg_to_affine.runs import Run, Sweep, TileAt, column_runs, row_runs
from nnopt.lowering.linalg_to_affine.sums import summing_loops
from nnopt.schedule.loops import Schedule
from nnopt.schedule.nests import TRANSPOSE_HEIGHT
from nnopt.schedule.products import is_rare_tile


class Tiler:
    """Writes one nest as loops over register tiles. It serves products, windows, reductions and elementwise work alike.

    The schedule merges some of the nest's loops into *rows* and some into *columns*, which run along the vectors. A
    *tile* is a few rows by a few vectors: the body is written out once for each of them, and the builder shares the
    loads that they have in common. Tiles are grouped into *blocks*, which stay in a cache and are the tasks of threads.
    From the outside in, the loops are: the other parallel loops, the blocks, the tiles of a block, and the reduction.
    The totals stay in registers, and the epilogue runs on them before anything is stored. An axis that is no whole
    number of tiles is several *runs*, each with code of its own.
    """

    def __init__(
        self, builder: Builder, schedule: Schedule, body: Evaluator, start: SSAValue | None, epilogue: Evaluator | None
    ) -> None:
        """A reduction has both a value to `start` from and an `epilogue`; any other nest has neither."""
        self.builder, self.schedule, self.body, self.start, self.epilogue = builder, schedule, body, start, epilogue
        self.nest = nest = body.nest
        parallel = len(nest.loops) - nest.reductions
        self.is_along = any(loop >= parallel for loop in schedule.columns)
        """Whether the vectors run along the reduction."""
        self.columns = schedule.beside if self.is_along else schedule.columns
        self.outer = [loop for loop in range(parallel) if loop not in (*schedule.rows, *self.columns)]
        inner = (*schedule.depth, *schedule.unrolled, *schedule.paired, *schedule.columns)
        self.steps = [loop for loop in range(parallel, len(nest.loops)) if loop not in inner]
        self.stops = [*(nest.extents[loop] for loop in self.steps), self._extent(schedule.depth)]
        self.rows = self._extent(schedule.rows)
        self.row_runs = row_runs(self.rows, schedule)
        lanes, vectors = (1, schedule.breadth) if self.is_along else (schedule.lanes, schedule.vectors)
        self.column_runs = column_runs(self._extent(self.columns), lanes, vectors, masks=schedule.masks)
        self.terms = dims.product(nest.extents[parallel:])
        self.row_block, self.column_block = schedule.blocks(self.rows, self._extent(self.columns), self.terms)
        self.prefetcher = Prefetcher(
            builder, nest, schedule, self.row_runs[-1].stop if self.row_runs else 0, self.stops
        )

    def _extent(self, loops: Sequence[int]) -> Dim:
        return dims.product(self.nest.extents[loop] for loop in loops)

    def _split(self, loops: Sequence[int], position: Dim) -> dict[str, Dim]:
        """The counters of merged loops."""
        return self._name(loops, unflatten(position, [self.nest.extents[loop] for loop in loops]))

    def _name(self, loops: Sequence[int], index: Sequence[Dim]) -> dict[str, Dim]:
        return {self.nest.loops[loop]: position for loop, position in zip(loops, index)}

    def _vectors(self, loops: Sequence[int], tile: TileAt) -> list[Point]:
        first = tile.run.position(tile.number)
        parts = zip(tile.starts, tile.run.parts)
        return [Point(self._split(loops, first + at + lane_symbol(width)), width, tile.run.last) for at, width in parts]

    # The loops around the tiles

    def emit(self) -> None:
        schedule, builder = self.schedule, self.builder
        if not self.row_runs or not self.column_runs:
            return
        axes = [(self.row_runs, self.row_block), (self.column_runs, self.column_block)]
        blocks = [ceil_div(runs[-1].stop, size) if size else 1 for runs, size in axes]
        stops = [*(self.nest.extents[loop] for loop in self.outer), *blocks]
        may_stray = self.body.may_stray or (self.epilogue is not None and self.epilogue.may_stray)
        results = dims.product(self.nest.extents[: len(self.nest.loops) - self.nest.reductions])
        with builder.barrier():
            for _ in builder.unless_empty(results if may_stray else 1):
                for *outer, row_block, column_block in builder.loops(stops, parallel=schedule.parallel):
                    self._block(self._name(self.outer, outer), row_block, column_block)

    def _block(self, at: dict[str, Dim], row_block: Dim, column_block: Dim) -> None:
        rows = self.row_runs, self.row_block, row_block
        columns = self.column_runs, self.column_block, column_block
        for sweep in self._sweeps():
            if self.schedule.rows_first:
                for row in self._tiles_along(*rows):
                    for column in self._tiles_along(*columns):
                        self._tile(at, row, column, sweep)
            else:
                for column in self._tiles_along(*columns):
                    for row in self._tiles_along(*rows):
                        self._tile(at, row, column, sweep)

    def _tiles_along(self, runs: Sequence[Run], size: Dim, block: Dim) -> Iterator[TileAt]:
        for run in runs:
            first, stop = run.first, run.stop
            if size:
                first, stop = dims.maximum(first, block * size), dims.minimum(stop, (block + 1) * size)
            for counter in self.builder.loop(first, stop):
                number = run.first if run.stop - run.first == 1 else counter
                yield TileAt(run, number, number - block * size)

    def _sweeps(self) -> Iterator[Sweep | None]:
        schedule, builder = self.schedule, self.builder
        if not schedule.depth_block or self.start is None:
            yield None
            return
        tiles = 1 + schedule.row_block * schedule.column_block
        partial = builder.allocate([tiles, schedule.height, schedule.vectors * schedule.lanes], self.start.type)
        for row, vector in builder.loops([schedule.height, schedule.vectors]):
            builder.store(self._fresh(schedule.lanes).value, partial, [0, row, vector * schedule.lanes])
        stops = [*self.stops[:-1], ceil_div(self.stops[-1], schedule.depth_block)]
        for number in builder.loop(0, Sweep(0, stops, partial).count):
            yield Sweep(number, stops, partial)

    # One tile

    def _tile(self, at: dict[str, Dim], row: TileAt, column: TileAt, sweep: Sweep | None) -> None:
        schedule, builder = self.schedule, self.builder
        first, height = row.run.position(row.number), len(row.run.parts)
        vectors = self._vectors(self.columns, column)
        is_ragged = schedule.repeats_rows and not isinstance(self.rows, int)

        def points(number: Dim, vectors: Sequence[Point] = vectors) -> list[Point]:
            down = self._split(schedule.rows, number)
            return [vector.with_loops({**at, **down}) for vector in vectors]

        tile = [points(dims.minimum(first + i, self.rows - 1) if is_ragged and i else first + i) for i in range(height)]
        if self.epilogue is None:
            for rows in zip(*tile) if height == TRANSPOSE_HEIGHT else ():
                self.body.load_transposed(rows)
            for point in itertools.chain(*tile):
                self.body.store_results(point, {})
            return
        argument = self.epilogue.nest.body.args[0]
        count = dims.minimum(height, self.rows - first) if is_ragged else height
        if sweep is not None:
            count = dims.minimum(count, height * (sweep.number - sweep.count + 2))  # no rows before the last sweep
        if schedule.warm_epilogue:
            for number in builder.loop(0, count):
                self.epilogue.prefetch(points(first + number), schedule.rows)

        slots = [(i, start, width) for i in range(height) for start, width in zip(column.starts, column.run.parts)]
        flat = list(itertools.chain(*tile))
        slot = 1 + column.in_block * schedule.row_block + row.in_block

        def so_far(sweep: Sweep) -> list[SSAValue]:
            source = slot * dims.minimum(sweep.number, 1)
            return [builder.load(sweep.partial, [source, i, start], width) for i, start, width in slots]

        if sweep is None:
            totals = [self._fresh(width) for _, _, width in slots]
        elif schedule.sum_block:  # each sweep is a block of the sum
            totals = [Cell(builder.widen(builder.constant(0, argument.type), width)) for _, _, width in slots]
        else:
            totals = list(map(Cell, so_far(sweep)))
        for _ in builder.unless_empty(self.terms if self.body.may_stray or sweep else 1, totals):
            if self.is_along:
                self._reduce_along(totals, flat)
            else:
                self._reduce_across(totals, flat, row, column, sweep)
        if sweep is not None and schedule.sum_block:
            totals = [
                Cell(builder.lanewise("arith.addf", [a, b.value], argument.type)) for a, b in zip(so_far(sweep), totals)
            ]

        if sweep is None and (height == 1 or (schedule.unroll_epilogue and not is_ragged)):
            for point, total in zip(flat, totals):
                self.epilogue.store_results(point, {argument: total.value})
            return
        if sweep is None:
            spill, slot = builder.allocate([1, height, sum(column.run.parts)], argument.type, on_stack=True), 0
        else:
            spill = sweep.partial
        for (i, start, _), total in zip(slots, totals):
            builder.store(total.value, spill, [slot, i, start])
        column = column.joined() if schedule.wide_epilogue else column
        for number in builder.loop(0, count):
            for start, point in zip(column.starts, points(first + number, self._vectors(self.columns, column))):
                self.epilogue.store_results(point, {argument: builder.load(spill, [slot, number, start], point.width)})

    def _fresh(self, width: int) -> Cell:
        assert self.start is not None
        return Cell(self.builder.widen(self.start, width))

    def _step(self, total: Cell, point: Point) -> None:
        (value,) = self.body.evaluate(point, {self.nest.body.args[-1]: total.value})
        total.value = self.builder.widen(value, point.width)

    def _step_inside(self, total: Cell, point: Point) -> None:
        """The lanes past the end of the reduction keep their totals."""
        before = total.value
        self._step(total, point)
        if point.last is not None:
            operands = [lanes_inside(self.builder, point), total.value, before]
            total.value = self.builder.lanewise("arith.select", operands, element_of(before))

    def _combiner(self) -> Operation:
        op = yielded(self.nest.body)[0].owner
        assert isinstance(op, Operation)
        return op

    def _reduce_across(
        self, totals: Sequence[Cell], points: Sequence[Point], row: TileAt, column: TileAt, sweep: Sweep | None
    ) -> None:
        schedule, extents = self.schedule, self.nest.extents
        if sweep is None:
            origin: list[Dim] = [0] * len(self.stops)
            stops = self.stops
        else:
            *origin, part = unflatten(sweep.number, sweep.stops)
            origin.append(part * schedule.depth_block)
            stops = [*[1] * len(self.steps), dims.minimum(schedule.depth_block, self.stops[-1] - origin[-1])]
        taps = list(itertools.product(*map(range, dims.static(extents[loop] for loop in schedule.unrolled))))
        is_rare = any(is_rare_tile(tile.run.stop - tile.run.first, tile.run.stop) for tile in (row, column))
        unroll = schedule.depth_unroll if stops[-1] % schedule.depth_unroll == 0 and not is_rare else 1
        is_streaming = schedule.streams > 1 and len(row.run.parts) == 1
        unroll = schedule.streams if is_streaming else unroll
        groups = stops[-1] // unroll
        block, terms = schedule.sum_block, unroll * len(taps)
        for *counters, group in summing_loops(self.builder, [*stops[:-1], groups], totals, block, terms):
            *outer, first = (a + b for a, b in zip(origin, [*counters, 0]))
            if schedule.prefetch and not is_streaming:
                self.prefetcher.fetch(
                    points[0], row, column, sweep, flatten([*counters, group * unroll], stops), unroll
                )
            for step in range(unroll):
                depth = first + (step * groups + group if is_streaming else group * unroll + step)
                at = {**self._name(self.steps, outer), **self._split(schedule.depth, depth)}
                for total, point in zip(totals, points):
                    for tap in taps:
                        here = point.with_loops({**at, **self._name(schedule.unrolled, tap)})
                        (self._step_pairs if schedule.paired else self._step)(total, here)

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

    def _reduce_along(self, totals: Sequence[Cell], points: Sequence[Point]) -> None:
        """Each vector has totals of its own, which hides the latency of adding and keeps long sums accurate."""
        schedule, builder = self.schedule, self.builder
        runs = column_runs(self._extent(schedule.columns), schedule.lanes, schedule.vectors, masks=schedule.masks)
        slots = dict.fromkeys(slot for run in runs for slot in enumerate(run.parts))
        partials = [{slot: self._fresh(slot[1]) for slot in slots} for _ in points]
        cells, block = [cell for line in partials for cell in line.values()], schedule.sum_block
        for counters in summing_loops(builder, self.stops[:-1], cells, block, runs[-1].stop if runs else 0):
            for run in runs:
                used = [line[slot] for line in partials for slot in enumerate(run.parts)]
                for (step,) in summing_loops(builder, [run.stop - run.first], used, block):
                    for point, line in zip(points, partials):
                        for i, vector in enumerate(self._vectors(schedule.columns, TileAt(run, run.first + step, 0))):
                            here = vector.with_loops({**point.at, **self._name(self.steps, counters)})
                            self._step_inside(line[i, vector.width], here)
        name = ADDING.get(self._combiner().name, self._combiner().name)

        def join(values: Sequence[SSAValue]) -> SSAValue:
            return reduce(lambda a, b: builder.lanewise(name, [a, b], element_of(a)), values)

        for total, line in zip(totals, partials if slots else ()):
            values = [cell.value for cell in line.values()]
            by_width = [
                [value for value in values if width_of(value) == width] for width in sorted({w for _, w in slots})
            ]
            total.value = join([reduce_lanes(builder, name, join(same)) for same in by_width])
