"""The schedule of one loop nest."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.ways import ENGINE_SIDE, ENGINE_TILE

MOST_IN_A_TILE = 64
"""This is the limit on a tile's lanes, vectors, rows and unrolled steps, since no CPU has use for more."""

IN_REGISTERS, BY_ROWS, BY_WIDE_ROWS = EPILOGUES = "in_registers", "by_rows", "by_wide_rows"
"""These are the places where a tile's epilogue can run.

In registers it is written out for each total, which is fastest and the most code. By rows, the totals go to the stack
and one loop takes a row at a time. A wide row is taken as one long vector, whose parts hide each other's latency.
"""


@dataclass(frozen=True)
class Schedule:
    """A schedule says how a loop nest runs. The default is plain loops.

    Some loops are merged into *columns*, which run along vectors, and some into *rows*. The innermost step is a
    register tile of `height` rows by `vectors` vectors, with the reduction loops inside it. Tiles are gathered in
    blocks, and the blocks, with all other parallel loops, are the tasks that threads share. A schedule may change the
    order of a sum's terms, and nothing else about the values.
    """

    # The tile
    columns: tuple[int, ...] = ()
    """These loops run along the vectors. They are either all parallel loops or all reductions."""
    lanes: int = 1
    vectors: int = 1
    masks: bool = False
    """Open columns end in a part of a vector, and not in single elements."""
    beside: tuple[int, ...] = ()
    """Where the columns are reductions, these parallel loops take their place in a tile, `breadth` at a time."""
    breadth: int = 1
    rows: tuple[int, ...] = ()
    height: int = 1
    repeats_rows: bool = False
    """A few rows are computed twice, so that all tiles have one height and share their code."""
    on_engine: bool = False
    """A matrix engine holds the tile, if the nest is a product whose factors are packed for that."""

    # The reduction inside a tile
    depth: tuple[int, ...] = ()
    """These reduction loops are merged into the innermost one."""
    depth_unroll: int = 1
    unrolled: tuple[int, ...] = ()
    """These reduction loops are written out, so that neighbouring rows can share their loads."""
    prefetch: bool = False
    """A tile fetches a share of the next panel of the last input, which is packed, while it works on this one."""
    streams: int = 1
    """A tile of one row waits on memory, so it cuts its reduction into this many parts and reads them side by side."""
    fetched: int = 0
    """For this many of the first inputs, each step fetches what lies `ahead` bytes beyond them."""
    ahead: int = 0
    warm_epilogue: bool = False
    """A tile fetches what its epilogue reads and writes before its reduction starts."""
    epilogue: str = BY_ROWS

    # The blocks of tiles
    row_block: int = 0
    """A block has this many tiles down its rows, or all of them if it is 0."""
    column_block: int = 0
    """A block has this many tiles across its columns, or all of them if it is 0."""
    task: int = 0
    """If it is not 0, blocks grow in each call until they hold this many points of the nest."""
    depth_block: int = 0
    """If it is not 0, a block makes several sweeps, each over this many steps of the innermost reduction loop."""
    rows_first: bool = True
    """Inside a block, the loop over rows is the outer one."""
    parallel: bool = False

    def repeats_rows_of(self, extents: Sequence[Dim]) -> bool:
        """Says whether two tiles store the same row. With open rows a tile only repeats its own."""
        return self.repeats_rows and dims.is_static(extents[loop] for loop in self.rows)

    def blocks(self, rows: Dim, columns: Dim, terms: Dim) -> tuple[Dim, Dim]:
        """Gives the number of a block's tiles down and across, in a nest where each result sums `terms` terms."""
        down: Dim = self.row_block
        across: Dim = self.column_block
        if not isinstance(rows, int) and self.row_block > 1 and self.prefetch and not self.depth_block:
            tiles = ceil_div(rows, self.height)  # Each block streams all the weights, so none should be short.
            down = dims.maximum(ceil_div(tiles, ceil_div(tiles, self.row_block)), 1)
        if self.task and across:
            width = self.breadth if self.beside else self.lanes * self.vectors
            across = dims.maximum(across, self.task // dims.maximum(rows * width * terms, 1))
            columns = dims.minimum(columns, self.column_block * width)
        if self.task and down:
            down = dims.maximum(down, self.task // dims.maximum(self.height * columns * terms, 1))
        return down, across

    def fault_for(self, parallel: Set[int], reductions: Set[int]) -> str | None:
        """Says why it does not fit a nest with these loops, or gives None if it does. Only edited text can fail so."""
        inner = (*self.depth, *self.unrolled)
        named = (*self.columns, *self.beside, *self.rows, *inner)
        if len(set(named)) != len(named):
            return "it names a loop twice"
        if not {*self.rows, *self.beside} <= parallel:
            return "its rows must be parallel loops, and so must the loops beside a reduction"
        if not set(inner) <= reductions:
            return "only reductions can be its depth or unrolled"
        if self.columns and set(self.columns) <= reductions:
            if inner or self.depth_block:
                return "columns that are reductions take no other inner loops"
        elif self.beside or not set(self.columns) <= parallel:
            return "its columns must be all parallel loops, or all reductions with loops beside them"
        counts = (self.lanes, self.vectors, self.breadth, self.height, self.depth_unroll, self.streams)
        others = (self.row_block, self.column_block, self.task, self.depth_block, self.fetched)
        if min(counts) < 1 or max(counts) > MOST_IN_A_TILE or min(others) < 0:
            return "a count is out of range"
        if self.depth_block and (self.task or not self.row_block or not self.column_block):
            return "sweeps need fixed blocks of rows and columns"
        fits_engine = (self.lanes, self.lanes * self.vectors, self.height) == (ENGINE_SIDE, ENGINE_TILE, ENGINE_TILE)
        is_simple = not (self.unrolled or self.depth_block or self.beside or self.masks) and self.streams == 1
        if self.on_engine and not (fits_engine and is_simple and self.depth):
            return "a matrix engine takes whole tiles of its own size, through their whole depth"
        return None if self.epilogue in EPILOGUES else f"its epilogue must be one of {', '.join(EPILOGUES)}"
