"""Schedules for matrix products and convolutions."""

from collections.abc import Sequence
from dataclasses import replace

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.target import Target
from nnopt.schedule.loops import (
    L1_BYTES,
    LONG_CHAIN,
    PARALLEL_CYCLES,
    TASK_CYCLES,
    Loops,
    Schedule,
    even_block,
    typical,
)

ACCUMULATORS_IN_FLIGHT = 8
"""Two multiply-add units with a latency of four cycles need this many independent sums."""
MULTIPLY_ADDS_PER_CYCLE = 2
"""In whole vectors."""
L3_BYTES_PER_CYCLE = 16
"""For each core: how fast weights arrive when the other cores read them too."""
STREAMS = 2
"""One core gets more of the memory's bandwidth from two streams than from one, and no more from further ones."""

# The shape of a tile
TALLEST_TILE, TALLEST_NARROW_TILE = 8, 12
"""Each row takes an address register.

A tile of one vector has so little work for a row that it still gains from more.
"""
REGISTERS_PER_VECTOR = 8
"""The usual tile is one vector wide for each so many registers, which leaves about six rows."""
TYPICAL_ROWS = 840
"""An open number of rows is taken to be one that every height up to 8 divides, so that no height is favoured."""
LOAD_COST = 0.25
"""In multiply-adds: a load costs a little even where it is hidden."""
NARROW_PENALTY, NARROW_ROWS = 1.4, 6
"""A tile of one vector and more rows than that is so much slower, since each row waits on the cache for one use."""
USUAL_PREFERENCE = 0.005
"""For each vector by which a width differs from the usual one. It breaks ties."""
MOST_REPEATED = 0.021
"""Up to this share of the rows, one in 48, is computed twice to give all tiles one height and so one piece of code."""
TILE_OVERHEAD_CYCLES = 30
"""What it takes to start a tile and to store it."""

# Unrolling
UNROLLED_WORK = 500_000
"""In multiply-adds.

Unrolling saves about a twentieth of the time, so n steps are worth compiling from n^3 times this.
"""
UNROLLINGS = (4, 5, 3, 2, 1)
"""In order of preference; the first that divides the steps is taken."""
FEWEST_REGISTERS = 16
"""With more, a step is twice as long already, and LLVM would run out of registers in an unrolled one."""
SHORT_REDUCTION = 64
"""Up to so many steps, a tile spends enough of its time outside the reduction for a division or a spill to show."""
LONGEST_UNROLLED_EPILOGUE, UNROLLED_EPILOGUE_WORK = 6, 8 * UNROLLED_WORK
"""After a short reduction in a product of this size, an epilogue of so many operations runs in registers."""
RARE_TILES = 4
"""A shape of tile that fewer than one in so many have is not worth unrolling."""

# Blocks
FEWEST_ROW_TILES = 8
"""Writing the result row after row needs so many tiles of rows, in all and for each thread."""
FEWEST_BLOCK_TILES = 10
"""A panel is fetched once for each block, so a block has this many tiles even if their rows do not fit in L2."""
FEWEST_SWEPT_TILES, SWEPT_COLUMN_TILES = 4, 4
"""Sweeps pay only if so many tiles share each part of a panel, and keep the totals of so many panels at a time."""
OPEN_SHARING = 4
"""With an open number of rows, so many tiles share a prefetch.

A pace that depended on the rows would cost registers.
"""

# Packing
FEWEST_PACKED_COLUMNS = 8
"""Weights with fewer columns would leave most lanes idle, so the other factor may be the better one to pack."""
GROUPS_PER_TILE, NARROWEST_VECTOR = 2, 4
"""A tile holds two vectors of narrow groups.

A group of fewer columns shares its vector, since a shuffle then costs less.
"""


def lanes_of(itemsize: int, target: Target) -> int:
    return target.vector_bytes // max(itemsize, 4)


