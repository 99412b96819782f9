"""The schedule of a product whose right factor is packed in panels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nnopt.core.machine import Machine
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.ways import Way
from nnopt.schedule.loops import LONG_CHAIN, PARALLEL_CYCLES, TASK_CYCLES, Loops, even_block, typical
from nnopt.schedule.schedule import BY_ROWS, BY_WIDE_ROWS, IN_REGISTERS, Schedule
from nnopt.schedule.tiles import tallest

# The tile
MOST_REPEATED = 0.021
"""Up to this share of the rows, one in 48, is computed twice to give all tiles one height and so one piece of code."""
TILE_OVERHEAD_CYCLES = 30
"""It takes this long to start a tile and to store it."""
UNROLLED_WORK = 500_000
"""Unrolling saves about a twentieth of the time, so n steps are worth compiling from n^3 times this many products."""
UNROLLINGS = (4, 5, 3, 2)
"""These numbers of steps are tried in turn, and the first that divides the reduction is taken."""
SHORT_REDUCTION = 64
"""Up to this many steps, a tile spends enough of its time outside the reduction for a division or a spill to show."""
LONGEST_EPILOGUE_IN_REGISTERS = 6
"""After a short reduction, an epilogue of up to this cost is written out for each total."""
WORK_FOR_EPILOGUE_IN_REGISTERS = 8 * UNROLLED_WORK
"""That much code is worth compiling only for a nest with this many products."""
RARE_SHARE = 1 / 4
"""A shape that less than this share of the tiles have is not worth unrolling."""

# The blocks
FEWEST_ROW_TILES = 8
"""The result is written row after row only if each thread gets at least this many tiles of rows."""
FEWEST_BLOCK_TILES = 10
"""A panel is fetched once for each block, so a block has this many tiles even if their rows do not fit in L2."""
FEWEST_SWEPT_TILES = 4
"""Sweeps pay only if at least this many tiles share each part of a panel."""
SWEPT_PANELS = 4
"""A block that sweeps is at most this many panels wide, which keeps its unfinished totals in L2."""
OPEN_SHARING = 4
"""With open rows, this many tiles share the prefetch of a panel. A number that varied would cost registers."""


@dataclass(frozen=True)
class Tiling:
    """It holds what an algorithm has settled about a product's nest before that is scheduled."""

    rows: Sequence[int]
    columns: Sequence[int]
    panel: int
    lanes: int
    way: Way | None = None
    """None stands for the machine's plain way."""
    streamed: bool = False
    """The right factor comes from memory, as weights do, and not from a cache."""


def schedule_inner_product(loops: Loops, machine: Machine, tiling: Tiling, repeats: int) -> Schedule:
    """Schedules a part of a larger product, which is already cut to fit the cache and is run `repeats` times."""
    tile = _tile(loops, machine, tiling, repeats)
    return replace(tile, rows_first=False, prefetch=tiling.streamed and loops.size(tile.rows) > tile.height)


def schedule_product(loops: Loops, machine: Machine, tiling: Tiling) -> Schedule:
    tile = _tile(loops, machine, tiling, 1)
    grid = _Grid.of(loops, machine, tiling, tile)
    rows = loops.size(tile.rows)
    is_even = ceil_div(rows, grid.down) * grid.down <= (1 + MOST_REPEATED) * rows
    tile = replace(tile, repeats_rows=tile.repeats_rows or is_even, parallel=grid.threads > 1)
    is_tall = grid.down * grid.outer >= FEWEST_ROW_TILES * grid.threads and grid.down >= FEWEST_ROW_TILES
    if is_tall and grid.across * grid.panel_bytes <= machine.l2_bytes // 2:
        return _row_after_row(tile, grid)
    return _panel_after_panel(loops, machine, tiling, tile, grid)


def _tile(loops: Loops, machine: Machine, tiling: Tiling, repeats: int) -> Schedule:
    """Schedules the register tile and its reduction, and leaves the blocks to the caller."""
    rows, reduction, vectors = tiling.rows, loops.reduction_loops, tiling.panel // tiling.lanes
    if not loops.is_static(rows) and len(loops.merged(rows)) < len(rows) and loops.size(reduction) < SHORT_REDUCTION:
        rows = rows[-1:]  # Merging them would cost a division for each short row.
    depth = loops.merged(reduction)
    work, steps = loops.size(range(len(loops.extents))) * repeats, loops.size(depth)
    return Schedule(
        tuple(tiling.columns),
        tiling.lanes,
        vectors,
        masks=loops.wants_masks(tiling.columns, machine),
        rows=tuple(rows),
        height=tallest(vectors, machine, tiling.way) if rows else 1,
        repeats_rows=not loops.is_static(rows),
        depth=depth,
        depth_unroll=_unrolling(steps, work, machine, tiling.way or machine.plain_way),
        epilogue=_epilogue(loops, tiling.columns, steps, work),
    )


def _unrolling(steps: int, work: int, machine: Machine, way: Way) -> int:
    if way.instructions > 1 or way.terms > 1:  # Such a step is long already.
        return 1
    for count in UNROLLINGS:
        is_worth_compiling = count == steps or work >= UNROLLED_WORK * count**3
        if count <= machine.longest_unrolling and steps % count == 0 and is_worth_compiling:
            return count
    return 1


