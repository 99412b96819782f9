"""All that a stream holds between two operations, as one value, and the ways to make the next one from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes.signature import Signature
from nnopt.runtime.growing import Growing, Names, Wiring
from nnopt.runtime.memory import start_of

_MOST_COMPARED_ROWS = 1024
"""A table of what each two rows share grows with the square of their number, so larger batches do without one."""


class Write(NamedTuple):
    """Values that belong in a part of a tensor. They are a copy, so writing them twice does no harm."""

    place: Array
    values: Array


class Shared(NamedTuple):
    """What the rows of the batch are known to have in common, which `select` need not copy."""

    batch_axes: Mapping[str, int]
    positions: Array
    """For each two rows, how many first positions are equal, or -1 if even what does not grow may differ."""

    def within(self, kept: Array) -> Shared | None:
        """What is left when each row keeps only its `kept` positions."""
        if len(kept) != len(self.positions) or any(self.batch_axes.values()):
            return None
        return Shared(self.batch_axes, np.minimum(self.positions, np.minimum.outer(kept, kept)))


@dataclass(frozen=True)
class State:
    """No field is ever changed, and nor are the positions in use, but by the `writes` that the state itself lists.

    So an operation builds its result on the side, and until that has replaced the stream's state nothing has happened.
    """

    growing_axes: Mapping[str, int]
    """For each input that some version of the model continues, the axis along which it grows."""
    arrays: Mapping[str, Array] = field(default_factory=dict)
    """The tensors that do not grow in place."""
    groups: Mapping[Names, Growing] = field(default_factory=dict)
    """The tensors that grow in place."""
    wiring: Wiring | None = None
    """The wiring of the last step, which is kept for as long as the groups fit it."""
    compiled: Signature | None = None
    """The signature of the version that took the last step."""
    rewritten: frozenset[str] = frozenset()
    """The inputs that a step has replaced or cut, so that `truncate` cannot bring their earlier values back."""
    shared: Shared | None = None
    ends: Mapping[Names, Array] = field(default_factory=dict)
    """For groups whose rows keep unequal parts: in each row, a position from which all that is in use is zero."""
    writes: tuple[Write, ...] = ()
    """What a step or a `select` has yet to write. Whoever next uses the tensors does that first."""

    @property
    def tensors(self) -> dict[str, Array]:
        return {**self.arrays, **{name: x for group in self.groups.values() for name, x in group.tensors.items()}}

    @property
    def lengths(self) -> set[int]:
        others = (x.shape[self.growing_axes[name]] for name, x in self.arrays.items() if name in self.growing_axes)
        return {*(group.length for group in self.groups.values()), *others}

    @property
    def length(self) -> int:
        return max(self.lengths, default=0)

    def written(self) -> State:
        """Does the writes, and gives the state that is left."""
        for place, values in self.writes:
            place[...] = values
        return replace(self, writes=())

    def copied(self) -> State:
        """The same state in memory of its own."""
        groups = {}
        for names, group in self.groups.items():
            groups[names] = Growing(group.tensors, group.axes, group.capacity).fill(group.tensors)
        return replace(self, arrays={name: x.copy() for name, x in self.arrays.items()}, groups=groups)

    def truncated(self, length: int) -> State:
        if self.rewritten:
            raise Error(f"the stream cannot go back, since each step replaces '{min(self.rewritten)}'; use reset")
        if not isinstance(length, int | np.integer) or not 0 <= length <= self.length:
            raise Error(f"the length must be an integer from 0 to {self.length}; got {length!r}")
        if len(self.lengths) > 1:
            raise Error("the stream cannot go back, since its tensors have grown to different lengths")
        arrays, shared = dict(self.arrays), self.shared
        for name in self.growing_axes.keys() & arrays.keys():
            arrays[name] = np.ascontiguousarray(start_of(arrays[name], self.growing_axes[name], length))
        if shared is not None:
            shared = Shared(shared.batch_axes, np.minimum(shared.positions, length))
        groups = {names: group.with_length(int(length)) for names, group in self.groups.items()}
        return replace(self, arrays=arrays, groups=groups, shared=shared)

    def selected(self, rows: Array, count: int, batch_axes: Mapping[str, int]) -> State:
        """The state with these of its `count` rows. If they are as many, the tensors stay where they are."""
        by_rows = [names for names in self.ends if all(batch_axes.get(name) == 0 for name in names)]
        ends = {names: self.ends[names][rows] for names in by_rows}
        return replace(self._selected(rows, count, batch_axes), ends=ends)

    def _selected(self, rows: Array, count: int, batch_axes: Mapping[str, int]) -> State:
        if max(count, len(rows)) > _MOST_COMPARED_ROWS:
            return replace(self._taken(rows, batch_axes), shared=None)
        common = np.full((count, count), -1)
        if self.shared and self.shared.batch_axes == batch_axes and self.shared.positions.shape == common.shape:
            common[...] = self.shared.positions
        np.fill_diagonal(common, self.length)
        shared = Shared(batch_axes, common[np.ix_(rows, rows)])
        if len(rows) != count:
            return replace(self._taken(rows, batch_axes), shared=shared)
        tensors, writes = self.tensors, []
        for name, axis in batch_axes.items():
            equal = np.full_like(common, -1) if name in self.rewritten else common
            writes += _moves(tensors[name], axis, self.growing_axes.get(name), rows, equal)
        return replace(self, shared=shared, writes=tuple(writes))

    def _taken(self, rows: Array, batch_axes: Mapping[str, int]) -> State:
        arrays = {
            name: x.take(rows, batch_axes[name]) if name in batch_axes else x.copy() for name, x in self.tensors.items()
        }
        return replace(self, arrays=arrays, groups={}, wiring=None)


def appending(group: Growing, added: int, length: int, kept: Array, ends: Array | None) -> list[Write]:
    """The writes that finish a step which has put `added` new positions just after those of the group.

    In each row they belong after the positions that it has `kept`, and zeros must follow them up to `length`.
    """
    past, writes = group.length, []
    for row, count in enumerate(kept.tolist()):
        if not 0 <= count <= min(past, length - added):
            raise Error(f"a row cannot keep {count} of {past} positions, and add {added} in a length of {length}")
        end, old_end = count + added, past if ends is None else min(ends[row], past)
        for buffers in (stack[:, row] for stack in group.stacks):
            if count != past:
                writes.append(Write(buffers[..., count:end, :], buffers[..., past : past + added, :].copy()))
            for start, stop in (end, old_end), (max(end, past), length):
                if start < stop:
                    writes.append(Write(buffers[..., start:stop, :], np.zeros((), buffers.dtype)))
    return writes


def _moves(tensor: Array, batch_axis: int, growing_axis: int | None, sources: Array, common: Array) -> list[Write]:
    """The writes that give each row its source, but for the first positions that both have in `common`."""

    def part(row: int, start: int) -> Array:
        index = {batch_axis: slice(row, row + 1), growing_axis: slice(max(start, 0), None)}
        return tensor[tuple(index.get(axis, slice(None)) for axis in range(tensor.ndim))]

    writes = []
    for row, source in enumerate(sources):
        start = common[row, source]
        if row != source and (growing_axis is not None or start < 0):
            writes.append(Write(part(row, start), part(source, start).copy()))
    return writes
