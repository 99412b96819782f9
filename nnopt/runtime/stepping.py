"""One step of a stream: finding its version, giving it room, running it, and making the next state of its outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import DropsPositions, Error, Transient
from nnopt.core.shapes import dims
from nnopt.core.shapes.signature import Signature
from nnopt.runtime import carrying, roles
from nnopt.runtime.executable import Call, Findings
from nnopt.runtime.growing import Growing, Names, Wiring
from nnopt.runtime.state import State, appending
from nnopt.schedule.memory import capacity_for

Groups = Mapping[Names, Growing]


class Versions(Protocol):
    """What a stream needs of its model, where each method is explained."""

    def _start(self) -> Signature: ...

    def _compiled_signature(self) -> Signature | None: ...

    def _variant(self, feeds: Mapping[str, object]) -> Versions | None: ...

    def _find(self, arrays: list[Array], in_every_branch: bool) -> Call | None: ...

    def _compile(self, arrays: list[Array]) -> Call: ...


class _Plan(NamedTuple):
    """A step that is ready to run."""

    state: State
    """The stream's tensors, laid out as `wiring` wants them."""
    wiring: Wiring
    call: Call
    inputs: list[Array]
    """The inputs that do not grow in place."""


class Outcome(NamedTuple):
    state: State
    results: list[Any]
    unused: Groups
    """The groups that the old state needed and the new one does not."""


class Stepper:
    """Takes the steps of one stream. What it remembers only saves work, and is no part of the stream's state."""

    def __init__(self, model: Versions, links: carrying.Links) -> None:
        self._model, self._links = model, links
        self.spare: dict[Names, Growing] = {}
        """Groups that no state uses any more, whose buffers may serve again."""

    def step(self, state: State, feeds: Mapping[str, object], keep: Callable[[State], None]) -> Outcome:
        """The step from `state`, which stays valid unless `keep` is given another that holds the same tensors.

        It runs in place, on the version of the last step if that admits it. Two things only the data can tell, and the
        code then stops before it has changed anything: that it takes a branch whose guard these sizes break, and that
        it drops positions which lie in place. The first calls for another version, and the second for other buffers.
        Any other failure is the caller's to see.
        """
        in_every_branch = False
        while True:
            plan = None if in_every_branch else self._plan(state, feeds)
            plan = plan or self._rewire(state, feeds, in_every_branch)
            roomier = self._with_room(plan, keep)
            if roomier is not plan.state:
                state = roomier
                plan = self._plan(state, feeds)
                assert plan is not None, "more room changes nothing else"
            try:
                return self._run(plan)
            except Error as error:
                if in_every_branch or isinstance(error, Transient) or _fits_every_branch(plan):
                    raise
            in_every_branch = True

    def _plan(self, state: State, feeds: Mapping[str, object]) -> _Plan | None:
        """Gives None unless the state is wired for a version that admits the step."""
        if (wiring := state.wiring) is None:
            return None
        given = {**state.arrays, **wiring.version.signature.interface.flattened(feeds)}
        if given.keys() != {port.name for port, _ in wiring.inputs}:
            return None
        inputs = [port.accept(given[port.name]) for port, _ in wiring.inputs]
        call = wiring.plan(inputs, state.groups, state.groups)
        return None if call is None else _Plan(state, wiring, call, inputs)

    def _rewire(self, state: State, feeds: Mapping[str, object], in_every_branch: bool) -> _Plan:
        """Finds or compiles the version for a step, and puts the tensors into the groups that it wants."""
        model = self._model._variant({**dict.fromkeys(self._links.held), **feeds}) or self._model
        signature, tensors = model._start(), state.tensors
        if missing := self._links.untouched - tensors.keys() - feeds.keys():
            raise Error(f"no output continues the input '{min(missing)}'; give its value to reset")
        fed = {
            port.name: port.accept(feeds[port.name])
            for port in signature.inputs
            if port.name in feeds and port.kind == "tensor"
        }
        is_first = not self._links.pairs.keys() <= tensors.keys()
        first = self._first_values(model, feeds, {**tensors, **fed}) if is_first else {}
        tensors |= first
        call = _call_for(model, signature.accept(feeds, {**tensors, **fed}), first, in_every_branch)
        wiring = Wiring(call.executable, self._links.pairs)
        axes, groups = {**state.growing_axes, **wiring.growing_axes}, {}
        for names, room in wiring.rooms.items():
            own = {name: tensors.pop(name) for name in names}
            length = max(dims.evaluate(size, call.sizes) for size in (room.capacity, room.held, room.needed))
            groups[names] = state.groups.get(names) or self._empty(own, axes, length).fill(own)
        others = {name: np.require(tensor, requirements="C") for name, tensor in tensors.items()}
        compiled = call.executable.signature
        state = replace(state, growing_axes=axes, arrays=others, groups=groups, wiring=wiring, compiled=compiled)
        plan = self._plan(state, feeds)
        assert plan is not None, "the version admits the step"
        return plan

    def _first_values(self, model: Versions, feeds: Mapping[str, object], given: dict[str, Array]) -> dict[str, Array]:
        declared, compiled = model._start(), model._compiled_signature()
        examples = {} if compiled else roles.examples(declared, self._links.pairs.keys() - given.keys(), given)
        # Names are checked first, since a missing input would leave sizes unknown.
        arrays = declared.accept(feeds, {**dict.fromkeys(self._links.pairs, np.empty(0)), **examples, **given})
        if compiled is None:
            compiled = _call_for(model, arrays, examples, in_every_branch=False).executable.signature
        return roles.first_values(declared, compiled, self._links.pairs, given)

    def _empty(self, like: Mapping[str, Array], axes: Mapping[str, int], length: int) -> Growing:
        """A group with room for `length` positions of tensors `like` these, in spare buffers if those will do."""
        if (spare := self.spare.pop(tuple(like), None)) is not None and spare.has_room_for(like, length):
            return spare
        del spare  # so that its memory goes first
        return Growing(like, axes, capacity_for(length))

    def _with_room(self, plan: _Plan, keep: Callable[[State], None]) -> State:
        """The plan's state, with larger buffers for each group that the step would outgrow.

        The old memory is given back on the way, so that none is held twice. Before each part goes, the stream gets a
        state that no longer needs it, in which the group's tensors are plain arrays in the old buffers or the new.
        """
        state, sizes = plan.state, plan.call.sizes
        for names, room in plan.wiring.rooms.items():
            group, needed = state.groups[names], dims.evaluate(room.needed, sizes)
            if needed <= group.capacity:
                continue
            tensors, others = group.tensors, {key: each for key, each in state.groups.items() if key != names}
            larger = self._empty(tensors, group.axes, needed).with_length(group.length)
            for name, place in larger.tensors.items():
                place[...] = tensors[name]
                tensors[name] = place
                keep(replace(state, arrays={**state.arrays, **tensors}, groups=others, wiring=None))
                group.release_before(name)
            state = replace(state, groups={**others, names: larger})
            keep(state)
        return state

    def _run(self, plan: _Plan) -> Outcome:
        """Runs the step in place, or else into other buffers."""
        old = plan.state.groups
        with suppress(DropsPositions):
            return self._run_into(old, plan, plan.call)
        new = {}
        for names, room in plan.wiring.rooms.items():
            new[names] = self._empty(old[names].tensors, old[names].axes, dims.evaluate(room.bound, plan.call.sizes))
        call = plan.wiring.plan(plan.inputs, old, new)
        assert call is not None, "other buffers change nothing else"
        return self._run_into(new, plan, call)

    def _run_into(self, groups: Groups, plan: _Plan, call: Call) -> Outcome:
        """Runs a call that writes into these groups, keeps its carried outputs, and gives the others."""
        signature, findings = plan.wiring.version.signature, Findings(call.sizes)
        outputs = dict(zip(plan.wiring.outputs, call.run(plan.inputs, findings=findings)))
        state = self._carrying(_grown(plan, groups, findings), plan.wiring, outputs)
        tensors: list[Any] = [outputs.get(position) for position in range(len(signature.outputs))]
        results = zip(signature.wrapped_outputs, signature.interface.wrapped(tensors))
        given = [result for port, result in results if port.name not in self._links.receivers]
        return Outcome(state, given, {} if groups is plan.state.groups else plan.state.groups)

    def _carrying(self, state: State, wiring: Wiring, outputs: Mapping[int, Array]) -> State:
        """The state with the next values of the inputs that do not grow in place. The outputs go by position."""
        ports, receivers = wiring.version.signature.outputs, self._links.receivers
        carried = [(position, new) for position, new in outputs.items() if ports[position].name in receivers]
        if not carried:
            return state
        arrays, rewritten, shared = dict(state.arrays), state.rewritten, state.shared
        for position, new in carried:
            for number, name in enumerate(receivers[ports[position].name]):
                # A merged decoder gives an encoder's keys in its first step, and later a tensor with no rows instead.
                is_batched = name in self._links.batched
                if is_batched and new.shape[:1] == (0,) and len(arrays[name]) != 0:
                    continue
                is_given_once = is_batched and position in wiring.with_computed_rows
                if name in wiring.growing_axes or (is_given_once and arrays[name].size == 0):
                    shared = None
                else:
                    rewritten = rewritten | {name}
                arrays[name] = new.copy() if number else new
        return replace(state, arrays=arrays, rewritten=rewritten, shared=shared)