def _epilogue(loops: Loops, columns: Sequence[int], steps: int, work: int) -> str:
    is_frequent = steps <= SHORT_REDUCTION and work >= WORK_FOR_EPILOGUE_IN_REGISTERS
    if loops.epilogue_cost <= (LONGEST_EPILOGUE_IN_REGISTERS if is_frequent else 1):
        return IN_REGISTERS
    return BY_WIDE_ROWS if loops.epilogue_cost >= LONG_CHAIN and loops.has_dense_epilogue(columns) else BY_ROWS


@dataclass(frozen=True)
class _Grid:
    """It counts the tiles of a product at typical sizes."""

    down: int
    across: int
    outer: int
    """The parallel loops that are neither rows nor columns have this many steps."""
    panel_bytes: int
    threads: int
    """This many threads are to share the product, which is 1 if it is too little work."""
    per_task: int
    """This many tiles are worth a task."""

    @staticmethod
    def of(loops: Loops, machine: Machine, tiling: Tiling, tile: Schedule) -> "_Grid":
        rows, steps = loops.size(tile.rows), loops.size(loops.reduction_loops)
        down, across = ceil_div(rows, tile.height), ceil_div(loops.size(tile.columns), tiling.panel)
        outer = loops.size([loop for loop in loops.parallel_loops if loop not in (*tile.rows, *tile.columns)])
        panel_bytes = steps * tiling.panel * loops.itemsize
        totals = max(min(tile.height, rows) * tile.vectors, machine.totals_in_flight)
        cycles = steps * (totals // machine.multipliers) + TILE_OVERHEAD_CYCLES
        if tiling.streamed:
            cycles = max(cycles, panel_bytes // machine.l3_bytes_per_cycle // down)
        threads = loops.threads if outer * down * across * cycles >= PARALLEL_CYCLES else 1
        return _Grid(down, across, outer, panel_bytes, threads, ceil_div(TASK_CYCLES, cycles))


def _row_after_row(tile: Schedule, grid: _Grid) -> Schedule:
    """The whole right factor stays in L2, so the left one is read and the result written in their own order."""
    if grid.threads == 1:
        return tile
    return replace(tile, row_block=even_block(grid.down, ceil_div(grid.per_task, grid.across)))


def _panel_after_panel(loops: Loops, machine: Machine, tiling: Tiling, tile: Schedule, grid: _Grid) -> Schedule:
    """A block of rows stays in one half of L2 while the panels pass through the other, each once.

    A panel that would take three quarters of L2 passes in sweeps of a quarter each.
    """
    reduction, rows = loops.reduction_loops, loops.size(tile.rows)
    steps, has_fixed_depth = loops.size(reduction), loops.is_static(reduction)
    sweeps = 1
    if has_fixed_depth and grid.panel_bytes > machine.l2_bytes * 3 // 4:
        sweeps = ceil_div(grid.panel_bytes, machine.l2_bytes // 4)

    fitting = max(machine.l2_bytes // 2 * sweeps // (tile.height * steps * loops.itemsize), FEWEST_BLOCK_TILES)
    threads_share_rows = grid.outer == 1 and (grid.down > fitting or grid.across < 2 * grid.threads)
    row_block = fitting
    if loops.is_static(tile.rows):
        row_block = even_block(grid.down, fitting, grid.threads if threads_share_rows else 1)

    result_bytes = rows * grid.across * tiling.panel * loops.itemsize
    schedule = replace(
        tile,
        rows_first=False,
        row_block=row_block,
        column_block=ceil_div(grid.per_task, row_block) if grid.threads > 1 else 0,
        prefetch=tiling.streamed and has_fixed_depth and grid.down > 1,
        warm_epilogue=grid.down > 1 and result_bytes > machine.l1_bytes,
    )
    if sweeps > 1 and grid.down >= FEWEST_SWEPT_TILES:
        column_block = even_block(grid.across, SWEPT_PANELS, grid.threads)
        part = even_block(loops.size(tile.depth), steps // sweeps)
        return replace(schedule, column_block=column_block, depth_block=part, warm_epilogue=False)

    may_be_one_row = dims.bounds(loops.extent(tile.rows))[0] <= 1 and len(reduction) == 1
    waits_on_memory = tiling.streamed and may_be_one_row and grid.across * grid.panel_bytes > machine.l2_bytes
    if waits_on_memory and has_fixed_depth and steps % machine.memory_streams == 0:
        return replace(schedule, streams=machine.memory_streams)
    return schedule


def is_rare_tile(count: Dim, among: Dim) -> bool:
    return typical(count) < RARE_SHARE * typical(among)


def tiles_sharing_a_fetch(tiles: Dim, row_block: int, width: int) -> int:
    """Counts the tiles of a column that each fetch a part of the next panel, which has `width` elements in a step."""
    return min(row_block or tiles, tiles, width) if isinstance(tiles, int) else OPEN_SHARING
