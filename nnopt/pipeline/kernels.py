"""One kernel, compiled by itself from its description. Its code is the same as in any model that calls it."""

from collections.abc import Sequence
from dataclasses import dataclass

from nnopt.core.program import Failure
from nnopt.core.shapes.dims import Dim
from nnopt.core.target import Target
from nnopt.lowering.affine_to_llvm.walk import FunctionWalk, Translation
from nnopt.lowering.emit import attributes
from nnopt.lowering.nn_to_linalg.description import Description
from nnopt.lowering.nn_to_linalg.functions import Unit
from nnopt.lowering.nn_to_linalg.kernel import Input
from nnopt.lowering.nn_to_linalg.units import build_kernel
from nnopt.lowering.stages import LINALG
from nnopt.pipeline.compiler import Options, to_last_stage


@dataclass(frozen=True)
class CompiledKernel:
    """The function takes the team, the place for a failure, and the number before that of its first failure.

    Then come the description's symbols, a pointer for each input and each result, and last any scratch memory.
    """

    name: str
    llvm_ir: str
    """A whole module, which `runtime.jit` turns into object code."""
    inputs: Sequence[Input]
    scratch: tuple[Dim, Dim] | None
    """The bytes of its scratch memory on one thread, and what each further thread adds. None if it takes none."""
    failures: tuple[Failure, ...]


def compile_kernel(description: Description, target: Target) -> CompiledKernel:
    unit, translation = Unit(target), Translation(target)
    inputs = build_kernel(description, unit).inputs
    for function in to_last_stage(unit.functions, LINALG, Options(target)):
        FunctionWalk(translation, function).define()
    name = function.sym_name.data
    return CompiledKernel(name, translation.take(), inputs, attributes.scratch_of(function), translation.failures[name])
