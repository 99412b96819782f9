"""The tiles of a product that a matrix engine computes.

The nest is that of any product of words, and means what its body says. Where both factors are packed as the engine
reads them, 16 steps of a whole tile are one op. The totals then go to the stack, from where the epilogue takes them.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Attribute

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import unflatten
from nnopt.core.ways import ENGINE_SIDE, ENGINE_TILE, WAYS
from nnopt.lowering.emit.layouts import Layout
from nnopt.lowering.linalg_to_affine.grid import Grid, Tile
from nnopt.lowering.linalg_to_affine.lanes import Point
from nnopt.lowering.linalg_to_affine.nests import Evaluator, Reference
from nnopt.lowering.linalg_to_affine.sums import StoredTotals, summing_loops
from nnopt.lowering.linalg_to_affine.tiles import Reducer, Spill, outer_step
from nnopt.lowering.linalg_to_affine.totals import OuterStep
from nnopt.schedule.schedule import Schedule


def suits_engine(schedule: Schedule, body: Evaluator) -> bool:
    """Says whether the nest multiplies by a way of an engine, and its factors lie just as the engine reads them."""
    grid = Grid(body.nest, schedule)
    step = outer_step(grid, body)
    if step is None or not WAYS[step.way.data].on_engine or grid.steps[-1] % ENGINE_SIDE != 0:
        return False
    # Each tile must start where a packed one does. Open sizes would end in single rows and single columns.
    has_whole_rows = isinstance(grid.rows, int) or schedule.repeats_rows
    if not has_whole_rows or not isinstance(grid.extent(schedule.columns), int):
        return False

    # The factors are located at any word, row and column of any tile, which must then be their last two indices.
    word = dims.local("word", 0, ENGINE_SIDE - 1)
    row, column = dims.local("row", 0, ENGINE_TILE - 1), dims.local("column", 0, ENGINE_TILE - 1)

    def any_start(name: str, loops: Sequence[int], size: int) -> Dim:
        return 0 if dims.is_at_least(size, grid.extent(loops)) else dims.local(name, 0) * size

    depth = any_start("step", schedule.depth, ENGINE_SIDE) + word
    at: dict[str, Dim] = {loop: dims.local(f"any_{number}", 0) for number, loop in enumerate(grid.nest.loops)}
    at |= grid.split(schedule.rows, any_start("down", schedule.rows, ENGINE_TILE) + row)
    at |= grid.split(schedule.columns, any_start("across", schedule.columns, ENGINE_TILE) + column)
    at |= grid.split(schedule.depth, depth)
    left, right = _factors(step, body, Point(at, 1))

    def is_matrix(factor: Reference | None, last: Sequence[Dim], shape: Sequence[Dim]) -> bool:
        if factor is None or factor.box.layout != Layout.dense(factor.box.layout.shape):
            return False
        is_fixed = dims.symbols_of(*factor.position[:-2]).isdisjoint(dims.symbols_of(word, row, column))
        return is_fixed and (factor.position[-2:], factor.box.layout.shape[-2:]) == (last, shape)

    is_left_packed = is_matrix(left, (row, word), (ENGINE_TILE, ENGINE_SIDE))
    return is_left_packed and is_matrix(right, (depth, column), (grid.steps[-1], ENGINE_TILE))


def _factors(step: OuterStep, body: Evaluator, point: Point) -> tuple[Reference | None, Reference | None]:
    return body.place_of(step.row_factor, point), body.place_of(step.column_factor, point)


class MatrixReducer(Reducer):
    """It writes the tiles of a nest that suits the engine, which its caller has acquired."""

    def compute(self, tile: Tile) -> None:
        builder, grid = self.builder, self.grid
        self.warm_up(tile)
        length = ENGINE_TILE * ENGINE_TILE
        totals = StoredTotals(builder.allocate([length], self.reduction.start.type, on_stack=True), length, ENGINE_SIDE)
        stops = [*grid.steps[:-1], grid.steps[-1] // ENGINE_SIDE]
        steps, block = dims.product(stops), self.reduction.sum_block
        # A long sum is drained after each of its parts, which have `size` steps of the engine each.
        size: Dim
        if block > 0 and not dims.is_at_least(2 * block, steps * ENGINE_SIDE):
            size = dims.ceil_div(block, ENGINE_SIDE)
            parts = dims.ceil_div(steps, size)
        else:
            size, parts, block = steps, 1, 0
        for (part,) in summing_loops(builder, [parts], totals, block, size * ENGINE_SIDE):
            for number in builder.loop(0, dims.minimum(size, steps - part * size)):
                self._multiply(tile, part * size + number, stops)
            builder.op("nn.matrix.drain", [totals.memref, builder.index(0)], [], self._properties(tile))
        self.finish_by_rows(tile, Spill(builder, totals.memref, 0, ENGINE_TILE))

    def _multiply(self, tile: Tile, step: Dim, stops: Sequence[Dim]) -> None:
        assert self.outer_step is not None
        grid, schedule = self.grid, self.schedule
        *outer, part = unflatten(step, stops)
        first_column = tile.column.stretch.position(tile.column.number)
        at = grid.named(grid.outer, tile.outer) | grid.split(schedule.rows, tile.first_row)
        corner = Point(at | grid.split(schedule.columns, first_column), 1)
        if schedule.prefetch:
            self.prefetcher.fetch(corner, tile.row, tile.column, None, step * ENGINE_SIDE, ENGINE_SIDE)
        point = corner.with_loops(grid.named(grid.stepped, outer) | grid.split(schedule.depth, part * ENGINE_SIDE))
        left, right = _factors(self.outer_step, self.body, point)
        assert left is not None and right is not None
        operands = [left.box.memref, right.box.memref, *map(self.builder.index, (*left.position, *right.position))]
        self.builder.op("nn.matrix.product", operands, [], self._properties(tile))

    def _properties(self, tile: Tile) -> dict[str, Attribute]:
        """A small tile leaves out the squares of totals that it does not reach."""
        assert self.outer_step is not None
        sizes = {"rows": tile.height, "columns": sum(tile.column.stretch.parts)}
        whole = {name: IntegerAttr(dims.round_up(size, ENGINE_SIDE), i64) for name, size in sizes.items()}
        return {"way": self.outer_step.way, **whole}
