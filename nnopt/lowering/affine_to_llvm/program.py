"""A module at the affine stage to a `Program`: LLVM IR, and all that the runtime needs to call it."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp

from nnopt.core.program import Launch, Program, Weight
from nnopt.dialects import nn
from nnopt.lowering.affine_to_llvm.entry import EntryWalk
from nnopt.lowering.affine_to_llvm.plan import plan_function
from nnopt.lowering.affine_to_llvm.walk import FunctionWalk, Translation
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.indices import ForOp, Indices


def to_program(module: ModuleOp, *, profile: bool = False) -> Program:
    *kernels, entry = nn.functions_of(module)
    translation = Translation(attributes.target_of(module))
    for kernel in kernels:
        FunctionWalk(translation, kernel).define()
    walk = EntryWalk(translation, entry, profile=profile)
    walk.define()
    translation.definitions.append(plan_function(walk.signature, walk.arena, translation.declarations))
    labels = [each for _, each in attributes.arguments_of(entry)]
    stored = [weights.data for each in labels if isinstance(weights := each.get(attributes.WEIGHT), nn.WeightsAttr)]
    by_name = {kernel.sym_name.data: kernel for kernel in kernels}
    return Program(
        signature=walk.signature,
        target=translation.target,
        llvm_ir="\n\n".join([*translation.definitions, "\n".join(translation.declarations)]) + "\n",
        weights=tuple(weight if isinstance(weight, Weight) else Weight.of(weight) for weight in stored),
        arena_bytes=walk.arena[0],
        failures=tuple(translation.failures),
        launches=tuple(_launch(call, by_name[call.callee.root_reference.data], walk.indices) for call in walk.calls),
        fences=attributes.dims_in(entry.attributes, attributes.FENCES) or (),
        regions=walk.regions,
        computed=tuple(walk.computed),
        thread_bytes=walk.arena[1],
        most_threads=translation.target.threads if attributes.FENCES in entry.attributes else None,
    )


def _launch(call: CallOp, kernel: FuncOp, indices: Indices) -> Launch:
    flops, nbytes = attributes.dims_in(kernel.attributes, attributes.COST) or (0, 0)
    loop = call.parent_op()
    while loop is not None:  # the steps of a while loop cannot be counted
        if isinstance(loop, ForOp):
            steps = indices.range(loop)
            count = steps.stop - steps.start
            flops, nbytes = flops * count, nbytes * count
        loop = loop.parent_op()
    kind = attributes.text_in(kernel.attributes, attributes.KIND) or ""
    return Launch(kernel.sym_name.data, kind, nn.source_nodes_of(call), flops, nbytes)
