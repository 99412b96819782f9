"""The functions of the affine stage to LLVM IR, and to a `Program`: all that the runtime needs to call it."""

from collections.abc import Iterable

from xdsl.dialects.func import CallOp, FuncOp

from nnopt.core.program import Launch, Program
from nnopt.core.shapes import dims
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.lowering.affine_to_llvm.entry import EntryWalk
from nnopt.lowering.affine_to_llvm.frames import Translation
from nnopt.lowering.affine_to_llvm.plan import plan_function
from nnopt.lowering.affine_to_llvm.walk import FunctionWalk
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.callees import Callee
from nnopt.lowering.emit.indices import ForOp, Indices


def to_program(functions: Iterable[FuncOp], target: Target, *, profile: bool = False) -> Program:
    """Gives a program without its weights. Kernels that were compiled apart are only declared in its IR."""
    translation = Translation(target)
    for function in functions:
        if function.sym_name.data != attributes.ENTRY:
            FunctionWalk(translation, function).define()
    walk = EntryWalk(translation, function, profile=profile)
    walk.define()
    translation.definitions.append(plan_function(walk.signature, walk.arena, translation.declarations))
    return Program(
        signature=walk.signature,
        target=target,
        llvm_ir=translation.text(),
        weights=(),
        arena_bytes=walk.arena[0],
        failures=tuple(walk.failures),
        launches=tuple(_launch(call, translation.callees.of(call), walk.indices) for call in walk.calls),
        fences=attributes.dims_in(function.attributes, attributes.FENCES) or (),
        regions=walk.regions,
        computed=tuple(walk.computed),
        thread_bytes=walk.arena[1],
        most_threads=target.threads if attributes.FENCES in function.attributes else None,
    )


def _launch(call: CallOp, kernel: Callee, indices: Indices) -> Launch:
    flops, nbytes = dims.substitute_all(kernel.cost, kernel.sizes_at(call, indices))
    loop = call.parent_op()
    while loop is not None:  # The steps of a while loop cannot be counted.
        if isinstance(loop, ForOp):
            steps = indices.range(loop)
            count = steps.stop - steps.start
            flops, nbytes = flops * count, nbytes * count
        loop = loop.parent_op()
    return Launch(kernel.name, kernel.kind, nn.source_nodes_of(call), flops, nbytes)
