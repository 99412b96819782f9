"""Plans and schedules for products with narrow weights."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnopt.core.machine import Machine, cheapest
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.ways import Way
from nnopt.schedule.alternatives import Alternative, possible
from nnopt.schedule.loops import PARALLEL_CYCLES, Loops, typical
from nnopt.schedule.schedule import Schedule

FEWEST_NARROW_ROWS = 64
"""A matrix with fewer rows than this would leave the streams of its packed form mostly empty."""
FEWEST_NARROW_WEIGHTS = 1 << 15
"""A matrix with fewer elements than this stays in a cache in any form, and is quickest in float32."""
NARROW_STREAMS = 4
"""Neighbouring vectors of columns lie in this many distant parts of memory, which one row then reads side by side."""
FEWEST_FOR_PANELS = 5
"""From this many rows on it is quicker to decode a panel once, and fewer rows each decode for themselves."""
FEWEST_FOR_INTEGER_TILES = 4
"""From this many rows on, the rows of a tile share the unpacking of each vector of codes."""
REGISTERS_PER_INTEGER_ROW = 4
"""A row of such a tile needs this many registers, for its integer and its float total and its operands."""
TASK_BYTES = 24 * 1024
"""For few rows, a task streams about this many bytes of codes, which repays claiming it."""
TASKS_PER_THREAD = 6
"""Each thread gets at least this many tasks, to even the threads out."""
WEIGHTS_PER_CYCLE = 8
"""One row is taken to go through this many weights in a cycle, which says when a product is worth several threads."""

ROW_BY_ROW, INTEGER_TILES, DECODED_PANELS = "row_by_row", "integer_tiles", "decoded_panels"


@dataclass(frozen=True)
class NarrowPlan:
    method: str
    task: int
    """One task takes this many columns."""
    parallel: bool


def plan_narrow(
    rows: Dim, columns: int, depth: int, bits: int, machine: Machine, *, in_integers: bool
) -> list[Alternative[NarrowPlan]]:
    """Each task is a whole number of tiles, and divides the columns if it can."""
    tile = machine.lanes() * NARROW_STREAMS
    tiles = ceil_div(columns, tile)
    parallel = machine.threads > 1 and typical(rows) * columns * depth >= PARALLEL_CYCLES * WEIGHTS_PER_CYCLE

    def plan(method: str, most_columns: int) -> NarrowPlan:
        most = min(most_columns, columns // (TASKS_PER_THREAD * machine.threads)) // tile
        count = next(n for n in range(min(max(most, 1), tiles), 0, -1) if tiles % n == 0)
        return NarrowPlan(method, count * tile, parallel)

    few = plan(ROW_BY_ROW, TASK_BYTES * 8 // (depth * bits))
    many = plan(INTEGER_TILES if in_integers else DECODED_PANELS, machine.l2_bytes // 2 // (depth * 4))
    fewest = FEWEST_FOR_INTEGER_TILES if in_integers else FEWEST_FOR_PANELS
    return possible([Alternative(few, fewest - rows), Alternative(many)])


def way_for_codes(machine: Machine) -> Way:
    """Small codes fit a byte of either signedness, so any way serves that takes signed bytes as its right terms."""
    return cheapest(way for way in machine.word_ways if way.terms == 4)


def row_by_row(rows: Sequence[int], columns: Sequence[int], loops: Loops, machine: Machine) -> Schedule:
    """A tile's codes come from memory for the first row, and from L1 for the others."""
    return Schedule(tuple(columns), machine.lanes(), NARROW_STREAMS, rows=tuple(rows), rows_first=False)


def integer_tiles(rows: Sequence[int], columns: Sequence[int], loops: Loops, machine: Machine) -> Schedule:
    """The codes of a task stay in a cache, while each tile of rows passes all their vectors."""
    height = machine.registers // REGISTERS_PER_INTEGER_ROW
    is_open = not loops.is_static(rows)
    return Schedule(tuple(columns), machine.lanes(), 1, rows=tuple(rows), height=height, repeats_rows=is_open)
