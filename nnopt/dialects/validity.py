"""What a whole module must satisfy beyond the verifiers of its ops: that each function is a model."""

from collections.abc import Collection, Mapping

from xdsl.dialects.builtin import ModuleOp, StringAttr, UnregisteredOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import VerifyException

from nnopt.core.errors import Error, ShapeError, suggestion
from nnopt.core.limits import MAX_NESTING, LimitError, check_limits
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn.attributes import per_attribute
from nnopt.dialects.xdsl_compat.fixes import InvalidOp, verify

NOT_OF_THE_DIALECT = "only ops of the nn dialect may stand here, unless the module has an nn.stage"


def verify_module(module: ModuleOp) -> None:
    """Raises InvalidOp. A lowered module is checked only op by op; its stage has a verifier for the rest."""
    if not nn.is_lowered(module):
        for op in module.ops:
            if isinstance(op, FuncOp):
                _verify_function(op)
            elif op.name != "pdl.pattern":  # for the pass apply-pdl
                raise InvalidOp(op, "a module holds only functions")
    verify(module)


def verify_function(function: FuncOp) -> None:
    """Checks one function of a module at the nn stage."""
    _verify_function(function)
    verify(function)


def is_unregistered(op: Operation) -> bool:
    """Whether it is of a dialect that is not known, which only `--allow-unregistered-dialect` lets in."""
    return isinstance(op, UnregisteredOp)


def verify_outline(function: FuncOp) -> None:
    """Checks that a function's parts can be read at all, since the generic syntax may leave any of them out."""
    try:
        function.get_irdl_definition().verify(function)
    except VerifyException as error:
        raise InvalidOp(function, str(error).strip().split("\n")[0]) from None
    if len(function.body.blocks) != 1:
        raise InvalidOp(function, "a function needs a body of one block")
    for labels, values in (function.arg_attrs, function.args), (function.res_attrs, function.function_type.outputs):
        if labels is not None and len(labels) != len(values):
            raise InvalidOp(function, "each argument and each result needs one dictionary of attributes")


def _verify_function(function: FuncOp) -> None:
    """It runs before the ops' verifiers, which therefore never meet a type that is past a limit."""
    verify_outline(function)
    block = function.body.block
    inputs = [_checked_type(function, argument.type) for argument in block.args]
    outputs = [_checked_type(function, type) for type in function.function_type.outputs]
    known = {name for type in inputs for dim in type.shape if (name := dims.symbol_name(dim)) is not None}
    verify_attributes(function, function.attributes, [nn.GUARDS, nn.INTERFACE])
    _verify_symbols(function, tuple(inputs), known)
    _verify_labels(function, inputs, len(outputs))
    if not isinstance(end := block.last_op, ReturnOp):
        raise InvalidOp(end or function, "a function must end with return")
    for op in block.ops:
        if op is not end:
            _verify_op(op, known, depth=0)
    _verify_guards(function, known)
    verify_interface(function, len(outputs))
    if (returned := [_checked_type(end, operand.type) for operand in end.operands]) != outputs:
        got, declared = (", ".join(str(nn.tensor_type(type)) for type in types) for types in (returned, outputs))
        raise InvalidOp(end, f"it returns ({got}), but the function declares ({declared})")


def _verify_op(op: Operation, known: set[str], depth: int) -> None:
    if isinstance(op, nn.Yield) and depth and op.next_op is None:
        verify_attributes(op, op.attributes, [nn.GUARDS])
        _verify_guards(op, known)
        return
    if isinstance(op, nn.Yield | ReturnOp):
        raise InvalidOp(op, f"it can only end a {'region' if isinstance(op, nn.Yield) else 'function'}")
    if is_unregistered(op):  # no pass touches it, and its results are like inputs
        if depth or op.regions:
            raise InvalidOp(op, "an op of an unknown dialect can neither have a region nor stand in one")
        shapes = [_checked_type(op, result.type).shape for result in op.results]
        known.update(name for shape in shapes for dim in shape if (name := dims.symbol_name(dim)))
        _verify_symbols(op, tuple(shapes), known)
        return
    if not isinstance(op, nn.Op):
        raise InvalidOp(op, NOT_OF_THE_DIALECT)
    if op.regions and depth >= MAX_NESTING:
        raise InvalidOp(op, f"regions are nested more than {MAX_NESTING} deep")
    if set(op.properties) != {"operator"} or not isinstance(op.properties["operator"], nn.OperatorAttr):
        raise InvalidOp(op, "its one property must be its operator")
    blocks = [block for region in op.regions for block in region.blocks]
    values = [*op.results, *(argument for block in blocks for argument in block.args)]
    types = [_checked_type(op, value.type) for value in values]
    if isinstance(op.operator, nn.Opaque):  # its results may have sizes that only running it can tell
        known.update(name for type in types for dim in type.shape if (name := dims.symbol_name(dim)))
    _verify_symbols(op, (*types, *op.operator.parameters.values()), known)
    if (name := nn.symbol_defined_by(op)) is not None:
        if name in known:
            raise InvalidOp(op, f"the symbol '{name}' has a value already")
        known.add(name)
    for block in blocks:
        inside = set(known)
        for child in block.ops:
            _verify_op(child, inside, depth + 1)


