"""A program as machine code and packed weights: what a file stores and an executable loads."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Event

from nnopt.core.dtypes import Array
from nnopt.core.program import Program, Weight
from nnopt.core.system.background import in_background
from nnopt.core.target import Target, target_named
from nnopt.runtime import pool
from nnopt.runtime.jit import emit_object
from nnopt.runtime.weights import WeightStore


@dataclass(frozen=True, eq=False)
class Image:
    program: Program
    """Without its LLVM IR and its weights, which the other two fields replace."""
    code: tuple[bytes, ...]
    """Objects, of which the last holds the entry function."""
    weights: tuple[Array, ...]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.code)) + sum({id(weight): weight.size for weight in self.weights}.values())

    @staticmethod
    def build(program: Program, store: WeightStore) -> "Image":
        """If the caller keeps no reference to `program`, the weights' sources are freed one by one."""
        assembly, weights = Assembly(store), list(program.weights)
        assembly.take_part(program.llvm_ir, program.target)
        program = replace(program, llvm_ir="", weights=())
        assembly.take_weights(weights)
        return assembly.finish(program)


class Assembly:
    """An image in the making. LLVM and NumPy release the GIL, so they work on other threads while the compiler runs."""

    def __init__(self, store: WeightStore) -> None:
        self._store = store
        self._pool = in_background(lambda: pool.code_for(target_named()))
        self._weights: Callable[[], tuple[Array, ...]] = tuple
        self._objects: list[Callable[[], bytes]] = []
        self._is_parsed = Event()

    def take_weights(self, weights: list[Weight]) -> None:
        gc.collect(0)  # the IR of earlier stages is full of cycles, which hold the weights' sources
        self._weights = in_background(lambda: self._store.pack(weights))

    def take_part(self, llvm_ir: str, target: Target) -> None:
        self._is_parsed = is_parsed = Event()
        self._objects.append(in_background(lambda: emit_object(llvm_ir, target, is_parsed.set)))

    def finish(self, program: Program) -> Image:
        # The collector holds the GIL, so it can work beside LLVM only during that one long call.
        self._is_parsed.wait(timeout=1)
        gc.collect(0)
        self._pool()
        return Image(program, tuple(wait() for wait in self._objects), self._weights())
