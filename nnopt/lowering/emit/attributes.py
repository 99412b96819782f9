"""What lowered IR records in attributes, so that its text compiles with nothing beside it.

Every function takes the open dimensions that it needs first, as `index` arguments, under names of its own. Then come
its tensors or memrefs, whose symbolic shapes and strides are attributes. Results are written into arguments.
"""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, MemRefType, ModuleOp, StringAttr, UnitAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue

from nnopt.core.program import Weight
from nnopt.core.shapes.dims import Shape, static
from nnopt.core.shapes.growth import ROWS_REPORT, Growth
from nnopt.core.shapes.guards import Guard
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import Signature
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.dialects.lowered import ResultOp, ScheduleAttr, TargetAttr
from nnopt.lowering.emit.layouts import Layout, memref_type
from nnopt.schedule.schedule import Schedule

ENTRY = "main"

# On the module
COMPILER, TARGET = "nn.compiler", "nn.target"
# On functions
KIND, COST, FENCES, BRANCH_GUARDS = "nn.kind", "nn.cost", "nn.fences", "nn.branch_guards"
GROWTHS = "nn.growths"
# On arguments, and on the ops that give late outputs
SYMBOL, DIMS, STRIDES = "nn.symbol", "nn.dims", "nn.strides"
INPUT, OUTPUT, TYPE, WEIGHT, ARENA = "nn.input", "nn.output", "nn.type", "nn.weight", "nn.arena"
# On linalg ops and loops
SCHEDULE, PLAN, SUM_BLOCK, PARALLEL = "nn.schedule", "nn.plan", "nn.sum_block", "nn.parallel"

Labels = Mapping[str, Attribute]


def target_of(module: ModuleOp) -> Target:
    target = module.attributes[TARGET]
    assert isinstance(target, TargetAttr)
    return target.data


def schedule_of(op: Operation) -> Schedule:
    attribute = op.attributes.get(SCHEDULE)
    return attribute.data if isinstance(attribute, ScheduleAttr) else Schedule()


def sum_block_of(op: Operation) -> int:
    """Gives the terms in each block of a long sum, or 0 for a reduction that makes no promise of accuracy."""
    attribute = op.attributes.get(SUM_BLOCK)
    return attribute.value.data if isinstance(attribute, IntegerAttr) else 0


def arguments_of(function: FuncOp) -> list[tuple[BlockArgument, Labels]]:
    return list(zip(function.args, nn.labels_of(function.arg_attrs, len(function.args))))


def symbols_of(function: FuncOp) -> dict[SSAValue, str]:
    """Gives the arguments that hold open dimensions, with the function's own names for them."""
    names = ((argument, text_in(labels, SYMBOL)) for argument, labels in arguments_of(function))
    return {argument: name for argument, name in names if name}


def outputs_of(function: FuncOp) -> list[SSAValue]:
    """Gives the arguments that the results of a function on tensors are written into."""
    if function.sym_name.data == ENTRY:
        return [argument for argument, labels in arguments_of(function) if OUTPUT in labels]
    return list(function.args[len(function.args) - len(function.function_type.outputs) :])


def signature_of(entry: FuncOp) -> Signature:
    ports: dict[str, list[Port]] = {INPUT: [], OUTPUT: []}
    fixed = {}
    for _, labels in arguments_of(entry):
        for kind, listed in ports.items():
            name, value = text_in(labels, kind), labels.get(nn.FIXED)
            if name is not None:
                type = nn.type_of(labels[TYPE])
                listed.append(Port(name, type.dtype, type.shape))
                if isinstance(value, nn.WeightsAttr):
                    fixed[name] = value.array
    for op in results_of(entry):
        type = nn.type_of(op.attributes[TYPE])
        ports[OUTPUT].insert(op.position.value.data, Port(text_in(op.attributes, OUTPUT) or "", type.dtype, type.shape))
    always, in_branches = _guards_in(entry, nn.GUARDS), _guards_in(entry, BRANCH_GUARDS)
    others = {"interface": nn.interface_of(entry), "growths": growths_of(entry)}
    return Signature.of(ports[INPUT], ports[OUTPUT], always, fixed, in_branches, **others)


