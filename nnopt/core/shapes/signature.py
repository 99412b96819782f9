"""What a model takes and gives, and the checking of a call against it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap
from typing import Any

import numpy as np

from nnopt.core.dtypes import F32, I64, Array
from nnopt.core.errors import Error, suggestion
from nnopt.core.shapes import paging
from nnopt.core.shapes.dims import Dim, Shape, evaluate, substitute, symbols_of
from nnopt.core.shapes.growth import Growth, Room
from nnopt.core.shapes.guards import Guard
from nnopt.core.shapes.interface import Interface, Wrapping
from nnopt.core.shapes.ports import DRAWS, Port
from nnopt.core.shapes.vocabulary import Vocabulary
from nnopt.core.system.forks import cached_property


@dataclass(frozen=True)
class Signature:
    """The contract between a compiled version and its callers.

    Each port has a dtype and a shape, whose open dimensions are expressions of *symbols*. A symbol is either a whole
    dimension of some input, so that a call's arrays *bind* it, or *computed* while the model runs. An output whose
    shape holds a computed symbol is *late*. The code may assume more than the shapes say: that each *guard* holds, and
    that each `fixed` input has the value it was compiled with. A call that breaks those is not wrong; this version
    merely does not *admit* it, and another is compiled.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    guards: tuple[Guard, ...] = ()
    fixed: Mapping[str, Array] = field(default_factory=dict)
    """The inputs whose values decided a shape or an axis, with those values."""
    branch_guards: tuple[Guard, ...] = ()
    """These need hold only in a call that takes their branch, and the code checks them there."""
    draws: bool = False
    interface: Interface = field(default_factory=Interface)
    growths: tuple[Growth, ...] = ()
    """The outputs that continue an input. Only the signature of lowered code lists them."""

    def __post_init__(self) -> None:
        """Code knows an input of strings only as integers. The interface says which those are."""
        if names := {each.name for each in self.interface.inputs if each.kind == "strings"}:
            if not names <= {port.name for port in self.inputs if port.dtype == I64}:
                raise Error(f"the interface takes strings for {sorted(names)}, which must all be inputs of int64")
            vocabulary = Vocabulary(self.interface.vocabulary)
            inputs = (replace(x, kind="strings", vocabulary=vocabulary) if x.name in names else x for x in self.inputs)
            object.__setattr__(self, "inputs", tuple(inputs))

    @staticmethod
    def of(arguments: Sequence[Port], outputs: Sequence[Port], *rest: Any, **others: Any) -> "Signature":
        """The signature of a function with these arguments, of which the last may be DRAWS and is then no input."""
        draws = list(arguments[-1:]) == [DRAWS]
        inputs = tuple(arguments[:-1] if draws else arguments)
        return replace(Signature(inputs, tuple(outputs), *rest, **others), draws=draws)

    @property
    def arguments(self) -> tuple[Port, ...]:
        return (*self.inputs, DRAWS) if self.draws else self.inputs

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """The symbols that are known before the code runs: the inputs bind them, or they belong to a room."""
        bound = symbols_of(*(dim for port in self.inputs for dim in port.shape))
        return tuple(sorted([*bound, *(name for room in self.members for name in room.names)]))

    @cached_property
    def members(self) -> dict[Room, list[Growth]]:
        """The growths that can be in place, by their rooms."""
        alike: dict[tuple[Dim, Dim, Dim, Dim | None], list[Growth]] = {}
        for growth in self.growths:
            if growth.bound is not None:
                old, new = self.inputs[growth.input].shape, self.outputs[growth.output].shape
                alike.setdefault((old[growth.axis], new[growth.axis], growth.bound, growth.added), []).append(growth)
        return {Room(*key, number): growths for number, (key, growths) in enumerate(alike.items())}

    @cached_property
    def reports_rows(self) -> bool:
        """Whether the code says how many positions each row keeps, which all such rooms have in common."""
        return any(room.added is not None for room in self.members)

    @cached_property
    def in_place(self) -> dict[Growth, Room]:
        return {growth: room for room, growths in self.members.items() for growth in growths}

    @cached_property
    def buffer_shapes(self) -> tuple[list[Shape], list[Shape]]:
        """The shapes of the buffers for the arguments and for the outputs, with the spare room of those that grow."""
        arguments, outputs = ([port.shape for port in ports] for ports in (self.arguments, self.outputs))
        for growth, room in self.in_place.items():
            for shapes, position, size in (arguments, growth.input, room.held), (outputs, growth.output, room.capacity):
                shapes[position] = (*shapes[position][: growth.axis], size, *shapes[position][growth.axis + 1 :])
        return arguments, outputs

    @cached_property
    def late(self) -> tuple[int, ...]:
        """The positions of the outputs for which the caller can make no buffer."""
        known = set(self.symbols)
        return tuple(i for i, shape in enumerate(self.buffer_shapes[1]) if not symbols_of(*shape) <= known)

    @cached_property
    def early(self) -> tuple[int, ...]:
        return tuple(sorted(set(range(len(self.outputs))) - set(self.late)))

    @cached_property
    def has_pages(self) -> bool:
        """Whether the model reads a cache that lies in pages; see `nnopt.core.shapes.paging`."""
        return paging.has_pages(self.inputs, self.outputs)

    @cached_property
    def wrapped_inputs(self) -> tuple[Port, ...]:
        """The inputs as callers give them."""
        return tuple(replace(port, dtype=np.dtype(object)) if port.kind == "strings" else port for port in self.inputs)

    @cached_property
    def wrapped_outputs(self) -> tuple[Port, ...]:
        """The outputs as callers get them, with one port for a whole sequence or any other container."""

        def port(wrapping: Wrapping, tensors: list[Port]) -> Port:
            if wrapping.is_sequence or not tensors:
                return Port(wrapping.name, tensors[0].dtype if tensors else F32, (), ranked=False, kind=wrapping.kind)
            if wrapping.kind == "labels":
                return replace(tensors[0], dtype=np.dtype(object))
            return replace(tensors[0], kind=wrapping.kind)

        return tuple(starmap(port, self.interface.grouped(self.outputs))) or self.outputs

    def check_names(self, given: Iterable[str]) -> None:
        names = [port.name for port in self.inputs]
        for name in given:
            if name not in names:
                raise Error(f"unknown input {name!r}, expected {names}{suggestion(str(name), names)}")

    def accept(self, feeds: Mapping[str, object], ready: Mapping[str, Array] | None = None) -> list[Array]:
        """Check names and dtypes, and put the arrays in order. Those that are `ready` are taken as they are."""
        if not isinstance(feeds, Mapping):
            raise Error(f"expected a mapping from input names to arrays, got {type(feeds).__name__}")
        self.check_names(feeds := self.interface.flattened(feeds))
        ready = ready or {}
        if self.has_pages and {*feeds, *ready}.isdisjoint(paging.HELD):  # a call with no cache begins its texts
            given = {port.name: port.accept(feeds[port.name]) for port in self.inputs if port.name in feeds}
            ready = {**given, **ready, **paging.empty_cache(self.inputs, paging.rows_in(self.inputs, given))}
        if missing := [str(port) for port in self.inputs if port.name not in feeds and port.name not in ready]:
            raise Error(f"missing input {', '.join(missing)}; given {list(feeds)}")
        return [ready[port.name] if port.name in ready else port.accept(feeds[port.name]) for port in self.inputs]

    def sizes_in(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
        """The sizes that the shapes of some of the inputs give to symbols, once checked against shapes and guards."""
        sizes: dict[str, int] = {}
        given = [(port, shapes[port.name]) for port in self.inputs if port.name in shapes]
        for port, shape in given:
            port.check_shape(shape)
            for axis, name in port.open_axes:
                if name is not None:
                    sizes.setdefault(name, shape[axis])
        for port, shape in given:
            for axis, name in port.open_axes:
                size = substitute(port.shape[axis], sizes) if name is None else sizes[name]
                if isinstance(size, int) and size != shape[axis]:
                    raise port.wrong_shape(shape, _describe(sizes, symbols_of(*port.shape)))
        check_guards(self.guards, sizes)
        return sizes

    def bind(self, arrays: Sequence[Array]) -> dict[str, int]:
        """The size of each symbol. An error says which shape, guard or fixed value the arrays do not meet."""
        sizes = self.sizes_in({port.name: array.shape for port, array in zip(self.inputs, arrays, strict=True)})
        if unfixed := self.unfixed(arrays):
            name, array = next(iter(unfixed.items()))
            raise Error(f"input '{name}' is {array.tolist()}, expected {self.fixed[name].tolist()}")
        for room in self.members:  # as in a call with no stream
            sizes.update(zip(room.names, (evaluate(room.length, sizes), evaluate(room.bound, sizes), 0)))
        return sizes

    def unfixed(self, arrays: Sequence[Array]) -> dict[str, Array]:
        """The arrays, by name, that differ from the values which their inputs were fixed to."""
        given = {port.name: array for port, array in zip(self.inputs, arrays) if port.name in self.fixed}
        return {name: array for name, array in given.items() if array.tobytes() != self.fixed[name].tobytes()}

    def check(self, arrays: Sequence[Array]) -> None:
        """Refuse arrays that code for this signature cannot take, in whichever branch."""
        check_guards(self.branch_guards, self.bind(arrays))

    def admits(self, arrays: Sequence[Array]) -> bool:
        try:
            self.check(arrays)
        except Error:
            return False
        return True


class NeedsExample(Error):
    """A model cannot be read without the sizes or values of a call."""

    declared = Signature((), ())
    """The ports as the file gives them."""


def check_guards(guards: Iterable[Guard], sizes: Mapping[str, int]) -> None:
    for guard in guards:
        if guard.symbols <= sizes.keys() and not guard.holds(sizes):
            raise Error(f"the model requires {guard}, but {_describe(sizes, guard.symbols)}")


def _describe(sizes: Mapping[str, int], names: frozenset[str]) -> str:
    return ", ".join(f"{name} = {sizes[name]}" for name in sorted(names) if name in sizes)
