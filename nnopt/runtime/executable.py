"""One compiled version of a model, loaded and ready to call.

`nnopt.shipping.calling` takes the same steps in LLVM IR, for a library that has no Python. Both leave the sizes to the
code's own plan, and find each word of its tables through `nnopt.core.tables`.
"""

import ctypes
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, NoReturn

import numpy as np

from nnopt.core.dice import Dice
from nnopt.core.dtypes import I64, Array, DType
from nnopt.core.errors import BadIndex, DropsPositions, Error, Transient
from nnopt.core.program import (
    BAD_INDEX,
    BEYOND_64_BITS,
    DROPS_POSITIONS,
    ENTRY,
    MISFIT,
    NO_MEMORY,
    PLAN,
    STOPPED,
    TOO_LARGE,
    Program,
)
from nnopt.core.shapes.dims import evaluate
from nnopt.core.shapes.growth import ROWS_REPORT
from nnopt.core.system.caller import out_of_memory
from nnopt.core.system.calls import allowed_cpus
from nnopt.core.system.machine import require_memory
from nnopt.core.tables import Tables
from nnopt.runtime import fences, pool
from nnopt.runtime.image import Image
from nnopt.runtime.jit import Library, check_runs_here
from nnopt.runtime.memory import KEPT_BYTES, LARGE_OUTPUT, OutputPool, address_of, start_of
from nnopt.runtime.weights import WeightStore
from nnopt.runtime.workspace import Workspace, table

_Plan = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_ERRORS: dict[str, type[Error]] = {BAD_INDEX: BadIndex, DROPS_POSITIONS: DropsPositions}
"""These kinds of failure have an exception of their own."""


class Placed(NamedTuple):
    """The inputs and outputs of a call that lie in a stream's buffers."""

    outputs: frozenset[int]
    pointers: list[Any]
    """The start of the table of buffers, with their addresses in it."""
    free: list[int]
    """The places in that table of all the other arrays."""


@dataclass
class Findings:
    """A call adds to this what only running it can tell."""

    sizes: dict[str, int]
    """It gets the value of each computed symbol."""
    kept_by_rows: Array | None = None
    """It gets the number of positions that each row kept, in a stream's step whose signature `reports_rows`."""


class Executable:
    """It is safe to call from many threads, since each call in flight has a workspace of its own."""

    def __init__(
        self, image: Image, *, threads: int | None = None, fenced: bool = False, dice: Dice | None = None
    ) -> None:
        self.image, self.program, self.fenced, self.dice = image, image.program, fenced, dice or Dice()
        self.signature = signature = image.program.signature
        check_runs_here(self.program.target)
        threads = threads or self.program.target.threads
        self.threads = min(threads, self.program.most_threads or threads)
        self.library = Library(image.code, [ENTRY, PLAN], pool.imports())
        self.weights = table([address_of(weight) for weight in image.weights])
        self.outputs = OutputPool()
        self.workspaces: deque[Workspace] = deque(maxlen=4 * allowed_cpus())
        self.early = [signature.outputs[position] for position in signature.early]
        self.tables = tables = Tables(signature, self.program.computed)
        self.is_tidy = not signature.late and all(room.grown == room.bound for room in signature.members)
        """Whether each output is just the buffer that a call with no stream makes for it."""
        self.is_plain = not (signature.interface.outputs or signature.branch_guards)
        """Whether a call's outputs are its tensors as they are, and no other version could succeed where it fails."""
        self.planned_shapes = [
            (position, slice(words.start, words.stop), signature.outputs[position].dtype)
            for position, words in tables.early_shapes.items()
        ]
        """Where a plan gives the shape of each output that is not late."""
        self._plan = _Plan(self.library.address_of(PLAN))
        self._ranks = [len(port.shape) for port in signature.inputs]
        self._planned = ctypes.c_int64 * tables.size_words

    @staticmethod
    def from_program(program: Program, *, fenced: bool = False) -> "Executable":
        """`fenced` is for tests: code that strays from its buffers then kills the process; see `fences`."""
        return Executable(Image.build(program, WeightStore()), fenced=fenced)

    def new_workspace(self) -> Workspace:
        program, entry = self.program, self.library.address_of(ENTRY)
        arena = program.arena_bytes + (self.threads - 1) * program.thread_bytes
        known = arena if isinstance(arena, int) else 0
        weights, words = ctypes.addressof(self.weights), self.tables.buffer_words
        return Workspace(entry, weights, self.threads, words=words, regions=program.regions, known=known)

    def plan(self, arrays: Sequence[Array]) -> "Call | None":
        """The call for arrays of these shapes, if this code can take them."""
        if [array.ndim for array in arrays] != self._ranks or self.signature.unfixed(arrays):
            return None
        given = [size for array in arrays for size in array.shape]
        shapes = table(given + [0] * (self.tables.shape_words - len(given)))
        return self.plan_for(ctypes.addressof(shapes), None)

    def plan_for(self, shapes: int, placed: Placed | None) -> "Call | None":
        """`shapes` is the address of the table that the code's plan reads."""
        sizes = self._planned()
        status = self._plan(shapes, sizes)
        if status == TOO_LARGE:
            raise Error(BEYOND_64_BITS)
        return None if status == MISFIT else Call(self, sizes, placed)

    def bind(self, arrays: Sequence[Array]) -> "Call":
        """Does what `plan` does, but raises an error that says why if the code cannot take the arrays."""
        if (call := self.plan(arrays)) is None:
            self.signature.bind(arrays)
            raise AssertionError("the code refuses arrays that its signature admits")
        return call

    def run(self, values: Sequence[object]) -> list[Array]:
        arrays = self._accept(values)
        call = self.bind(arrays)
        return call.run_fenced(arrays) if self.fenced else call.run(arrays)

    def computed_in(self, workspace: Workspace) -> dict[str, int]:
        """The value that each computed symbol last had."""
        return {name: workspace.buffers[word] for name, word in self.tables.computed.items()}

    def kept_by_rows_in(self, workspace: Workspace) -> Array:
        """The positions that each row kept in the last call, for a signature that `reports_rows`."""
        address, (rows,) = self.tables.results[ROWS_REPORT]
        return _copy_of(workspace.buffers[address], (workspace.buffers[rows],), I64, self.outputs)

    def _accept(self, values: Sequence[object]) -> list[Array]:
        if len(values) != len(self.signature.inputs):
            raise Error(f"expected {len(self.signature.inputs)} inputs, got {len(values)}")
        return [port.accept(value) for port, value in zip(self.signature.inputs, values)]


