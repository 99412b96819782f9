"""A sequence of calls that hand a state on to each other, without leaving the runtime."""

from __future__ import annotations

import operator
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NoReturn, TypeVar
from weakref import WeakSet

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, suggestion
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import Signature
from nnopt.core.system.calls import at_fork

T = TypeVar("T")


class Stream(ABC):
    """The state of some texts, recordings or conversations, made by `Model.stream`.

    All that it holds is one value, and each operation takes effect by replacing that in a single assignment. So an
    error, a signal or a fork finds the operation either whole or undone. Streams of one model are independent, and may
    run on different threads. This class lets one operation in at a time, and its two subclasses hold the state.
    """

    def __init__(
        self, signature: Signature, held: Collection[str], carried: Collection[str], kept: Collection[str]
    ) -> None:
        """It has the values of the `held` inputs, renews the `carried` ones, and does not give the `kept` outputs."""
        self._signature, self._held, self._carried, self._kept = signature, held, frozenset(carried), kept
        self._make_locks()
        _streams.add(self)

    def _make_locks(self) -> None:
        """Other threads wait for `_lock`. A signal's handler gets past that, and finds `_busy` taken."""
        self._lock, self._busy = threading.RLock(), threading.Lock()

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The inputs that `run` needs."""
        return tuple(port for port in self._signature.wrapped_inputs if port.name not in self._held)

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The outputs that `run` gives."""
        return tuple(port for port in self._signature.wrapped_outputs if port.name not in self._kept)

    @property
    @abstractmethod
    def length(self) -> int:
        """How many positions the stream holds, those of padding included."""

    @property
    @abstractmethod
    def lengths(self) -> tuple[int, ...]:
        """How many tokens each row holds."""

    @property
    def state(self) -> dict[str, Array]:
        """Copies of the carried inputs, as `reset` takes them."""
        return self._reading(self._tensors)

    def __copy__(self) -> Stream:
        """An independent stream of the same model, which goes on from the same state."""
        return self._reading(self._copy)

    def __deepcopy__(self, memo: object) -> Stream:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise Error("a stream cannot be pickled; pickle its model and its state, and give that to a new stream's reset")

    def reset(self, state: Mapping[str, object] | None = None) -> None:
        """Start again. A carried input that `state` does not give is empty if its size changes, or else zeros."""
        ports, given = {port.name: port for port in self._signature.inputs}, {}
        for name, value in _mapping({} if state is None else state).items():
            if name not in self._held:
                raise Error(f"the stream does not carry {name!r}{suggestion(str(name), self._held)}")
            given[name] = ports[name].accept(value)
            ports[name].check_shape(given[name].shape)
        self._changing(self._reset, given)

    def run(self, feeds: Mapping[str, object], rows: Sequence[int] | None = None) -> list[Any]:
        """One step. It takes the inputs that are not carried, and gives the outputs that are not.

        If the cache lies in pages, the step may be for only some `rows`, while the others wait.
        """
        if carried := self._carried & _mapping(feeds).keys():
            raise Error(f"the stream carries the input '{min(carried)}'; give its first value to reset")
        return self._changing(self._run, feeds, rows)

    def truncate(self, length: int | Sequence[int]) -> None:
        """Go back to when the stream held `length` positions. A cache in pages also takes a length for each row."""
        self._changing(self._truncate, length)

    def select(self, rows: Sequence[int | None], axis: int | Mapping[str, int] | None = None) -> None:
        """Keep these rows of the batch, in this order. A row may be taken several times.

        If the cache lies in pages, None stands for a new, empty row. Where the model does not tell which axis is the
        batch, `axis` must: for all carried inputs, or for each by name.
        """
        self._changing(self._select, rows, axis)

    def _changing(self, change: Callable[..., T], *arguments: object) -> T:
        with self._lock:
            if self._busy.locked():
                raise Error("the stream cannot be changed from inside one of its own operations")
            with self._busy:
                return change(*arguments)

    def _reading(self, read: Callable[[], T]) -> T:
        """A signal's handler may read the state from inside an operation, since it is whole at every moment."""
        with self._lock, nullcontext() if self._busy.locked() else self._busy:
            return read()

    @abstractmethod
    def _tensors(self) -> dict[str, Array]: ...

    @abstractmethod
    def _copy(self) -> Stream: ...

    @abstractmethod
    def _reset(self, given: dict[str, Array]) -> None:
        """It must copy the arrays, which are still the caller's."""

    @abstractmethod
    def _run(self, feeds: Mapping[str, object], rows: Sequence[int] | None) -> list[Any]: ...

    @abstractmethod
    def _truncate(self, length: int | Sequence[int]) -> None: ...

    @abstractmethod
    def _select(self, rows: Sequence[int | None], axis: int | Mapping[str, int] | None) -> None: ...


def _mapping(arrays: Any) -> Mapping[str, object]:
    if not isinstance(arrays, Mapping):
        raise Error(f"expected a mapping from input names to arrays, got {type(arrays).__name__}")
    return arrays


def checked_rows(rows: Any, count: int, *, any_number: bool = False) -> Array:
    """The numbers that a caller has chosen among a stream's `count` rows.

    With `any_number`, there may be none at all, and there may be new rows. Those are given as None, and become `count`.
    """
    try:
        numbers = [None if row is None and any_number else operator.index(row) for row in rows]
    except TypeError:
        raise Error(f"the rows must be a sequence of integers; got {rows!r}") from None
    if not numbers and not any_number:
        raise Error("expected one or more rows; got none")
    if not all(row is None or 0 <= row < count for row in numbers):
        expected = f"expected rows from 0 to {count - 1}" if count else "the stream has no rows yet"
        raise Error(f"{expected}; got {numbers}")
    return np.array([count if row is None else row for row in numbers], np.int64)


_streams: WeakSet[Stream] = WeakSet()


def _reset_locks() -> None:
    """A thread that was in mid-step at the time of a fork does not exist in the child, and its step is undone there."""
    for stream in _streams:
        stream._make_locks()


at_fork(after_in_child=_reset_locks)
