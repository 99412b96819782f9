"""Reading and writing modules as MLIR text, at any stage."""

import io
import re
from collections.abc import Callable, Mapping
from itertools import islice
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, Builtin, BytesAttr, DictionaryAttr, ModuleOp, StringAttr, UnknownLoc
from xdsl.dialects.func import Func, FuncOp
from xdsl.ir import Attribute, Dialect, Operation, SSAValue
from xdsl.utils.exceptions import ParseError, VerifyException

from nnopt.core.errors import Error
from nnopt.core.limits import MAX_OPS
from nnopt.core.mistaken import mistaken_file
from nnopt.core.system.collector import paused_gc
from nnopt.core.system.files import decoded
from nnopt.core.system.forks import import_whole
from nnopt.dialects import nn
from nnopt.dialects.lowered import ATTRIBUTES, OPS
from nnopt.dialects.nn.attributes import LARGEST_INLINE
from nnopt.dialects.text.places import TextError
from nnopt.dialects.text.shorthand import write_out_shorthand
from nnopt.dialects.text.weights import ExactParser, ExactPrinter
from nnopt.dialects.validity import verify_module, verify_outline
from nnopt.dialects.xdsl_compat.fixes import InvalidOp

FORMAT_VERSION = 1
"""A file without `nn.format` has version 1 of nn-stage text. A later one must be marked, and migrated here."""

_BLANK = re.compile(r"(?:\s+|//.*)*+")
_DEFINITION = re.compile(r"%[\w$.:-]+\s*=")
_COMMENT_OR_STRING = r'//.*|"(?:[^"\\\n]|\\.)*+"?'
_FOREIGN = re.compile(r'^[ \t]*+(?:%[^=\n]*+=\s*+)?"?(linalg|affine|tosa|stablehlo|torch|onnx)\.\w', re.MULTILINE)

LOWERED_DIALECTS = ("affine", "arith", "cf", "linalg", "math", "memref", "scf", "tensor", "vector")


def nn_dialect() -> Dialect:
    """The `nn` dialect, with the ops that users have defined so far."""
    ops: list[type[Operation]] = [*map(nn.op_class, list(nn.OPERATORS)), nn.Yield, *OPS]
    return Dialect("nn", ops, [nn.DimsAttr, nn.GuardsAttr, nn.OperatorAttr, *ATTRIBUTES], [nn.PrintedWeights()])


def context(*, allow_unregistered: bool = False) -> Context:
    """All the dialects that nnopt reads. PDL and those of the lowered stages load on first use."""
    result = Context(allow_unregistered)
    for dialect in Builtin, Func, nn_dialect():
        result.load_dialect(dialect)
    result.register_dialect("pdl", lambda: import_whole("xdsl.dialects.pdl").PDL)
    for name in LOWERED_DIALECTS:
        result.register_dialect(
            name,
            lambda name=name: import_whole("nnopt.dialects.xdsl_compat.upstream").dialect(name),  # type: ignore[misc]
        )
    return result


def decode(data: bytes, file: str) -> str:
    if mistake := mistaken_file(data[:512]):
        raise TextError(file, 1, 1, mistake)
    try:
        return decoded(data)
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        line, column = before.count(b"\n") + 1, len(before) - before.rfind(b"\n")
        raise TextError(file, line, column, "this is not UTF-8 text") from None


def is_empty(text: str) -> bool:
    """Whether a text holds nothing but blanks and comments."""
    return _BLANK.fullmatch(text) is not None


def _find_attribute(text: str, name: str) -> re.Match[str] | None:
    """Finds an attribute without parsing, but not in a comment or a string. The group `number` is its value, if any."""
    if name not in text:
        return None
    entry = rf'(?<![\w.])(?P<quote>"?){re.escape(name)}(?P=quote)\s*=\s*(?P<number>\d{{0,9}})'
    matches = re.finditer(f"{entry}|{_COMMENT_OR_STRING}", text)
    return next((match for match in matches if match["number"] is not None), None)


def parse_module(
    text: str, file: str = "<text>", first_line: int = 1, verify: Callable[[ModuleOp], None] = verify_module
) -> ModuleOp:
    """Parse and verify. Inputs without a name take their argument's, and ops without a source their result's.

    A lowered module meets the conventions of its stage only if `verify` checks them, as `stages.verify` does.
    """
    return parse_with_positions(text, file, first_line, verify)[0]


