"""Choices for Winograd's convolution: the size of its tiles, and the blocks in which they are multiplied."""

from dataclasses import dataclass

from nnopt.core.dtypes import F32
from nnopt.core.machine import Machine
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.schedule.loops import PARALLEL_CYCLES, even_block, multiplying_cycles, typical
from nnopt.schedule.tiles import panel_width, tallest

TYPICAL_SIDE = 224
"""An open height or width of the model's input is taken to be this."""
UNHIDDEN_SHARE = 0.25
"""Multiplying and fetching weights overlap, but this share of the shorter of the two still shows."""
INPUT_CYCLES = 4
"""It takes this long to transform one vector of channels at one position of a tile."""
OUTPUT_CYCLES = 6
"""It takes this long to transform one vector of filters at one position back, and to finish it."""
FEW_TILES = 12
"""With fewer tiles than this, the panels are chosen for their exact number."""
TYPICAL_TILES = 24
"""With more, they are chosen as for this many, which fills register tiles of every usual height."""
WIDEST_CHUNK = 6
"""Three panels are transformed back together only if they have no more vectors than this, and otherwise two."""
BLOCK_SHARE_OF_L2 = 5 / 8
"""A block's transformed data takes this share of L2, and the rest is for the weights that pass through."""
FEWEST_FIXED = 3
"""A block of a known image is at least this many register tiles tall, which repays fetching the weights."""
FEWEST_OPEN = 6
"""A block of an open image may be this many register tiles tall, since such blocks are seldom full."""
FEWEST_PER_THREAD = 4
"""A thread gets blocks of its own only if it has at least this many register tiles of rows."""
SHARED_WEIGHTS = 96**2
"""With more channels times filters, an open image's threads share the filters, so that each reads only its part."""
TRANSFORMED_CHANNELS = (64, 96, 80, 48)
"""The first of these that divides the channels are transformed at a time, and stay in L1."""
ALIASING_ROW = 64
"""Rows whose length is a multiple of this many channels would compete for a few sets of the L1 cache."""
ROW_GAP = 16
"""Such rows get a gap of this many elements, which is one cache line."""
ROUTINE_REPEATS = 64
"""A routine cannot know its callers, so it takes this for the number of its calls."""


def winograd_channels(channels: int) -> int:
    return next((some for some in TRANSFORMED_CHANNELS if channels % some == 0), channels)


def winograd_row(channels: int) -> int:
    """Counts the elements from one row of transformed data to the next."""
    return channels + ROW_GAP if channels % ALIASING_ROW == 0 else channels


def winograd_tile(batch: int, height: int, width: int, channels: int, filters: int, machine: Machine) -> int:
    """Gives the side of the output tile that makes a 3x3 convolution fastest, or 0 for the direct algorithm.

    Larger tiles multiply less, but pay for their transforms, for ragged edges, and for weights up to four times as big.
    """
    lanes = machine.lanes()
    vectors = ceil_div(filters, lanes)

    def cycles(tile: int) -> float:
        positions = (tile + 2) ** 2 if tile else 9
        rows = batch * ceil_div(height, tile or 1) * ceil_div(width, tile or 1)
        multiplying = positions * channels * max(rows, machine.totals_in_flight / 2) * vectors / machine.multipliers
        streaming = positions * channels * filters * F32.itemsize / machine.memory_bytes_per_cycle
        per_position = INPUT_CYCLES * ceil_div(channels, lanes) + OUTPUT_CYCLES * vectors
        transforming = rows * positions * per_position if tile else 0
        return max(multiplying, streaming) + UNHIDDEN_SHARE * min(multiplying, streaming) + transforming

    return min((0, 2, 4), key=cycles) if min(channels, filters) >= lanes else 0


@dataclass(frozen=True)
class WinogradBlocks:
    most: int
    """At most this many tiles are multiplied at a time."""
    tiles: Dim
    """Each block but the last has this many tiles."""
    shared: bool
    """All tiles are transformed first, so that threads can share the filters too. If not, a block stays in one L2."""
    filters: int
    """This many filters, a whole number of panels, are multiplied and transformed back at a time."""
    panel: int
    parallel: bool


def _widest_chunk(panels: int, panel: int, machine: Machine) -> int:
    """Gives the filters of as many panels, up to three, as can be transformed back together and divide all."""
    if panels % 3 == 0 and 3 * panel <= WIDEST_CHUNK * machine.lanes():
        return 3 * panel
    return 2 * panel if panels % 2 == 0 else panel


def winograd_blocks(tiles: Dim, positions: int, channels: int, filters: int, machine: Machine) -> WinogradBlocks:
    count = tiles if isinstance(tiles, int) else None
    rows = count if count is not None and count < FEW_TILES else TYPICAL_TILES
    panel = panel_width(rows, filters, F32.itemsize, machine, padded=True)
    height = tallest(panel // machine.lanes(), machine)
    panels = ceil_div(filters, panel)
    work = multiplying_cycles(tiles * positions * channels * filters, machine)
    parallel = machine.threads > 1 and work >= PARALLEL_CYCLES
    threads = machine.threads if parallel else 1
    is_scarce = typical(tiles) * panels < FEWEST_PER_THREAD * height * threads and threads > panels // 2
    chunk = panel if is_scarce else _widest_chunk(panels, panel, machine)
    fitting = int(machine.l2_bytes * BLOCK_SHARE_OF_L2) // (positions * F32.itemsize * (channels + chunk))
    fitting = max(fitting, FEWEST_FIXED * height)
    # Threads that share the filters too need only this many blocks to have a task each.
    fewest_blocks = ceil_div(threads, ceil_div(filters, chunk))
    if count is None:
        most, shared = max(fitting // height, FEWEST_OPEN) * height, channels * filters > SHARED_WEIGHTS
        blocks = dims.maximum(ceil_div(tiles, most), fewest_blocks if shared else threads)
        return WinogradBlocks(most, dims.maximum(ceil_div(tiles, blocks), 1), shared, chunk, panel, parallel)
    shared = count < FEWEST_PER_THREAD * height * threads and (count <= fitting or threads > 1)
    size = max(count // fewest_blocks, 1) if shared else even_block(count, fitting, threads)
    return WinogradBlocks(size, size, shared, chunk, panel, parallel)
