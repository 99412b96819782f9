"""When a matrix engine computes a product, and the schedule that it then has.

A tile is two by two of the engine's squares, so that each square of an operand serves two products. A block of packed
rows stays in L2 while the panels pass.
"""

from collections.abc import Sequence
from dataclasses import replace

from nnopt.core.machine import Machine
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.ways import ENGINE_SIDE, ENGINE_TILE
from nnopt.schedule.loops import LONG_CHAIN, PARALLEL_CYCLES, TASK_CYCLES, Loops, even_block, typical
from nnopt.schedule.products import FEWEST_ROW_TILES
from nnopt.schedule.schedule import BY_ROWS, BY_WIDE_ROWS, Schedule

FEWEST_USED = ENGINE_SIDE // 2
"""A product fills at least this many of a square's rows, columns and words, or vectors waste less than the engine."""
STEP_CYCLES = 4
"""A tile takes this long for each word of its sum, since the engine adds one word to a square in a cycle."""
TILE_OVERHEAD_CYCLES = 200
"""It takes this long to drain a tile and to store its results."""
TASK_LENGTH = 4 * TASK_CYCLES
"""A task acquires the engine, so it is longer than others. It stays short enough to steal from a slowed core."""


def fills_engine(rows: Dim, columns: Dim, words: Dim) -> bool:
    return min(typical(rows), typical(columns), typical(words)) >= FEWEST_USED


def schedule_matrices(loops: Loops, machine: Machine, rows: Sequence[int], columns: Sequence[int]) -> Schedule:
    steps = loops.size(loops.reduction_loops)
    down, across = (ceil_div(loops.size(some), ENGINE_TILE) for some in (rows, columns))
    cycles = steps * STEP_CYCLES + TILE_OVERHEAD_CYCLES
    tiles = ceil_div(loops.size(loops.parallel_loops), ENGINE_TILE * ENGINE_TILE)
    threads = loops.threads if tiles * cycles >= PARALLEL_CYCLES else 1
    strip_bytes, per_task = steps * ENGINE_TILE * loops.itemsize, ceil_div(TASK_LENGTH, cycles)

    row_block = max(machine.l2_bytes // 2 // strip_bytes, 1)
    weights_stay = across * strip_bytes <= machine.l2_bytes // 2 and down >= FEWEST_ROW_TILES * threads
    if weights_stay:  # The rows then pass instead, and the result is written in its own order.
        row_block = min(row_block, ceil_div(per_task, across))
    if loops.is_static(rows):
        row_block = even_block(down, row_block)
    return replace(
        matrix_tile(loops, rows, columns),
        prefetch=row_block > 1 and not weights_stay,
        row_block=row_block,
        column_block=even_block(across, ceil_div(per_task, row_block)) if threads > 1 else 0,
        parallel=threads > 1,
    )


def matrix_tile(loops: Loops, rows: Sequence[int], columns: Sequence[int]) -> Schedule:
    """Schedules the engine's tile and its reduction, and leaves the blocks to the caller."""
    is_wide = loops.epilogue_cost >= LONG_CHAIN and loops.has_dense_epilogue(columns)
    return Schedule(
        tuple(columns),
        lanes=ENGINE_SIDE,
        vectors=ENGINE_TILE // ENGINE_SIDE,
        rows=tuple(rows),
        height=ENGINE_TILE,
        repeats_rows=not loops.is_static(rows),
        on_engine=True,
        depth=(loops.reduction_loops[-1],),
        epilogue=BY_WIDE_ROWS if is_wide else BY_ROWS,
        rows_first=False,
    )