class Call:
    """An executable with its symbols bound. Whatever depends only on the inputs' shapes is worked out here, once."""

    __slots__ = ("_address", "_empty", "_invoke", "_outputs", "_placed", "_sizes", "arena_bytes", "executable")

    def __init__(self, executable: Executable, sizes: "ctypes.Array[ctypes.c_int64]", placed: Placed | None) -> None:
        """`sizes` is what the code's plan gave."""
        self.executable, self._sizes, self._address, self._placed = executable, sizes, ctypes.addressof(sizes), placed
        tables = executable.tables
        self.arena_bytes: int = sizes[tables.arena_bytes] + (executable.threads - 1) * sizes[tables.thread_bytes]
        skipped = placed.outputs if placed else ()
        self._outputs = [(tuple(sizes[s]), dtype) for i, s, dtype in executable.planned_shapes if i not in skipped]
        output_bytes = sum(prod(shape) * dtype.itemsize for shape, dtype in self._outputs)
        require_memory(self.arena_bytes + output_bytes, "this call")
        self._empty = executable.outputs.empty if output_bytes >= LARGE_OUTPUT else np.empty
        self._invoke = pool.caller()

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.executable.signature.symbols, self._sizes))

    @property
    def output_shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the outputs for which the caller makes the buffers."""
        return [shape for shape, _ in self._outputs]

    def run(self, inputs: list[Array], times: int = 0, findings: Findings | None = None) -> list[Array]:
        """This is the hot path, which is why it spells out its loops.

        The inputs must be as `Port.accept` leaves them. Those that are placed are left out, and so are such outputs.
        Code built for profiling adds to the table at `times`.
        """
        executable = self.executable
        try:
            workspace = executable.workspaces.pop()
        except IndexError:
            workspace = executable.new_workspace()
        if executable.signature.draws:
            inputs = [*inputs, executable.dice.throw()]
        outputs = []
        try:
            for shape, dtype in self._outputs:
                outputs.append(self._empty(shape, dtype))
            self._launch(workspace, inputs + outputs, times)
            if not executable.is_tidy:
                outputs = self._collected(workspace, outputs)
            if findings is not None:
                findings.sizes.update(executable.computed_in(workspace))
                if self._placed and executable.signature.reports_rows:
                    findings.kept_by_rows = executable.kept_by_rows_in(workspace)
        except MemoryError as error:
            raise out_of_memory(error) from None
        finally:
            if workspace.frame.held > KEPT_BYTES:
                workspace.trim()
            executable.workspaces.append(workspace)
        return outputs

    def run_at(self, addresses: list[int]) -> None:
        """Run a tidy executable on memory of the caller's own: that of each input, and then that of each output."""
        executable = self.executable
        try:
            workspace = executable.workspaces.pop()
        except IndexError:
            workspace = executable.new_workspace()
        if executable.signature.draws:
            draws, count = executable.dice.throw(), len(executable.signature.inputs)
            addresses = [*addresses[:count], address_of(draws), *addresses[count:]]
        try:
            workspace.buffers[: len(addresses)] = addresses  # type: ignore[assignment]
            self._run_in(workspace, 0)
        finally:
            if workspace.frame.held > KEPT_BYTES:
                workspace.trim()
            executable.workspaces.append(workspace)

    def profile(self, inputs: list[Array], computed: dict[str, int] | None = None) -> list[float]:
        """Run code that was built for profiling, and give the seconds that each of the program's launches took.

        `computed` gets the sizes that the code computes.
        """
        times = table([0] * len(self.executable.program.launches))
        self.run(inputs, ctypes.addressof(times), None if computed is None else Findings(computed))
        return [nanoseconds / 1e9 for nanoseconds in times]

    def _launch(self, workspace: Workspace, arrays: list[Array], times: int = 0) -> None:
        buffers = workspace.buffers
        if placed := self._placed:
            buffers[: len(placed.pointers)] = placed.pointers
        for index, array in zip(placed.free, arrays) if placed else enumerate(arrays):
            buffers[index] = address_of(array)
        self._run_in(workspace, times)

    def _run_in(self, workspace: Workspace, times: int) -> None:
        frame = workspace.frame
        frame.sizes, frame.times = self._address, times
        if status := self._invoke(workspace.pointer):
            self._fail(workspace, status)

    def _fail(self, workspace: Workspace, status: int) -> NoReturn:
        frame = workspace.frame
        if status == STOPPED:
            frame.raise_interruption()
        if status == NO_MEMORY:
            asked = sum(region.asked for region in workspace.regions)
            for region in workspace.regions:
                region.asked = 0
            require_memory(asked, "this call")
            raise Transient(f"cannot allocate {frame.failure[1] / 2**20:,.0f} MiB")
        if status == TOO_LARGE:
            raise Error(BEYOND_64_BITS)
        program = self.executable.program
        kind = program.failures[frame.failure[0] - 1].kind
        raise _ERRORS.get(kind, Error)(program.describe_failure(*frame.failure))

    def _collected(self, workspace: Workspace, early: list[Array]) -> list[Array]:
        """All the outputs: the late ones copied from the working memory, and those that grew cut to their lengths."""
        executable, signature = self.executable, self.executable.signature
        skipped = self._placed.outputs if self._placed else frozenset()
        outputs = dict(zip((position for position in signature.early if position not in skipped), early))
        for position, (address, sizes) in executable.tables.late.items():
            start, shape = workspace.buffers[address], tuple(workspace.buffers[word] for word in sizes)
            outputs[position] = _copy_of(start, shape, signature.outputs[position].dtype, executable.outputs)
        for room, growths in signature.members.items():
            if growths[0].output not in skipped:
                length = evaluate(room.grown, self.sizes | executable.computed_in(workspace))
                for growth in growths:
                    outputs[growth.output] = np.ascontiguousarray(start_of(outputs[growth.output], growth.axis, length))
        return [outputs[position] for position in sorted(outputs)]

    def run_fenced(self, inputs: list[Array]) -> list[Array]:
        """Runs twice, since a buffer can touch only one of its guard pages at a time.

        If the code computes the sizes of some regions, a run before those two finds them out.
        """
        executable = self.executable
        gaps = [evaluate(offset, self.sizes) for offset in executable.program.fences]
        inputs = [*inputs, executable.dice.throw()] if executable.signature.draws else inputs
        asked: list[int] = []
        for at_end in (False, True) if executable.program.regions == 1 else (False, False, True):
            weights = [fences.copy_weight(weight, at_end) for weight in executable.image.weights]
            pointers, workspace = table([address_of(weight) for weight in weights]), executable.new_workspace()
            workspace.frame.weights = ctypes.addressof(pointers)
            lent = [fences.arena(self.arena_bytes, gaps), *(fences.region(size, at_end) for size in asked[1:])]
            outputs = [fences.empty(shape, dtype, at_end) for shape, dtype in self._outputs]
            with fences.lending(lent, workspace):
                self._launch(workspace, [fences.copy(array, at_end) for array in inputs] + outputs)
                outputs = self._collected(workspace, outputs)
            asked = [region.asked for region in workspace.regions]
        return [output.copy() for output in outputs]


def _copy_of(start: int, shape: tuple[int, ...], dtype: DType, outputs: OutputPool) -> Array:
    array = outputs.empty(shape, dtype)
    ctypes.memmove(address_of(array), start, array.nbytes)
    return array
