"""Choices for attention: in tiles for many queries, and along the keys for few."""

from dataclasses import dataclass, replace

from nnopt.core.dtypes import F32
from nnopt.core.machine import Machine
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.schedule.loops import PARALLEL_CYCLES, Loops, even_block, multiplying_cycles, typical
from nnopt.schedule.schedule import IN_REGISTERS, Schedule
from nnopt.schedule.tiles import panel_width, tallest, usual_panel

MOST_QUERIES = 64
"""When the keys do not fit in L1, up to this many queries share each pass over them."""
FEWEST_TASKS = 16
"""Blocks of queries are widened only if each thread has this many tasks, since fewer would leave threads uneven."""
MOST_PADDING = 0.03
"""Blocks of queries are widened only while padding the last one adds at most this share, which is wasted work."""
SCORES_SHARE_OF_L1 = 3 / 4
"""A block of scores takes this share of L1, and the rest is for the keys and values that pass through."""
FEWEST_KEY_TILES = 8
"""A block of scores is at least this many tiles long, or rescaling the totals after it would show."""
FEWEST_FOR_TILES = 7
"""With fewer queries, most of a tile would be padding, and it is quicker to run along the keys."""
FEWEST_TO_COPY = 512
"""It takes this many queries to repay a copy of keys that are too many to stay in L2 wherever they lie."""
FEWEST_KEYS_TO_SKIP = 256
"""With fewer keys, finding what a mask hides costs as much as skipping it saves."""
KEYS_PER_TASK = 192
"""Along the keys, a task takes this many, which repays a softmax of its own."""
KEYS_TOGETHER = 4
"""Along the keys, this many scores are summed at once, to hide each other's latency."""
SENTENCE = 32
"""Rows with no past are mostly sentences, which would leave much of a tile empty if it had more queries than this."""


@dataclass(frozen=True)
class AttentionBlocks:
    queries: int
    keys: int
    panel: int
    parallel: bool
    copies_keys: bool
    """Each head's keys and values are copied together first. Far apart, their rows would compete for sets of L2."""


def attention_blocks(heads: Dim, queries: Dim, keys: Dim, depth: Dim, machine: Machine) -> AttentionBlocks:
    """Queries run along the vectors, so their last tile is padded; a block of scores stays in L1."""
    lanes, key_bytes = machine.lanes(), typical(keys * depth) * F32.itemsize
    if isinstance(queries, int):
        width = panel = panel_width(depth, queries, F32.itemsize, machine, padded=True)
        panels = ceil_div(queries, panel)
        has_tasks = typical(heads) * panels >= FEWEST_TASKS * machine.threads
        if has_tasks and key_bytes > machine.l1_bytes:
            counts = range(1, max(MOST_QUERIES // panel, 1) + 1)
            width *= max(count for count in counts if dims.round_up(panels, count) <= (1 + MOST_PADDING) * panels)
    else:
        width = panel = usual_panel(machine)
    height = tallest(panel // lanes, machine)
    fitting_keys = int(machine.l1_bytes * SCORES_SHARE_OF_L1) // (F32.itemsize * width)
    block = max(fitting_keys // height, FEWEST_KEY_TILES) * height
    if isinstance(keys, int):
        block = _block_of_keys(keys, block, height)
    work = multiplying_cycles(2 * heads * dims.round_up(queries, width) * keys * depth, machine)
    copies = key_bytes > machine.l2_bytes // 4 and typical(queries) >= FEWEST_TO_COPY
    return AttentionBlocks(width, block, panel, machine.threads > 1 and work >= PARALLEL_CYCLES, copies)


@dataclass(frozen=True)
class RowBlocks:
    tiles: AttentionBlocks
    along_keys: int
    """In a row that has few queries, one task takes this many keys."""


def blocks_in_rows(heads: Dim, depth: Dim, has_past: bool, page: Dim | None, machine: Machine) -> RowBlocks:
    """The lengths of rows are always open. If their pasts lie in several pages, no block may reach across two."""
    length = dims.symbol("length")
    queries = length if has_past or usual_panel(machine) <= SENTENCE else SENTENCE
    tiles = replace(attention_blocks(heads, queries, length, depth, machine), parallel=machine.threads > 1)
    if not isinstance(page, int) or page == 0:
        return RowBlocks(tiles, KEYS_PER_TASK)

    def dividing(most: int) -> int:
        return max(size for size in range(1, most + 1) if page % size == 0)

    return RowBlocks(replace(tiles, keys=dividing(tiles.keys * 3 // 2)), dividing(KEYS_PER_TASK))


def _block_of_keys(keys: int, ideal: int, height: int) -> int:
    """A block within half of the ideal size that divides the keys is best, since no shorter last one is needed."""
    if keys <= ideal:
        return keys
    for size in range(min(keys, ideal * 3 // 2), ideal // 2, -1):
        if keys % size == 0:
            return size
    return even_block(ceil_div(keys, height), ideal // height) * height


def key_blocks(heads: Dim, keys: Dim, depth: Dim, machine: Machine) -> tuple[int, bool]:
    """Gives the number of keys in one task when the queries are few, and whether threads share the tasks."""
    block = even_block(max(keys, 1), KEYS_PER_TASK) if isinstance(keys, int) else KEYS_PER_TASK
    nbytes = 2 * typical(heads * keys * depth) * F32.itemsize  # The values count as much as the keys.
    return block, machine.threads > 1 and nbytes // machine.l3_bytes_per_cycle >= PARALLEL_CYCLES


def scores_along_keys(loops: Loops, heads: list[int], keys: list[int], depth: list[int], machine: Machine) -> Schedule:
    """Heads with the same keys share each load of a key. If there are none, several keys share the query's loads."""
    rows = heads if heads and loops.is_static(heads) else keys
    return Schedule(
        tuple(depth),
        machine.lanes(),
        2,
        rows=tuple(rows),
        height=KEYS_TOGETHER if rows else 1,
        epilogue=IN_REGISTERS,
    )


def values_by_rows(loops: Loops, heads: list[int], columns: list[int], machine: Machine) -> Schedule:
    """A tile is as wide as the registers allow, so that each row of values is read in few parts."""
    rows = heads if loops.is_static(heads) else []
    height = even_block(loops.size(rows), KEYS_TOGETHER)
    vectors = next(n for n in (8, 4, 2) if n * height + 2 < machine.registers)
    steps = tuple(loops.reduction_loops)
    return Schedule(
        tuple(columns), machine.lanes(), vectors, rows=tuple(rows), height=height, depth=steps, epilogue=IN_REGISTERS
    )
