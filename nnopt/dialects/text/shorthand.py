"""What text may leave to its reader: open dimensions without names, and calls of functions.

Both are gone once a module has been read. An input's `?` gets a symbol, any other is worked out from the operands, and
a call is replaced by the ops of its function. So no pass ever meets either.
"""

import re
from collections.abc import MutableMapping, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import DYNAMIC_INDEX, FunctionType, ModuleOp, NoneAttr, StringAttr, TensorType
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from nnopt.core.errors import Error, ShapeError, suggestion
from nnopt.core.limits import MAX_OPS, check_limits
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import collecting_guards, require_equal
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.validity import NOT_OF_THE_DIALECT, is_unregistered, verify_function
from nnopt.dialects.xdsl_compat.fixes import InvalidOp

_SHORTHAND = re.compile(r"\bcall\b|\?[\w\s]*+>")
"""Text without a match has neither a call nor a type whose `?` lacks its `#nn.dims`."""


def write_out_shorthand(module: ModuleOp, text: str, positions: MutableMapping[Operation, int]) -> None:
    """Changes a module in place. An op that is copied from a function gets the position of the original."""
    if _SHORTHAND.search(text):
        _Reader(module, positions).run()


class _Reader:
    def __init__(self, module: ModuleOp, positions: MutableMapping[Operation, int]) -> None:
        self.functions = [op for op in module.ops if isinstance(op, FuncOp)]
        self.by_name = {function.sym_name.data: function for function in self.functions}
        self.positions = positions
        self.symbols: dict[FuncOp, set[str]] = {}
        """These are the symbols that have a value in each function that has been started on."""
        self.finished: set[FuncOp] = set()
        self.called: set[FuncOp] = set()
        self.count = len(positions)

    def run(self) -> None:
        for function in self.functions:
            if function not in self.finished:
                self._function(function)
        for function in self.called:
            if function.sym_visibility == StringAttr("private"):
                Rewriter.erase_op(function)

    def _function(self, function: FuncOp) -> None:
        block = function.body.block
        named = [dim for x in block.args if not _is_nameless(x.type) for dim in _type(function, x).shape]
        self.symbols[function] = {*dims.symbols_of(*named), *filter(None, map(_symbol_defined_by, function.walk()))}
        if list(function.function_type.inputs) != list(block.arg_types):
            raise InvalidOp(function, "its arguments do not have the types that it declares")
        for argument, labels in zip(block.args, nn.labels_of(function.arg_attrs, len(block.args))):
            name = labels.get(nn.NAME)
            self._name_dimensions(function, argument, name.data if isinstance(name, StringAttr) else "input", function)
        self._block(block, function)
        outputs = list(function.function_type.outputs)
        if isinstance(end := block.last_op, ReturnOp) and len(end.operands) == len(outputs):
            outputs = [x.type if _admits(written, x.type) else written for written, x in zip(outputs, end.operands)]
        function.function_type = FunctionType.from_lists(block.arg_types, outputs)
        self.finished.add(function)

    def _name_dimensions(self, op: Operation, value: SSAValue, stem: str, function: FuncOp) -> None:
        """Gives each `?` of a value that comes from outside a symbol of its own, such as `x_0` for the first of x."""
        if isinstance(written := value.type, TensorType) and _is_nameless(written):
            stem = stem if stem.isascii() and stem.isidentifier() else "size"
            shape = tuple(
                dims.symbol(self._fresh(f"{stem}_{axis}", function)) if size == DYNAMIC_INDEX else size
                for axis, size in enumerate(written.get_shape())
            )
            try:
                _retype(value, Type(shape, nn.dtype_of(written.element_type)))
            except ShapeError as error:
                raise InvalidOp(op, str(error)) from None

    def _fresh(self, stem: str, function: FuncOp) -> str:
        name, taken = stem, self.symbols[function]
        while name in taken:
            name = f"{stem}_{len(taken)}" if name == stem else name + "_"
        taken.add(name)
        return name

    def _block(self, block: Block, function: FuncOp, *, is_copy: bool = False) -> None:
        """The types in a copy of a function were right for its own sizes, so they are all worked out again."""
        for op in list(block.ops):
            self._op(op, function, is_copy=is_copy)

    def _op(self, op: Operation, function: FuncOp, *, is_copy: bool) -> None:
        if isinstance(op, CallOp):
            self._inline(op, function)
        elif is_unregistered(op):
            for result in op.results:
                self._name_dimensions(op, result, result.name_hint or "size", function)
        elif isinstance(op, nn.Op) and isinstance(op.properties.get("operator"), nn.OperatorAttr):
            for block in (block for region in op.regions for block in region.blocks):
                # A region's last arguments stand for the op's last operands.
                for argument, operand in zip(reversed(block.args), reversed(op.operands)):
                    if _admits(argument.type, operand.type) or (is_copy and _is_alike(argument.type, operand.type)):
                        _retype(argument, _type(op, operand))
                self._block(block, function, is_copy=is_copy)
            if is_copy or any(_is_nameless(result.type) for result in op.results):
                self._infer(op, is_copy=is_copy)
        elif not isinstance(op, nn.Op | nn.Yield | ReturnOp):
            raise InvalidOp(op, NOT_OF_THE_DIALECT)

    def _infer(self, op: nn.Op, *, is_copy: bool) -> None:
        operands = [_type(op, operand) for operand in op.operands]
        try:
            with collecting_guards():
                types = op.operator.result_types(operands, op.regions)
        except ShapeError as error:
            raise InvalidOp(op, str(error)) from None
        if not is_copy:
            _check_results(op, types)
        for result, type in zip(op.results, types):
            _retype(result, type)

    def _inline(self, call: CallOp, function: FuncOp) -> None:
        callee, block = self._callee(call), call.parent
        assert block is not None
        self.count += sum(1 for _ in callee.walk())
        if self.count > MAX_OPS:
            raise InvalidOp(call, f"with its calls written out, the file has more than {MAX_OPS:,} ops")
        copy = callee.clone()
        self.positions.update((new, self.positions.get(old, 0)) for old, new in zip(callee.walk(), copy.walk()))
        with collecting_guards() as guards:
            sizes = _sizes_in(call, callee)
        for op in copy.walk():
            if isinstance(op, nn.Op) and isinstance(op.operator, nn.Define):  # each call computes a size of its own
                name = self._fresh(op.operator.symbol, function)
                sizes[op.operator.symbol] = dims.symbol(name)
                op.operator = replace(op.operator, symbol=name)
        nn.bind_symbols(copy, sizes)

        body = copy.body.block
        if needed := [*guards, *nn.recorded_guards(body)]:
            nn.record_guards(block, dict.fromkeys([*nn.recorded_guards(block), *needed]))
        for argument, operand in zip(body.args, call.operands):
            argument.replace_all_uses_with(operand)
        *ops, end = body.ops
        for op in ops:
            block.insert_op_before(body.detach_op(op), call)
            try:
                self._op(op, function, is_copy=True)
            except InvalidOp as error:
                raise InvalidOp(call, f"in @{callee.sym_name.data}, {error}") from None
        results = list(end.operands)
        Rewriter.erase_op(end)
        _check_results(call, [_type(call, result) for result in results])
        Rewriter.replace_op(call, [], results)

    def _callee(self, call: CallOp) -> FuncOp:
        """Gives the function that an op calls, which is then valid, and holds no call itself."""
        reference = call.properties.get("callee")
        name = str(reference).removeprefix("@").strip('"')
        if (callee := self.by_name.get(name)) is None:
            raise InvalidOp(call, f"there is no function @{name}{suggestion(name, self.by_name)}")
        if callee not in self.finished:
            if callee in self.symbols:
                raise InvalidOp(call, f"@{name} calls itself, so its calls cannot be written out; use nn.while")
            self._function(callee)
        if callee not in self.called:
            verify_function(callee)
            self.called.add(callee)
        return callee


