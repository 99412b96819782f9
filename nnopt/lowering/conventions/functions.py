"""The conventions of arguments and calls."""

from xdsl.dialects.builtin import IndexType, MemRefType, TensorType
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import SSAValue
from xdsl.traits import SymbolTable

from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.lowered import SizeOp
from nnopt.dialects.validity import verify_interface
from nnopt.lowering.conventions import require
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.attributes import ARENA, ENTRY, INPUT, OUTPUT, SYMBOL, TYPE, WEIGHT, Labels
from nnopt.lowering.emit.builder import element_of, shape_of
from nnopt.lowering.emit.callees import Callee
from nnopt.lowering.emit.indices import Indices
from nnopt.lowering.emit.layouts import storage
from nnopt.lowering.emit.memrefs import Memrefs

_ROLES = (SYMBOL, INPUT, OUTPUT, WEIGHT)


def calls_in(function: FuncOp) -> list[tuple[CallOp, FuncOp]]:
    """Lists each call with its callee."""
    callees = {op: SymbolTable.lookup_symbol(op, op.callee) for op in function.walk() if isinstance(op, CallOp)}
    return [(call, callee) for call, callee in callees.items() if isinstance(callee, FuncOp)]


def arguments_say_their_layout(function: FuncOp) -> None:
    """The open dimensions come first, and then tensors or memrefs whose attributes spell out their question marks."""
    symbols, arguments = attributes.symbols_of(function), attributes.arguments_of(function)
    are_first = list(symbols) == list(function.args[: len(symbols)]) and len(set(symbols.values())) == len(symbols)
    are_indices = all(isinstance(symbol.type, IndexType) for symbol in symbols)
    require(are_first and are_indices, function, f"the arguments with an {SYMBOL} must be the first, and of type index")
    for argument, labels in arguments[len(symbols) :]:
        where, type = f"argument {argument.index}", argument.type
        require(isinstance(type, TensorType | MemRefType), function, f"{where} is neither a tensor nor a memref")
        if ARENA in labels:
            continue
        layout = attributes.layout_of(argument, labels)
        is_spelled = nn.question_marks(layout.shape) == list(shape_of(argument))
        is_known = dims.symbols_of(*layout.shape, *layout.strides) <= set(symbols.values())
        fits = is_spelled and is_known and len(layout.strides) == len(layout.shape)
        fits = fits and (isinstance(type, TensorType) or type == attributes.memref_for(argument, labels))
        require(fits, function, f"the {attributes.DIMS} or {attributes.STRIDES} of {where} do not fit its type")


def entry_takes_the_signature(function: FuncOp) -> None:
    """The runtime passes the open dimensions, the inputs, the outputs and the weights, in that order."""
    if function.sym_name.data != ENTRY:
        return
    arguments = attributes.arguments_of(function)
    roles = [[number for number, role in enumerate(_ROLES) if role in labels] for _, labels in arguments]
    is_ordered = all(len(role) == 1 for role in roles) and roles == sorted(roles)
    require(is_ordered, function, f"each argument needs one of {', '.join(_ROLES)}, and they must come in that order")
    for argument, labels in arguments:
        require(
            _holds_what_it_says(argument, labels),
            function,
            f"argument {argument.index} is not of its {TYPE} or weights",
        )
    require(_has_sound_growths(function), function, f"its {attributes.GROWTHS} do not fit its inputs and outputs")
    signature = attributes.signature_of(function)
    symbols = tuple(attributes.symbols_of(function).values())
    require(symbols == signature.symbols, function, "it must take its inputs' open dimensions")
    inputs, outputs = signature.buffer_shapes
    shapes = [attributes.layout_of(*each).shape for each in arguments if TYPE in each[1] and WEIGHT not in each[1]]
    are_typed = shapes == [*inputs, *(outputs[position] for position in signature.early)]
    require(are_typed, function, f"an argument is not of its {TYPE}")
    verify_interface(function, sum(OUTPUT in labels for _, labels in arguments) + len(attributes.results_of(function)))


def _holds_what_it_says(argument: SSAValue, labels: Labels) -> bool:
    if SYMBOL in labels:
        return True
    try:
        weights = labels.get(WEIGHT)
        type = weights.type if isinstance(weights, nn.WeightsAttr) else nn.type_of(labels[TYPE])
    except (KeyError, Error):
        return False
    layout = attributes.layout_of(argument, labels)
    is_shaped = layout.shape == type.shape or (WEIGHT not in labels and not type.is_static)  # It may have room to grow.
    return layout.is_dense and is_shaped and element_of(argument) == nn.element_type(storage(type.dtype))


def _has_sound_growths(entry: FuncOp) -> bool:
    try:
        signature = attributes.signature_of(entry)
        ends = [(signature.inputs[each.input], signature.outputs[each.output], each) for each in signature.growths]
    except (Error, LookupError, AssertionError):
        return False
    known = dims.symbols_of(*(dim for port in signature.inputs for dim in port.shape))
    return all(
        0 <= min(each.input, each.output, each.axis) <= each.axis < len(old.shape) == len(new.shape)
        and dims.symbols_of(each.bound or 0, each.added or 0) <= known
        for old, new, each in ends
    )


def results_go_into_arguments(function: FuncOp) -> None:
    """The entry function has an output argument for each result, and any other function uses its last arguments."""
    outputs = [output.type for output in attributes.outputs_of(function)]
    are_tensors = all(isinstance(type, TensorType) for type in outputs)
    require(
        are_tensors and outputs == list(function.function_type.outputs),
        function,
        "each result needs an argument of its type, to be written into",
    )


def nothing_is_returned(function: FuncOp) -> None:
    require(not function.function_type.outputs, function, "results are written into arguments, and not returned")


def calls_pass_the_open_dimensions(function: FuncOp) -> None:
    symbols = attributes.symbols_of(function)
    symbols |= {op.result: op.symbol.data for op in function.walk() if isinstance(op, SizeOp)}
    for call, callee in calls_in(function):
        wanted = list(attributes.symbols_of(callee).values())
        are_open = all(operand in symbols for operand in call.operands[: len(wanted)])
        require(are_open, call, "it must pass on the open dimensions as they are")


def calls_pass_the_right_layouts(function: FuncOp) -> None:
    """A function is compiled for the sizes and strides of its arguments, which their types show only in part."""
    indices = Indices(function)
    memrefs = Memrefs(function, indices)
    for call, callee in calls_in(function):
        sizes = Callee.of(callee).sizes_at(call, indices)
        for operand, (parameter, labels) in zip(call.operands, attributes.arguments_of(callee)):
            if SYMBOL not in labels and ARENA not in labels:
                fits = memrefs[operand].layout.matches(attributes.layout_of(parameter, labels).bound(sizes))
                require(
                    fits, call, f"argument {parameter.index} has other sizes or strides than the callee is made for"
                )
