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
    """This serves elementwise work, reductions, pooling and depthwise convolution.

    Where the columns may turn out too few for their vectors, there is a second schedule, whose vectors run elsewhere.
    """
    usual = _usual(loops, machine)
    lanes, reduction = machine.lanes(loops.itemsize), loops.reduction_loops
    others = [loop for loop in loops.parallel_loops if loop not in usual.columns]
    is_along = bool(set(usual.columns) & set(reduction))
    if is_along or not reduction:
        columns, rows = loops.merged(others), () if is_along else usual.columns
    else:
        columns, rows = loops.merged(reduction), ()
    shortest, extent = lanes if is_along else min(lanes, FEWEST_ACROSS), loops.extent(usual.columns)
    is_worthwhile = _needs_vectors(loops) or (usual.height == TRANSPOSE_HEIGHT and not isinstance(extent, int))
    if not is_worthwhile and not loops.cost and usual.rows and dims.symbol_name(extent):
        # A copy of short rows would spend its time in finding that each has no whole vector.
        one_by_one = replace(usual, lanes=1, vectors=1, column_block=0)
        return possible([Alternative(one_by_one, lanes - extent), Alternative(usual)])
    if not is_worthwhile or dims.is_at_least(extent, shortest) or loops.size(columns) < FEWEST_TURNED * lanes:
        return [Alternative(usual)]
    turned = _blocked(loops, machine, columns, lanes, vectors=1 if others else 2, height=1, rows=rows)
    turned = replace(turned, masks=False)  # its columns are long, and a masked vector of scattered lanes is much code
    return possible([Alternative(turned, shortest - extent), Alternative(usual)])


def _needs_vectors(loops: Loops) -> bool:
    """Whether a few elements take much longer one by one than in a vector."""
    return bool(loops.reductions) or loops.cost >= CHEAP_BODY


def _usual(loops: Loops, machine: Machine) -> Schedule:
    lanes = machine.lanes(loops.itemsize)
    paired = 2 if LONG_CHAIN <= loops.chain <= loops.cost <= COSTLIEST_PAIRED else 1
    parallel, reduction = loops.parallel_loops, loops.reduction_loops
    if not loops.extents:
        return Schedule()
    along = loops.merged(reduction)
    inputs = loops.strides[: -loops.epilogue_operands] if reduction else loops.strides[1:]
    is_dense_along = bool(along) and any(strides[along[-1]] == 1 for strides in inputs)
    is_dense_across = bool(parallel) and loops.size(parallel[-1:]) >= lanes // 2 and not loops.gathers
    is_dense_across = is_dense_across and all(strides[parallel[-1]] in (0, 1) for strides in inputs)
    if not parallel or (is_dense_along and not is_dense_across and loops.size(along) >= min(lanes, SHORTEST_ALONG)):
        vectors = MOST_VECTORS if loops.cost < CHEAP_BODY else 2 // paired
        return _blocked(loops, machine, along, lanes * paired, vectors, height=1)
    columns = loops.merged(parallel)
    if not reduction:
        down = [loop for loop in parallel if loop not in columns and loops.size([loop]) >= SHORTEST_TRANSPOSE]
        crossing = [loop for loop in down for strides in inputs if strides[loop] == 1 and strides[columns[-1]] != 0]
        if crossing and loops.cost < COSTLIEST_TRANSPOSE:
            return _transpose(loops, machine, columns, crossing[:1])
        if paired > 1 and loops.is_in_l1 and loops.size(columns) % (MOST_VECTORS * lanes) == 0:
            paired = min(machine.registers // REGISTERS_PER_CHAIN, MOST_VECTORS) if loops.is_static(columns) else paired
        if loops.cost < CHEAP_BODY and loops.size(columns) >= LONG_ROW and loops.is_dense(columns):
            lanes = machine.vector_bytes // loops.itemsize  # a vector of short integers has more
        return _blocked(loops, machine, columns, lanes * paired, vectors=2 if loops.cost < CHEAP_BODY else 1, height=1)
    is_window = len(reduction) > 1 and len(parallel) > len(columns) and loops.is_static(along)
    if is_window and loops.size(along) <= LARGEST_UNROLLED_WINDOW:
        return _blocked(loops, machine, columns, lanes, vectors=1, height=machine.registers // 2, unrolled=along)
    vectors = min(ceil_div(loops.size(columns), lanes), MOST_VECTORS)
    return _blocked(loops, machine, columns, lanes, vectors, height=max(machine.totals_in_flight // vectors, 1))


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
    """Choose the rows, and blocks that are worth a task each."""
    others = [loop for loop in loops.parallel_loops if loop not in columns]
    is_across = bool(columns) and columns[0] in loops.parallel_loops
    tile_cycles = max(loops.size(loops.reduction_loops) * (loops.cost + STEP_OVERHEAD) * height // 2, 1)
    tile_cycles = tile_cycles * vectors if is_across else ceil_div(tile_cycles, lanes)
    column_tiles = ceil_div(loops.size(columns), lanes * vectors) if is_across else 1
    is_transposing = is_across and any(strides[columns[-1]] not in (0, 1) for strides in loops.strides)
    tile_cycles *= 2 if is_transposing else 1
    total = tile_cycles * column_tiles * loops.size(others) // height
    is_unbounded = loops.most_points == math.inf
    threaded = loops.threads > 1 and (total >= PARALLEL_CYCLES or is_unbounded)
    task_cycles = TASK_CYCLES if total >= PARALLEL_CYCLES else PARALLEL_CYCLES

    rows = rows or (loops.merged(others) if is_unbounded and height == 1 else others[-1:])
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
