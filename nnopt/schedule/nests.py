"""Schedules for the nests that are not products."""

import math
from collections.abc import Sequence
from dataclasses import replace

from nnopt.core.machine import Machine
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import ceil_div
from nnopt.schedule.alternatives import Alternative, possible
from nnopt.schedule.loops import LONG_CHAIN, PARALLEL_CYCLES, TASK_CYCLES, Loops, even_block
from nnopt.schedule.schedule import BY_ROWS, IN_REGISTERS, Schedule

SHORTEST_TASK_CYCLES = 500
"""Loops are merged into the rows until one step of the remaining ones takes this long."""
TASKS_PER_ROW = 4
"""A row of tiles that is worth more tasks than this is cut into blocks of columns."""
CHEAP_BODY = 8
"""A body with fewer operations gains from being written out more often; a longer one hides its own latency."""
COSTLIEST_PAIRED = 48
"""A body with more operations would run out of registers if each of its vectors took two."""
REGISTERS_PER_CHAIN = 8
"""Each vector that goes through a long chain beside others needs this many registers, with its share of constants."""
COSTLIEST_TRANSPOSE = 30
"""With more operations than this, the strided loads no longer matter, and four copies of the body would."""
TRANSPOSE_HEIGHT = 4
"""A transpose works on blocks of this many rows, which every CPU can turn with two rounds of shuffles."""
SHORTEST_TRANSPOSE = 2 * TRANSPOSE_HEIGHT
"""A transpose of fewer rows than this does not repay its shuffles."""
TRANSPOSE_COLUMNS = 64
"""A block of a transpose has at most this many columns, so that the cache lines that it touches stay in L1."""
TRANSPOSE_TILES = 16
"""A block of a transpose is at least this many tiles tall, so that it uses those cache lines up."""
LARGEST_UNROLLED_WINDOW = 11
"""A row of a window is written out if it is no longer than this, so that neighbouring outputs share its loads."""
MOST_VECTORS = 4
"""The totals of a tile lie side by side up to this many vectors, and any more in further rows."""
STEP_OVERHEAD = 2
"""Each step of a loop costs this many operations beside its body."""
FEWEST_ACROSS = 6
"""With fewer columns, loading full vectors an element at a time is quicker than leaving lanes idle."""
SHORTEST_ALONG = 8
"""A dense reduction of this many terms runs along a part of a vector, which beats gathering lanes for a whole one."""
LONG_ROW = 1024
"""From this many columns on, what is left over after vectors of bytes is a small part."""
FEWEST_TURNED = 2
"""Other loops are no better as columns than a few dense ones unless they fill at least this many vectors."""


def schedule_loops(loops: Loops, machine: Machine) -> list[Alternative[Schedule]]:
    """Schedules elementwise work, a reduction, a pool or a depthwise convolution.

    Where open columns may turn out too few for their vectors, a second schedule takes the calls in which they do.
    """
    usual = _usual(loops, machine)
    extent = loops.extent(usual.columns)
    is_open_transpose = usual.height == TRANSPOSE_HEIGHT and not isinstance(extent, int)
    if _needs_vectors(loops) or is_open_transpose:
        return possible([*_turned(loops, machine, usual), Alternative(usual)])
    is_copy = loops.cost == 0
    if is_copy and usual.rows and dims.symbol_name(extent):
        # A copy of short rows would spend its time in finding that each has no whole vector.
        one_by_one = replace(usual, lanes=1, vectors=1, column_block=0)
        return possible([Alternative(one_by_one, machine.lanes(loops.itemsize) - extent), Alternative(usual)])
    return [Alternative(usual)]


def _turned(loops: Loops, machine: Machine, usual: Schedule) -> list[Alternative[Schedule]]:
    """Gives a schedule whose vectors run along other loops than the usual columns, if those may be too few."""
    lanes, extent = machine.lanes(loops.itemsize), loops.extent(usual.columns)
    others = [loop for loop in loops.parallel_loops if loop not in usual.columns]
    rows: Sequence[int] = ()
    if not set(usual.columns).isdisjoint(loops.reduction_loops):
        columns, shortest = loops.merged(others), lanes
    elif loops.reductions:
        columns, shortest = loops.merged(loops.reduction_loops), min(lanes, FEWEST_ACROSS)
    else:
        columns, shortest, rows = loops.merged(others), min(lanes, FEWEST_ACROSS), usual.columns
    if dims.is_at_least(extent, shortest) or loops.size(columns) < FEWEST_TURNED * lanes:
        return []
    turned = _blocked(loops, machine, columns, lanes, vectors=1 if others else 2, height=1, rows=rows)
    # These columns are long, and a masked vector of scattered lanes would be much code.
    return [Alternative(replace(turned, masks=False), shortest - extent)]