def _sizes_in(call: CallOp, callee: FuncOp) -> dict[str, Dim]:
    """Gives the sizes that a call passes for the symbols of its function, and requires that the other sizes fit."""
    given, wanted = ([_type(call, value) for value in values] for values in (call.operands, callee.args))
    problem = f"@{callee.sym_name.data} takes {_spelled(wanted)}, not {_spelled(given)}"
    if [(type.rank, type.dtype) for type in given] != [(type.rank, type.dtype) for type in wanted]:
        raise InvalidOp(call, problem)
    pairs = [pair for own, actual in zip(wanted, given) for pair in zip(own.shape, actual.shape)]
    sizes = {name: actual for own, actual in reversed(pairs) if (name := dims.symbol_name(own))}
    try:
        for own, actual in pairs:
            require_equal(dims.substitute(own, sizes), actual, "a call passes a dimension of {1} where {0} is needed")
    except ShapeError:
        raise InvalidOp(call, problem) from None
    return sizes


def _symbol_defined_by(op: Operation) -> str | None:
    return nn.symbol_defined_by(op) if isinstance(op.properties.get("operator"), nn.OperatorAttr) else None


def _type(op: Operation, value: SSAValue) -> Type:
    try:
        check_limits(type := nn.type_of(value))
    except Error as error:
        raise InvalidOp(op, str(error)) from None
    return type


def _spelled(types: Sequence[Type]) -> str:
    return f"({', '.join(str(nn.tensor_type(type)) for type in types)})"


def _check_results(op: Operation, types: Sequence[Type]) -> None:
    actual = [nn.tensor_type(type) for type in types]
    if len(actual) != len(op.results) or not all(map(_admits, op.result_types, actual)):
        expected, got = (", ".join(map(str, each)) for each in (actual, op.result_types))
        raise InvalidOp(op, f"the result type should be {expected}, not {got}")


def _is_nameless(type: Attribute) -> bool:
    return isinstance(type, TensorType) and isinstance(type.encoding, NoneAttr) and DYNAMIC_INDEX in type.get_shape()


def _is_alike(a: Attribute, b: Attribute) -> bool:
    if not (isinstance(a, TensorType) and isinstance(b, TensorType)):
        return False
    return a.element_type == b.element_type and len(a.shape) == len(b.shape)


def _admits(written: Attribute, actual: Attribute) -> bool:
    """Whether a type is the written one, where a `?` without a name stands for any size."""
    if not (_is_nameless(written) and _is_alike(written, actual)):
        return written == actual
    assert isinstance(written, TensorType) and isinstance(actual, TensorType)
    return all(a in (DYNAMIC_INDEX, b) for a, b in zip(written.get_shape(), actual.get_shape()))


def _retype(value: SSAValue, type: Type) -> None:
    if value.type != (new := nn.tensor_type(type)):
        Rewriter.replace_value_with_new_type(value, new)