def parse_with_positions(
    text: str, file: str, first_line: int, verify: Callable[[ModuleOp], None], *, allow_unregistered: bool = False
) -> tuple[ModuleOp, Mapping[Operation, int]]:
    """Does what `parse_module` does, and also gives the position of each op in the text."""

    def error_at(position: int, message: str) -> TextError:
        return TextError.at(text, position, file, message, first_line)

    version = _find_attribute(text, "nn.format")  # a later format may not parse at all
    if version and int(version["number"] or 0) > FORMAT_VERSION:
        raise error_at(version.start("number"), f"this file has format {version['number']}, which needs a newer nnopt")
    if is_empty(text):
        raise error_at(0, "the file is empty: expected a module or a function")
    if text.count("=") > MAX_OPS and (excess := next(islice(_DEFINITION.finditer(text), MAX_OPS, None), None)):
        raise error_at(excess.start(), f"the file has more than {MAX_OPS:,} ops")
    is_lowered = _find_attribute(text, nn.STAGE) is not None
    try:
        with paused_gc():
            parser = ExactParser(context(allow_unregistered=allow_unregistered), text, file, is_lowered=is_lowered)
            try:
                module = parser.parse_module()
            except (Error, NotImplementedError, ValueError, VerifyException) as error:  # from an alias, outside any op
                parser.raise_error(str(error).split("\n")[0])
            if not nn.is_lowered(module):
                for op in module.walk():
                    _name(op, parser.argument_names)
                write_out_shorthand(module, parser.lexer.input.content, parser.positions)
            verify(module)
    except (ParseError, InvalidOp) as error:
        if not is_lowered and (foreign := _FOREIGN.search(text)):
            advice = "nnopt compiles ONNX, pure StableHLO and its nn dialect, and only its own lowered text"
            raise error_at(foreign.start(1), f"this is {foreign[1]} from another compiler; {advice}") from None
        if isinstance(error, ParseError):
            raise error_at(error.span.start, error.msg) from None
        raise error_at(parser.positions.get(error.op, 0), str(error)) from None
    except RecursionError:
        raise error_at(0, "the text is nested too deeply") from None
    return module, parser.positions


def _name(op: Operation, names: Mapping[SSAValue, str]) -> None:
    if isinstance(op, nn.Op) and isinstance(op.location, UnknownLoc) and op.results and op.results[0] in names:
        op.location = nn.location_of((f"%{names[op.results[0]]}",))
    elif isinstance(op, FuncOp):
        verify_outline(op)
        labels = nn.labels_of(op.arg_attrs, len(op.args))
        named = [{nn.NAME: StringAttr(names[argument]), **own} for argument, own in zip(op.args, labels)]
        if named:
            op.arg_attrs = ArrayAttr(map(DictionaryAttr, named))


def adopt(module: ModuleOp) -> None:
    """In place, makes a module that xDSL's own parser has read one as ours gives it.

    They differ only outside the `nn` ops: in the values that inputs are fixed to, and in names that are not ASCII.
    """

    def own(attribute: Attribute) -> Attribute:
        if isinstance(attribute, BytesAttr):
            return StringAttr(attribute.data.decode(errors="replace"))
        return nn.as_weights(attribute) or attribute

    def labels(given: ArrayAttr[DictionaryAttr] | None) -> ArrayAttr[DictionaryAttr] | None:
        entries = (DictionaryAttr({key: own(value) for key, value in entry.data.items()}) for entry in given or ())
        return given and ArrayAttr(entries)

    for function in () if nn.is_lowered(module) else nn.functions_of(module):
        function.arg_attrs, function.res_attrs = labels(function.arg_attrs), labels(function.res_attrs)


def write_module(
    module: ModuleOp,
    stream: IO[str],
    *,
    elide: bool = False,
    largest_shown: int | None = None,
    generic: bool = False,
    locations: bool = False,
) -> None:
    """`elide` leaves out the weights that are not printed inline, and `largest_shown` those with more elements.

    `locations` adds each op's source nodes.
    """
    largest = LARGEST_INLINE if elide and largest_shown is None else largest_shown
    with paused_gc():
        ExactPrinter(stream, largest_shown=largest, generic=generic, locations=locations).print_file(module)


def format_module(module: ModuleOp, *, elide: bool = False, generic: bool = False, locations: bool = False) -> str:
    stream = io.StringIO()
    write_module(module, stream, elide=elide, generic=generic, locations=locations)
    return stream.getvalue()
