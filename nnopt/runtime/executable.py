"""One compiled version of a model, loaded and ready to call."""

import ctypes
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from math import prod
from typing import NoReturn

import numpy as np

from nnopt.core.dice import Dice
from nnopt.core.dtypes import Array, DType
from nnopt.core.errors import Error, Transient
from nnopt.core.program import ENTRY, MISFIT, NO_MEMORY, PLAN, STOPPED, TOO_LARGE, Program
from nnopt.core.shapes.dims import evaluate
from nnopt.core.system.caller import out_of_memory
from nnopt.core.system.machine import available_cpus, require_memory
from nnopt.runtime import fences, pool
from nnopt.runtime.image import Image
from nnopt.runtime.jit import Library, check_runs_here
from nnopt.runtime.memory import KEPT_BYTES, LARGE_OUTPUT, OutputPool, address_of
from nnopt.runtime.weights import WeightStore
from nnopt.runtime.workspace import Workspace, table

_Plan = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_BEYOND_64_BITS = "the sizes of this call need more memory than 64 bits can count"


class Executable:
    """Safe to call from many threads: each call in flight has a workspace of its own."""

    def __init__(
        self, image: Image, *, threads: int | None = None, fenced: bool = False, dice: Dice | None = None
    ) -> None:
        self.image, self.program, self.fenced, self.dice = image, image.program, fenced, dice or Dice()
        self.signature = signature = image.program.signature
        check_runs_here(self.program.target)
        self.threads = min(threads or self.program.target.threads, self.program.target.threads)
        self.library = Library(image.code, [ENTRY, PLAN], pool.imports())
        self.weights = table([address_of(weight) for weight in image.weights])
        self.outputs = OutputPool()
        self.workspaces: deque[Workspace] = deque(maxlen=4 * available_cpus())
        self.early = [port for port in signature.outputs if not signature.is_late(port)]
        self.late = [(i, port) for i, port in enumerate(signature.outputs) if signature.is_late(port)]
        self._plan = _Plan(self.library.address_of(PLAN))
        self._ranks = [len(port.shape) for port in signature.inputs]
        self._planned = ctypes.c_int64 * (len(signature.symbols) + 1 + sum(len(port.shape) for port in self.early))

    @staticmethod
    def from_program(program: Program, *, fenced: bool = False) -> "Executable":
        """`fenced` is for tests: code that strays from its buffers then kills the process; see `fences`."""
        return Executable(Image.build(program, WeightStore()), fenced=fenced)

    def new_workspace(self) -> Workspace:
        program, entry = self.program, self.library.address_of(ENTRY)
        known = program.arena_bytes if isinstance(program.arena_bytes, int) else 0
        weights, words = ctypes.addressof(self.weights), program.buffer_words
        return Workspace(entry, weights, self.threads, words=words, regions=program.regions, known=known)

    def plan(self, arrays: Sequence[Array]) -> "Call | None":
        """The call for arrays of these shapes, if this code can take them."""
        if [array.ndim for array in arrays] != self._ranks or self.signature.unfixed(arrays):
            return None
        sizes = self._planned()
        status = self._plan(table([size for array in arrays for size in array.shape]), sizes)
        if status == TOO_LARGE:
            raise Error(_BEYOND_64_BITS)
        return None if status == MISFIT else Call(self, sizes)

    def bind(self, arrays: Sequence[Array]) -> "Call":
        """The same, with an error that says why not."""
        if (call := self.plan(arrays)) is None:
            self.signature.bind(arrays)
            raise AssertionError("the code refuses arrays that its signature admits")
        return call

    def run(self, values: Sequence[object]) -> list[Array]:
        arrays = self._accept(values)
        call = self.bind(arrays)
        return call.run_fenced(arrays) if self.fenced else call.run(arrays)

    def profile(self, values: Sequence[object]) -> list[float]:
        """Run code that was built for profiling, and give the seconds that each of the program's steps took."""
        arrays = self._accept(values)
        times = table([0] * len(self.program.launches))
        self.bind(arrays).run(arrays, ctypes.addressof(times))
        return [nanoseconds / 1e9 for nanoseconds in times]

    def last_sizes(self) -> dict[str, int]:
        """The last value of each computed symbol, for a caller who is the only one."""
        names = self.program.computed
        return dict(zip(names, self.workspaces[-1].buffers[self.program.buffer_words - len(names) :]))

    def _accept(self, values: Sequence[object]) -> list[Array]:
        if len(values) != len(self.signature.inputs):
            raise Error(f"expected {len(self.signature.inputs)} inputs, got {len(values)}")
        return [port.accept(value) for port, value in zip(self.signature.inputs, values)]


