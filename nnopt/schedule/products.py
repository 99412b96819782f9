"""Schedules for matrix products and convolutions."""

from collections.abc import Sequence
from dataclasses import replace

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.target import Target
from nnopt.schedule.loops import L1_BYTES, PARALLEL_CYCLES, TASK_CYCLES, Loops, Schedule, even_block

ACCUMULATORS_IN_FLIGHT = 8
"""Two multiply-add units with a latency of four cycles need this many independent sums."""
STREAMS = 2
L3_BYTES_PER_CYCLE = 16
UNROLLED_WORK = 500_000
"""In multiply-adds."""


def lanes_of(itemsize: int, target: Target) -> int:
    return target.vector_bytes // max(itemsize, 4)


def tallest(vectors: int, target: Target, *, fused: bool = True) -> int:
    """The most rows whose sums fit in registers beside one row of the right operand and a broadcast."""
    spare = 1 if fused and (target.has("fma") or not target.is_x86) else 2  # one more for the product
    return max(min((target.registers - vectors - spare) // vectors, 12 if vectors == 1 else 8), 1)


def panel_width(
    rows: Dim, columns: Dim, itemsize: int, target: Target, *, padded: bool = False, fused: bool = True
) -> int:
    """The columns of a register tile, which is also how the right operand is packed.

    The last tile is narrower if it can be, unless the caller has `padded` the columns to whole tiles.
    """
    lanes = lanes_of(itemsize, target)
    usual = target.registers // 8
    if not isinstance(columns, int):
        return usual * lanes
    needed = max(ceil_div(columns, lanes), 1)

    def cycles(vectors: int) -> float:
        """Per step of the reduction, for all the tiles; a load costs a little even where it is hidden."""
        count = max(rows, 1) if isinstance(rows, int) else 840
        tiles = ceil_div(count, tallest(vectors, target, fused=fused))
        widths = [vectors if padded else min(vectors, needed - start) for start in range(0, needed, vectors)]
        height = count / tiles
        total = tiles * sum(max(height * width, ACCUMULATORS_IN_FLIGHT) + (height + width) / 4 for width in widths)
        return total * (1.4 if vectors == 1 and height > 6 else 1)  # so many rows wait on the cache, each for one use

    options = range(1, min(needed, ACCUMULATORS_IN_FLIGHT if rows == 1 else usual + 2) + 1)
    return lanes * min(options, key=lambda vectors: cycles(vectors) * (1 + 0.005 * abs(vectors - usual)))


def schedule_product(
    loops: Loops,
    target: Target,
    rows: Sequence[int],
    columns: Sequence[int],
    panel: int,
    lanes: int,
    *,
    streamed: bool = False,
    paired: Sequence[int] = (),
    repeats: int | None = None,
) -> Schedule:
    """`streamed` says that the right operand is packed and comes from memory, as weights do.

    A product that `repeats` is a tile of a larger one, which is already cut to fit the cache and the threads.
    """
    vectors = panel // lanes
    height = tallest(vectors, target, fused=not paired)
    reduction = [loop for loop in loops.reduction_loops if loop not in paired]
    if not loops.is_static(rows) and len(loops.merged(rows)) < len(rows) and loops.size(reduction) < 64:
        rows = rows[-1:]  # merging them would cost a division for each short row
    # Unrolling saves about a twentieth of the time and costs compile time, so it is for the products that matter.
    work = loops.size(range(len(loops.extents))) * (repeats or 1)
    steps = loops.size(loops.merged(reduction))
    unroll = next(n for n in (4, 5, 3, 2, 1) if steps % n == 0 and (n in (1, steps) or work >= UNROLLED_WORK * n**3))
    if paired or target.registers > 16 or not target.has("fma"):
        unroll = 1  # LLVM would run out of registers, and a step of such a tile is twice as long already
    schedule = Schedule(
        tuple(columns),
        lanes,
        vectors,
        tuple(rows),
        height if rows else 1,
        repeats_rows=not loops.is_static(rows),
        unroll_epilogue=loops.epilogue_cost <= (6 if steps <= 64 and work >= 8 * UNROLLED_WORK else 1),
        depth=loops.merged(reduction),
        depth_unroll=unroll,
        paired=tuple(paired),
    )
    if repeats is not None:
        return replace(schedule, rows_first=False, prefetch=streamed and loops.size(rows) > height)
    count, depth = loops.size(rows), loops.size(loops.reduction_loops)
    row_tiles, column_tiles = ceil_div(count, height), ceil_div(loops.size(columns), panel)
    outer = loops.size([loop for loop in loops.parallel_loops if loop not in (*rows, *columns)])
    tile_cycles = loops.size(reduction) * max(min(height, count) * vectors // 2, 4) + 30
    if streamed:
        tile_cycles = max(tile_cycles, depth * panel * loops.itemsize // L3_BYTES_PER_CYCLE // row_tiles)
    threads = loops.threads if outer * row_tiles * column_tiles * tile_cycles >= PARALLEL_CYCLES else 1
    task_tiles = ceil_div(TASK_CYCLES, tile_cycles)
    panel_bytes = depth * panel * loops.itemsize
    is_even = ceil_div(count, row_tiles) * row_tiles <= 1.021 * count
    schedule = replace(schedule, repeats_rows=schedule.repeats_rows or is_even, parallel=threads > 1)

    if column_tiles * panel_bytes <= target.l2_bytes // 2 and row_tiles * outer >= 8 * threads and row_tiles >= 8:
        # The right operand stays in L2, so the result can be written row after row.
        row_block = even_block(row_tiles, ceil_div(task_tiles, column_tiles)) if threads > 1 else 0
        return replace(schedule, row_block=row_block)

    # A block of rows stays in L2 while the panels of the right operand pass by, each once.
    is_static = loops.is_static(reduction)
    has_one_row = dims.bounds(dims.product(loops.extents[loop] for loop in rows))[0] == 1 and len(reduction) == 1
    may_be_vector = streamed and has_one_row and column_tiles * panel_bytes > target.l2_bytes
    sweeps = ceil_div(panel_bytes, target.l2_bytes // 4) if is_static and panel_bytes > target.l2_bytes * 3 // 4 else 1
    fitting = max(target.l2_bytes // 2 * sweeps // (height * depth * loops.itemsize), 10)
    share = threads if outer == 1 and (row_tiles > fitting or column_tiles < 2 * threads) else 1
    row_block = even_block(row_tiles, fitting, share) if loops.is_static(rows) else fitting
    schedule = replace(
        schedule,
        rows_first=False,
        row_block=row_block,
        column_block=ceil_div(task_tiles, row_block) if threads > 1 else 0,
        prefetch=streamed and is_static and row_tiles > 1,
        streams=STREAMS if may_be_vector and is_static and loops.size(schedule.depth) % STREAMS == 0 else 1,
        warm_epilogue=count > height and count * column_tiles * panel * loops.itemsize > L1_BYTES,
    )
    if sweeps == 1 or row_tiles < 4:
        return schedule
    column_block = even_block(column_tiles, 4, threads)
    part = even_block(loops.size(schedule.depth), loops.size(reduction) // sweeps)
    return replace(schedule, column_block=column_block, depth_block=part, streams=1)
