"""Choices for the kernels that have loops of their own: Winograd convolution, attention and normalization."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.target import Target
from nnopt.schedule.loops import L1_BYTES, PARALLEL_CYCLES, even_block, typical
from nnopt.schedule.products import ACCUMULATORS_IN_FLIGHT, lanes_of, panel_width, tallest

MEMORY_BYTES_PER_CYCLE = 5
"""For each core: how fast weights arrive when they are in no cache."""


def rows_per_block(leading: Sequence[Dim], row_bytes: Dim, target: Target) -> tuple[int, bool]:
    """How many rows a normalization takes at a time, and whether threads share the blocks."""
    rows = max(L1_BYTES // 3 // typical(row_bytes), 1)
    last = leading[-1]
    parallel = target.threads > 1 and typical(dims.product(leading) * row_bytes) // 4 >= PARALLEL_CYCLES
    return even_block(max(last, 1), rows) if isinstance(last, int) else rows, parallel


def border_shares(shape: Sequence[Dim], elements: Dim, target: Target) -> tuple[int, int]:
    """The axis along which threads share a border, and into how many parts.

    Filling one is little work, but each thread's part lies in the cache lines that it will read next.
    """
    axis = next((axis for axis, size in enumerate(shape) if size != 1), 0)
    return axis, target.threads if typical(elements) >= 2048 else 1


def winograd_tile(batch: int, height: int, width: int, channels: int, filters: int, target: Target) -> int:
    """The side of the output tile that makes a 3x3 convolution fastest, or 0 for the direct algorithm.

    Larger tiles multiply less, but pay for their transforms, for ragged edges, and for weights up to four times as big.
    """
    lanes = lanes_of(4, target)
    vectors = ceil_div(filters, lanes)

    def cycles(tile: int) -> float:
        positions = (tile + 2) ** 2 if tile else 9
        rows = batch * ceil_div(height, tile or 1) * ceil_div(width, tile or 1)
        multiplying = positions * channels * max(rows * vectors / 2, ACCUMULATORS_IN_FLIGHT / 4 * vectors)
        streaming = positions * channels * filters * 4 / MEMORY_BYTES_PER_CYCLE
        transforming = rows * positions * (4 * ceil_div(channels, lanes) + 6 * vectors) if tile else 0
        return max(multiplying, streaming) + 0.25 * min(multiplying, streaming) + transforming

    return min((0, 2, 4), key=cycles) if min(channels, filters) >= lanes else 0


@dataclass(frozen=True)
class WinogradBlocks:
    tiles: int
    """The most that are multiplied at a time."""
    shared: bool
    """Transform all tiles first, so that threads can share the filters too; otherwise a block stays in one cache."""
    filters: int
    """Multiplied and transformed back at a time; a whole number of panels."""
    panel: int
    parallel: bool


def winograd_blocks(tiles: Dim, positions: int, channels: int, filters: int, target: Target) -> WinogradBlocks:
    count = tiles if isinstance(tiles, int) else None
    panel = panel_width(tiles if count is not None and count < 12 else 24, filters, 4, target, padded=True)
    height = tallest(panel // lanes_of(4, target), target)
    panels = ceil_div(filters, panel)
    chunk = panel * max(n for n in (1, 2, 3) if panels % n == 0 and (n < 3 or n * panel <= 6 * lanes_of(4, target)))
    parallel = target.threads > 1 and typical(tiles) * positions * channels * filters // 16 >= PARALLEL_CYCLES
    threads = target.threads if parallel else 1
    fitting = max(target.l2_bytes * 5 // 8 // (positions * 4 * (channels + chunk)), 3 * height)
    if count is None:
        return WinogradBlocks(max(fitting // height, 6) * height, channels * filters > 96**2, chunk, panel, parallel)
    if count < 4 * height * threads and (count <= fitting or threads > 1):
        return WinogradBlocks(count, True, chunk, panel, parallel)
    return WinogradBlocks(even_block(count, fitting, threads), False, chunk, panel, parallel)


@dataclass(frozen=True)
class AttentionBlocks:
    queries: int
    keys: int
    panel: int
    parallel: bool


def attention_blocks(heads: Dim, queries: Dim, keys: Dim, depth: Dim, target: Target) -> AttentionBlocks:
    """Queries run along the vectors, so their last tile is padded; a block of scores stays in L1."""
    lanes = lanes_of(4, target)
    if isinstance(queries, int):
        panel = panel_width(depth, queries, 4, target, padded=True)
        panels = ceil_div(queries, panel)
        is_long = typical(keys * depth) * 4 > L1_BYTES and typical(heads) * panels >= 16 * target.threads
        most = max(64 // panel, 1) if is_long else 1  # more queries for each pass over the keys
        width = panel * max(n for n in range(1, most + 1) if ceil_div(panels, n) * n <= 1.03 * panels)
    else:
        width = panel = lanes * (target.registers // 8)
    height = tallest(panel // lanes, target)
    block = max(L1_BYTES * 3 // 4 // (4 * width) // height, 8) * height
    if isinstance(keys, int):
        divisors = (size for size in range(min(keys, block * 3 // 2), block // 2, -1) if keys % size == 0)
        block = keys if keys <= block else next(divisors, even_block(ceil_div(keys, height), block // height) * height)
    work = typical(heads * dims.round_up(queries, width) * keys * depth) // 8
    return AttentionBlocks(width, block, panel, target.threads > 1 and work >= PARALLEL_CYCLES)
