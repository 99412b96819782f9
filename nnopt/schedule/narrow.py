"""Schedules for products with narrow weights."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.target import Target
from nnopt.schedule.loops import PARALLEL_CYCLES, Loops, Schedule, typical
from nnopt.schedule.products import REGISTERS_PER_VECTOR, lanes_of

FEWEST_NARROW_ROWS, FEWEST_NARROW_WEIGHTS = 64, 1 << 15
"""A smaller matrix stays in a cache in any form, and is quickest in float32."""
NARROW_STREAMS = 4
"""Neighbouring vectors of columns lie in so many distant parts of memory, which one row then reads side by side."""
FEWEST_FOR_PANELS = 5
"""From so many rows on it is quicker to decode a panel once, and fewer rows each decode for themselves."""
INTEGER_HEIGHT = 4
"""So many rows share the unpacking of a vector of codes. With more, their totals would not fit the registers."""
TASK_BYTES = 24 * 1024
"""For few rows, a task streams about so many bytes of codes."""
TASKS_PER_THREAD = 6
"""For many rows there are at least so many tasks, to even the threads out."""
WEIGHTS_PER_CYCLE = 8
"""How fast one row goes through them."""


@dataclass(frozen=True)
class NarrowTasks:
    streamed: int
    """The columns of one task, if there are few rows."""
    reused: int
    """The same for many."""
    panel: int
    """The columns of a register tile on decoded weights."""
    parallel: bool


def narrow_tasks(rows: Dim, columns: int, depth: int, bits: int, target: Target) -> NarrowTasks:
    """Each task is a whole number of tiles, and divides the columns if it can."""
    lanes = lanes_of(4, target)
    tile = lanes * NARROW_STREAMS
    tiles = ceil_div(columns, tile)

    def task(most: int) -> int:
        return tile * next(n for n in range(min(max(most // tile, 1), tiles), 0, -1) if tiles % n == 0)

    even = columns // (TASKS_PER_THREAD * target.threads)
    streamed = task(min(TASK_BYTES * 8 // (depth * bits), even))
    reused = task(min(target.l2_bytes // 2 // (depth * 4), even))
    parallel = target.threads > 1 and typical(rows) * columns * depth >= PARALLEL_CYCLES * WEIGHTS_PER_CYCLE
    return NarrowTasks(streamed, reused, lanes * (target.registers // REGISTERS_PER_VECTOR), parallel)


def row_by_row(rows: Sequence[int], columns: Sequence[int], loops: Loops, target: Target) -> Schedule:
    """A tile's codes come from memory for the first row, and from L1 for the others."""
    return Schedule(tuple(columns), lanes_of(4, target), NARROW_STREAMS, rows=tuple(rows), rows_first=False)


def integer_tiles(rows: Sequence[int], columns: Sequence[int], loops: Loops, target: Target) -> Schedule:
    """The codes of a task stay in a cache, while each tile of rows passes all their vectors."""
    height = INTEGER_HEIGHT * target.registers // 16
    return Schedule(
        tuple(columns), lanes_of(4, target), 1, rows=tuple(rows), height=height, repeats_rows=not loops.is_static(rows)
    )
