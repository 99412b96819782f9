"""What lowered IR records in attributes, so that its text compiles with nothing beside it.

Every function takes the model's open dimensions first, as `index` arguments, and then its tensors or memrefs, whose
symbolic shapes and strides are attributes. Results are written into arguments.
"""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Region, SSAValue

from nnopt.core.build import source_digest
from nnopt.core.errors import Error
from nnopt.core.shapes.dims import Shape
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.dialects.lowered import TargetAttr
from nnopt.lowering.emit.layouts import Layout

STAGES = ("nn", "kernels", "linalg", "memref", "loops", "affine")

# On the module
COMPILER, TARGET = "nn.compiler", "nn.target"
# On functions
KIND, COST, FENCES = "nn.kind", "nn.cost", "nn.fences"
# On arguments
SYMBOL, DIMS, STRIDES = "nn.symbol", "nn.dims", "nn.strides"
INPUT, OUTPUT, TYPE, WEIGHT, ARENA = "nn.input", "nn.output", "nn.type", "nn.weight", "nn.arena"
# On linalg ops and loops
SCHEDULE, EPILOGUE, PARALLEL = "nn.schedule", "nn.epilogue", "nn.parallel"

Labels = Mapping[str, Attribute]


def stage_of(module: ModuleOp) -> str:
    stage = module.attributes.get(nn.STAGE)
    if stage is None:
        return "nn"
    if module.attributes.get(COMPILER) != StringAttr(source_digest()) or not isinstance(stage, StringAttr):
        raise Error("this lowered IR was written by another version of nnopt; lower it again from the nn stage")
    return stage.data


def require_stage(module: ModuleOp, needed_by: str, stage: str) -> None:
    if (current := stage_of(module)) != stage:
        raise Error(f"{needed_by} needs a module at the {stage} stage, but this one is at the {current} stage")


def advance(module: ModuleOp, stage: str, functions: Sequence[FuncOp]) -> None:
    """Give the module these functions in place of its own."""
    for op in list(module.ops):
        module.body.block.detach_op(op)
    module.body.block.add_ops(functions)
    module.attributes.update({nn.STAGE: StringAttr(stage), COMPILER: StringAttr(source_digest())})


def target_of(module: ModuleOp) -> Target:
    if not isinstance(target := module.attributes.get(TARGET), TargetAttr):
        raise Error(f"this lowered module has lost its {TARGET} attribute")
    return target.data


def arguments_of(function: FuncOp) -> list[tuple[SSAValue, Labels]]:
    return list(zip(function.args, nn.labels_of(function.arg_attrs, len(function.args))))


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


def make_function(
    name: str,
    block: Block,
    labels: Sequence[Labels],
    results: Sequence[SSAValue] = (),
    attributes: Labels | None = None,
) -> FuncOp:
    """Ends `block` with a return. Only `main` is public."""
    block.add_op(ReturnOp(*results))
    function = FuncOp(
        name,
        (block.arg_types, [result.type for result in results]),
        Region(block),
        visibility=None if name == "main" else "private",
        arg_attrs=ArrayAttr([DictionaryAttr(dict(entry)) for entry in labels]) if any(labels) else None,
    )
    function.attributes.update(attributes or {})
    return function
