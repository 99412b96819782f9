"""A model as an xDSL module: one public function, with names on its arguments and results."""

from collections.abc import Iterable, Mapping, Sequence

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FunctionType, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Region
from xdsl.rewriter import Rewriter

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes.dims import substitute
from nnopt.core.shapes.guards import Guard, collecting_guards
from nnopt.core.shapes.signature import Port, Signature
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.attributes import GuardsAttr, WeightsAttr, tensor_type, type_of
from nnopt.dialects.nn.control import build_block
from nnopt.dialects.nn.ir import Op, OperatorAttr, yielded
from nnopt.dialects.nn.operator import Expr

NAME = "nn.name"
FIXED = "nn.fixed"
GUARDS = "nn.guards"
STAGE = "nn.stage"


def build_module(
    inputs: Sequence[tuple[str, Expr]],
    outputs: Sequence[tuple[str, Expr]],
    guards: Iterable[Guard] = (),
    fixed: Mapping[str, Array] | None = None,
) -> ModuleOp:
    """The inputs are placeholders. `fixed` gives the values that some of them were assumed to have."""
    block, results = build_block([expr for _, expr in inputs], [expr for _, expr in outputs])
    block.add_op(ReturnOp(*results))
    for (name, _), argument in zip(inputs, block.args):
        if name.isascii() and name.isidentifier():
            argument.name_hint = name

    def labels(name: str, value: Array | None) -> DictionaryAttr:
        pinned: dict[str, Attribute] = {} if value is None else {FIXED: WeightsAttr.of(value)}
        return DictionaryAttr({NAME: StringAttr(name), **pinned})

    function = FuncOp(
        "main",
        (block.arg_types, [result.type for result in results]),
        Region(block),
        arg_attrs=ArrayAttr([labels(name, (fixed or {}).get(name)) for name, _ in inputs]) if inputs else None,
        res_attrs=ArrayAttr([labels(name, None) for name, _ in outputs]) if outputs else None,
    )
    if guards := tuple(guards):
        function.attributes[GUARDS] = GuardsAttr(guards)
    return ModuleOp([function])


def is_lowered(module: ModuleOp) -> bool:
    return STAGE in module.attributes


def require_nn_stage(module: ModuleOp, action: str) -> None:
    """`action` completes "can be"."""
    if is_lowered(module):
        raise Error(f"only a module at the nn stage can be {action}; this one is already lowered")


def functions_of(module: ModuleOp) -> list[FuncOp]:
    """In a lowered module, the kernels and last the entry function."""
    return [op for op in module.ops if isinstance(op, FuncOp) and not op.is_declaration]


def entry_of(module: ModuleOp) -> FuncOp:
    """The function named `main`, or else the only public one."""
    public = [f for f in functions_of(module) if f.sym_visibility is None or f.sym_visibility.data == "public"]
    candidates = [f for f in public if f.sym_name.data == "main"] or public
    if len(candidates) != 1:
        raise Error(f"a model needs one public function, or one named @main; this module has {len(public)}")
    return candidates[0]


def labels_of(attributes: ArrayAttr[DictionaryAttr] | None, count: int) -> list[Mapping[str, Attribute]]:
    """The attributes of each argument or each result of a function."""
    return [{}] * count if attributes is None else [entry.data for entry in attributes]


def guards_of(function: FuncOp) -> tuple[Guard, ...]:
    """The recorded guards, and whatever else the function's ops require of its open dimensions."""
    recorded = function.attributes.get(GUARDS)
    with collecting_guards() as guards:
        guards.update(dict.fromkeys(recorded.data if isinstance(recorded, GuardsAttr) else ()))
        if not all(type_of(argument).is_static for argument in function.args):
            for op in function.walk():
                if isinstance(op, Op):
                    op.operator.result_types([type_of(operand) for operand in op.operands], op.regions)
    return tuple(guards)


def signature_of(function: FuncOp) -> Signature:
    """Of a function at the nn stage."""

    def port(labels: Mapping[str, Attribute], default: str, type: Type) -> Port:
        name = labels.get(NAME)
        return Port(name.data if isinstance(name, StringAttr) else default, type.dtype, type.shape)

    results = function.function_type.outputs.data
    arguments = list(zip(labels_of(function.arg_attrs, len(function.args)), function.args))
    inputs = [port(labels, f"input{i}", type_of(argument)) for i, (labels, argument) in enumerate(arguments)]
    outputs = [
        port(labels, f"output{i}", type_of(result))
        for i, (labels, result) in enumerate(zip(labels_of(function.res_attrs, len(results)), results))
    ]
    pinned = {port.name: labels.get(FIXED) for port, (labels, _) in zip(inputs, arguments)}
    fixed = {name: value.array for name, value in pinned.items() if isinstance(value, WeightsAttr)}
    return Signature(tuple(inputs), tuple(outputs), guards_of(function), fixed)


def bind_symbols(function: FuncOp, sizes: Mapping[str, int]) -> None:
    """In place, in its types, its parameters and its guards."""
    for op in function.walk():
        arguments = [argument for region in op.regions for block in region.blocks for argument in block.args]
        for value in (*op.results, *arguments):
            if (type := type_of(value).bound(sizes)) != type_of(value):
                Rewriter.replace_value_with_new_type(value, tensor_type(type))
        if isinstance(op, Op):
            op.properties["operator"] = OperatorAttr(op.operator.bound(sizes))
    block = function.body.block
    function.function_type = FunctionType.from_lists(block.arg_types, [value.type for value in yielded(block)])
    if isinstance(recorded := function.attributes.pop(GUARDS, None), GuardsAttr):
        guards = [Guard(substitute(guard.value, sizes), guard.relation) for guard in recorded.data]
        if kept := [guard for guard in guards if not (isinstance(guard.value, int) and guard.holds({}))]:
            function.attributes[GUARDS] = GuardsAttr(tuple(kept))
