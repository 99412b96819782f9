"""A sequence of calls in which some outputs become the next call's inputs, without leaving the runtime."""

from __future__ import annotations

import operator
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, suggestion
from nnopt.core.shapes import dims
from nnopt.core.shapes.ports import Port
from nnopt.runtime import carrying
from nnopt.runtime.executable import Call
from nnopt.runtime.growing import Growing, Names, Wiring
from nnopt.runtime.memory import start_of
from nnopt.schedule.memory import capacity_for

if TYPE_CHECKING:
    from nnopt.runtime.model import Model


class Stream:
    """The state of one text, recording or conversation, made by `Model.stream`.

    What grows in place is held in `Growing` groups, and any other carried input as the array that a step gave. A step
    only writes past the end of what the stream holds, so one that fails changes nothing. Streams of one model are
    independent, and may run on different threads.
    """

    def __init__(self, model: Model, carry: Mapping[str, str] | None) -> None:
        self._model, self._lock, signature = model, threading.Lock(), model._start()
        self._ports = {port.name: port for port in signature.inputs}
        self._carry = carrying.checked_pairs(signature, carrying.usual_pairs(signature) if carry is None else carry)
        pasts = {name for name in self._ports if name.startswith(carrying.PAST)} if carry is None else set()
        self._untouched = pasts - self._carry.keys()
        """The inputs that no output continues, such as an encoder's keys."""
        self._receivers: dict[str, list[str]] = {}
        for name, output in self._carry.items():
            self._receivers.setdefault(output, []).append(name)
        self._axes = carrying.growing_axes(signature, self._carry)
        self._groups: dict[Names, Growing] = {}
        self._spare: dict[Names, Growing] = {}
        """Groups that are no longer in use, whose buffers may serve again."""
        self.reset()

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The inputs that `run` needs."""
        return tuple(port for port in self._model.inputs if port.name not in (*self._carry, *self._untouched))

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The outputs that `run` gives."""
        return tuple(port for port in self._model.outputs if port.name not in self._receivers)

    @property
    def length(self) -> int:
        """How many positions the tensors that grow hold."""
        return max(self._lengths(), default=0)

    @property
    def state(self) -> dict[str, Array]:
        """Copies of the carried inputs, as `reset` takes them."""
        with self._lock:
            return {name: tensor.copy() for name, tensor in self._tensors().items()}

    def reset(self, state: Mapping[str, object] | None = None) -> None:
        """Start again. A carried input that `state` does not give starts empty if it grows, and otherwise as zeros."""
        given = {}
        for name, value in _mapping({} if state is None else state).items():
            if name not in (known := [*self._carry, *self._untouched]):
                raise Error(f"the stream does not carry {name!r}{suggestion(str(name), known)}")
            given[name] = self._ports[name].accept(value).copy()
            self._ports[name].check_shape(given[name].shape)
        with self._lock:
            self._spare, self._groups = {**self._spare, **self._groups}, {}
            self._arrays: dict[str, Array] = given
            self._wiring: Wiring | None = None
            """The wiring of the last step, which is kept for as long as the groups fit it."""
            self._rewritten: set[str] = set()
            """The inputs that a step has replaced whole, so that `truncate` cannot bring their earlier values back."""
            self._common: Array | None = None
            """For each two rows of the batch, how many first positions are equal, which `select` need not copy.

            It is -1 if they may differ even in the tensors that do not grow.
            """

    def run(self, feeds: Mapping[str, object]) -> list[Any]:
        """One step. It takes the inputs that are not carried, and gives the outputs that are not."""
        if carried := self._carry.keys() & _mapping(feeds).keys():
            raise Error(f"the stream carries the input '{min(carried)}'; give its first value to reset")
        with self._lock:
            arrays, is_first = self._arrays, self._wiring is None and not self._groups
            try:
                return self._run(feeds)
            except BaseException:
                if is_first:  # the first values were made to fit this call, and may not fit the next
                    self._arrays, self._groups, self._wiring = arrays, {}, None
                raise

    def truncate(self, length: int) -> None:
        """Go back to when the stream held so many positions."""
        with self._lock:
            if self._rewritten:
                raise Error(f"the stream cannot go back, since each step replaces '{min(self._rewritten)}'; use reset")
            if not isinstance(length, int | np.integer) or not 0 <= length <= self.length:
                raise Error(f"the length must be an integer from 0 to {self.length}; got {length!r}")
            if len(self._lengths()) > 1:
                raise Error("the stream cannot go back, since its tensors have grown to different lengths")
            for group in self._groups.values():
                group.length = int(length)
            for name in self._axes.keys() & self._arrays.keys():
                self._arrays[name] = np.ascontiguousarray(start_of(self._arrays[name], self._axes[name], length))
            self._common = None if self._common is None else np.minimum(self._common, length)

    def select(self, rows: Sequence[int]) -> None:
        """Keep these rows of the batch, in this order. A row may be taken several times."""
        with self._lock:
            tensors = self._tensors()
            found = {name: carrying.batch_axis(self._ports[name], self._axes.get(name)) for name in tensors}
            axes = {name: axis for name, axis in found.items() if axis is not None}
            if len(counts := {tensors[name].shape[axis] for name, axis in axes.items()}) != 1:
                raise Error(f"the stream's tensors have {sorted(counts)} rows" if counts else "the stream has no batch")
            chosen = _checked_rows(rows, count := counts.pop())
            common = np.full((count, count), -1) if self._common is None else self._common.copy()
            np.fill_diagonal(common, self.length)
            if len(chosen) == count:
                for name, axis in axes.items():
                    shared = np.full_like(common, -1) if name in self._rewritten else common
                    _move_rows(tensors[name], axis, self._axes.get(name), chosen, shared)
            else:
                self._arrays = {
                    name: x.take(chosen, axes[name]) if name in axes else x.copy() for name, x in tensors.items()
                }
                self._groups, self._spare, self._wiring = {}, {}, None
            self._common = common[np.ix_(chosen, chosen)]

    def _tensors(self) -> dict[str, Array]:
        return {**self._arrays, **{name: x for group in self._groups.values() for name, x in group.tensors.items()}}

    def _lengths(self) -> set[int]:
        others = (array.shape[self._axes[name]] for name, array in self._arrays.items() if name in self._axes)
        return {*(group.length for group in self._groups.values()), *others}

    def _run(self, feeds: Mapping[str, object]) -> list[Any]:
        """Run a step in place, on the version and the buffers of the last step if they admit it.

        That fails if the step breaks the guard of a branch, or keeps only a part of what the buffers hold. It is then
        run again, on a version that admits it in every branch, and into other buffers.
        """
        call, arrays = self._plan(feeds) or self._rewire(feeds, in_every_branch=False)
        with suppress(Error):  # it may meet the guard of a branch, or keep only a part of what is in place
            return self._advance(call, arrays, self._groups)
        call, arrays = self._rewire(feeds, in_every_branch=True)
        assert self._wiring is not None
        needs = {names: dims.evaluate(room.bound, call.sizes) for names, room in self._wiring.rooms.items()}
        others = {names: self._empty(self._groups[names].tensors, length) for names, length in needs.items()}
        return self._advance(self._wiring.plan(arrays, self._groups, others) or call, arrays, others)

    def _plan(self, feeds: Mapping[str, object]) -> tuple[Call, list[Array]] | None:
        """The call and the inputs that do not grow in place, or None if the last step's version does not admit them.

        Buffers that the step would outgrow are replaced by larger ones.
        """
        if (wiring := self._wiring) is None:
            return None
        given = {**self._arrays, **wiring.version.signature.interface.flattened(feeds)}
        if given.keys() != {port.name for port, _ in wiring.inputs}:
            return None
        arrays = [port.accept(given[port.name]) for port, _ in wiring.inputs]
        if (call := wiring.plan(arrays, self._groups, self._groups)) is None:
            return None
        sizes = call.sizes
        for names, room in wiring.rooms.items():
            if (needed := dims.evaluate(room.capacity, sizes)) > (group := self._groups[names]).capacity:
                group.move_to(self._empty(group.tensors, needed))
                return self._plan(feeds)
        return call, arrays

    def _empty(self, like: Mapping[str, Array], length: int) -> Growing:
        """A group with room for `length` positions of tensors `like` these, in spare buffers if those will do."""
        if (spare := self._spare.pop(tuple(like), None)) is not None and spare.has_room_for(like, length):
            return spare
        del spare  # so that its memory goes first
        return Growing(like, self._axes, capacity_for(length))

    def _rewire(self, feeds: Mapping[str, object], *, in_every_branch: bool) -> tuple[Call, list[Array]]:
        """Find or compile the version for a step, and put the tensors into the groups that it wants."""
        model = self._model._variant({**dict.fromkeys((*self._carry, *self._untouched)), **feeds}) or self._model
        signature, tensors = model._start(), self._tensors()
        if missing := self._untouched - tensors.keys() - feeds.keys():
            raise Error(f"no output continues the input '{min(missing)}'; give its value to reset")
        fed = {
            port.name: port.accept(feeds[port.name])
            for port in signature.inputs
            if port.name in feeds and port.kind == "tensor"
        }
        tensors |= carrying.first_values(signature, self._carry, {**tensors, **fed})
        arrays = signature.accept(feeds, {**tensors, **fed})
        call = model._find(arrays, in_every_branch) or model._compile(arrays)
        wiring = Wiring(call.executable, self._carry)
        self._axes |= carrying.growing_axes(wiring.version.signature, self._carry)
        groups = {}
        for names, room in wiring.rooms.items():
            own, needed = {name: tensors.pop(name) for name in names}, dims.evaluate(room.capacity, call.sizes)
            length = max(needed, dims.evaluate(room.held, call.sizes))
            groups[names] = self._groups.get(names) or self._empty(own, length).fill(own)
        self._arrays = {name: np.require(tensor, requirements="C") for name, tensor in tensors.items()}
        self._groups, self._wiring = groups, wiring
        planned = self._plan(feeds)
        assert planned is not None, "the version admits the step"
        return planned

    def _advance(self, call: Call, inputs: list[Array], groups: dict[Names, Growing]) -> list[Any]:
        """Run the call, which writes into `groups`. Keep the carried outputs, and give the others."""
        assert self._wiring is not None
        wiring, signature = self._wiring, self._wiring.version.signature
        outputs = call.run(inputs, computed=(sizes := call.sizes))
        for names, room in wiring.rooms.items():
            groups[names].length = dims.evaluate(room.grown, sizes)
        if groups is not self._groups:
            self._groups, self._spare, self._common = groups, self._groups, None
        tensors: list[Any] = [None] * len(signature.outputs)
        for position, array in zip(wiring.outputs, outputs):
            tensors[position] = array
            for number, name in enumerate(self._receivers.get(signature.outputs[position].name, ())):
                self._replace(name, array.copy() if number else array, is_late=position in signature.late)
        results = zip(signature.wrapped_outputs, signature.interface.wrapped(tensors))
        return [result for port, result in results if port.name not in self._receivers]

    def _replace(self, name: str, new: Array, *, is_late: bool) -> None:
        """Carry an output that does not grow in place to the input `name`.

        A merged decoder gives an encoder's keys in its first step, and later a tensor with no rows instead. That is
        ignored, so that the keys stay.
        """
        old, batch = self._arrays[name], self._ports[name].shape[:1]
        if new.shape[:1] == (0,) and old.shape[:1] != (0,) and self._is_batch(batch):
            return
        self._arrays[name] = new
        if name not in self._axes and (old.size or not is_late):
            self._rewritten.add(name)
        if name not in self._rewritten:
            self._common = None

    def _is_batch(self, size: dims.Shape) -> bool:
        """Whether this dimension is open, and is also the first one of an input that is not carried."""
        others = (port for name, port in self._ports.items() if name not in self._carry)
        return not dims.is_static(size) and any(port.shape[:1] == size for port in others)


