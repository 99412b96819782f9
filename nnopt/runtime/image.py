"""A program as machine code and packed weights: what a file stores and an executable loads."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Event

from nnopt.core.dtypes import Array
from nnopt.core.program import Program
from nnopt.core.system.background import in_background
from nnopt.runtime.jit import emit_object
from nnopt.runtime.weights import WeightStore


@dataclass(frozen=True, eq=False)
class Image:
    program: Program
    """Without its LLVM IR and its weights, which the other two fields replace."""
    code: bytes
    weights: tuple[Array, ...]
    require_intact: Callable[[], None] | None = None
    """For weights that lie in a user's file: it raises if they have changed."""

    @property
    def nbytes(self) -> int:
        return len(self.code) + sum({id(weight): weight.size for weight in self.weights}.values())

    @staticmethod
    def build(program: Program, store: WeightStore) -> "Image":
        """If the caller keeps no reference to `program`, the weights' sources are freed one by one."""
        llvm_ir, weights = program.llvm_ir, list(program.weights)
        program = replace(program, llvm_ir="", weights=())
        # The collector holds the GIL, so it can work beside LLVM only during that one long call.
        is_emitting = Event()
        code = in_background(lambda: emit_object(llvm_ir, program.target, is_emitting.set))
        is_emitting.wait(timeout=1)
        gc.collect(0)  # the IR is full of cycles, which hold the weights' sources
        packed = store.pack(weights)
        return Image(program, code(), packed)
