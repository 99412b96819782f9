"""When each buffer of the entry function is alive, and which buffers can therefore share a slot."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects import memref
from xdsl.ir import Block, Operation, SSAValue

from nnopt.core.shapes.dims import Dim
from nnopt.dialects.lowered import ResultOp
from nnopt.lowering.emit.builder import blocks_in
from nnopt.lowering.emit.memrefs import VIEW_OPS
from nnopt.schedule.loops import typical
from nnopt.schedule.memory import suits_slot


@dataclass
class Slot:
    sizes: list[Dim]
    free_after: int

    @property
    def typical(self) -> int:
        return max(map(typical, self.sizes))


def lives_in(block: Block) -> dict[Operation, tuple[int, int]]:
    """Gives the times of the first and the last use of each allocation.

    One that a loop uses, but that was made outside it, lives for the whole loop.
    """
    owners: dict[SSAValue, Operation] = {}
    lives: dict[Operation, tuple[int, int]] = {}
    clock = 0

    def walk(block: Block) -> Iterator[Operation]:
        """Yields the allocations that the block uses."""
        nonlocal clock
        for op in block.ops:
            used = [owners[operand] for operand in op.operands if operand in owners]
            if isinstance(op, memref.AllocOp):
                owners[op.results[0]] = op
            elif isinstance(op, VIEW_OPS):
                if used:
                    owners.update(dict.fromkeys(op.results, used[0]))
            else:
                clock = start = clock + 1
                inner = [alloc for block in blocks_in(op) for alloc in walk(block)]
                for alloc in used + [alloc for alloc in inner if not op.is_ancestor(alloc)]:
                    first, last = lives.get(alloc, (start, clock))
                    if isinstance(op, ResultOp):  # The caller reads an output after the function has ended.
                        last = sys.maxsize
                    lives[alloc] = min(first, start), max(last, clock)
                    yield alloc

    for _ in walk(block):
        pass
    return lives


def share_slots(sizes: Sequence[Dim], lives: Sequence[tuple[int, int]]) -> tuple[list[Slot], list[int]]:
    """Gives the slots, and for each buffer the number of its slot."""
    slots: list[Slot] = []
    chosen = [0] * len(sizes)
    for i in sorted(range(len(sizes)), key=lives.__getitem__):
        needed = typical(sizes[i])
        free = [number for number, slot in enumerate(slots) if slot.free_after < lives[i][0]]
        fitting = [number for number in free if suits_slot(needed, slots[number].typical)]
        if fitting:
            chosen[i] = max(fitting, key=lambda number: slots[number].free_after)
        elif free:
            chosen[i] = min(free, key=lambda number: abs(slots[number].typical - needed))
        else:
            chosen[i] = len(slots)
            slots.append(Slot([], 0))
        slots[chosen[i]] = Slot([*dict.fromkeys([*slots[chosen[i]].sizes, sizes[i]])], lives[i][1])
    return slots, chosen
