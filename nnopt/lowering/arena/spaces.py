"""Spaces of memory whose sizes are expressions of the open dimensions, and the workspace that each call needs."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.dialects.func import CallOp, FuncOp

from nnopt.core.program import ALIGNMENT, FENCE_BYTES
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Symbolic
from nnopt.lowering.emit.callees import Callees
from nnopt.lowering.emit.indices import Indices


def largest(size: Dim) -> Dim | None:
    """Gives a bound on a size that holds at every step of the loops around it, or None if it finds none."""
    if not dims.locals_of(size):
        return size
    _, most = dims.bounds(size)
    if most < math.inf:
        return int(most)
    atom = size.atom if isinstance(size, Symbolic) else None
    if atom is None or atom.kind != "min":
        return None
    bounds = [bound for bound in map(largest, atom.args) if bound is not None]
    return dims.minimum(*bounds) if bounds else None


@dataclass
class Space:
    """This is a range of memory that is handed out from its start."""

    fenced: bool
    size: Dim = 0
    fences: list[Dim] = field(default_factory=list)
    per_thread: Dim = 0
    """Each thread after the first needs this many more bytes, which lie after the end of the space."""

    def take(self, size: Dim) -> Dim:
        size = dims.maximum(size, 0)  # In a branch that is not taken, the formula need not make sense.
        if not self.fenced:
            start, self.size = self.size, self.size + dims.round_up(size, ALIGNMENT)
            return start
        self.fences.append(self.size + dims.round_up(size, FENCE_BYTES))
        self.size = self.fences[-1] + FENCE_BYTES
        return self.fences[-1] - size

    def bound(self, sizes: Mapping[str, Dim]) -> Space:
        size, per_thread = dims.substitute_all((self.size, self.per_thread), sizes)
        return Space(self.fenced, size, list(dims.substitute_all(self.fences, sizes)), per_thread)

    def include(self, other: Space) -> Dim:
        start = self.size
        self.fences += [start + fence for fence in other.fences]
        self.size += dims.maximum(other.size, 0)
        return start

    def end_with(self, others: Sequence[Space]) -> Dim:
        """Places spaces that are never in use at once at the same offset. Nothing may be placed after them."""
        self.per_thread = dims.maximum(0, *dict.fromkeys(other.per_thread for other in others))
        return self.take(dims.maximum(0, *dict.fromkeys(other.size for other in others)))


class Workspaces:
    """It knows the workspaces of the functions that have been planned, and of those that were compiled apart."""

    def __init__(self) -> None:
        self._callees = Callees()
        self._planned: dict[str, Space | None] = {}
        self._bound: dict[Hashable, Space] = {}

    def add(self, function: FuncOp, space: Space | None) -> None:
        self._callees.add(function)
        self._planned[function.sym_name.data] = space

    def for_call(self, call: CallOp, indices: Indices) -> Space | None:
        """Gives the workspace that a call must pass, in the caller's symbols, or None if it passes none."""
        callee = self._callees.of(call)
        space = self._planned.get(callee.name)
        if callee.name not in self._planned and callee.scratch:
            space = Space(fenced=False, size=callee.scratch[0], per_thread=callee.scratch[1])
        if space is None:
            return None
        sizes = callee.sizes_at(call, indices)
        key = callee.name, *sizes.values()
        if key not in self._bound:
            self._bound[key] = space.bound(sizes)
        return self._bound[key]
