"""The schedule of one loop nest, and what is known of a nest when that is chosen."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.target import Target

CACHE_LINE = 64
L1_BYTES = 32 * 1024
"""The smallest that current CPUs have."""
TYPICAL_EXTENT = 128
"""What an open dimension is taken to be when choosing a schedule. Any size is right under any schedule."""
PARALLEL_CYCLES = 12_000
"""Below this much work, starting the other threads and moving the data between caches costs more than it saves."""
TASK_CYCLES = 3_000
"""A task of this length makes the cost of claiming it small, and still leaves enough tasks to even the threads out."""
LONG_CHAIN = 12
"""So many operations that wait for each other, as in a polynomial, take vectors of several registers.

LLVM then writes the chains of those registers step by step, and each fills the others' waits.
"""
WIDEST_SPAN = 3
"""Lanes that lie within so many vectors are loaded together and shuffled, and any others one by one."""
LONG_REDUCTION = 2048
"""A plain sum with more terms than this for each total is taken in float64, and is worth sharing between threads."""
FEWEST_SHARED_ROWS = 256
"""So many long rows are tasks enough for any team, so that none needs to be cut."""
FEWEST_TOTALS = 16
"""A sum along the vectors has at least so many totals, one in each lane of each vector."""
TERMS_PER_BLOCK, PRODUCTS_PER_BLOCK = 64, 2048
"""A float32 total takes up to twice so many terms in a row, and more in blocks of so many.

