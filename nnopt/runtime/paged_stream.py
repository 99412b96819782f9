"""The stream of a model whose cache lies in pages. Each row has a length of its own, and rows may come and go."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from nnopt.core.dtypes import I64, Array
from nnopt.core.errors import Error
from nnopt.core.shapes import dims, paging
from nnopt.core.shapes.signature import Signature
from nnopt.runtime.pages import Pages, Pool
from nnopt.runtime.stream import Stream, checked_rows


class Runner(Protocol):
    """What this stream needs of its model."""

    def _start(self) -> Signature: ...

    def run(self, feeds: Mapping[str, object]) -> list[Any]: ...


class PagedStream(Stream):
    """A step is a plain call of the model, after which the stream stores the new keys and values."""

    def __init__(self, model: Runner) -> None:
        signature = model._start()
        super().__init__(signature, paging.HELD, paging.HELD, (paging.NEW, paging.REAL))
        pool = next(port for port in signature.inputs if port.name == paging.POOL)
        self._model, self._state = model, Pages.empty(Pool(0, dims.static(pool.shape[1:]), pool.dtype))
        self._fed = {port.name: port for port in self.inputs}
        self._good_shapes: dict[str, tuple[int, ...]] = {}

    @property
    def length(self) -> int:
        return self._state.length

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(self._state.lengths.tolist())

    def _tensors(self) -> dict[str, Array]:
        return self._state.tensors() if len(self._state.lengths) else {}

    def _copy(self) -> Stream:
        other = PagedStream(self._model)
        other._state = self._state.copied()
        return other

    def _shrink_to(self, state: Pages) -> None:
        old, self._state = self._state, state
        state.release_since(old)

    def _reset(self, given: dict[str, Array]) -> None:
        if given and given.keys() != set(paging.HELD):
            raise Error(f"the state must give all of {list(paging.HELD)}, or none")
        pool = self._state.pool
        self._shrink_to(Pages.of(given, pool) if given else Pages.empty(pool))

    def _run(self, feeds: Mapping[str, object], rows: Sequence[int] | None) -> list[Any]:
        state, signature = self._state, self._signature
        signature.check_names(feeds)
        arrays = {name: self._fed[name].accept(value) for name, value in feeds.items()}
        shapes = {name: array.shape for name, array in arrays.items()}
        if shapes != self._good_shapes:
            signature.sizes_in(shapes)  # the model would try to compile a version for shapes that do not fit
            self._good_shapes = shapes
        count = paging.rows_in(signature.inputs, arrays)
        if rows is None:
            state = state if len(state.lengths) else Pages.empty(state.pool, count)
            chosen = np.arange(len(state.lengths))
        else:
            chosen = checked_rows(rows, len(state.lengths))
            if len(set(chosen.tolist())) != len(chosen):
                raise Error(f"a row cannot take part twice in one step; got {chosen.tolist()}")
        if count != len(chosen):
            raise Error(f"the step is for {len(chosen)} of the stream's rows, but its inputs have {count}")
        outputs = self._model.run(arrays | state.inputs(chosen))
        named = {port.name: output for port, output in zip(signature.wrapped_outputs, outputs)}
        self._state = state.extended(chosen.tolist(), named.pop(paging.REAL), named.pop(paging.NEW))
        return list(named.values())

    def _truncate(self, length: int | Sequence[int]) -> None:
        state = self._state
        if isinstance(length, int | np.integer) and 0 <= length <= state.length:
            self._shrink_to(state.cut_to_columns(int(length)))
            return
        try:
            lengths = np.array([operator.index(each) for each in length], I64)  # type: ignore[union-attr]
        except (TypeError, OverflowError):
            message = f"the length must be an integer from 0 to {state.length}, or one for each row; got {length!r}"
            raise Error(message) from None
        if lengths.shape != state.lengths.shape or not ((lengths >= 0) & (lengths <= state.lengths)).all():
            raise Error(f"the rows hold {state.lengths.tolist()} tokens, so they cannot be cut to {lengths.tolist()}")
        self._shrink_to(state.cut_to_tokens(lengths))

    def _select(self, rows: Sequence[int | None], axis: int | Mapping[str, int] | None) -> None:
        if axis is not None and axis != 0:
            raise Error(f"the batch of this stream is axis 0; got {axis!r}")
        self._shrink_to(self._state.selected(checked_rows(rows, len(self._state.lengths), any_number=True)))
