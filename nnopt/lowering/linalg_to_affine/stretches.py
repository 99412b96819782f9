"""Cutting the rows and the columns of a nest into register tiles. Each shape of tile is code of its own."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.schedule.alternatives import one_if_positive
from nnopt.schedule.schedule import Schedule


@dataclass(frozen=True)
class Stretch:
    """A stretch is a series of tiles of one shape along an axis, which one loop goes through."""

    first: Dim
    stop: Dim
    """It holds the tiles from `first` up to this one, which are numbered from the start of the axis."""
    start: Dim
    parts: tuple[int, ...]
    """These are the widths of a tile's vectors. Along the rows, each row counts as a part of width 1."""
    excess: int = 0
    """Together the tiles are longer than the axis by this much, so they overlap evenly."""
    last: Dim | None = None
    """If its one vector reaches past the end of the axis, this is the last lane that is inside."""

    def position(self, tile: Dim) -> Dim:
        overlap = tile * self.excess // (self.stop - 1) if self.excess else 0
        return self.start + (tile - self.first) * sum(self.parts) - overlap


class TileAt(NamedTuple):
    """This is a tile's position along one axis."""

    stretch: Stretch
    number: Dim
    """This many tiles of the axis come before it."""
    in_block: Dim
    """This many tiles of its block come before it."""

    @property
    def starts(self) -> list[int]:
        """Gives the column at which each of the tile's vectors starts, counted from the tile's first."""
        return list(itertools.accumulate(self.stretch.parts[:-1], initial=0))

    def joined(self) -> "TileAt":
        """Gives the same tile with all its whole vectors joined into one."""
        widest = max(self.stretch.parts)
        whole, rest = self.stretch.parts.count(widest), [width for width in self.stretch.parts if width < widest]
        return self._replace(stretch=replace(self.stretch, parts=(whole * widest, *rest)))


@dataclass(frozen=True)
class Sweep:
    """A sweep is one pass of a block of tiles over a part of a long reduction, which is cut so as to fit a cache."""

    number: Dim
    stops: Sequence[Dim]
    """The sweeps stand for loops of these extents: the outer reduction loops, and the parts of the last."""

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
    """Cuts the columns into whole tiles and one narrower tile.

    An open extent ends in single vectors instead, and then in a part of one or, without `masks`, in single elements.
    """
    whole, rest = extent // (lanes * vectors), extent % (lanes * vectors)
    if isinstance(rest, int):
        last = (lanes,) * (rest // lanes)
        if rest % lanes:
            last += (rest % lanes,)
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
            several = tiles * one_if_positive(extent - 1)  # A single row gets code of its own.
            return [Stretch(0, several, 0, (1,) * schedule.height), Stretch(several, tiles, 0, (1,))]
        return _stretches((extent // schedule.height, (1,) * schedule.height), (extent % schedule.height, (1,)))
    if schedule.on_engine:  # Its rows are packed in whole tiles.
        return _stretches((extent // schedule.height, (1,) * schedule.height), (1, (1,) * (extent % schedule.height)))
    count = max(ceil_div(extent, schedule.height), 1)
    height = ceil_div(extent, count)
    if schedule.repeats_rows and extent:
        return [Stretch(0, count, 0, (1,) * height, count * height - extent)]
    shorter = count * height - extent
    return _stretches((count - shorter, (1,) * height), (shorter, (1,) * (height - 1)))
