"""Cutting the rows and the columns of a nest into register tiles. Each shape of tile is code of its own."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.schedule.schedule import Schedule


@dataclass(frozen=True)
class Stretch:
    """Tiles of one shape along an axis."""

    first: Dim
    stop: Dim
    """In tiles, counted from the start of the axis."""
    start: Dim
    parts: tuple[int, ...]
    """The width of each vector of a tile; for rows, a 1 for each."""
    excess: int = 0
    """By how much the tiles together are longer than the axis. They overlap by that, evenly."""
    last: Dim | None = None
    """For one vector that reaches past the end of the axis: its last lane that is inside."""

    def position(self, tile: Dim) -> Dim:
        overlap = tile * self.excess // (self.stop - 1) if self.excess else 0
        return self.start + (tile - self.first) * sum(self.parts) - overlap


class TileAt(NamedTuple):
    """A tile's position along one axis."""

    stretch: Stretch
    number: Dim
    """Counted from the start of the axis."""
    in_block: Dim
    """Counted from the start of its block."""

    @property
    def starts(self) -> list[int]:
        """Where each of the tile's vectors starts, counted from the tile's first column."""
        return list(itertools.accumulate(self.stretch.parts[:-1], initial=0))

    def joined(self) -> "TileAt":
        """With one vector in the place of its whole ones."""
        widest = max(self.stretch.parts)
        whole, rest = self.stretch.parts.count(widest), [width for width in self.stretch.parts if width < widest]
        return self._replace(stretch=replace(self.stretch, parts=(whole * widest, *rest)))


@dataclass(frozen=True)
class Sweep:
    """One of the passes that a block of tiles makes over a long reduction, each over a part that fits a cache."""

    number: Dim
    stops: Sequence[Dim]
    """The extents of the loops that the sweeps stand for: the outer reduction loops, and the parts of the last."""

    @property
    def count(self) -> Dim:
        return dims.product(self.stops)


def _stretches(*counts: tuple[Dim, tuple[int, ...]]) -> Sequence[Stretch]:
    stretches: list[Stretch] = []
    first: Dim = 0
    start: Dim = 0
    for count, parts in counts:
        if count != 0 and parts:
            stretches.append(Stretch(first, first + count, start, parts))
            first, start = first + count, start + count * sum(parts)
    return stretches


def column_stretches(extent: Dim, lanes: int, vectors: int, *, masks: bool = False) -> Sequence[Stretch]:
    """Whole tiles, and then one narrower tile.

    An open extent ends in single vectors instead, and then in a part of one or, without `masks`, in single elements.
    """
    whole, rest = extent // (lanes * vectors), extent % (lanes * vectors)
    if isinstance(rest, int):
        last = (lanes,) * (rest // lanes) + (rest % lanes,) * (rest % lanes > 0)
        return _stretches((whole, (lanes,) * vectors), (1, last))
    full, left = [(whole, (lanes,) * vectors), (extent // lanes - whole * vectors, (lanes,))], extent % lanes
    if not masks or left == 0:
        return _stretches(*full, (left, (1,)))
    *stretches, part = _stretches(*full, (dims.minimum(left, 1), (lanes,)))
    return [*stretches, replace(part, last=dims.maximum(left - 1, 0))]


def row_stretches(extent: Dim, schedule: Schedule) -> Sequence[Stretch]:
    """A known number of rows is shared evenly, since a short tile takes nearly as long as a tall one."""
    if not isinstance(extent, int):
        if schedule.repeats_rows:
            tiles = ceil_div(extent, schedule.height)
            if schedule.streams == 1:
                return _stretches((tiles, (1,) * schedule.height))
            several = tiles * dims.minimum(dims.maximum(extent - 1, 0), 1)  # a single row gets code of its own
            return [Stretch(0, several, 0, (1,) * schedule.height), Stretch(several, tiles, 0, (1,))]
        return _stretches((extent // schedule.height, (1,) * schedule.height), (extent % schedule.height, (1,)))
    count = max(ceil_div(extent, schedule.height), 1)
    height = ceil_div(extent, count)
    if schedule.repeats_rows and extent:
        return [Stretch(0, count, 0, (1,) * height, count * height - extent)]
    shorter = count * height - extent
    return _stretches((count - shorter, (1,) * height), (shorter, (1,) * (height - 1)))