def _mapping(arrays: Any) -> Mapping[str, object]:
    if not isinstance(arrays, Mapping):
        raise Error(f"expected a mapping from input names to arrays, got {type(arrays).__name__}")
    return arrays


def _checked_rows(rows: Any, count: int) -> Array:
    try:
        chosen = np.array([operator.index(row) for row in rows], np.int64)
    except (TypeError, OverflowError):
        raise Error(f"the rows must be a sequence of integers; got {rows!r}") from None
    if not chosen.size or chosen.min() < 0 or chosen.max() >= count:
        raise Error(f"expected one or more rows from 0 to {count - 1}; got {chosen.tolist()}")
    return chosen


def _move_rows(tensor: Array, axis: int, growing: int | None, sources: Array, common: Array) -> None:
    """Overwrite each row of the batch with its source, but for the first positions that both have in `common`."""

    def part(row: int, start: int) -> Array:
        index = {axis: slice(row, row + 1), growing: slice(max(start, 0), None)}
        return tensor[tuple(index.get(each, slice(None)) for each in range(tensor.ndim))]

    moves = [(row, source, common[row, source]) for row, source in enumerate(sources) if row != source]
    moves = [move for move in moves if growing is not None or move[2] < 0]
    for (row, _, start), values in zip(moves, [part(source, start).copy() for _, source, start in moves]):
        part(row, start)[...] = values
