"""Plans and schedules for products with narrow weights."""

from dataclasses import dataclass, replace

from nnopt.core.dtypes import F32, I8, I32, U8
from nnopt.core.machine import Machine, cheapest
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.ways import ENGINE_SIDE, ENGINE_TILE, Way
from nnopt.schedule.loops import PARALLEL_CYCLES, Loops, typical
from nnopt.schedule.matrices import FEWEST_USED
from nnopt.schedule.products import Tiling, schedule_inner_product
from nnopt.schedule.schedule import IN_REGISTERS, Schedule
from nnopt.schedule.tiles import usual_panel

FEWEST_NARROW_ROWS = 64
"""A matrix with fewer rows than this would leave the streams of its packed form mostly empty."""
FEWEST_NARROW_WEIGHTS = 1 << 15
"""A matrix with fewer elements than this stays in a cache in any form, and is quickest in float32."""
NARROW_STREAMS = 4
"""Neighbouring vectors of columns lie in this many distant parts of memory, which one row then reads side by side."""
FETCHED_AHEAD = 1024
"""Each stream is fetched this many bytes ahead. The CPU's own prefetching falls behind while codes are unpacked."""
FEWEST_FOR_PANELS = 5
"""From this many rows on it is quicker to decode a panel once, and fewer rows each decode for themselves."""
FEWEST_FOR_BYTE_TILES = 2
"""From this many rows of bytes on, it is quicker for them to share the unpacking of each run of codes."""
FEWEST_FOR_ENGINE = ENGINE_TILE
"""A matrix engine is acquired anew for each run, which fewer rows than this would not repay."""
BYTE_TILE_HEIGHT = 4
"""A register tile has this many rows of bytes. A taller one is no quicker, and wastes more on a few rows."""
FLOAT_GROUP = 384
"""This many rows of floats share the decoding of a panel, which then takes about a hundredth of the time."""
TASK_BYTES = 24 * 1024
"""For few rows, a task streams about this many bytes of codes, which repays claiming it."""
STAGED_ELEMENTS = 1 << 14
"""A task rounds or copies about this many elements of the rows, which repays claiming it."""
TASKS_PER_THREAD = 6
"""Each thread gets at least this many tasks, to even the threads out."""
WEIGHTS_PER_CYCLE = 8
"""One row is taken to go through this many weights in a cycle, which says when a product is worth several threads."""


@dataclass(frozen=True)
class NarrowPlan:
    tile: int
    """This many columns are multiplied at a time, which is one vector from each stream."""
    tiles: int
    """One task takes this many of those, which divides their number."""
    group: int
    """One task takes at most this many rows."""
    fewest: int
    """From this many rows on, a group shares the decoding."""
    staged: int
    """One task prepares this many rows."""
    parallel: bool


def plan_narrow(rows: Dim, columns: int, depth: int, bits: float, machine: Machine, *, in_bytes: bool) -> NarrowPlan:
    """Plans the product of `rows` rows with a matrix that has `depth` weights of `bits` bits for each column."""
    tile = machine.lanes() * NARROW_STREAMS
    tiles = ceil_div(columns, tile)
    columns_per_task = min(int(TASK_BYTES * 8 / (depth * bits)), columns // (TASKS_PER_THREAD * machine.threads))
    most_tiles = max(columns_per_task // tile, 1)
    # The totals of a group of rows of bytes are added to after every run, so they may fill only half of L1.
    rows_in_l1 = machine.l1_bytes // 2 // (F32.itemsize * tile)
    return NarrowPlan(
        tile,
        tiles=max(count for count in range(1, most_tiles + 1) if tiles % count == 0),
        group=rows_in_l1 - rows_in_l1 % BYTE_TILE_HEIGHT if in_bytes else FLOAT_GROUP,
        fewest=FEWEST_FOR_BYTE_TILES if in_bytes else FEWEST_FOR_PANELS,
        staged=ceil_div(STAGED_ELEMENTS, depth),
        parallel=machine.threads > 1 and typical(rows) * columns * depth >= PARALLEL_CYCLES * WEIGHTS_PER_CYCLE,
    )


def way_for_codes(machine: Machine, terms: int = 4) -> Way:
    """Gives the cheapest way to multiply bytes whose step divides this number of terms."""
    fitting = (way for way in machine.word_ways if terms % way.terms == 0)
    return cheapest(way for way in fitting if way.types is not None and way.types[1] == I8)


def engine_for_codes(machine: Machine, run: int) -> Way | None:
    """Gives the way in which a matrix engine multiplies bytes of data by codes, if a run fills enough of its step."""
    way = machine.engine_way((I8, U8, I32))
    return way if way is not None and FEWEST_USED <= run // way.terms <= ENGINE_SIDE else None


def steps_of_a_run(way: Way, run: int) -> int:
    """A way of several instructions takes a run in one step, since it can then widen its sums once for all."""
    return run // way.terms if way.instructions == 1 else 1


def whole_tile(fetched: int, span: int, machine: Machine) -> Schedule:
    """The first loop is written out as one vector of each stream. A step reads within `span` bytes of each lane."""
    ahead = FETCHED_AHEAD + span * machine.lanes()
    return Schedule((0,), machine.lanes(), NARROW_STREAMS, fetched=fetched, ahead=ahead)


def byte_tiles(way: Way, machine: Machine) -> Schedule:
    """Schedules the rows and the columns of one run. If that is one step, a vector's codes stay in registers."""
    tile = Schedule((1,), machine.lanes(), rows=(0,), height=BYTE_TILE_HEIGHT, epilogue=IN_REGISTERS)
    if way.instructions > 1:
        return replace(tile, rows_first=False)
    vectors = min(machine.registers // 2 // BYTE_TILE_HEIGHT, NARROW_STREAMS)
    return replace(tile, vectors=vectors, depth=(2,), depth_unroll=2)


def decoded_panel(machine: Machine) -> int:
    """Gives the widest panel that divides a tile, and is no wider than the machine's usual one."""
    tile = machine.lanes() * NARROW_STREAMS
    return tile if usual_panel(machine) >= tile else tile // 2


def decoded_tiles(rows: list[int], columns: list[int], loops: Loops, machine: Machine) -> Schedule:
    tiling = Tiling(rows, columns, decoded_panel(machine), machine.lanes())
    return replace(schedule_inner_product(loops, machine, tiling, TASKS_PER_THREAD * machine.threads), rows_first=True)
