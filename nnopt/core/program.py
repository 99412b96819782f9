"""What the compiler hands to the runtime, and the calling convention between the two.

The code defines two functions:

    i64 nnopt_plan(ptr shapes, ptr sizes)
    i64 nnopt_main(ptr buffers, ptr weights, ptr sizes, ptr team, ptr failure)

The first reads the inputs' shapes, as one list of i64, and checks them against the signature and its guards. After
them come three numbers for each room, which a caller with no stream leaves 0; see `nnopt.core.shapes.growth`. It gives
MISFIT, TOO_LARGE or 0. After a 0, `sizes` holds each of the signature's symbols, then the two sizes of the first region
of working memory, and then the shapes of the buffers for the outputs that are not late.

The second is one inference. `buffers` is a table of pointers to the arguments and then to the outputs that are not
late, all dense, row-major and apart from each other, but for one that grows in place. After them the code itself
writes, for each late output, a pointer into its working memory and the shape, then the same for the positions that each
row keeps if the signature `reports_rows`, and last the value of each computed symbol.
`weights` is a table of pointers to the weights, which should be aligned to 64 bytes. The result is 0, or
STOPPED, TOO_LARGE or NO_MEMORY, or the number of a check that failed, from 1. `failure` then holds four i64: that
number, the two values that were compared, and the launch.

The code may call four functions of the runtime, passing `team` along untouched:

    ptr nnopt_reserve(ptr team, i64 region, i64 bytes, i64 bytes_per_thread)
    void nnopt_parallel(ptr team, ptr task, ptr closure, i64 count)
    void nnopt_mark(ptr team, i64 launch)
    i1 nnopt_poll(ptr team)

The first gives working memory, aligned to 64 bytes, or null: `bytes`, and `bytes_per_thread` more for each thread after
the first. It lasts until the same region is asked for again.
The second runs `void task(ptr closure, i64 index, i64 thread)` once for each index below `count`, and returns when all
are done. The runtime chooses how many threads there are. They run best on consecutive indices. Calls do not nest.
The third is called only by code built for profiling: with -1 at the start, and with a launch's index after it.
The fourth is called at each step of a loop of the graph, and tells whether to stop.

`nnopt.core.tables` gives the place of each thing in `shapes`, `sizes` and `buffers`.
Built files hold code that follows this convention, so a change to it is a change to their format.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from nnopt.core.dtypes import Array, DType
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.signature import Signature
from nnopt.core.target import Target

PLAN = "nnopt_plan"
ENTRY = "nnopt_main"
RESERVE = "nnopt_reserve"
PARALLEL = "nnopt_parallel"
MARK = "nnopt_mark"
POLL = "nnopt_poll"
STOPPED, TOO_LARGE, NO_MEMORY, MISFIT = -1, -2, -3, -4
BEYOND_64_BITS = "the sizes of this call need more memory than 64 bits can count"
"""This is what a caller says for TOO_LARGE."""
BAD_INDEX = "index"
"""A failure of this kind means that an index which came from data is out of range."""
DROPS_POSITIONS = "positions"
"""A failure of this kind means that a step would not keep all the positions that its stream has in place."""
ALIGNMENT = 64
BUILT_MAGIC = b"\x89NNOPT\r\n"
"""The first bytes of a built file."""
FENCE_BYTES = 64 * 1024
"""The size of a gap in a fenced arena, which is a multiple of every common page size."""
_FIELD = re.compile(r"\{\{|\{(value|limit|\d+)\}")


@dataclass(frozen=True, eq=False)
class Weight:
    """An array that is computed straight into its final place, so that packing needs no second copy."""

    shape: tuple[int, ...]
    dtype: DType
    write: Callable[[Array], None]
    """Fills a dense, zeroed array of this shape and dtype."""

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @staticmethod
    def of(array: Array) -> "Weight":
        return Weight(array.shape, array.dtype, lambda out: np.copyto(out, array))

    def compute(self) -> Array:
        array = np.zeros(self.shape, self.dtype)
        self.write(array)
        return array


@dataclass(frozen=True)
class Launch:
    """One call of a kernel by the entry function."""

    kernel: str
    kind: str
    sources: tuple[str, ...]
    flops: Dim
    """The operations that the plain algorithm would take, so Winograd can seem to pass the machine's peak."""
    nbytes: Dim
    """The size of the kernel's operands and results together."""


class Failure(NamedTuple):
    """One check that can end a call."""

    message: str
    """In it, `{value}` and `{limit}` are what was compared, and `{0}` is the launch's first source node.

    Any other opening brace is doubled.
    """
    kind: str = ""
    """It is BAD_INDEX, DROPS_POSITIONS, or empty for a failure that no caller needs to tell from the others."""


@dataclass(frozen=True)
class Program:
    signature: Signature
    target: Target
    llvm_ir: str
    weights: tuple[Weight, ...]
    arena_bytes: Dim
    """The size of the first region of working memory on one thread. It holds all that the inputs' shapes size."""
    failures: tuple[Failure, ...]
    launches: tuple[Launch, ...]
    fences: tuple[Dim, ...] = ()
    """Only in a fenced arena: offsets of the gaps of FENCE_BYTES after each buffer, which no code may touch."""
    regions: int = 1
    computed: tuple[str, ...] = ()
    """The symbols that the code computes."""
    thread_bytes: Dim = 0
    """What each further thread adds to the first region."""
    most_threads: int | None = None
    """The number of threads that a fenced arena was planned for; None for any other, which serves any number."""

    def describe_failure(self, number: int, value: int, limit: int, launch: int) -> str:
        names = [f"node {name!r}" for name in self.launches[launch].sources] if launch >= 0 else []
        text = self.failures[number - 1].message
        return fill_failure(text, str(value), str(limit), lambda at: names[at] if at < len(names) else "a node")


def fill_failure(text: str, value: str, limit: str, node: Callable[[int], str]) -> str:
    """Replace the fields in one of a program's `failures`."""
    fields = {"{{": "{", "{value}": value, "{limit}": limit}
    return _FIELD.sub(lambda field: fields[field[0]] if field[0] in fields else node(int(field[1])), text)
