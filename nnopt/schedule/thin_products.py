"""Schedules for the products that panels do not suit: those with few rows or few columns."""

from collections.abc import Sequence

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.target import Target
from nnopt.schedule.loops import L1_BYTES, PARALLEL_CYCLES, TASK_CYCLES, Loops, Schedule, even_block, typical
from nnopt.schedule.products import (
    ACCUMULATORS_IN_FLIGHT,
    MULTIPLY_ADDS_PER_CYCLE,
    NARROW_PENALTY,
    lanes_of,
    panel_width,
    tallest,
)

# Dot products
JOINING_COST, DOT_PENALTY = 10, 1.15
"""In multiply-adds: to join the lanes of one total, and for one step, which has more loads than a panel's."""
TRANSPOSING_COST = 3
"""In multiply-adds, for each element of a factor that is packed across its rows."""
MOST_DOTS = 48
"""More rows of the small factor would not stay in L1."""
SHORTEST_DOT = 3
"""In vectors."""
DOT_HEIGHT = 4
"""So many rows of the large factor are read at once, which is also enough streams to keep memory busy."""

# A right factor that stays where it lies
UNPACKED_ROWS = (2, 64)
"""Up to the last, too few rows read a right factor to repay packing it. Open rows get a tile for each."""
SWEPT_ROWS, SWEPT_BYTES = 16, 2048
"""A sweep reads runs of so many bytes from so many of its rows: as many streams as the CPU's prefetcher follows."""
LONGEST_UNPACKED = 60_000
"""A longer sum would take too many sweeps to stay accurate."""


def dots_margin(few: Dim, run: Dim, terms: Dim, lanes: int, *, instead_of_packing: bool) -> Dim:
    """Positive where dot products are quicker. The small factor has `few` rows, and `run` terms lie side by side."""
    length = typical(terms)
    dot = length / typical(run) * ceil_div(typical(run), lanes) * DOT_PENALTY + JOINING_COST
    if instead_of_packing:
        most = min(int(length * TRANSPOSING_COST / (dot - length / lanes)), MOST_DOTS)
    elif isinstance(few, int) and lanes < few < 2 * lanes:
        most = int(2 * length / dot)
    else:
        most = min(int(length * NARROW_PENALTY / dot), lanes - 1)
    return dims.minimum(most - few, run - SHORTEST_DOT * lanes) + 1


def schedule_dots(loops: Loops, target: Target, rows: Sequence[int], beside: Sequence[int]) -> Schedule:
    """A tile is a few `rows` of the large factor by a few of the small one, each pair with a vector of totals."""
    lanes, along = lanes_of(loops.itemsize, target), loops.merged(loops.reduction_loops)
    height = DOT_HEIGHT if rows else 1
    broadest = (target.registers - 1) // (DOT_HEIGHT + 1)
    breadth = even_block(loops.size(beside), broadest) if loops.is_static(beside) else broadest
    is_parallel = loops.threads > 1 and loops.most_points / lanes >= PARALLEL_CYCLES
    return Schedule(
        along,
        lanes,
        max(ACCUMULATORS_IN_FLIGHT // (height * breadth), 1) if height * breadth <= DOT_HEIGHT else 1,
        masks=loops.wants_masks(along, target),
        beside=tuple(beside),
        breadth=breadth,
        rows=tuple(rows),
        height=height,
        repeats_rows=not loops.is_static(rows),
        row_block=int(is_parallel),
        task=2 * TASK_CYCLES * lanes if is_parallel else 0,
        parallel=is_parallel,
    )


def two_rows_margin(rows: Dim, weight_bytes: Dim, target: Target) -> Dim:
    """Positive where open rows turn out so few that a tile of the usual height would mostly repeat them.

    That shows only with weights that come from L2, as in a recurrent cell. Any larger ones wait for memory anyway.
    """
    return 3 - rows if not isinstance(rows, int) and L1_BYTES // 2 <= typical(weight_bytes) <= target.l2_bytes else 0


def schedule_two_rows(
    loops: Loops, target: Target, rows: Sequence[int], columns: Sequence[int], panel: int
) -> Schedule:
    """A tile spans as many panels as keep the multipliers busy."""
    lanes = lanes_of(loops.itemsize, target)
    vectors = max(ACCUMULATORS_IN_FLIGHT // 2 * lanes // panel, 1) * panel // lanes
    depth = loops.merged(loops.reduction_loops)
    return Schedule(tuple(columns), lanes, vectors, rows=tuple(rows), height=2, repeats_rows=True, depth=depth)


def unpacked_rows(rows: Dim) -> Sequence[int]:
    """The bounds on the rows for which there is to be code."""
    return [min(rows, UNPACKED_ROWS[-1])] if isinstance(rows, int) else UNPACKED_ROWS


def schedule_unpacked(loops: Loops, target: Target, rows: Sequence[int], columns: Sequence[int], most: int) -> Schedule:
    """Walking down a column of tiles would take one cache line from each page, so a block sweeps along the rows."""
    lanes, depth = lanes_of(loops.itemsize, target), loops.merged(loops.reduction_loops)
    extent = loops.extent(columns)
    vectors = panel_width(most, extent if isinstance(extent, int) else lanes * 2**10, loops.itemsize, target) // lanes
    height = min(tallest(vectors, target), most) if rows else 1
    is_parallel = loops.threads > 1 and loops.most_points / (lanes * MULTIPLY_ADDS_PER_CYCLE) >= PARALLEL_CYCLES / 2
    nbytes = extent * loops.extent(loops.reduction_loops) * loops.itemsize
    tiles = SWEPT_BYTES // (vectors * lanes * loops.itemsize)
    if isinstance(extent, int):
        tiles = even_block(ceil_div(extent, vectors * lanes), tiles, loops.threads if is_parallel else 1)
    return Schedule(
        tuple(columns),
        lanes,
        vectors,
        masks=loops.wants_masks(columns, target),
        rows=tuple(rows),
        height=height,
        repeats_rows=not loops.is_static(rows),
        depth=depth,
        row_block=ceil_div(most, height),
        column_block=tiles,
        depth_block=0 if dims.is_at_least(target.l2_bytes // 2, nbytes) else SWEPT_ROWS,
        rows_first=False,
        parallel=is_parallel,
    )
