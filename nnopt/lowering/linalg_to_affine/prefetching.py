"""Fetching a product's weights ahead of their use, so that memory is never idle.

The weights are packed in *panels*, one for each column of tiles, which lie one after another. All the tiles of a column
read the same panel, and only the first has to wait for it. So each of them fetches a share of the next panel as it
goes, a few cache lines at each step of its reduction.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.shapes.regrouping import flatten, unflatten
from nnopt.lowering.emit.builder import Builder, itemsize_of
from nnopt.lowering.linalg_to_affine.lanes import LANE, Point
from nnopt.lowering.linalg_to_affine.nests import Nest
from nnopt.lowering.linalg_to_affine.stretches import Sweep, TileAt
from nnopt.schedule.loops import SHORTEST_CACHE_LINE
from nnopt.schedule.products import tiles_sharing_a_fetch
from nnopt.schedule.schedule import Schedule


@dataclass(frozen=True)
class Prefetcher:
    builder: Builder
    nest: Nest
    schedule: Schedule
    tiles: Dim
    """A column has this many tiles."""
    stops: Sequence[Dim]
    """These are the extents of the reduction's loops."""

    def fetch(self, point: Point, row: TileAt, column: TileAt, sweep: Sweep | None, step: Dim, unroll: int) -> None:
        """Writes the prefetches for `unroll` steps of one tile's reduction, from the one numbered `step`.

        `point` is in the tile's first row.
        """
        schedule, (box, position) = self.schedule, self.nest.inputs[-1]
        steps, ahead = self._next_part(column, sweep)
        width = schedule.lanes * schedule.vectors
        sharing = tiles_sharing_a_fetch(self.tiles, schedule.row_block, width)
        if not isinstance(self.tiles, int):
            ahead *= dims.minimum(self.tiles - 1, 1)  # A lone tile is faster with just the CPU's own prefetching.
        at = {**dict.fromkeys(self.nest.loops, 0), **point.at}
        *panel, start = (dims.substitute(dims.substitute(each, at), {LANE: 0}) for each in position)
        pace, share = ceil_div(width, sharing), row.in_block % sharing * (steps * width // sharing)
        for line in range(0, pace * unroll, SHORTEST_CACHE_LINE // itemsize_of(box.memref)):
            self.builder.prefetch(box.memref, [*panel, start + ahead * width + share + step * pace + line])

    def _next_part(self, column: TileAt, sweep: Sweep | None) -> tuple[Dim, Dim]:
        """Gives the length of the weights that are read next and their distance from this panel's start, in steps.

        Without sweeps that is the next panel. With them it is the same part of the block's next panel, or after the
        block's last panel the next part of its first.
        """
        schedule, depth = self.schedule, dims.product(self.stops)
        if sweep is None:
            return depth, depth
        order = [1, sweep.count, schedule.column_block]
        block, number, beside = unflatten(flatten([0, sweep.number, column.in_block], order) + 1, order)
        *outer, part = unflatten(number, sweep.stops)
        start = flatten([*outer, part * schedule.depth_block], self.stops)
        return schedule.depth_block, (block * schedule.column_block + beside - column.in_block) * depth + start