def _needs_vectors(loops: Loops) -> bool:
    """Says whether a few elements take much longer one by one than in a vector."""
    return bool(loops.reductions) or loops.cost >= CHEAP_BODY


def _has_long_chain(loops: Loops) -> bool:
    """Says whether the body waits on its own results so much that each of its vectors should take two registers."""
    return LONG_CHAIN <= loops.chain <= loops.cost <= COSTLIEST_PAIRED


def _usual(loops: Loops, machine: Machine) -> Schedule:
    if not loops.extents:
        return Schedule()
    if _runs_along(loops, machine):
        return _along_the_reduction(loops, machine)
    return _across_the_reduction(loops, machine) if loops.reductions else _elementwise(loops, machine)


def _runs_along(loops: Loops, machine: Machine) -> bool:
    """Says whether the vectors should run along the reduction, because only that is dense in the inputs."""
    lanes, parallel = machine.lanes(loops.itemsize), loops.parallel_loops
    if not parallel:
        return True
    if not loops.reductions:
        return False
    along, inputs = loops.merged(loops.reduction_loops), loops.strides[: -loops.epilogue_operands]
    is_dense_along = any(strides[along[-1]] == 1 for strides in inputs)
    is_wide = loops.size(parallel[-1:]) >= lanes // 2
    is_dense_across = is_wide and not loops.gathers and all(strides[parallel[-1]] in (0, 1) for strides in inputs)
    return is_dense_along and not is_dense_across and loops.size(along) >= min(lanes, SHORTEST_ALONG)


def _along_the_reduction(loops: Loops, machine: Machine) -> Schedule:
    lanes, vectors = machine.lanes(loops.itemsize), 2
    if _has_long_chain(loops):
        lanes, vectors = 2 * lanes, 1
    if loops.cost < CHEAP_BODY:
        vectors = MOST_VECTORS
    return _blocked(loops, machine, loops.merged(loops.reduction_loops), lanes, vectors, height=1)


