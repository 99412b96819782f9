"""Where a tensor lies while it is bufferized, and whether a later write has spoiled it there.

A tensor is a value, but its memory is written in place. Each allocation therefore keeps a log of its writes, and each
tensor knows how long that log was when it was made. A later entry that may overlap the tensor has spoiled it. That is
harmless until something reads the tensor, and it is mended when `insert_slice` puts the written part in its place.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation, SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Shape
from nnopt.lowering.emit.indices import Slicing
from nnopt.lowering.emit.layouts import Layout

Destination: TypeAlias = tuple[Operation, int]
"""This is an op, with the number of an operand that it writes into."""


class Write(NamedTuple):
    buffer: Buffer
    destination: Destination


@dataclass(eq=False)
class Allocation:
    memref: SSAValue
    writes: list[Write] = field(default_factory=list)


class Cut(NamedTuple):
    """This is one of the slices that lead from an allocation to a buffer in it."""

    whole: Layout
    window: Slicing

    def misses(self, other: Cut) -> bool:
        """Says whether the two are cut from the same tensor, and along some axis one ends before the other starts."""

        def ends_before(a: Slicing, b: Slicing) -> bool:
            ends = (start + (size - 1) * step + 1 for start, size, step in zip(*a))
            return any(map(dims.is_at_least, b.starts, ends))

        if self.whole.shape != other.whole.shape or not self.whole.matches(other.whole):
            return False
        return ends_before(self.window, other.window) or ends_before(other.window, self.window)


@dataclass(frozen=True)
class Buffer:
    allocation: Allocation
    layout: Layout
    origin: Shape | None
    """This is where it starts on each axis of the allocation, or None if it has other axes or steps."""
    cuts: tuple[Cut, ...] = ()

    @staticmethod
    def whole(memref: SSAValue, layout: Layout) -> Buffer:
        return Buffer(Allocation(memref), layout, (0,) * len(layout.shape))

    def sliced(self, window: Slicing) -> Buffer:
        origin = None
        if self.origin is not None and all(step == 1 for step in window.steps):
            origin = tuple(a + b for a, b in zip(self.origin, window.starts))
        return Buffer(self.allocation, self.layout.sliced(*window), origin, (*self.cuts, Cut(self.layout, window)))

    def reshaped(self, shape: Shape) -> Buffer | None:
        """Gives the same memory in another shape, or None if its strides do not allow that."""
        layout = self.layout.reshaped(shape)
        return None if layout is None else replace(self, layout=layout, origin=None)

    def coincides_with(self, other: Buffer) -> bool:
        return self.allocation is other.allocation and self.layout.matches(other.layout)

    def may_overlap(self, other: Buffer) -> bool:
        if self.allocation is not other.allocation or 0 in self.layout.shape or 0 in other.layout.shape:
            return False
        return not any(own.misses(theirs) for own in self.cuts for theirs in other.cuts)

    def lies_in(self, part: Buffer) -> bool:
        """Says whether it was cut or reshaped from `part`, a slice of the same allocation."""
        return any(cut.whole.sliced(*cut.window).matches(part.layout) for cut in self.cuts)


@dataclass(frozen=True)
class Held:
    """This is a tensor, with the buffer that holds it."""

    buffer: Buffer
    owner: Operation | None
    """Only this loop or function may overwrite it, once in each step. A read-only tensor has None."""
    since: int = 0
    """Its allocation had seen this many writes when the tensor was made."""
    inherited: tuple[Write, ...] = ()
    """These earlier writes had spoiled the tensor that it was made from."""
    is_blank: bool = False
    """A blank tensor has no defined contents, so nothing can spoil it."""

    @staticmethod
    def now_in(buffer: Buffer, owner: Operation | None, inherited: tuple[Write, ...] = ()) -> Held:
        return Held(buffer, owner, len(buffer.allocation.writes), inherited)

    @property
    def spoilers(self) -> list[Write]:
        if self.is_blank:
            return []
        writes = (*self.inherited, *self.buffer.allocation.writes[self.since :])
        return [write for write in writes if write.buffer.may_overlap(self.buffer)]
