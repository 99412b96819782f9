"""Schedules for the products that panels do not suit: those with few rows or few columns."""

from collections.abc import Sequence

from nnopt.core.machine import Machine
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.schedule.loops import PARALLEL_CYCLES, TASK_CYCLES, Loops, even_block, typical
from nnopt.schedule.schedule import Schedule
from nnopt.schedule.tiles import NARROW_PENALTY, panel_width, tallest

# Dot products
JOINING_COST = 10
"""Joining the lanes of one total costs this many multiply-adds."""
DOT_PENALTY = 1.15
"""A step of a dot product costs this many multiply-adds, since it has more loads than a step on a panel."""
TRANSPOSING_COST = 3
"""Packing a factor across its rows costs this many multiply-adds for each element."""
MOST_DOTS = 48
"""The small factor has at most this many rows, since more would not stay in L1."""
SHORTEST_DOT = 3
"""A dot product needs at least this many vectors of neighbouring terms, or its ragged end would cost too much."""
DOT_HEIGHT = 4
"""A tile reads this many rows of the large factor at once, which is also enough streams to keep memory busy."""

# Two rows
THIN_HEIGHT = 2
"""Open rows that turn out to be no more than this get a tile of their own, since the usual one would repeat them."""

# A right factor that stays where it lies
UNPACKED_ROWS = (2, 64)
"""Up to the last of these, too few rows read a right factor to repay packing it. Open rows get code for each."""
SWEPT_ROWS = 16
"""A sweep reads this many rows of the right factor, which is as many streams as a CPU's prefetcher follows."""
SWEPT_BYTES = 2048
"""A sweep reads this much of each row, which is long enough for the prefetcher to get ahead."""
WIDE_ENOUGH = 1024
"""Open columns are taken to be this many vectors, so that the last tile does not decide the width of all."""


def dots_margin(few: Dim, adjacent: Dim, terms: Dim, lanes: int, *, instead_of_packing: bool) -> Dim:
    """Gives a margin that is positive where dot products are quicker than panels.

    The small factor has `few` rows. Of the `terms` of each sum, `adjacent` ones lie side by side in the large factor.
    """
    length = typical(terms)
    dot = length / typical(adjacent) * ceil_div(typical(adjacent), lanes) * DOT_PENALTY + JOINING_COST
    if instead_of_packing:
        most = min(int(length * TRANSPOSING_COST / (dot - length / lanes)), MOST_DOTS)
    elif isinstance(few, int) and lanes < few < 2 * lanes:
        most = int(2 * length / dot)
    else:
        most = min(int(length * NARROW_PENALTY / dot), lanes - 1)
    return dims.minimum(most - few, adjacent - SHORTEST_DOT * lanes) + 1


def schedule_dots(loops: Loops, machine: Machine, rows: Sequence[int], beside: Sequence[int]) -> Schedule:
    """A tile is a few `rows` of the large factor by a few of the small one, each pair with a vector of totals."""
    lanes, along = machine.lanes(loops.itemsize), loops.merged(loops.reduction_loops)
    height = DOT_HEIGHT if rows else 1
    broadest = (machine.registers - 1) // (DOT_HEIGHT + 1)
    breadth = even_block(loops.size(beside), broadest) if loops.is_static(beside) else broadest
    is_parallel = loops.threads > 1 and loops.most_points / lanes >= PARALLEL_CYCLES
    vectors = 1
    if height * breadth <= DOT_HEIGHT:  # So small a tile needs several totals for each pair to hide the latency.
        vectors = max(machine.totals_in_flight // (height * breadth), 1)
    return Schedule(
        along,
        lanes,
        vectors,
        masks=loops.wants_masks(along, machine),
        beside=tuple(beside),
        breadth=breadth,
        rows=tuple(rows),
        height=height,
        repeats_rows=not loops.is_static(rows),
        row_block=1 if is_parallel else 0,
        task=2 * TASK_CYCLES * lanes if is_parallel else 0,
        parallel=is_parallel,
    )


def two_rows_margin(rows: Dim, weight_bytes: Dim, machine: Machine) -> Dim:
    """Gives a margin that is positive where open rows turn out to be so few that a thin tile pays.

    That shows only with weights that come from L2, as in a recurrent cell. Any larger ones wait for memory anyway.
    """
    is_in_l2 = machine.l1_bytes // 2 <= typical(weight_bytes) <= machine.l2_bytes
    return THIN_HEIGHT + 1 - rows if is_in_l2 and not isinstance(rows, int) else 0


def schedule_two_rows(
    loops: Loops, machine: Machine, rows: Sequence[int], columns: Sequence[int], panel: int
) -> Schedule:
    """A tile spans as many panels as keep the multipliers busy."""
    lanes = machine.lanes(loops.itemsize)
    vectors = max(machine.totals_in_flight // THIN_HEIGHT * lanes // panel, 1) * panel // lanes
    depth = loops.merged(loops.reduction_loops)
    return Schedule(
        tuple(columns), lanes, vectors, rows=tuple(rows), height=THIN_HEIGHT, repeats_rows=True, depth=depth
    )


def unpacked_rows(rows: Dim) -> Sequence[int]:
    """Gives each bound on the rows for which there is to be code that leaves the right factor where it lies."""
    return [min(rows, UNPACKED_ROWS[-1])] if isinstance(rows, int) else UNPACKED_ROWS


def schedule_unpacked(
    loops: Loops, machine: Machine, rows: Sequence[int], columns: Sequence[int], most_rows: int
) -> Schedule:
    """Walking down a column of tiles would take one cache line from each page, so a block sweeps along the rows."""
    lanes, extent = machine.lanes(loops.itemsize), loops.extent(columns)
    width = panel_width(most_rows, extent if isinstance(extent, int) else lanes * WIDE_ENOUGH, loops.itemsize, machine)
    height = min(tallest(width // lanes, machine), most_rows) if rows else 1
    is_parallel = loops.threads > 1 and loops.most_points / (lanes * machine.multipliers) >= PARALLEL_CYCLES / 2
    nbytes = extent * loops.extent(loops.reduction_loops) * loops.itemsize
    tiles = SWEPT_BYTES // (width * loops.itemsize)
    if isinstance(extent, int):
        tiles = even_block(ceil_div(extent, width), tiles, loops.threads if is_parallel else 1)
    return Schedule(
        tuple(columns),
        lanes,
        width // lanes,
        masks=loops.wants_masks(columns, machine),
        rows=tuple(rows),
        height=height,
        repeats_rows=not loops.is_static(rows),
        depth=loops.merged(loops.reduction_loops),
        row_block=ceil_div(most_rows, height),
        column_block=tiles,
        depth_block=0 if dims.is_at_least(machine.l2_bytes // 2, nbytes) else SWEPT_ROWS,
        rows_first=False,
        parallel=is_parallel,
    )
