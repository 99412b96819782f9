"""A module at the affine stage to a `Program`: LLVM IR, and all that the runtime needs to call it."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp

from nnopt.core.program import Program, Step, Weight
from nnopt.core.shapes.signature import Port, Signature
from nnopt.dialects import nn
from nnopt.lowering import conventions
from nnopt.lowering.affine_to_llvm.walk import FunctionWalk, Translation
from nnopt.lowering.emit.indices import LOOPS, Indices


def to_program(module: ModuleOp, *, profile: bool = False) -> Program:
    conventions.require_stage(module, "the translation to LLVM IR", "affine")
    *kernels, entry = nn.functions_of(module)
    translation = Translation(profile)
    for kernel in kernels:
        FunctionWalk(translation, kernel).define_kernel()
    walk = FunctionWalk(translation, entry)
    walk.define_entry()
    labels = [each for _, each in conventions.arguments_of(entry)]
    stored = [weights.data for each in labels if isinstance(weights := each.get(conventions.WEIGHT), nn.WeightsAttr)]
    by_name = {kernel.sym_name.data: kernel for kernel in kernels}
    return Program(
        signature=lowered_signature(entry),
        target=conventions.target_of(module),
        llvm_ir="\n\n".join([*translation.definitions, "\n".join(translation.declarations)]) + "\n",
        weights=tuple(weight if isinstance(weight, Weight) else Weight.of(weight) for weight in stored),
        arena_bytes=(conventions.dims_in(labels[-1], conventions.ARENA) or (0,))[0],
        failures=tuple(translation.failures),
        steps=tuple(_step(call, by_name[call.callee.root_reference.data], walk.indices) for call in translation.calls),
        fences=conventions.dims_in(entry.attributes, conventions.FENCES) or (),
    )


def lowered_signature(entry: FuncOp) -> Signature:
    ports: dict[str, list[Port]] = {conventions.INPUT: [], conventions.OUTPUT: []}
    fixed = {}
    for _, labels in conventions.arguments_of(entry):
        for kind, listed in ports.items():
            if (name := conventions.text_in(labels, kind)) is not None:
                type = nn.type_of(labels[conventions.TYPE])
                listed.append(Port(name, type.dtype, type.shape))
                if isinstance(value := labels.get(nn.FIXED), nn.WeightsAttr):
                    fixed[name] = value.array
    guards = entry.attributes.get(nn.GUARDS)
    inputs, outputs = map(tuple, ports.values())
    return Signature(inputs, outputs, guards.data if isinstance(guards, nn.GuardsAttr) else (), fixed)


def _step(call: CallOp, kernel: FuncOp, indices: Indices) -> Step:
    flops, nbytes = conventions.dims_in(kernel.attributes, conventions.COST) or (0, 0)
    loop = call.parent_op()
    while loop is not None:  # the steps of a while loop cannot be counted
        if loop.name in LOOPS:
            count = indices.range(loop)[1]
            flops, nbytes = flops * count, nbytes * count
        loop = loop.parent_op()
    kind = conventions.text_in(kernel.attributes, conventions.KIND) or ""
    return Step(kernel.sym_name.data, kind, nn.sources_of(call), flops, nbytes)