def _guards_in(entry: FuncOp, name: str) -> tuple[Guard, ...]:
    attribute = entry.attributes.get(name)
    return attribute.data if isinstance(attribute, nn.GuardsAttr) else ()


def take_weights(entry: FuncOp) -> list[Weight]:
    """Takes the weights out of the function and leaves a mark for each, so that the caller can free their sources."""
    labels = [each for _, each in arguments_of(entry)]
    found = (each.get(WEIGHT) for each in labels)
    stored = [weights.data for weights in found if isinstance(weights, nn.WeightsAttr)]
    marked = [{**each, WEIGHT: UnitAttr()} if WEIGHT in each else dict(each) for each in labels]
    entry.arg_attrs = ArrayAttr([DictionaryAttr(each) for each in marked])
    return [weight if isinstance(weight, Weight) else Weight.of(weight) for weight in stored]


def growths_of(entry: FuncOp) -> tuple[Growth, ...]:
    """Reads the outputs that continue an input. Each is stored as its five fields, with -1 for None."""
    fields, growths = dims_in(entry.attributes, GROWTHS) or (), []
    for start in range(0, len(fields) - 4, 5):
        input, output, axis = static(fields[start : start + 3])
        bound, added = (None if field == -1 else field for field in fields[start + 3 : start + 5])
        growths.append(Growth(input, output, axis, bound, added))
    return tuple(growths)


def signature_labels(signature: Signature) -> Labels:
    """Gives the attributes for the parts of a signature that the entry function's arguments do not hold."""
    guards = {nn.GUARDS: signature.guards, BRANCH_GUARDS: signature.branch_guards}
    labels: dict[str, Attribute] = {name: nn.GuardsAttr(each) for name, each in guards.items() if each}
    fields = tuple(-1 if field is None else field for each in signature.growths for field in vars(each).values())
    if fields:
        labels[GROWTHS] = nn.DimsAttr(fields)
    return {**labels, **nn.interface_labels(signature.interface)}


def results_of(entry: FuncOp) -> list[ResultOp]:
    """Gives the ops that hand over late outputs, which leaves out the report of what each row keeps."""
    return [op for op in entry.body.block.ops if isinstance(op, ResultOp) and op.position.value.data != ROWS_REPORT]


def layout_labels(layout: Layout) -> dict[str, Attribute]:
    labels: dict[str, Attribute] = {}
    if not all(isinstance(dim, int) for dim in layout.shape):
        labels[DIMS] = nn.DimsAttr(layout.shape)
    if not layout.is_dense:
        labels[STRIDES] = nn.DimsAttr(layout.strides)
    return labels


def dims_in(labels: Labels, name: str) -> Shape | None:
    attribute = labels.get(name)
    return attribute.data if isinstance(attribute, nn.DimsAttr) else None


def text_in(labels: Labels, name: str) -> str | None:
    attribute = labels.get(name)
    return attribute.data if isinstance(attribute, StringAttr) else None


def layout_of(argument: SSAValue, labels: Labels) -> Layout:
    shape = dims_in(labels, DIMS) or argument.type.get_shape()  # type: ignore[attr-defined]
    strides = dims_in(labels, STRIDES)
    return Layout.dense(shape) if strides is None else Layout(shape, strides)


def memref_for(argument: SSAValue, labels: Labels) -> MemRefType:
    """Gives the type that an argument has once it is a buffer."""
    return memref_type(layout_of(argument, labels), argument.type.element_type, strided=STRIDES in labels)  # type: ignore[attr-defined]


def make_function(
    name: str,
    block: Block,
    labels: Sequence[Labels],
    results: Sequence[SSAValue] = (),
    attributes: Labels | None = None,
) -> FuncOp:
    """Ends `block` with a return. Only the entry function is public."""
    block.add_op(ReturnOp(*results))
    function = FuncOp(
        name,
        (block.arg_types, [result.type for result in results]),
        Region(block),
        visibility=None if name == ENTRY else "private",
        arg_attrs=ArrayAttr([DictionaryAttr(dict(entry)) for entry in labels]) if any(labels) else None,
    )
    function.attributes.update(attributes or {})
    return function