def _across_the_reduction(loops: Loops, machine: Machine) -> Schedule:
    """Schedules a reduction in which each lane has a total of its own."""
    lanes, parallel = machine.lanes(loops.itemsize), loops.parallel_loops
    columns, along = loops.merged(parallel), loops.merged(loops.reduction_loops)
    is_window = loops.reductions > 1 and len(parallel) > len(columns) and loops.is_static(along)
    if is_window and loops.size(along) <= LARGEST_UNROLLED_WINDOW:
        return _blocked(loops, machine, columns, lanes, vectors=1, height=machine.registers // 2, unrolled=along)
    vectors = min(ceil_div(loops.size(columns), lanes), MOST_VECTORS)
    return _blocked(loops, machine, columns, lanes, vectors, height=max(machine.totals_in_flight // vectors, 1))


def _elementwise(loops: Loops, machine: Machine) -> Schedule:
    lanes, parallel = machine.lanes(loops.itemsize), loops.parallel_loops
    columns, inputs = loops.merged(parallel), loops.strides[1:]
    if loops.cost < COSTLIEST_TRANSPOSE:
        for loop in parallel:
            is_transposed = any(strides[loop] == 1 and strides[columns[-1]] != 0 for strides in inputs)
            if is_transposed and loop not in columns and loops.size([loop]) >= SHORTEST_TRANSPOSE:
                return _transpose(loops, machine, columns, [loop])
    registers = 2 if _has_long_chain(loops) else 1
    is_in_whole_tiles = loops.is_static(columns) and loops.size(columns) % (MOST_VECTORS * lanes) == 0
    if registers > 1 and loops.is_in_l1 and is_in_whole_tiles:
        registers = min(machine.registers // REGISTERS_PER_CHAIN, MOST_VECTORS)
    is_cheap = loops.cost < CHEAP_BODY
    if is_cheap and loops.size(columns) >= LONG_ROW and loops.is_dense(columns):
        lanes = machine.vector_bytes // loops.itemsize  # A vector of short integers has more lanes.
    return _blocked(loops, machine, columns, lanes * registers, vectors=2 if is_cheap else 1, height=1)


def _transpose(loops: Loops, machine: Machine, columns: tuple[int, ...], rows: Sequence[int]) -> Schedule:
    """Each column is a stream of its own in memory. If the result stays in L2, a few at a time are read to the end."""
    lanes = machine.lanes(loops.itemsize)
    schedule = _blocked(loops, machine, columns, lanes, vectors=1, height=TRANSPOSE_HEIGHT, rows=rows)
    is_in_l2 = dims.is_at_least(machine.l2_bytes, loops.extent([*rows, *columns]) * loops.itemsize)
    return replace(schedule, rows_first=bool(schedule.column_block) or not is_in_l2)


def _blocked(
    loops: Loops,
    machine: Machine,
    columns: tuple[int, ...],
    lanes: int,
    vectors: int,
    height: int,
    unrolled: tuple[int, ...] = (),
    rows: Sequence[int] = (),
) -> Schedule:
    """Completes the schedule of a tile of this shape: it chooses the rows, and blocks that are worth a task each."""
    others = [loop for loop in loops.parallel_loops if loop not in columns]
    is_across = bool(columns) and columns[0] in loops.parallel_loops
    tile_cycles = max(loops.size(loops.reduction_loops) * (loops.cost + STEP_OVERHEAD) * height // 2, 1)
    tile_cycles = tile_cycles * vectors if is_across else ceil_div(tile_cycles, lanes)
    column_tiles = ceil_div(loops.size(columns), lanes * vectors) if is_across else 1
    is_transposing = is_across and any(strides[columns[-1]] not in (0, 1) for strides in loops.strides)
    if is_transposing:
        tile_cycles *= 2
    total = tile_cycles * column_tiles * loops.size(others) // height
    is_unbounded = loops.most_points == math.inf
    threaded = loops.threads > 1 and (total >= PARALLEL_CYCLES or is_unbounded)
    task_cycles = TASK_CYCLES if total >= PARALLEL_CYCLES else PARALLEL_CYCLES

    if not rows:
        rows = loops.merged(others) if is_unbounded and height == 1 else others[-1:]
    # Each step of the loops that stay outside the rows is a task at least, and so must not be too short.
    while threaded and height == 1 and len(rows) < len(others):
        if total * loops.size(rows) >= SHORTEST_TASK_CYCLES * loops.size(others):
            break
        rows = others[-len(rows) - 1 :]

    row_block = column_block = 0
    if is_transposing and rows and column_tiles * lanes * vectors > TRANSPOSE_COLUMNS:
        column_block = max(TRANSPOSE_COLUMNS // (lanes * vectors), 1)
    elif threaded and is_across and not loops.is_static(columns):
        column_block = ceil_div(task_cycles, tile_cycles)
    elif threaded and tile_cycles * column_tiles > TASKS_PER_ROW * TASK_CYCLES:
        column_block = even_block(column_tiles, ceil_div(TASK_CYCLES, tile_cycles))
    if threaded and rows:
        row_block = TRANSPOSE_TILES if is_transposing else 1
        if not is_unbounded:
            wanted = ceil_div(TASK_CYCLES, tile_cycles * (column_block or column_tiles))
            row_block = even_block(ceil_div(loops.size(rows), height), max(wanted, row_block))

    points = loops.size(loops.reduction_loops) * height * (lanes * vectors if is_across else 1)
    has_cheap_epilogue = loops.reductions and loops.epilogue_cost <= CHEAP_BODY and not is_transposing
    grows = threaded and (is_unbounded or is_transposing)
    return Schedule(
        columns,
        lanes,
        vectors,
        masks=loops.wants_masks(columns, machine) and _needs_vectors(loops),
        rows=tuple(rows),
        height=height if rows else 1,
        depth=() if unrolled or not is_across else loops.merged(loops.reduction_loops),
        unrolled=unrolled,
        epilogue=IN_REGISTERS if has_cheap_epilogue else BY_ROWS,
        row_block=row_block,
        column_block=column_block,
        task=task_cycles * points // tile_cycles if grows else 0,
        parallel=threaded,
    )