def tallest(vectors: int, target: Target, *, unfused: int = 0) -> int:
    """The most rows whose sums fit in registers beside one row of the right operand and a broadcast.

    A step that is not one instruction takes `unfused` registers more.
    """
    spare = 1 + max(unfused, target.is_x86 and not target.has("fma"))
    return max(
        min((target.registers - vectors - spare) // vectors, TALLEST_NARROW_TILE if vectors == 1 else TALLEST_TILE), 1
    )


def panel_width(
    rows: Dim, columns: Dim, itemsize: int, target: Target, *, padded: bool = False, unfused: int = 0
) -> int:
    """The columns of a register tile, which is also how the right operand is packed.

    The last tile is narrower if it can be, unless the caller has `padded` the columns to whole tiles.
    """
    lanes = lanes_of(itemsize, target)
    usual = target.registers // REGISTERS_PER_VECTOR
    if not isinstance(columns, int):
        return usual * lanes
    needed = max(ceil_div(columns, lanes), 1)

    def cycles(vectors: int) -> float:
        """Per step of the reduction, for all the tiles."""
        count = max(rows, 1) if isinstance(rows, int) else TYPICAL_ROWS
        tiles = ceil_div(count, tallest(vectors, target, unfused=unfused))
        widths = [vectors if padded else min(vectors, needed - start) for start in range(0, needed, vectors)]
        height = count / tiles
        total = tiles * sum(
            max(height * width, ACCUMULATORS_IN_FLIGHT) + (height + width) * LOAD_COST for width in widths
        )
        return total * (NARROW_PENALTY if vectors == 1 and height > NARROW_ROWS else 1)

    options = range(1, min(needed, ACCUMULATORS_IN_FLIGHT if rows == 1 else usual + 2) + 1)
    return lanes * min(options, key=lambda vectors: cycles(vectors) * (1 + USUAL_PREFERENCE * abs(vectors - usual)))


def is_rare_tile(count: Dim, among: Dim) -> bool:
    return typical(count) * RARE_TILES < typical(among)


def tiles_sharing_a_fetch(tiles: Dim, row_block: int, width: int) -> int:
    """How many of a column's tiles each fetch a part of the next panel, which is `width` elements for each step."""
    return min(row_block or tiles, tiles, width) if isinstance(tiles, int) else OPEN_SHARING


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
    unfused: int = 0,
    repeats: int | None = None,
) -> Schedule:
    """`streamed` says that the right operand is packed and comes from memory, as weights do.

    A product that `repeats` is a tile of a larger one, which is already cut to fit the cache and the threads.
    """
    vectors = panel // lanes
    height = tallest(vectors, target, unfused=unfused)
    reduction = [loop for loop in loops.reduction_loops if loop not in paired]
    if not loops.is_static(rows) and len(loops.merged(rows)) < len(rows) and loops.size(reduction) < SHORT_REDUCTION:
        rows = rows[-1:]  # merging them would cost a division for each short row
    work = loops.size(range(len(loops.extents))) * (repeats or 1)
    steps = loops.size(loops.merged(reduction))
    unroll = next(n for n in UNROLLINGS if steps % n == 0 and (n in (1, steps) or work >= UNROLLED_WORK * n**3))
    if target.registers > FEWEST_REGISTERS or not target.has("fma"):
        unroll = 1
    is_short = steps <= SHORT_REDUCTION and work >= UNROLLED_EPILOGUE_WORK
    schedule = Schedule(
        tuple(columns),
        lanes,
        vectors,
        masks=loops.wants_masks(columns, target) and not paired,
        rows=tuple(rows),
        height=height if rows else 1,
        repeats_rows=not loops.is_static(rows),
        unroll_epilogue=loops.epilogue_cost <= (LONGEST_UNROLLED_EPILOGUE if is_short else 1),
        wide_epilogue=loops.epilogue_cost >= LONG_CHAIN and loops.has_dense_epilogue(columns),
        depth=loops.merged(reduction),
        depth_unroll=unroll,
        paired=tuple(paired),
    )
    if repeats is not None:
        return replace(schedule, rows_first=False, prefetch=streamed and loops.size(rows) > height)
    count, depth = loops.size(rows), loops.size(loops.reduction_loops)
    row_tiles, column_tiles = ceil_div(count, height), ceil_div(loops.size(columns), panel)
    outer = loops.size([loop for loop in loops.parallel_loops if loop not in (*rows, *columns)])
    step_cycles = max(min(height, count) * vectors, ACCUMULATORS_IN_FLIGHT) // MULTIPLY_ADDS_PER_CYCLE
    tile_cycles = loops.size(reduction) * step_cycles + TILE_OVERHEAD_CYCLES
    if streamed:
        tile_cycles = max(tile_cycles, depth * panel * loops.itemsize // L3_BYTES_PER_CYCLE // row_tiles)
    threads = loops.threads if outer * row_tiles * column_tiles * tile_cycles >= PARALLEL_CYCLES else 1
    task_tiles = ceil_div(TASK_CYCLES, tile_cycles)
    panel_bytes = depth * panel * loops.itemsize
    is_even = ceil_div(count, row_tiles) * row_tiles <= (1 + MOST_REPEATED) * count
    schedule = replace(schedule, repeats_rows=schedule.repeats_rows or is_even, parallel=threads > 1)

    is_tall = row_tiles * outer >= FEWEST_ROW_TILES * threads and row_tiles >= FEWEST_ROW_TILES
    if is_tall and column_tiles * panel_bytes <= target.l2_bytes // 2:
        # The right operand stays in L2, so the result can be written row after row.
        row_block = even_block(row_tiles, ceil_div(task_tiles, column_tiles)) if threads > 1 else 0
        return replace(schedule, row_block=row_block)

    # A block of rows stays in one half of L2 while the panels of the right operand pass through the other, each once.
    # A panel that would take three quarters of L2 passes in sweeps of a quarter each.
    is_static = loops.is_static(reduction)
    has_one_row = dims.bounds(loops.extent(rows))[0] <= 1 and len(reduction) == 1
    may_be_vector = streamed and has_one_row and column_tiles * panel_bytes > target.l2_bytes
    sweeps = ceil_div(panel_bytes, target.l2_bytes // 4) if is_static and panel_bytes > target.l2_bytes * 3 // 4 else 1
    fitting = max(target.l2_bytes // 2 * sweeps // (height * depth * loops.itemsize), FEWEST_BLOCK_TILES)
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
    if sweeps == 1 or row_tiles < FEWEST_SWEPT_TILES:
        return schedule
    column_block = even_block(column_tiles, SWEPT_COLUMN_TILES, threads)
    part = even_block(loops.size(schedule.depth), loops.size(reduction) // sweeps)
    return replace(schedule, column_block=column_block, depth_block=part, streams=1)
