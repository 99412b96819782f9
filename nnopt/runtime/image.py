"""A program as machine code and packed weights: what a file stores and an executable loads."""

import gc
from dataclasses import dataclass, replace

from nnopt.core.dtypes import Array
from nnopt.core.program import Program
from nnopt.core.system.background import in_background
from nnopt.runtime.jit import emit_object
from nnopt.runtime.weights import WeightStore


@dataclass(frozen=True, eq=False)
class Image:
    program: Program
    """The program has lost its LLVM IR and its weights, which the other two fields replace."""
    code: tuple[bytes, ...]
    """These are object files, of which the last holds the entry function."""
    weights: tuple[Array, ...]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.code)) + sum({id(weight): weight.size for weight in self.weights}.values())

    @staticmethod
    def build(program: Program, store: WeightStore) -> "Image":
        """Compiles the code and packs the weights.

        Their sources are freed one by one unless the caller keeps `program`.
        """
        weights, llvm_ir = list(program.weights), program.llvm_ir
        program = replace(program, llvm_ir="", weights=())
        gc.collect(0)  # the IR of earlier stages is full of cycles, which hold the weights' sources
        packed = in_background(lambda: store.pack(weights))
        return Image(program, (emit_object(llvm_ir, program.target),), packed())
