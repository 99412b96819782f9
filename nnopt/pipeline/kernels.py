"""One kernel or routine, compiled by itself. Its code is the same in every model that calls it.

A *job* is a description and a target as bytes, which are equal wherever those two are. So a job can go to another
process, and its hash can name both the function and its place in the cache.
"""

import hashlib
import io
import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnopt.core.errors import Error
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.lowering.affine_to_llvm.frames import Translation
from nnopt.lowering.affine_to_llvm.walk import FunctionWalk
from nnopt.lowering.emit.callees import Callee
from nnopt.lowering.nn_to_linalg.description import Description
from nnopt.lowering.nn_to_linalg.functions import Routine, Unit
from nnopt.lowering.nn_to_linalg.kernel import Input
from nnopt.lowering.nn_to_linalg.units import build_kernel
from nnopt.lowering.stages import LINALG
from nnopt.pipeline.compiler import Options, to_last_stage
from nnopt.runtime.jit import emit_object


@dataclass(frozen=True)
class CompiledKernel:
    """The function takes the team, the place for a failure, and the number before that of its first failure.

    Then come the description's symbols, a pointer for each input and each result, and last any scratch memory.
    """

    callee: Callee
    code: bytes
    """An object file."""
    inputs: tuple[Input, ...]
    """The parameters that a kernel takes, each with its packing. A routine takes its tensors as they are."""
    routines: tuple[bytes, ...]
    """The jobs for the routines that it calls."""


def job_for(description: Description | Routine, target: Target) -> bytes:
    stream = io.BytesIO()
    pickler = _ByContent(stream)
    pickler.fast = True  # without its memo, a pickle does not show which equal objects are the same one
    pickler.dump((description, target))
    return stream.getvalue()


def hash_of(job: bytes) -> str:
    return hashlib.sha256(job).hexdigest()[:32]


def compile_job(job: bytes) -> bytes:
    """Does a job, and gives its `CompiledKernel` as a pickle."""
    description, target = pickle.loads(job)
    unit, translation = _LoneUnit(target, hash_of(job)), Translation(target)
    if isinstance(description, Routine):
        inputs: tuple[Input, ...] = ()
        description.build(unit)
    else:
        inputs = build_kernel(description, unit).inputs
    (function,) = to_last_stage(unit.functions.values(), LINALG, Options(target))
    FunctionWalk(translation, function).define()
    callee = translation.callees[function.sym_name.data]
    assert isinstance(description, Description) or not (callee.scratch or callee.failures), "its callers assume so"
    return pickle.dumps(CompiledKernel(callee, emit_object(translation.text(), target), inputs, tuple(unit.jobs)))


class _LoneUnit(Unit):
    """It holds one function, and only notes the routines that this calls."""

    def __init__(self, target: Target, suffix: str) -> None:
        super().__init__(target)
        self.suffix, self.jobs = suffix, list[bytes]()

    def name_for(self, kind: str) -> str:
        return f"{kind}_{self.suffix}"

    def provide(self, routine: Routine) -> Callee:
        self.jobs.append(job := job_for(routine, self.target))
        return routine.callee(f"{routine.body.__name__}_{hash_of(job)}")


class _ByContent(pickle.Pickler):
    """It leaves out whatever an object may hold beside its meaning, such as a remembered hash."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, nn.WeightsAttr):
            return _weights, (value.array.tobytes(), value.array.dtype, value.array.shape)
        if not isinstance(value, nn.Operator):
            return NotImplemented
        if value.is_users:
            raise Error(f"nn.{value.name} has no expansion, which an op that is defined outside nnopt needs")
        if isinstance(value, nn.Function):
            return _function, (value.name,)
        return _operator, (type(value), value.parameters)


def _weights(data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> nn.WeightsAttr:
    return nn.WeightsAttr.of(np.frombuffer(data, dtype).reshape(shape))


def _operator(kind: type[nn.Operator], parameters: dict[str, Any]) -> nn.Operator:
    return kind(**parameters)


def _function(name: str) -> object:
    return nn.OPERATORS[name]
