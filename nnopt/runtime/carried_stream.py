"""The stream that carries some outputs to the next call's inputs. Its tensors are rectangles, as the model has them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, suggestion
from nnopt.runtime import carrying, roles
from nnopt.runtime.state import State
from nnopt.runtime.stepping import Stepper, Versions
from nnopt.runtime.stream import Stream, checked_rows

_NO_PAGES = "only a model whose cache lies in pages, such as a checkpoint's, can"


class CarriedStream(Stream):
    def __init__(self, model: Versions, links: carrying.Links) -> None:
        super().__init__(model._start(), links.held, links.pairs, links.receivers)
        self._model, self._links, self._stepper = model, links, Stepper(model, links)
        self._state = State(carrying.growing_axes(model._start(), links.pairs))

    @property
    def length(self) -> int:
        return self._state.length

    @property
    def lengths(self) -> tuple[int, ...]:
        raise Error(f"{_NO_PAGES} tell the length of each row; see `length`")

    def _tensors(self) -> dict[str, Array]:
        return {name: tensor.copy() for name, tensor in self._settled().tensors.items()}

    def _copy(self) -> Stream:
        other = CarriedStream(self._model, self._links)
        other._state = self._settled().copied()
        return other

    def _truncate(self, length: Any) -> None:
        self._keep(self._settled().truncated(length))

    def _keep(self, state: State) -> None:
        self._state = state

    def _settled(self) -> State:
        """The state, once the writes of the last `select` are done."""
        if self._state.writes:
            self._keep(self._state.written())
        return self._state

    def _reset(self, given: dict[str, Array]) -> None:
        old = self._state
        self._keep(State(old.growing_axes, {name: x.copy() for name, x in given.items()}, compiled=old.compiled))
        self._stepper.spare.update(old.groups)

    def _run(self, feeds: Mapping[str, object], rows: Sequence[int] | None) -> list[Any]:
        if rows is not None:
            raise Error(f"{_NO_PAGES} take a step for only some rows")
        state, results, unused = self._stepper.step(self._settled(), feeds, self._keep)
        self._keep(state)
        self._stepper.spare.update(unused)
        return results

    def _select(self, rows: Sequence[int | None], axis: int | Mapping[str, int] | None) -> None:
        state = self._settled()
        tensors = state.tensors
        axes = self._batch_axes(state) if axis is None else _checked_axes(axis, state)
        if len(counts := {tensors[name].shape[axis] for name, axis in axes.items()}) != 1:
            raise Error(f"the stream's tensors have {sorted(counts)} rows" if counts else "the stream has no batch")
        (count,) = counts
        self._keep(state.selected(checked_rows(rows, count), count, axes))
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
