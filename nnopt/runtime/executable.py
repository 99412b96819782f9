"""One compiled version of a model, loaded and ready to call."""

import ctypes
from collections import deque
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.program import ENTRY, STOPPED, Program
from nnopt.core.shapes.dims import evaluate
from nnopt.core.system.caller import out_of_memory
from nnopt.core.system.machine import available_cpus, require_memory
from nnopt.runtime import fences, pool
from nnopt.runtime.image import Image
from nnopt.runtime.jit import Library, check_runs_here
from nnopt.runtime.memory import KEPT_BYTES, LARGE_OUTPUT, OutputPool, address_of, allocate
from nnopt.runtime.weights import WeightStore


def _table(values: Sequence[int]) -> "ctypes.Array[ctypes.c_uint64]":
    return (ctypes.c_uint64 * len(values))(*values)


class Executable:
    """Safe to call from many threads: each call in flight has a workspace of its own."""

    def __init__(self, image: Image, *, threads: int | None = None, fenced: bool = False) -> None:
        self.image, self.program, self.signature, self.fenced = image, image.program, image.program.signature, fenced
        check_runs_here(self.program.target)
        self.threads = min(threads or self.program.target.threads, self.program.target.threads)
        self.library = Library(image.code, [ENTRY], pool.imports())
        self.weights = _table([address_of(weight) for weight in image.weights])
        self.outputs = OutputPool()
        self.workspaces: deque[Workspace] = deque(maxlen=4 * available_cpus())

    @staticmethod
    def from_program(program: Program, *, fenced: bool = False) -> "Executable":
        """`fenced` is for tests: code that strays from its buffers then kills the process; see `fences`."""
        return Executable(Image.build(program, WeightStore()), fenced=fenced)

    def bind(self, arrays: Sequence[Array]) -> "Call":
        """The call for arrays of these shapes, or an Error if this code cannot take them."""
        return Call(self, self.signature.bind_for_code(arrays))

    def run(self, values: Sequence[object]) -> list[Array]:
        arrays = self._accept(values)
        call = self.bind(arrays)
        return call.run_fenced(arrays) if self.fenced else call.run(arrays)

    def profile(self, values: Sequence[object]) -> list[float]:
        """Run code that was built for profiling, and give the seconds that each of the program's steps took."""
        arrays = self._accept(values)
        times = _table([0] * len(self.program.launches))
        self.bind(arrays).run(arrays, ctypes.addressof(times))
        return [nanoseconds / 1e9 for nanoseconds in times]

    def _accept(self, values: Sequence[object]) -> list[Array]:
        if len(values) != len(self.signature.inputs):
            raise Error(f"expected {len(self.signature.inputs)} inputs, got {len(values)}")
        return [port.accept(value) for port, value in zip(self.signature.inputs, values)]


class Workspace:
    """What a call in flight needs to itself: the arena and the native arguments."""

    __slots__ = ("arena", "buffers", "capacity", "frame", "last_need", "pointer")

    def __init__(self, executable: Executable) -> None:
        program, signature = executable.program, executable.signature
        self.buffers = _table([0] * (len(signature.inputs) + len(signature.outputs)))
        buffers, weights = ctypes.addressof(self.buffers), ctypes.addressof(executable.weights)
        self.frame = pool.new_frame(executable.library.address_of(ENTRY), buffers, weights, executable.threads)
        self.pointer = ctypes.byref(self.frame)
        self.last_need = program.arena_bytes if isinstance(program.arena_bytes, int) else 0
        self.use(allocate(self.last_need))

    def use(self, arena: Array) -> None:
        self.arena, self.capacity, self.frame.arena = arena, arena.size, address_of(arena)

    def trim(self, need: int) -> None:
        """Keep a huge arena only while one call after another needs it."""
        if 2 * min(need, self.last_need) < self.capacity:
            self.use(allocate(0))
        self.last_need = need


class Call:
    """An executable with its symbols bound. Whatever depends only on shapes is worked out here, once."""

    __slots__ = ("_address", "_empty", "_invoke", "_outputs", "_sizes", "_table", "arena_bytes", "executable")

    def __init__(self, executable: Executable, sizes: Mapping[str, int]) -> None:
        signature = executable.signature
        self.executable, self._sizes = executable, sizes
        self._table = _table([sizes[name] for name in signature.symbols])
        self._address = ctypes.addressof(self._table)
        self.arena_bytes = evaluate(executable.program.arena_bytes, sizes)
        shapes = {shape: tuple(evaluate(dim, sizes) for dim in shape) for shape in {p.shape for p in signature.outputs}}
        self._outputs = [(shapes[port.shape], port.dtype) for port in signature.outputs]
        output_bytes = sum(prod(shape) * dtype.itemsize for shape, dtype in self._outputs)
        require_memory(self.arena_bytes + output_bytes, "this call")
        self._empty = executable.outputs.empty if output_bytes >= LARGE_OUTPUT else np.empty
        self._invoke = pool.caller()

    def run(self, inputs: list[Array], times: int = 0) -> list[Array]:
        """The hot path, which is why it spells out its loops.

        The inputs must be as `Port.accept` leaves them. Code built for profiling adds to the table at `times`.
        """
        workspaces = self.executable.workspaces
        try:
            workspace = workspaces.pop()
        except IndexError:
            workspace = Workspace(self.executable)
        if workspace.capacity < self.arena_bytes:
            workspace.use(allocate(self.arena_bytes + self.arena_bytes // 4))  # for requests that keep growing
        outputs = []
        try:
            for shape, dtype in self._outputs:
                outputs.append(self._empty(shape, dtype))
        except MemoryError as error:
            raise out_of_memory(error) from None
        try:
            self._launch(workspace, inputs + outputs, times)
        finally:
            if workspace.capacity > KEPT_BYTES:
                workspace.trim(self.arena_bytes)
            workspaces.append(workspace)
        return outputs

    def _launch(self, workspace: Workspace, arrays: list[Array], times: int = 0) -> None:
        buffers, frame = workspace.buffers, workspace.frame
        for index, array in enumerate(arrays):
            buffers[index] = address_of(array)
        frame.sizes, frame.times = self._address, times
        if status := self._invoke(workspace.pointer):
            if status == STOPPED:
                frame.raise_interruption()
            raise Error(self.executable.program.describe_failure(*frame.failure))

    def run_fenced(self, inputs: list[Array]) -> list[Array]:
        """Runs twice, since a buffer can touch only one of its two guard pages at a time."""
        executable = self.executable
        gaps = [evaluate(offset, self._sizes) for offset in executable.program.fences]
        for at_end in (False, True):
            weights = [fences.copy_weight(weight, at_end) for weight in executable.image.weights]
            table = _table([address_of(weight) for weight in weights])
            workspace = Workspace(executable)
            workspace.frame.weights = ctypes.addressof(table)
            workspace.use(fences.arena(self.arena_bytes, gaps))
            outputs = [fences.empty(shape, dtype, at_end) for shape, dtype in self._outputs]
            self._launch(workspace, [fences.copy(array, at_end) for array in inputs] + outputs)
        return [output.copy() for output in outputs]
