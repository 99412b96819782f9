"""Choices for the kernels that have loops of their own: Winograd convolution, attention, norms and sorting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.target import Target
from nnopt.schedule.loops import L1_BYTES, PARALLEL_CYCLES, Loops, Schedule, even_block, typical
from nnopt.schedule.products import (
    ACCUMULATORS_IN_FLIGHT,
    L3_BYTES_PER_CYCLE,
    MULTIPLY_ADDS_PER_CYCLE,
    REGISTERS_PER_VECTOR,
    lanes_of,
    panel_width,
    tallest,
)

MEMORY_BYTES_PER_CYCLE = 5
"""For each core: how fast weights arrive when they are in no cache."""
USUAL_LANES = 8
"""Work is weighed against the cost of starting threads as if vectors had so many lanes."""
ROW_COPIES = 3
"""A norm's rows are in L1 so many times: as its input, its output and one temporary."""
SHARED_BORDER = 2048
"""A border of fewer elements is filled by one thread."""
SECOND_PASS = 6
"""What it costs to store a result of a pool and to read it again, in terms of a window."""
FLAT_SORT = 128
"""Up to this length, looking at every element at each step is faster than keeping an offer from each group."""
SORT_GROUP_STEP = 16
"""A group is a whole number of pairs of vectors."""
FEWEST_RADIX_STEPS, ELEMENTS_PER_SELECTION = 32, 16
"""Sorting by digits costs as much as selecting so many elements, and one more for each so many in the row."""

# Winograd
TYPICAL_SIDE = 224
"""What an open height or width of the model's input is taken to be."""
UNHIDDEN_SHARE = 0.25
"""Multiplying and fetching weights overlap, but this share of the shorter of the two still shows."""
INPUT_CYCLES, OUTPUT_CYCLES = 4, 6
"""For each position of a tile and each vector of channels: to transform it, and to transform it back and finish it."""
FEW_TILES, TYPICAL_TILES = 12, 24
"""From the first number on, panels are chosen as for the second, which fills tiles of every usual height."""
WIDEST_CHUNK = 6
"""In vectors: three panels are transformed back together only if they are no wider, and otherwise two."""
BLOCK_SHARE_OF_L2 = 5 / 8
"""The rest is for the weights that pass through."""
FEWEST_FIXED, FEWEST_OPEN, FEWEST_PER_THREAD = 3, 6, 4
"""In register tiles: the least block for a known and an open image, and what a thread needs for one of its own."""
SHARED_WEIGHTS = 96**2
"""With more channels times filters, an open image's threads share the filters, so that each reads only its part."""
TRANSFORMED_CHANNELS = (64, 96, 80, 48)
"""The first of these that divides the channels are transformed at a time, and stay in L1."""
ALIASING_ROW, ROW_GAP = 64, 16
"""Rows of a multiple of so many channels would compete for a few sets of the L1 cache, and so get a gap."""
ROUTINE_REPEATS = 64
"""What a routine, which cannot know its callers, takes for the number of its calls."""

# Attention
MOST_QUERIES = 64
"""When the keys do not fit in L1, so many queries share each pass over them."""
FEWEST_TASKS = 16
"""For each thread. With fewer, wider blocks of queries would leave the threads uneven."""
MOST_PADDING = 0.03
"""The share of queries that may be added to fill the last block."""
SCORES_SHARE_OF_L1, FEWEST_KEY_TILES = 3 / 4, 8
"""A block of scores takes that share, but is never so short that rescaling the totals after it would show."""
FEWEST_FOR_TILES = 7
"""With fewer queries, so much of a tile would be padding that it is quicker to run along the keys."""
FEWEST_TO_COPY = 512
"""So many queries repay a copy of keys that are too many to stay in L2 wherever they lie."""
FEWEST_KEYS_TO_SKIP = 256
"""With fewer, finding what a mask hides costs as much as skipping it saves."""
KEYS_PER_TASK, KEYS_TOGETHER = 192, 4
"""Along the keys: a block that repays its own softmax, and how many scores hide each other's latency."""

LARGEST_RADIX = 32
"""A Fourier transform is factored into products with tables of up to so many rows. Smaller ones take more passes."""
LONGEST_DENSE_TRANSFORM = 256
"""Up to this length, one product with the whole table is quicker than a convolution of three transforms."""


def _cycles(multiply_adds: Dim) -> int:
    return typical(multiply_adds) // (MULTIPLY_ADDS_PER_CYCLE * USUAL_LANES)