def _grown(plan: _Plan, written: Groups, findings: Findings) -> State:
    """The plan's state with the groups that its call has written, each at its new length."""
    state, sizes, kept = plan.state, findings.sizes, findings.kept_by_rows
    has_moved = written is not state.groups
    rewritten, shared = state.rewritten, None if has_moved else state.shared
    groups, ends, writes = {}, {}, []
    for names, room in plan.wiring.rooms.items():
        length = dims.evaluate(room.grown, sizes)
        groups[names] = written[names].with_length(length)
        if room.added is not None:
            assert kept is not None, "the code reports the rows of such a room"
            added = dims.evaluate(room.added, sizes)
            ends[names] = kept + added
            shared = None if shared is None else shared.within(kept)
            if dims.evaluate(room.resident, sizes):
                writes += appending(state.groups[names], added, length, kept, state.ends.get(names))
        took_shorter_branch = room.grown != room.bound and length < dims.evaluate(room.bound, sizes)
        was_cut = has_moved and not dims.is_at_least(room.bound, room.length)
        if took_shorter_branch or was_cut:
            rewritten = rewritten.union(names)
    return replace(state, groups=groups, rewritten=rewritten, shared=shared, ends=ends, writes=tuple(writes))


def _call_for(model: Versions, arrays: list[Array], first: Mapping[str, Array], in_every_branch: bool) -> Call:
    """Among the arrays are the `first` values that the stream has made up, which an error must own up to."""
    try:
        return model._find(arrays, in_every_branch) or model._compile(arrays)
    except Error as error:
        if first and not isinstance(error, Transient):
            name, array = next(iter(first.items()))
            error.args = (f"{error}\n'{name}' started with the shape {list(array.shape)}; reset can give it another",)
        raise


def _fits_every_branch(plan: _Plan) -> bool:
    guards, sizes = plan.wiring.version.signature.branch_guards, plan.call.sizes
    return all(guard.holds(sizes) for guard in guards if guard.symbols <= sizes.keys())