Equal terms, whose roundings never cancel, are then within 3e-6 of their sum, and equal products within 1e-4. Products
have the longer blocks since they keep the multipliers busy, where a plain sum waits for memory anyway.
"""
MOST_IN_A_TILE = 64
"""No CPU has use for more lanes, vectors, rows or unrolled steps than this."""


@dataclass(frozen=True)
class Schedule:
    """How a loop nest runs. The default is plain loops, and every schedule gives the same values up to rounding.

    Some loops are merged into *columns*, which run along vectors, and some into *rows*. The innermost step is a
    register tile of `height` rows by `vectors` vectors, with the reduction loops inside it. Tiles are grouped into
    blocks, and the blocks, with all other parallel loops, are the tasks that threads share.
    """

    columns: tuple[int, ...] = ()
    """Either parallel loops or reduction loops."""
    lanes: int = 1
    vectors: int = 1
    masks: bool = False
    """Open columns end in a part of a vector, and not in single elements."""
    shortest: int = 0
    """If not 0, the nest has a second schedule, which runs when its columns turn out to be fewer than this."""
    beside: tuple[int, ...] = ()
    """Where the columns are reductions: parallel loops that take their place in a tile, `breadth` at a time."""
    breadth: int = 1
    rows: tuple[int, ...] = ()
    height: int = 1
    repeats_rows: bool = False
    """Compute a few rows twice, so that all tiles have one height and share their code."""
    depth: tuple[int, ...] = ()
    """Reduction loops that are merged into the innermost one."""
    depth_unroll: int = 1
    unrolled: tuple[int, ...] = ()
    """Reduction loops that are written out, so that neighbouring rows can share their loads."""
    paired: tuple[int, ...] = ()
    """A reduction loop of two steps that runs in neighbouring lanes, for the CPU's integer dot product."""
    row_block: int = 0
    """In tiles; 0 is all of them."""
    column_block: int = 0
    task: int = 0
    """Blocks grow until they hold so many points of the nest, which for open extents is known only in a call."""
    depth_block: int = 0
    """In steps of the innermost reduction loop. If not 0, a block makes one sweep for each such part."""
    sum_block: int = 0
    """If not 0, a long float32 sum is taken in blocks of so many terms, whose sums are added in float64."""
    rows_first: bool = True
    """Whether, inside a block, the loop over rows is the outer one."""
    prefetch: bool = False
    """Fetch the next panel of the last input, which is packed, while working on this one."""
    streams: int = 1
    """A tile of one row waits on memory, so it reads this many parts of its reduction at once, without prefetch."""
    warm_epilogue: bool = False
    """Fetch what a tile's epilogue reads and writes before its reduction starts."""
    unroll_epilogue: bool = False
    """Run the epilogue on the totals in their registers, not as a loop over the rows, which is less code."""
    wide_epilogue: bool = False
    """In that loop, take a row as one long vector, whose parts then hide each other's latency."""
    parallel: bool = False

    def repeats_rows_of(self, extents: Sequence[Dim]) -> bool:
        """Whether two tiles store the same row. With open rows a tile only repeats its own."""
        return self.repeats_rows and dims.is_static(extents[loop] for loop in self.rows)

    def blocks(self, rows: Dim, columns: Dim, terms: Dim) -> tuple[Dim, Dim]:
        """The tiles of a block down and across, in a nest that adds so many `terms` to each of its results."""
        down: Dim = self.row_block
        across: Dim = self.column_block
        if not isinstance(rows, int) and self.row_block > 1 and self.prefetch and not self.depth_block:
            tiles = ceil_div(rows, self.height)  # each block streams all the weights, so none should be short
            down = dims.maximum(ceil_div(tiles, ceil_div(tiles, self.row_block)), 1)
        if self.task and across:
            width = self.breadth if self.beside else self.lanes * self.vectors
            across = dims.maximum(across, self.task // dims.maximum(rows * width * terms, 1))
            columns = dims.minimum(columns, self.column_block * width)
        if self.task and down:
            down = dims.maximum(down, self.task // dims.maximum(self.height * columns * terms, 1))
        return down, across

    def fault_for(self, parallel: Set[int], reductions: Set[int]) -> str | None:
        """Why it is no schedule for a nest with these loops, if it is none."""
        inner = (*self.depth, *self.unrolled, *self.paired)
        named = (*self.columns, *self.beside, *self.rows, *inner)
        is_along = bool(self.columns) and set(self.columns) <= reductions
        counts = (self.lanes, self.vectors, self.breadth, self.height, self.depth_unroll, self.streams)
        blocks = (self.row_block, self.column_block, self.task, self.depth_block, self.sum_block)
        checks = {
            "it names a loop twice": len(set(named)) == len(named),
            "its rows must be parallel loops": set(self.rows) <= parallel,
            "its columns must be all parallel loops or all reductions": is_along or set(self.columns) <= parallel,
            "only parallel loops can be beside a reduction": set(self.beside) <= (parallel if is_along else set()),
            "a paired loop takes no masks": not (self.paired and self.masks),
            "only reductions can be its depth, unrolled or paired": set(inner) <= reductions,
            "columns that are reductions take no other inner loops": not (is_along and (inner or self.depth_block)),
            "a count is out of range": 1 <= min(counts) <= max(counts) <= MOST_IN_A_TILE,
            "a block cannot be negative": min(blocks) >= 0,
            "sweeps need fixed blocks of rows and columns": not self.depth_block or (all(blocks[:2]) and not self.task),
        }
        return next((fault for fault, holds in checks.items() if not holds), None)


@dataclass(frozen=True)
class Loops:
    """What scheduling needs to know of a nest. Parallel loops come first."""

    extents: tuple[Dim, ...]
    reductions: int
    strides: tuple[tuple[Dim | None, ...], ...]
    """For each operand, its step in elements along each loop; None where that is irregular.

    The first sets the order of the loops: a reduction's first input, or else the first output.
    """
    epilogue_operands: int
    """How many of them, at the end, are the epilogue's."""
    itemsize: int
    """In bytes: what a lane must hold."""
    narrowest: int
    """The bytes of the smallest element in memory."""
    cost: int
    """Operations in the body."""
    chain: int
    """The most of them that wait for each other."""
    epilogue_cost: int
    threads: int
    """1 inside a loop that is already parallel."""

    @property
    def parallel_loops(self) -> list[int]:
        """In the order of the first operand's memory."""
        loops = list(range(len(self.extents) - self.reductions))
        steps = {loop: step for loop in loops if (step := self.strides[0][loop]) is not None}
        return (
            sorted(loops, key=lambda loop: (steps[loop] != 0, -typical(steps[loop])))
            if len(steps) == len(loops)
            else loops
        )

    @property
    def reduction_loops(self) -> list[int]:
        return list(range(len(self.extents) - self.reductions, len(self.extents)))

    @property
    def most_points(self) -> float:
        """Infinite, if an open extent has no bound."""
        return dims.bounds(dims.product(self.extents))[1]

    def extent(self, loops: Sequence[int]) -> Dim:
        return dims.product(self.extents[loop] for loop in loops)

    def size(self, loops: Sequence[int]) -> int:
        return typical(self.extent(loops))

    def is_static(self, loops: Sequence[int]) -> bool:
        return dims.is_static(self.extents[loop] for loop in loops)

    def is_dense(self, columns: Sequence[int]) -> bool:
        return all(strides[columns[-1]] in (0, 1) for strides in self.strides)

    def has_dense_epilogue(self, columns: Sequence[int]) -> bool:
        return all(strides[loop] in (0, 1) for strides in self.strides[-self.epilogue_operands :] for loop in columns)

    def wants_masks(self, columns: Sequence[int], target: Target) -> bool:
        """For any other CPU or any narrower element, LLVM would make a branch of each lane."""
        return not self.is_static(columns) and target.has("avx512bw" if self.narrowest < 4 else "avx")

    def merged(self, loops: Sequence[int]) -> tuple[int, ...]:
        """The longest run at the end of `loops` that every operand walks as if it were one loop."""
        run = list(loops[-1:])
        for outer in reversed(loops[:-1]):
            steps = [(strides[outer], strides[run[0]]) for strides in self.strides]
            if any(inner is None or step != inner * self.extents[run[0]] for step, inner in steps):
                break
            run.insert(0, outer)
        return tuple(run)


def typical(dim: Dim) -> int:
    """Loop counters, whose names start with %, are taken at 0: the first block is a full one."""
    sizes = {name: 0 if name.startswith("%") else TYPICAL_EXTENT for name in dims.symbols_of(dim)}
    return max(dims.evaluate(dim, sizes), 1)


def even_block(count: int, most: int, multiple: int = 1) -> int:
    """A block size of at most `most` that splits `count` evenly, into a number of blocks that `multiple` divides."""
    blocks = ceil_div(count, max(most, 1))
    return ceil_div(count, ceil_div(blocks, multiple) * multiple)


def is_long_sum(terms: Dim, block: int) -> bool:
    return block > 0 and dims.bounds(terms)[1] > 2 * block


def in_blocks(schedule: Schedule, loops: Loops, *, is_product: bool) -> Schedule:
    """For a float32 sum. Sweeps add up their parts in float32, so there must not be too many of those."""
    block = PRODUCTS_PER_BLOCK if is_product else TERMS_PER_BLOCK
    terms = loops.extent(loops.reduction_loops)
    if not is_long_sum(terms, block):
        return schedule
    most = max(block - schedule.depth_block // 2, TERMS_PER_BLOCK)
    has_few_sweeps = schedule.depth_block and not is_long_sum(ceil_div(terms, schedule.depth_block), most)
    return replace(schedule, sum_block=block, depth_block=schedule.depth_block if has_few_sweeps else 0)
