"""Reading and writing modules as MLIR text, at any stage."""

import io
from functools import cache
from importlib import import_module
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, Builtin, DictionaryAttr, IntegerAttr, ModuleOp, StringAttr, UnknownLoc
from xdsl.dialects.func import Func, FuncOp
from xdsl.ir import Dialect, Operation
from xdsl.utils.exceptions import ParseError

from nnopt.core.errors import Error
from nnopt.dialects import nn
from nnopt.dialects.xdsl_fixes import ExactParser, ExactPrinter, InvalidOp, paused_gc, verify

FORMAT = "nn.format"
FORMAT_VERSION = 1
"""Of nn-stage text. A file without the attribute is version 1; a later version must say so and be migrated here."""

LOWERED_DIALECTS = ("affine", "arith", "cf", "linalg", "math", "memref", "scf", "tensor", "vector")


class TextError(Error):
    """A fault in MLIR text, with its place."""

    def __init__(self, file: str, line: int, column: int, message: str) -> None:
        super().__init__(f"{file}:{line}:{column}: error: {message}")
        self.file, self.line, self.column, self.message = file, line, column, message

    def __reduce__(self) -> tuple[type, tuple[str, int, int, str]]:
        return TextError, (self.file, self.line, self.column, self.message)


@cache
def context() -> Context:
    """All the dialects that nnopt reads. Those of the lowered stages load on first use."""
    from nnopt.dialects.lowered import ATTRIBUTES, OPS

    result = Context()
    ops: list[type[Operation]] = [*map(nn.op_class, nn.OPERATORS), nn.Yield, *OPS]
    for dialect in Builtin, Func, Dialect("nn", ops, [nn.DimsAttr, nn.GuardsAttr, nn.OperatorAttr, *ATTRIBUTES]):
        result.load_dialect(dialect)
    for name in LOWERED_DIALECTS:
        result.register_dialect(name, lambda name=name: import_module("nnopt.dialects.upstream").dialect(name))  # type: ignore[misc]
    return result


def parse_module(text: str, file: str = "<text>", first_line: int = 1) -> ModuleOp:
    """Parse and verify. Inputs without a name take their argument's, and ops without a source their result's."""

    def error_at(position: int, message: str) -> TextError:
        column = position - text.rfind("\n", 0, position)
        return TextError(file, first_line + text.count("\n", 0, position), column, message)

    try:
        with paused_gc():
            parser = ExactParser(context(), text, file)
            module = parser.parse_module()
            version = module.attributes.get(FORMAT)
            if isinstance(version, IntegerAttr) and version.value.data > FORMAT_VERSION:
                raise error_at(0, f"this file has format {version.value.data}, which needs a newer nnopt")
            verify(module)
            for op in module.walk():
                _name(op, parser)
    except ParseError as error:
        raise error_at(error.span.start, error.msg) from None
    except InvalidOp as error:
        raise error_at(parser.positions.get(error.op, 0), str(error)) from None
    except RecursionError:
        raise error_at(0, "the text is nested too deeply") from None
    return module


def _name(op: Operation, parser: ExactParser) -> None:
    if isinstance(op, nn.Op) and isinstance(op.location, UnknownLoc) and op.results[0] in parser.argument_names:
        op.location = nn.location_of((f"%{parser.argument_names[op.results[0]]}",))
    elif isinstance(op, FuncOp) and op.parent_op() and "nn.stage" not in op.parent_op().attributes:  # type: ignore[union-attr]
        if op.is_declaration or not op.args:
            return
        labels = [
            {nn.NAME: StringAttr(parser.argument_names[argument]), **own}
            for argument, own in zip(op.args, nn.labels_of(op.arg_attrs, len(op.args)))
        ]
        op.arg_attrs = ArrayAttr([DictionaryAttr(entry) for entry in labels])


def write_module(
    module: ModuleOp, stream: IO[str], *, elide: bool = False, generic: bool = False, locations: bool = False
) -> None:
    """`elide` leaves large weights out; `locations` adds each op's source nodes."""
    with paused_gc():
        ExactPrinter(stream, elide=elide, generic=generic, locations=locations).print_file(module)


def format_module(module: ModuleOp, *, elide: bool = False, generic: bool = False, locations: bool = False) -> str:
    stream = io.StringIO()
    write_module(module, stream, elide=elide, generic=generic, locations=locations)
    return stream.getvalue()
