"""A sequence of calls in which some outputs become the next call's inputs, without leaving the runtime."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NoReturn, TypeVar
from weakref import WeakSet

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, suggestion
from nnopt.core.shapes.ports import Port
from nnopt.core.system.calls import at_fork
from nnopt.runtime import carrying, roles
from nnopt.runtime.state import State
from nnopt.runtime.stepping import Stepper, Versions

T = TypeVar("T")


class Stream:
    """The state of one text, recording or conversation, made by `Model.stream`.

    All that it holds is one `State`, and each operation takes effect by replacing that in a single assignment. So an
    error, a signal or a fork finds the operation either whole or undone. Streams of one model are independent, and may
    run on different threads.
    """

    def __init__(self, model: Versions, carry: Mapping[str, str] | None) -> None:
        self._model, self._links = model, carrying.Links.of(model._start(), carry)
        self._begin(State(carrying.growing_axes(model._start(), self._links.pairs)))

    def _begin(self, state: State) -> None:
        self._state, self._stepper = state, Stepper(self._model, self._links)
        self._make_locks()
        _streams.add(self)

    def _make_locks(self) -> None:
        """Other threads wait for the first. A signal's handler gets past it, and finds the second taken."""
        self._lock, self._busy = threading.RLock(), threading.Lock()

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The inputs that `run` needs."""
        return tuple(port for port in self._model._start().inputs if port.name not in self._links.held)

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The outputs that `run` gives."""
        return tuple(port for port in self._model._start().wrapped_outputs if port.name not in self._links.receivers)

    @property
    def length(self) -> int:
        """How many positions the tensors that grow hold."""
        return self._state.length

    @property
    def state(self) -> dict[str, Array]:
        """Copies of the carried inputs, as `reset` takes them."""
        return self._reading(lambda state: {name: tensor.copy() for name, tensor in state.tensors.items()})

    def __copy__(self) -> Stream:
        """An independent stream of the same model, which goes on from the same state."""
        other = object.__new__(type(self))
        other._model, other._links = self._model, self._links
        other._begin(self._reading(State.copied))
        return other

    def __deepcopy__(self, memo: object) -> Stream:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise Error("a stream cannot be pickled; pickle its model and its state, and give that to a new stream's reset")

    def reset(self, state: Mapping[str, object] | None = None) -> None:
        """Start again. A carried input that `state` does not give is empty if its size changes, or else zeros."""
        ports, given = {port.name: port for port in self._model._start().inputs}, {}
        for name, value in _mapping({} if state is None else state).items():
            if name not in self._links.held:
                raise Error(f"the stream does not carry {name!r}{suggestion(str(name), self._links.held)}")
            given[name] = ports[name].accept(value).copy()
            ports[name].check_shape(given[name].shape)
        self._changing(self._reset, given)

    def run(self, feeds: Mapping[str, object]) -> list[Any]:
        """One step. It takes the inputs that are not carried, and gives the outputs that are not."""
        if carried := self._links.pairs.keys() & _mapping(feeds).keys():
            raise Error(f"the stream carries the input '{min(carried)}'; give its first value to reset")
        return self._changing(self._run, feeds)

    def truncate(self, length: int) -> None:
        """Go back to when the stream held so many positions."""
        self._changing(lambda: self._keep(self._settled().truncated(length)))

    def select(self, rows: Sequence[int], axis: int | Mapping[str, int] | None = None) -> None:
        """Keep these rows of the batch, in this order. A row may be taken several times.

        Where the model does not tell which axis is the batch, `axis` must: for all carried inputs, or for each by name.
        """
        self._changing(self._select, rows, axis)

    def _changing(self, change: Callable[..., T], *arguments: object) -> T:
        with self._lock:
            if self._busy.locked():
                raise Error("the stream cannot be changed from inside one of its own operations")
            with self._busy:
                return change(*arguments)

    def _reading(self, read: Callable[[State], T]) -> T:
        """A signal's handler may read the state from inside an operation, since it is whole at every moment."""
        with self._lock, nullcontext() if self._busy.locked() else self._busy:
            return read(self._settled())

    def _keep(self, state: State) -> None:
        self._state = state

    def _settled(self) -> State:
        """The state, once the writes of the last `select` are done."""
        if self._state.writes:
            self._keep(self._state.written())
        return self._state

    def _reset(self, given: dict[str, Array]) -> None:
        old = self._state
        self._keep(State(old.growing_axes, given, compiled=old.compiled))
        self._stepper.spare.update(old.groups)

    def _run(self, feeds: Mapping[str, object]) -> list[Any]:
        state, results, unused = self._stepper.step(self._settled(), feeds, self._keep)
        self._keep(state)
        self._stepper.spare.update(unused)
        return results

    def _select(self, rows: Sequence[int], axis: int | Mapping[str, int] | None) -> None:
        state = self._settled()
        tensors = state.tensors
        axes = self._batch_axes(state) if axis is None else _checked_axes(axis, state)
        if len(counts := {tensors[name].shape[axis] for name, axis in axes.items()}) != 1:
            raise Error(f"the stream's tensors have {sorted(counts)} rows" if counts else "the stream has no batch")
        (count,) = counts
        self._keep(state.selected(_checked_rows(rows, count), count, axes))
        if not self._settled().groups:
            self._stepper.spare.clear()  # they are for another number of rows

    def _batch_axes(self, state: State) -> dict[str, int]:
        """The model's own signature may be only what the file declares, and the last step's then tells more."""
        held = {*state.arrays, *(name for names in state.groups for name in names)}
        axes = roles.batch_axes(self._model._start(), self._links, held)
        if axes is None and state.compiled is not None:
            axes = roles.batch_axes(state.compiled, self._links, held) or None
        if axes is None:
            raise Error("the model does not tell which axis is the batch; name it, as in select(rows, axis=0)")
        return axes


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


def _checked_axes(given: Any, state: State) -> dict[str, int]:
    tensors = state.tensors
    axes = dict(given) if isinstance(given, Mapping) else dict.fromkeys(tensors, given)
    for name, axis in axes.items():
        if name not in tensors:
            raise Error(f"the stream holds no {name!r}{suggestion(str(name), tensors)}")
        if not isinstance(axis, int | np.integer) or not 0 <= axis < tensors[name].ndim:
            raise Error(f"'{name}' has {tensors[name].ndim} axes, so its batch cannot be axis {axis!r}")
        if axis == state.growing_axes.get(name):
            raise Error(f"'{name}' grows along axis {axis}, so that cannot be its batch")
    return {name: int(axis) for name, axis in axes.items()}


_streams: WeakSet[Stream] = WeakSet()


def _reset_locks() -> None:
    """A thread that was in mid-step at the time of a fork does not exist in the child, and its step is undone there."""
    for stream in _streams:
        stream._make_locks()


at_fork(after_in_child=_reset_locks)
