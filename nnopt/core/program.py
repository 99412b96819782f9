"""What the compiler hands to the runtime, and the calling convention between the two.

The code defines one function:

    i64 nnopt_main(ptr buffers, ptr weights, ptr sizes, ptr arena, ptr team, ptr failure)

`buffers` is a table of pointers to the inputs and then the outputs, all dense, row-major and apart from each other.
`weights` is a table of pointers to the weights, and `sizes` holds an i64 for each of the signature's symbols, all at
least 1. The arena and the weights should be aligned to 64 bytes. The result is 0, or STOPPED, or the number of a check
that failed, from 1. `failure` then holds four i64: that number, the two values that were compared, and the launch.

The code may call three functions of the runtime, passing `team` along untouched:

    void nnopt_parallel(ptr team, ptr task, ptr closure, i64 count)
    void nnopt_mark(ptr team, i64 launch)
    i1 nnopt_poll(ptr team)

The first runs `void task(ptr closure, i64 index, i64 thread)` once for each index below `count`, and returns when all
are done. Threads are numbered below `target.threads`, and run best on consecutive indices. Calls do not nest.
The second is called only by code built for profiling: with -1 at the start, and with a launch's index after it.
The third is called at each step of a loop of the graph, and tells whether to stop.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from nnopt.core.dtypes import Array, DType
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.signature import Signature
from nnopt.core.target import Target

ENTRY = "nnopt_main"
PARALLEL = "nnopt_parallel"
MARK = "nnopt_mark"
POLL = "nnopt_poll"
STOPPED = -1
ALIGNMENT = 64
FENCE_BYTES = 64 * 1024
"""A multiple of every common page size."""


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
    """Of the plain algorithm, so Winograd can pass the machine's peak."""
    nbytes: Dim
    """Of the operands and results."""


@dataclass(frozen=True)
class Program:
    signature: Signature
    target: Target
    llvm_ir: str
    weights: tuple[Weight, ...]
    arena_bytes: Dim
    failures: tuple[str, ...]
    """Messages, in which `{value}` and `{limit}` are what was compared and `{0}` is the launch's first source node."""
    launches: tuple[Launch, ...]
    fences: tuple[Dim, ...] = ()
    """Only in a fenced arena: offsets of the gaps of FENCE_BYTES after each buffer, which no code may touch."""

    def describe_failure(self, number: int, value: int, limit: int, launch: int) -> str:
        fields = {"value": str(value), "limit": str(limit)}
        names = self.launches[launch].sources if launch >= 0 else ()
        fields |= {str(position): f"node {name!r}" for position, name in enumerate(names)}
        return re.sub(r"\{(value|limit|\d+)\}", lambda field: fields.get(field[1], "a node"), self.failures[number - 1])