class Call:
    """An executable with its symbols bound. Whatever depends only on the inputs' shapes is worked out here, once."""

    __slots__ = ("_address", "_empty", "_invoke", "_outputs", "_sizes", "arena_bytes", "executable")

    def __init__(self, executable: Executable, sizes: "ctypes.Array[ctypes.c_int64]") -> None:
        """`sizes` is what the code's plan gave."""
        self.executable, self._sizes, self._address = executable, sizes, ctypes.addressof(sizes)
        needs = iter(sizes[len(executable.signature.symbols) :])
        self.arena_bytes: int = next(needs)
        self._outputs = [(tuple(islice(needs, len(port.shape))), port.dtype) for port in executable.early]
        output_bytes = sum(prod(shape) * dtype.itemsize for shape, dtype in self._outputs)
        require_memory(self.arena_bytes + output_bytes, "this call")
        self._empty = executable.outputs.empty if output_bytes >= LARGE_OUTPUT else np.empty
        self._invoke = pool.caller()

    def run(self, inputs: list[Array], times: int = 0) -> list[Array]:
        """The hot path, which is why it spells out its loops.

        The inputs must be as `Port.accept` leaves them. Code built for profiling adds to the table at `times`.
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
            if executable.late:
                self._collect(workspace, outputs)
        except MemoryError as error:
            raise out_of_memory(error) from None
        finally:
            if workspace.frame.held > KEPT_BYTES:
                workspace.trim()
            executable.workspaces.append(workspace)
        return outputs

    def _launch(self, workspace: Workspace, arrays: list[Array], times: int = 0) -> None:
        buffers, frame = workspace.buffers, workspace.frame
        for index, array in enumerate(arrays):
            buffers[index] = address_of(array)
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
        program = self.executable.program
        raise Error(_BEYOND_64_BITS if status == TOO_LARGE else program.describe_failure(*frame.failure))

    def _collect(self, workspace: Workspace, outputs: list[Array]) -> None:
        """Copy the late outputs from the working memory to their places among the others."""
        executable = self.executable
        words: Iterator[int] = iter(workspace.buffers[len(executable.signature.arguments) + len(executable.early) :])
        for position, port in executable.late:
            start, shape = next(words), tuple(islice(words, len(port.shape)))
            outputs.insert(position, _copy_of(start, shape, port.dtype, executable.outputs))

    def run_fenced(self, inputs: list[Array]) -> list[Array]:
        """Runs once to learn the regions' sizes, and then twice, since a buffer can touch only one guard page."""
        executable = self.executable
        sizes = dict(zip(executable.signature.symbols, self._sizes))
        gaps = [evaluate(offset, sizes) for offset in executable.program.fences]
        inputs = [*inputs, executable.dice.throw()] if executable.signature.draws else inputs
        asked: list[int] = []
        for at_end in (False, False, True)[executable.program.regions == 1 :]:
            weights = [fences.copy_weight(weight, at_end) for weight in executable.image.weights]
            pointers, workspace = table([address_of(weight) for weight in weights]), executable.new_workspace()
            workspace.frame.weights = ctypes.addressof(pointers)
            lent = [fences.arena(self.arena_bytes, gaps), *(fences.region(size, at_end) for size in asked[1:])]
            outputs = [fences.empty(shape, dtype, at_end) for shape, dtype in self._outputs]
            with fences.lending(lent, workspace):
                self._launch(workspace, [fences.copy(array, at_end) for array in inputs] + outputs)
                self._collect(workspace, outputs)
            asked = [region.asked for region in workspace.regions]
        return [output.copy() for output in outputs]


def _copy_of(start: int, shape: tuple[int, ...], dtype: DType, outputs: OutputPool) -> Array:
    array = outputs.empty(shape, dtype)
    ctypes.memmove(address_of(array), start, array.nbytes)
    return array
