"""The tensors that grow in place from one step of a stream to the next, and how a version's code is told of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from itertools import accumulate, chain, groupby
from math import prod
from typing import NamedTuple

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.program import ALIGNMENT
from nnopt.core.shapes import dims
from nnopt.core.shapes.growth import Growth, Room
from nnopt.core.system.machine import require_memory
from nnopt.core.tables import Tables
from nnopt.runtime.carrying import growing_axes
from nnopt.runtime.executable import Call, Executable, Placed
from nnopt.runtime.memory import address_of, allocate, release, start_of

Names = tuple[str, ...]
"""The names of the inputs that grow together, by which a stream knows their group."""


class Growing:
    """A group of tensors that grow together, such as a decoder's keys and values.

    Each lies at the start of a buffer that has `capacity` positions along its growing axis, of which `length` are in
    use. A group never changes its length: a step makes another group of the same buffers.
    """

    def __init__(self, like: Mapping[str, Array], axes: Mapping[str, int], capacity: int) -> None:
        """Make empty buffers for tensors `like` these. They share a region, so that it can lie on huge pages."""
        self.axes, self.capacity, self.length = axes, capacity, 0
        shapes = [(*x.shape[: axes[name]], capacity, *x.shape[axes[name] + 1 :]) for name, x in like.items()]
        sizes = [prod(shape) * x.itemsize for shape, x in zip(shapes, like.values())]
        *starts, total = accumulate((dims.round_up(size, ALIGNMENT) for size in sizes), initial=0)
        require_memory(total, "the state of this stream")
        self._region, self._starts = allocate(total), dict(zip(like, starts))
        self.buffers = {
            name: self._region[start : start + size].view(x.dtype).reshape(shape)
            for (name, x), start, size, shape in zip(like.items(), starts, sizes, shapes)
        }
        self.addresses = np.array(list(map(address_of, self.buffers.values())), np.int64)
        self.dims = np.fromiter(chain(*shapes), np.int64)
        self.stacks = []
        """These are views of the buffers, with neighbours of one shape and dtype joined along a new first axis."""
        for _, alike in groupby(self.buffers.values(), lambda buffer: (buffer.shape, buffer.dtype)):
            first, *others = alike
            strides = dims.round_up(first.nbytes, ALIGNMENT), *first.strides
            offset, shape = address_of(first) - address_of(self._region), (1 + len(others), *first.shape)
            self.stacks.append(np.ndarray(shape, first.dtype, self._region, offset if first.size else 0, strides))

    @property
    def tensors(self) -> dict[str, Array]:
        return {name: start_of(buffer, self.axes[name], self.length) for name, buffer in self.buffers.items()}

    def has_room_for(self, tensors: Mapping[str, Array], length: int) -> bool:
        ours = (start_of(self.buffers[name], self.axes[name], 0).shape for name in tensors)
        theirs = (start_of(tensor, self.axes[name], 0).shape for name, tensor in tensors.items())
        return self.capacity >= length and list(ours) == list(theirs)

    def with_length(self, length: int) -> Growing:
        """Gives a group of the same buffers, with `length` positions in use."""
        other = copy(self)
        other.length = length
        return other

    def fill(self, tensors: Mapping[str, Array]) -> Growing:
        """Copies the tensors into the buffers, which nothing may be using, and gives the group that holds them."""
        filled = self.with_length(next(tensor.shape[self.axes[name]] for name, tensor in tensors.items()))
        for name, place in filled.tensors.items():
            place[...] = tensors[name]
        return filled

    def release_before(self, name: str) -> None:
        """Gives back the memory of the buffers before this one, which nothing may use again."""
        release(self._region[: self._starts[name]])


class _Places(NamedTuple):
    """Where the tensors of one group appear in a call's table of shapes and in its table of buffers."""

    dims: Array
    """The words of all their dimensions in the table of shapes."""
    lengths: Array
    """The words among those that hold the axis that grows."""
    inputs: Array
    outputs: Array
    """The words of the inputs' and the outputs' addresses in the table of buffers."""


def _places_of(growths: Sequence[Growth], tables: Tables) -> _Places:
    return _Places(
        np.array([word for growth in growths for word in tables.input_shapes[growth.input]]),
        np.array([tables.input_shapes[growth.input][growth.axis] for growth in growths]),
        np.array([tables.arguments[growth.input] for growth in growths]),
        np.array([tables.early[growth.output] for growth in growths]),
    )


class Wiring:
    """The places of a stream's tensors in the tables of one version. A step then costs no Python for each of them."""

    def __init__(self, version: Executable, carry: Mapping[str, str]) -> None:
        self.version, signature = version, version.signature
        self.growing_axes = growing_axes(signature, carry)
        """The inputs that this version continues, in place or not, each with its axis."""
        known = set(signature.symbols)
        self.with_computed_rows = {
            position for position in signature.late if dims.symbols_of(*signature.outputs[position].shape[:1]) - known
        }
        """The positions of the outputs for which only running tells the size of the first axis."""
        self.rooms: dict[Names, Room] = {}
        """The rooms in which the stream carries every tensor. Only those grow in place."""
        self._places: dict[Names, _Places] = {}
        offsets = [words.start for words in version.tables.input_shapes]
        for room, growths in signature.members.items():
            names = tuple(signature.inputs[growth.input].name for growth in growths)
            if all(carry.get(name) == signature.outputs[growth.output].name for name, growth in zip(names, growths)):
                self.rooms[names], self._places[names] = room, _places_of(growths, version.tables)
        placed = {growth for room in self.rooms.values() for growth in signature.members[room]}
        inputs, self._placed = {growth.input for growth in placed}, frozenset(growth.output for growth in placed)
        self.inputs = [
            (port, offset) for i, (port, offset) in enumerate(zip(signature.inputs, offsets)) if i not in inputs
        ]
        """The inputs that do not grow in place, each with where its shape starts in the table of shapes."""
        self.outputs = [position for position in range(len(signature.outputs)) if position not in self._placed]
        """The positions of the outputs that do not grow in place."""
        taken = {int(word) for places in self._places.values() for word in chain(places.inputs, places.outputs)}
        self._free = [word for word in range(version.tables.given_words) if word not in taken]

    def plan(self, arrays: Sequence[Array], old: Mapping[Names, Growing], new: Mapping[Names, Growing]) -> Call | None:
        """The call that reads the `old` groups and writes the `new`, or None if the version does not admit it.

        The `arrays` are the inputs that do not grow in place. Where a group is in both, only its new positions are
        written.
        """
        signature, tables = self.version.signature, self.version.tables
        shapes, pointers = np.zeros(tables.shape_words, np.int64), np.zeros(tables.given_words, np.int64)
        for (port, offset), array in zip(self.inputs, arrays):
            fixed = signature.fixed.get(port.name)
            if array.ndim != len(port.shape) or (fixed is not None and fixed.tobytes() != array.tobytes()):
                return None
            shapes[offset : offset + array.ndim] = array.shape
        for names, room in self.rooms.items():
            (places, lengths, inputs, outputs), past, present = self._places[names], old[names], new[names]
            shapes[places], shapes[lengths] = past.dims, past.length
            pointers[inputs], pointers[outputs] = past.addresses, present.addresses
            words = tables.rooms[room]
            shapes[words.start : words.stop] = past.capacity, present.capacity, past.length if present is past else 0
        return self.version.plan_for(address_of(shapes), Placed(self._placed, pointers.tolist(), self._free))
