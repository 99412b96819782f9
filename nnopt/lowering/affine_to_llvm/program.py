"""The functions of the affine stage to LLVM IR, and to a `Program`: all that the runtime needs to call it."""

from collections.abc import Iterable

from xdsl.dialects.func import CallOp, FuncOp

from nnopt.core.program import Assembler, Launch, Program
from nnopt.core.shapes import dims
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.lowering.affine_to_llvm.entry import EntryWalk
from nnopt.lowering.affine_to_llvm.plan import plan_function
from nnopt.lowering.affine_to_llvm.walk import FunctionWalk, Translation
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.indices import ForOp, Indices

_LEAST_PART = 100_000
"""A part has at least this many characters, which take LLVM about as long as it waits for the GIL in any case."""
_PART_SHARE = 16
"""A part is at least that fraction of all before it, so that even a huge model has few."""


def to_program(
    functions: Iterable[FuncOp], target: Target, assembler: Assembler | None, *, profile: bool = False
) -> Program:
    """The program has no weights, and no IR if there is an `assembler` to take that in parts as it is made."""
    translation, kernels, taken = Translation(target), dict[str, FuncOp](), 0
    for function in functions:
        if function.sym_name.data == attributes.ENTRY:
            break
        kernels[function.sym_name.data] = function
        FunctionWalk(translation, function).define()
        if assembler and translation.length >= max(_LEAST_PART, taken // _PART_SHARE):
            taken += translation.length
            assembler.take_part(translation.take(), target)
    walk = EntryWalk(translation, function, profile=profile)
    walk.define()
    translation.definitions.append(plan_function(walk.signature, walk.arena, translation.declarations))
    llvm_ir = translation.take()
    if assembler:
        assembler.take_part(llvm_ir, target)
    return Program(
        signature=walk.signature,
        target=target,
        llvm_ir="" if assembler else llvm_ir,
        weights=(),
        arena_bytes=walk.arena[0],
        failures=tuple(walk.failures),
        launches=tuple(_launch(call, kernels[call.callee.root_reference.data], walk.indices) for call in walk.calls),
        fences=attributes.dims_in(function.attributes, attributes.FENCES) or (),
        regions=walk.regions,
        computed=tuple(walk.computed),
        thread_bytes=walk.arena[1],
        most_threads=target.threads if attributes.FENCES in function.attributes else None,
    )


def _launch(call: CallOp, kernel: FuncOp, indices: Indices) -> Launch:
    cost = attributes.dims_in(kernel.attributes, attributes.COST) or (0, 0)
    flops, nbytes = dims.substitute_all(cost, attributes.sizes_passed(call, kernel, indices))
    loop = call.parent_op()
    while loop is not None:  # the steps of a while loop cannot be counted
        if isinstance(loop, ForOp):
            steps = indices.range(loop)
            count = steps.stop - steps.start
            flops, nbytes = flops * count, nbytes * count
        loop = loop.parent_op()
    kind = attributes.text_in(kernel.attributes, attributes.KIND) or ""
    return Launch(kernel.sym_name.data, kind, nn.source_nodes_of(call), flops, nbytes)
