"""The loops around the register tiles of one nest: blocks, sweeps, and the tiles of a block.

One generator serves products, windows, reductions and elementwise work alike. The schedule merges some of the nest's
loops into *rows* and some into *columns*, which run along the vectors. A *tile* is a few rows by a few vectors. Tiles
are gathered in *blocks*, which stay in a cache and are the tasks of threads. From the outside in, the loops are the
other parallel loops, the blocks, the tiles of a block, and the reduction. An axis that is no whole number of tiles is
several *stretches*, each with code of its own.
"""

from collections.abc import Iterator, Sequence

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.lowering.emit.branches import if_positive
from nnopt.lowering.emit.builder import Builder
from nnopt.lowering.linalg_to_affine.grid import Grid, Tile
from nnopt.lowering.linalg_to_affine.matrices import MatrixReducer
from nnopt.lowering.linalg_to_affine.nests import Evaluator
from nnopt.lowering.linalg_to_affine.stretches import Stretch, Sweep, TileAt
from nnopt.lowering.linalg_to_affine.sums import StoredTotals, summing_loops
from nnopt.lowering.linalg_to_affine.tiles import Reducer, Reduction, Spill, map_tile
from nnopt.schedule.schedule import Schedule


def emit_nest(builder: Builder, schedule: Schedule, body: Evaluator, reduction: Reduction | None = None) -> None:
    grid = Grid(body.nest, schedule)
    if not grid.row_stretches or not grid.column_stretches:
        return
    kind = MatrixReducer if schedule.on_engine else Reducer
    reducer = None if reduction is None else kind(builder, grid, body, reduction)
    uses_engine = isinstance(reducer, MatrixReducer)
    # A check or a load that has moved out of its loop must not run in a nest that turns out to have no points.
    may_stray = body.may_stray or (reduction is not None and reduction.epilogue.may_stray)
    with builder.barrier():
        for _ in if_positive(builder, grid.results if may_stray else 1):
            for position in builder.loops(grid.tasks, parallel=schedule.parallel):
                if reducer is not None and schedule.depth_block:
                    _sweep(reducer, position)
                    continue
                if uses_engine:
                    builder.op("nn.matrix.acquire")
                for tile in _tiles(builder, grid, position):
                    if reducer is None:
                        map_tile(body, tile)
                    else:
                        reducer.compute(tile)
                if uses_engine:
                    builder.op("nn.matrix.release")


def _tiles(builder: Builder, grid: Grid, task: Sequence[Dim]) -> Iterator[Tile]:
    """Writes the loops over the tiles of the block that has this position among the grid's tasks."""
    *outer, down, across = task
    rows, columns = (grid.row_stretches, grid.row_block, down), (grid.column_stretches, grid.column_block, across)
    if grid.schedule.rows_first:
        for row in _tiles_along(builder, *rows):
            for column in _tiles_along(builder, *columns):
                yield Tile(grid, outer, row, column)
    else:
        for column in _tiles_along(builder, *columns):
            for row in _tiles_along(builder, *rows):
                yield Tile(grid, outer, row, column)


def _tiles_along(builder: Builder, stretches: Sequence[Stretch], size: Dim, block: Dim) -> Iterator[TileAt]:
    for stretch in stretches:
        first, stop = stretch.first, stretch.stop
        if size:
            first, stop = dims.maximum(first, block * size), dims.minimum(stop, (block + 1) * size)
        for counter in builder.loop(first, stop):
            number = stretch.first if stretch.stop - stretch.first == 1 else counter
            yield TileAt(stretch, number, number - block * size)


def _sweep(reducer: Reducer, task: Sequence[Dim]) -> None:
    """Every tile takes one part of the reduction before any takes the next, so their totals lie in memory."""
    builder, grid, schedule = reducer.builder, reducer.grid, reducer.grid.schedule
    width = schedule.lanes * schedule.vectors
    per_tile = schedule.height * width
    length = schedule.row_block * schedule.column_block * per_tile
    totals = StoredTotals(builder.allocate([length], reducer.reduction.start.type), length, schedule.lanes)

    def place_of(tile: Tile) -> Spill:
        number = tile.column.in_block * schedule.row_block + tile.row.in_block
        return Spill(builder, totals.memref, number * per_tile, width)

    for tile in _tiles(builder, grid, task):
        place_of(tile).fill(tile, reducer.reduction.start)
    stops = [*grid.steps[:-1], ceil_div(grid.steps[-1], schedule.depth_block)]
    terms = schedule.depth_block * len(grid.taps)
    for (number,) in summing_loops(builder, [dims.product(stops)], totals, reducer.reduction.sum_block, terms):
        with builder.barrier():
            for tile in _tiles(builder, grid, task):
                place = place_of(tile)
                place.store(tile, reducer.reduce(tile, place.load(tile), Sweep(number, stops)))
    for tile in _tiles(builder, grid, task):
        reducer.finish_by_rows(tile, place_of(tile))
