"""A model as an xDSL module: one public function, with names on its arguments and results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FunctionType, ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Region
from xdsl.rewriter import Rewriter

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, suggestion
from nnopt.core.shapes.dims import Dim, substitute, symbols_of
from nnopt.core.shapes.guards import Guard
from nnopt.core.shapes.interface import Interface, Wrapping
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import Signature
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.attributes import WeightsAttr, tensor_type, type_of
from nnopt.dialects.nn.control import Kernel, build_block
from nnopt.dialects.nn.ir import Op, yielded
from nnopt.dialects.nn.operator import Expr
from nnopt.dialects.nn.sizes import guards_in, record_guards, recorded_guards

NAME = "nn.name"
FIXED = "nn.fixed"
INTERFACE = "nn.interface"
STAGE = "nn.stage"


def build_module(
    inputs: Sequence[tuple[str, Expr]],
    outputs: Sequence[tuple[str, Expr]],
    guards: Iterable[Guard] = (),
    fixed: Mapping[str, Array] | None = None,
    definitions: Sequence[Expr] = (),
    interface: Interface | None = None,
) -> ModuleOp:
    """A module whose function computes the named outputs from the named inputs, which are placeholders.

    `fixed` gives the values that some inputs were assumed to have, and `definitions` are as for `build_block`.
    """
    block, results = build_block([expr for _, expr in inputs], [expr for _, expr in outputs], definitions)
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
    record_guards(block, guards)
    function.attributes.update(interface_labels(interface or Interface()))
    return ModuleOp([function])


def is_lowered(module: ModuleOp) -> bool:
    return STAGE in module.attributes


def require_nn_stage(module: ModuleOp, action: str) -> None:
    """Refuses a lowered module. `action` is a word such as "optimized", for the message."""
    if is_lowered(module):
        raise Error(f"only a module at the nn stage can be {action}; this one is already lowered")


def functions_of(module: ModuleOp) -> list[FuncOp]:
    """Gives the functions that have bodies. In a lowered module they are the kernels, and last the entry function."""
    return [op for op in module.ops if isinstance(op, FuncOp) and not op.is_declaration]


def entry_of(module: ModuleOp) -> FuncOp:
    return entry_among(functions_of(module))


def entry_among(functions: Iterable[FuncOp]) -> FuncOp:
    """The function named `main`, or else the only public one."""
    public = [f for f in functions if f.sym_visibility is None or f.sym_visibility.data == "public"]
    candidates = [f for f in public if f.sym_name.data == "main"] or public
    if len(candidates) != 1:
        raise Error(f"a model needs one public function, or one named @main; this module has {len(public)}")
    return candidates[0]


def labels_of(attributes: ArrayAttr[DictionaryAttr] | None, count: int) -> list[Mapping[str, Attribute]]:
    """The attributes of each argument or each result of a function."""
    return [{}] * count if attributes is None else [entry.data for entry in attributes]


def interface_labels(interface: Interface) -> dict[str, Attribute]:
    return {} if interface == Interface() else {INTERFACE: StringAttr(interface.to_json())}


def interface_of(function: FuncOp) -> Interface:
    text = function.attributes.get(INTERFACE)
    return Interface.from_json(text.data) if isinstance(text, StringAttr) else Interface()


def _input_guards(function: FuncOp) -> tuple[tuple[Guard, ...], tuple[Guard, ...]]:
    """The guards on the sizes of the inputs alone: those that must always hold, and those that a branch adds."""
    symbols = symbols_of(*(dim for argument in function.args for dim in type_of(argument).shape))
    always: dict[Guard, None] = {}
    sometimes: dict[Guard, None] = {}

    def visit(block: Block, found: dict[Guard, None]) -> None:
        guards = [*recorded_guards(block), *(guards_in(block) if symbols else ())]
        found.update({guard: None for guard in guards if guard.symbols <= symbols})
        for op in block.ops:
            for region in op.regions if isinstance(op, Op) and not isinstance(op.operator, Kernel) else ():
                visit(region.block, sometimes if op.name == "nn.if" else found)

    visit(function.body.block, always)
    return tuple(always), tuple(guard for guard in sometimes if not guard.follows_from(always))


def guards_of(function: FuncOp) -> tuple[Guard, ...]:
    """What every call's sizes must satisfy: the recorded guards, and whatever else the function's ops require."""
    return _input_guards(function)[0]


def signature_of(function: FuncOp) -> Signature:
    """The signature of a function at the nn stage."""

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
    guards, branch_guards = _input_guards(function)
    return Signature.of(inputs, outputs, guards, fixed, branch_guards, interface=interface_of(function))


def keep_outputs(function: FuncOp, names: Sequence[str]) -> None:
    """Changes a function in place, so that it gives only these of its outputs, in this order."""
    signature, block = signature_of(function), function.body.block
    interface, numbers = signature.interface, range(len(signature.outputs))
    groups = list(interface.grouped(numbers)) or [(Wrapping(signature.outputs[i].name), [i]) for i in numbers]
    known = {wrapping.name: (wrapping, own) for wrapping, own in groups}
    for name in names:
        if name not in known:
            raise Error(f"there is no output {name!r}, but only {list(known)}{suggestion(name, known)}")
    kept = [number for name in names for number in known[name][1]]
    assert block.last_op is not None
    block.last_op.operands = [block.last_op.operands[number] for number in kept]
    function.function_type = FunctionType.from_lists(block.arg_types, block.last_op.operand_types)
    function.res_attrs = ArrayAttr([DictionaryAttr({NAME: StringAttr(signature.outputs[i].name)}) for i in kept])
    if interface.outputs:
        function.attributes |= interface_labels(replace(interface, outputs=tuple(known[name][0] for name in names)))


def bind_symbols(function: FuncOp, sizes: Mapping[str, Dim]) -> None:
    """Gives these sizes to a function's symbols, in place: in its types, its ops' parameters and its guards."""
    for op in function.walk():
        arguments = [argument for region in op.regions for block in region.blocks for argument in block.args]
        for value in (*op.results, *arguments):
            if (type := type_of(value).bound(sizes)) != type_of(value):
                Rewriter.replace_value_with_new_type(value, tensor_type(type))
        if isinstance(op, Op):
            op.operator = op.operator.bound(sizes)
    block = function.body.block
    function.function_type = FunctionType.from_lists(block.arg_types, [value.type for value in yielded(block)])
    for block in (region.block for op in function.walk() for region in op.regions):
        guards = [Guard(substitute(guard.value, sizes), guard.relation) for guard in recorded_guards(block)]
        record_guards(block, (guard for guard in guards if guard.symbols or not guard.holds({})))