def shortest_in_groups(size: Dim, count: Dim) -> Dim:
    """From this length on, a row is cut into groups. One or two steps cannot repay the first pass over those."""
    return FLAT_SORT + 1 if typical(count) > 2 else size + 1


def fewest_for_radix(size: Dim) -> Dim:
    """From this many wanted elements on, it is quicker to sort the whole row than to select them."""
    return FEWEST_RADIX_STEPS + size // ELEMENTS_PER_SELECTION


def sorting_group(size: Dim) -> int:
    """A step looks at one group and at all the offers, so the best group is about the root of the length."""
    return max(math.isqrt(size) // SORT_GROUP_STEP, 1) * SORT_GROUP_STEP if isinstance(size, int) else FLAT_SORT


def winograd_channels(channels: int) -> int:
    return next((some for some in TRANSFORMED_CHANNELS if channels % some == 0), channels)


def winograd_row(channels: int) -> int:
    """The elements from one row of transformed data to the next."""
    return channels + ROW_GAP * (channels % ALIASING_ROW == 0)


def rows_per_block(leading: Sequence[Dim], row_bytes: Dim, target: Target) -> tuple[Dim, bool]:
    """How many rows a normalization takes at a time, and whether threads share the blocks."""
    rows = dims.maximum(L1_BYTES // ROW_COPIES // dims.maximum(row_bytes, 1), 1)
    last = leading[-1]
    parallel = target.threads > 1 and dims.bounds(dims.product(leading) * row_bytes)[1] / 4 >= PARALLEL_CYCLES
    return even_block(max(last, 1), rows) if isinstance(last, int) and isinstance(rows, int) else rows, parallel


def border_shares(shape: Sequence[Dim], elements: Dim, target: Target) -> tuple[int, int]:
    """The axis along which threads share a border, and into how many parts.

    Filling one is little work, but each thread's part lies in the cache lines that it will read next.
    """
    axis = next((axis for axis, size in enumerate(shape) if size != 1), 0)
    return axis, target.threads if typical(elements) >= SHARED_BORDER else 1


def winograd_tile(batch: int, height: int, width: int, channels: int, filters: int, target: Target) -> int:
    """The side of the output tile that makes a 3x3 convolution fastest, or 0 for the direct algorithm.

    Larger tiles multiply less, but pay for their transforms, for ragged edges, and for weights up to four times as big.
    """
    lanes = lanes_of(4, target)
    vectors = ceil_div(filters, lanes)

    def cycles(tile: int) -> float:
        positions = (tile + 2) ** 2 if tile else 9
        rows = batch * ceil_div(height, tile or 1) * ceil_div(width, tile or 1)
        multiplying = positions * channels * max(rows, ACCUMULATORS_IN_FLIGHT / 2) * vectors / MULTIPLY_ADDS_PER_CYCLE
        streaming = positions * channels * filters * 4 / MEMORY_BYTES_PER_CYCLE
        per_position = INPUT_CYCLES * ceil_div(channels, lanes) + OUTPUT_CYCLES * vectors
        transforming = rows * positions * per_position if tile else 0
        return max(multiplying, streaming) + UNHIDDEN_SHARE * min(multiplying, streaming) + transforming

    return min((0, 2, 4), key=cycles) if min(channels, filters) >= lanes else 0


@dataclass(frozen=True)
class WinogradBlocks:
    most: int
    """The most tiles that are multiplied at a time."""
    tiles: Dim
    """How many are, in all blocks but the last."""
    shared: bool
    """Transform all tiles first, so that threads can share the filters too; otherwise a block stays in one cache."""
    filters: int
    """Multiplied and transformed back at a time; a whole number of panels."""
    panel: int
    parallel: bool


def winograd_blocks(tiles: Dim, positions: int, channels: int, filters: int, target: Target) -> WinogradBlocks:
    count = tiles if isinstance(tiles, int) else None
    panel = panel_width(
        tiles if count is not None and count < FEW_TILES else TYPICAL_TILES, filters, 4, target, padded=True
    )
    height = tallest(panel // lanes_of(4, target), target)
    panels = ceil_div(filters, panel)
    parallel = target.threads > 1 and _cycles(tiles * positions * channels * filters) >= PARALLEL_CYCLES
    threads = target.threads if parallel else 1
    is_scarce = typical(tiles) * panels < FEWEST_PER_THREAD * height * threads and threads > panels // 2
    widths = (n for n in (1, 2, 3) if panels % n == 0 and (n < 3 or n * panel <= WIDEST_CHUNK * lanes_of(4, target)))
    chunk = panel * (1 if is_scarce else max(widths))
    fitting = int(target.l2_bytes * BLOCK_SHARE_OF_L2) // (positions * 4 * (channels + chunk))
    fitting = max(fitting, FEWEST_FIXED * height)
    for_each_thread = ceil_div(threads, ceil_div(filters, chunk))  # blocks, if threads share the filters
    if count is None:
        most, shared = max(fitting // height, FEWEST_OPEN) * height, channels * filters > SHARED_WEIGHTS
        blocks = dims.maximum(ceil_div(tiles, most), for_each_thread if shared else threads)
        return WinogradBlocks(most, dims.maximum(ceil_div(tiles, blocks), 1), shared, chunk, panel, parallel)
    shared = count < FEWEST_PER_THREAD * height * threads and (count <= fitting or threads > 1)
    size = max(count // for_each_thread, 1) if shared else even_block(count, fitting, threads)
    return WinogradBlocks(size, size, shared, chunk, panel, parallel)


@dataclass(frozen=True)
class AttentionBlocks:
    queries: int
    keys: int
    panel: int
    parallel: bool
    copies_keys: bool
    """Copy each head's keys and values together first. Far apart, their rows would compete for a few sets of L2."""


def attention_blocks(heads: Dim, queries: Dim, keys: Dim, depth: Dim, target: Target) -> AttentionBlocks:
    """Queries run along the vectors, so their last tile is padded; a block of scores stays in L1."""
    lanes = lanes_of(4, target)
    if isinstance(queries, int):
        panel = panel_width(depth, queries, 4, target, padded=True)
        panels = ceil_div(queries, panel)
        is_long = typical(keys * depth) * 4 > L1_BYTES and typical(heads) * panels >= FEWEST_TASKS * target.threads
        most = max(MOST_QUERIES // panel, 1) if is_long else 1
        width = panel * max(n for n in range(1, most + 1) if ceil_div(panels, n) * n <= (1 + MOST_PADDING) * panels)
    else:
        width = panel = lanes * (target.registers // REGISTERS_PER_VECTOR)
    height = tallest(panel // lanes, target)
    block = max(int(L1_BYTES * SCORES_SHARE_OF_L1) // (4 * width) // height, FEWEST_KEY_TILES) * height
    if isinstance(keys, int):
        divisors = (size for size in range(min(keys, block * 3 // 2), block // 2, -1) if keys % size == 0)
        block = keys if keys <= block else next(divisors, even_block(ceil_div(keys, height), block // height) * height)
    work = _cycles(2 * heads * dims.round_up(queries, width) * keys * depth)
    copies = typical(keys * depth) * 4 > target.l2_bytes // 4 and typical(queries) >= FEWEST_TO_COPY
    return AttentionBlocks(width, block, panel, target.threads > 1 and work >= PARALLEL_CYCLES, copies)


def key_blocks(heads: Dim, keys: Dim, depth: Dim, target: Target) -> tuple[int, bool]:
    """For few queries: the keys of one task, and whether threads share the tasks."""
    block = even_block(max(keys, 1), KEYS_PER_TASK) if isinstance(keys, int) else KEYS_PER_TASK
    return block, target.threads > 1 and typical(heads * keys * depth) * 8 // L3_BYTES_PER_CYCLE >= PARALLEL_CYCLES


def scores_along_keys(loops: Loops, heads: list[int], keys: list[int], depth: list[int], target: Target) -> Schedule:
    """The heads of a group share each load of a key. Without a group, several keys share those of the query."""
    rows = heads if heads and loops.is_static(heads) else keys
    return Schedule(
        tuple(depth),
        lanes_of(4, target),
        2,
        rows=tuple(rows),
        height=KEYS_TOGETHER if rows else 1,
        unroll_epilogue=True,
    )


def values_by_rows(loops: Loops, heads: list[int], columns: list[int], target: Target) -> Schedule:
    """A tile is as wide as the registers allow, so that each row of values is read in few parts."""
    rows = heads if loops.is_static(heads) else []
    height = even_block(loops.size(rows), KEYS_TOGETHER)
    vectors = next(n for n in (8, 4, 2) if n * height + 2 < target.registers)
    steps = tuple(loops.reduction_loops)
    return Schedule(
        tuple(columns), lanes_of(4, target), vectors, rows=tuple(rows), height=height, depth=steps, unroll_epilogue=True
    )


WALKING_ROWS = 64
"""So many rows go down a tree together: enough to repay fetching it, and few enough that their keys stay in L1."""
