"""What the compiler hands to the runtime, and the calling convention between the two.

The code defines two functions:

    i64 nnopt_plan(ptr shapes, ptr sizes)
    i64 nnopt_main(ptr buffers, ptr weights, ptr sizes, ptr team, ptr failure)

The first reads the inputs' shapes, as one list of i64, and checks them against the signature and its guards. After
them come three numbers for each room, which a caller with no stream leaves 0; see `nnopt.core.shapes.growth`. It gives
MISFIT, TOO_LARGE or 0. After a 0, `sizes` holds each of the signature's symbols, then the bytes of the first region of
working memory, and then the shapes of the buffers for the outputs that are not late.

The second is one inference. `buffers` is a table of pointers to the arguments and then to the outputs that are not
late, all dense, row-major and apart from each other, but for one that grows in place. After them the code itself
writes, for each late output, a pointer into its working memory and the shape, and last the value of each computed
symbol. `weights` is a table of pointers to the weights, which should be aligned to 64 bytes. The result is 0, or
STOPPED, TOO_LARGE or NO_MEMORY, or the number of a check that failed, from 1. `failure` then holds four i64: that
number, the two values that were compared, and the launch.

The code may call four functions of the runtime, passing `team` along untouched:

    ptr nnopt_reserve(ptr team, i64 region, i64 bytes)
    void nnopt_parallel(ptr team, ptr task, ptr closure, i64 count)
    void nnopt_mark(ptr team, i64 launch)
    i1 nnopt_poll(ptr team)

The first gives working memory, aligned to 64 bytes, or null. It lasts until the same region is asked for again.
The second runs `void task(ptr closure, i64 index, i64 thread)` once for each index below `count`, and returns when all
are done. Threads are numbered below `target.threads`, and run best on consecutive indices. Calls do not nest.
The third is called only by code built for profiling: with -1 at the start, and with a launch's index after it.
The fourth is called at each step of a loop of the graph, and tells whether to stop.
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

PLAN = "nnopt_plan"
ENTRY = "nnopt_main"
RESERVE = "nnopt_reserve"
PARALLEL = "nnopt_parallel"
MARK = "nnopt_mark"
POLL = "nnopt_poll"
STOPPED, TOO_LARGE, NO_MEMORY, MISFIT = -1, -2, -3, -4
OUT_OF_RANGE = "is out of range for an axis of"
"""The failure of an index says this."""
ALIGNMENT = 64
FENCE_BYTES = 64 * 1024
"""A multiple of every common page size."""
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
    """Of the first region, which holds all that the inputs' shapes give a size to."""
    failures: tuple[str, ...]
    """Messages, in which `{value}` and `{limit}` are what was compared and `{0}` is the launch's first source node.
    Any other opening brace is doubled.
    """
    launches: tuple[Launch, ...]
    fences: tuple[Dim, ...] = ()
    """Only in a fenced arena: offsets of the gaps of FENCE_BYTES after each buffer, which no code may touch."""
    regions: int = 1
    computed: tuple[str, ...] = ()
    """The symbols that the code computes."""

    @property
    def buffer_words(self) -> int:
        signature = self.signature
        shapes = sum(len(signature.outputs[position].shape) for position in signature.late)
        return len(signature.arguments) + len(signature.outputs) + shapes + len(self.computed)

    def describe_failure(self, number: int, value: int, limit: int, launch: int) -> str:
        fields = {"{{": "{", "{value}": str(value), "{limit}": str(limit)}
        names = self.launches[launch].sources if launch >= 0 else ()
        fields |= {f"{{{position}}}": f"node {name!r}" for position, name in enumerate(names)}
        return _FIELD.sub(lambda field: fields.get(field[0], "a node"), self.failures[number - 1])