def _verify_guards(holder: Operation, known: set[str]) -> None:
    guards = holder.attributes.get(nn.GUARDS, nn.GuardsAttr(()))
    if not isinstance(guards, nn.GuardsAttr):
        raise InvalidOp(holder, f"{nn.GUARDS} must be #nn.guards<...>")
    _verify_symbols(holder, tuple(guard.value for guard in guards.data), known)


def verify_interface(function: FuncOp, outputs: int) -> None:
    if not isinstance(function.attributes.get(nn.INTERFACE), StringAttr | None):
        raise InvalidOp(function, f"{nn.INTERFACE} must be a string")
    try:
        wrappings = nn.interface_of(function).outputs
    except Error as error:
        raise InvalidOp(function, str(error)) from None
    are_whole = all(each.count == 1 or each.is_sequence or each.count is None for each in wrappings)
    if wrappings and not (are_whole and sum(each.count or 0 for each in wrappings) == outputs):
        raise InvalidOp(function, f"its {nn.INTERFACE} does not fit its {outputs} results")


def _checked_type(op: Operation, attribute: Attribute) -> Type:
    try:
        return _within_limits(attribute)
    except (ShapeError, LimitError) as error:
        raise InvalidOp(op, str(error)) from None


@per_attribute
def _within_limits(attribute: Attribute) -> Type:
    check_limits(type := nn.type_of(attribute))
    if negative := [dim for dim in type.shape if dims.is_at_least(-1, dim)]:
        raise ShapeError(f"the dimension {negative[0]} is negative")
    return type


def _verify_symbols(op: Operation, values: tuple[object, ...], known: set[str]) -> None:
    if unbound := dims.symbols_of(*dims.open_in(values)) - known:
        name = min(unbound)
        raise InvalidOp(
            op, f"no input has '{name}' as a whole dimension, and no earlier op defines it{suggestion(name, known)}"
        )


def verify_attributes(op: Operation, attributes: Mapping[str, Attribute], known: Collection[str]) -> None:
    """Refuses an unknown `nn.` attribute, so that a misspelt one is not ignored. Those of other tools may stay."""
    for name in attributes:
        if name.startswith("nn.") and name not in known:
            raise InvalidOp(op, f"unknown attribute '{name}'{suggestion(name, known)}")


def _verify_labels(function: FuncOp, inputs: list[Type], outputs: int) -> None:
    arguments = nn.labels_of(function.arg_attrs, len(inputs))
    results = nn.labels_of(function.res_attrs, outputs)
    for group, known in (arguments, [nn.NAME, nn.FIXED]), (results, [nn.NAME]):
        for labels in group:
            verify_attributes(function, labels, known)
            if nn.NAME in labels and not isinstance(labels[nn.NAME], StringAttr):
                raise InvalidOp(function, f"{nn.NAME} must be a string")
    names: set[str] = set()
    for i, (labels, type) in enumerate(zip(arguments, inputs)):
        name = label.data if isinstance(label := labels.get(nn.NAME), StringAttr) else f"input{i}"
        if name in names:
            raise InvalidOp(function, f"two inputs are named '{name}'")
        names.add(name)
        fixed = labels.get(nn.FIXED)
        if fixed is not None and not (isinstance(fixed, nn.WeightsAttr) and fixed.type == type):
            raise InvalidOp(function, f"the {nn.FIXED} of input '{name}' must be weights of its type, {type}")
