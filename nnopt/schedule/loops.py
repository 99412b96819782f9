"""What is known of a loop nest when its schedule is chosen, and the measures that all schedules share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nnopt.core.machine import Machine
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div

SHORTEST_CACHE_LINE = 64
"""Prefetches are this many bytes apart, which reaches every line on any CPU."""
TYPICAL_EXTENT = 128
"""An open dimension is taken to have this size when a schedule is chosen. Any size is right under any schedule."""
PARALLEL_CYCLES = 12_000
"""Below this much work, starting the other threads and moving the data between caches costs more than it saves."""
TASK_CYCLES = 3_000
"""A task of this length makes the cost of claiming it small, and still leaves enough tasks to even the threads out."""
LONG_CHAIN = 12
"""From this length on, a chain of dependent operations, as in a polynomial, gets vectors of several registers.

LLVM then writes the chains of those registers step by step, and each fills the others' waits.
"""
WIDEST_SPAN = 3
"""Scattered lanes are loaded together and shuffled if they span fewer vectors than this, and otherwise one by one."""
LONG_REDUCTION = 2048
"""A reduction with more terms than this for each total is worth cutting into stages that threads can share."""
FEWEST_SHARED_ROWS = 256
"""With this many rows or more, whole rows are tasks enough for any team, so that no reduction needs to be cut."""


@dataclass(frozen=True)
class Loops:
    """It holds what scheduling needs to know of a nest, whose parallel loops come first and its `reductions` last."""

    extents: tuple[Dim, ...]
    reductions: int
    strides: tuple[tuple[Dim | None, ...], ...]
    """These are each operand's steps in elements along each loop, with None where a step is irregular.

    The first operand sets the order of the loops. It is a reduction's first input, or else the first output.
    """
    epilogue_operands: int
    """This many of the operands, at the end of `strides`, are the epilogue's."""
    itemsize: int
    """A lane of a vector must hold this many bytes."""
    narrowest: int
    """The smallest element in memory has this many bytes."""
    cost: int
    """The body costs as much as this many multiply-adds."""
    chain: int
    """This is the cost of the longest chain of operations in the body that wait for each other."""
    epilogue_cost: int
    threads: int
    """This many threads may share the nest, which is 1 inside a loop that is already parallel."""
    gathers: bool = False
    """If it is set, an operand is read at an index from data. It has a stride of 0 along that index's loops."""
    is_in_l1: bool = False
    """If it is set, the nest runs many times on data that stays in L1, and so waits only for its own arithmetic."""

    @property
    def parallel_loops(self) -> list[int]:
        """Lists the parallel loops in the order of the first operand's memory."""
        loops = list(range(len(self.extents) - self.reductions))
        steps = [step for step in self.strides[0][: len(loops)] if step is not None]
        if len(steps) < len(loops):
            return loops
        return sorted(loops, key=lambda loop: (steps[loop] != 0, -typical(steps[loop])))

    @property
    def reduction_loops(self) -> list[int]:
        return list(range(len(self.extents) - self.reductions, len(self.extents)))

    @property
    def most_points(self) -> float:
        """Gives the most points that the nest can have, which is infinite if an open extent has no bound."""
        return dims.bounds(dims.product(self.extents))[1]

    def extent(self, loops: Sequence[int]) -> Dim:
        return dims.product(self.extents[loop] for loop in loops)

    def size(self, loops: Sequence[int]) -> int:
        return typical(self.extent(loops))

    def is_static(self, loops: Sequence[int]) -> bool:
        return dims.is_static(self.extents[loop] for loop in loops)

    def is_dense(self, columns: Sequence[int]) -> bool:
        return all(strides[columns[-1]] in (0, 1) for strides in self.strides)

    def has_dense_epilogue(self, columns: Sequence[int]) -> bool:
        return all(strides[loop] in (0, 1) for strides in self.strides[-self.epilogue_operands :] for loop in columns)

    def wants_masks(self, columns: Sequence[int], machine: Machine) -> bool:
        """On a machine without masks for every operand's type, LLVM would make a branch of each lane."""
        return not self.is_static(columns) and machine.has_masks(self.narrowest)

    def merged(self, loops: Sequence[int]) -> tuple[int, ...]:
        """Gives the longest end of the list `loops` that every operand walks as if it were one loop."""
        inner_loops = list(loops[-1:])
        for outer in reversed(loops[:-1]):
            steps = [(strides[outer], strides[inner_loops[0]]) for strides in self.strides]
            if any(inner is None or step != inner * self.extents[inner_loops[0]] for step, inner in steps):
                break
            inner_loops.insert(0, outer)
        return tuple(inner_loops)


def typical(dim: Dim) -> int:
    """Gives a size's value at the usual open sizes. Loop counters count as 0, since the first block is a full one."""
    sizes = dict.fromkeys(dims.symbols_of(dim), TYPICAL_EXTENT) | dict.fromkeys(dims.locals_of(dim), 0)
    return max(dims.evaluate(dim, sizes), 1)


def multiplying_cycles(products: Dim, machine: Machine) -> int:
    """Gives the cycles that a number of float32 multiply-adds take at the machine's peak."""
    return typical(products) // (machine.multipliers * machine.lanes())


def even_block(count: int, most: int, multiple: int = 1) -> int:
    """Gives a block size up to `most` that splits `count` evenly, into a number of blocks that `multiple` divides."""
    blocks = ceil_div(count, max(most, 1))
    return ceil_div(count, ceil_div(blocks, multiple) * multiple)
