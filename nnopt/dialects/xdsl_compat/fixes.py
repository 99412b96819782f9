"""Everything that works around xDSL 0.75. Each fix has a test in `test_fixes.py` that shows when it can go."""

from __future__ import annotations

import re
from typing import IO, Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRTokenKind, StringLiteral

from nnopt.core.dtypes import BOOL, Array
from nnopt.core.errors import Error, suggestion
from nnopt.core.program import ALIGNMENT
from nnopt.core.shapes.dims import static
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.attributes import WeightsAttr, type_of
from nnopt.dialects.text.literals import parse_dense_elements, read_elements

_RESOURCE = re.compile(r'([\w$.]+)"?\s*:\s*"0x([^"]*)"')
_RESOURCE_HEADER = 4  # each blob starts with its alignment

# xDSL's own pattern takes exponential time on a string that is not closed, or that holds a bad escape.
MLIRLexer._unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')


class ExactParser(Parser):
    """Reads weights exactly and per file, takes any UTF-8 in strings, and remembers where each op stood.

    xDSL reads `dense<0xFF800000>` as 4.29e9, and keeps resources as hex text in one table for the whole process.
    """

    def __init__(self, context: Context, text: str, name: str) -> None:
        self.resources: dict[str, tuple[int, int]] = {}
        self.weights: dict[tuple[str, Type], WeightsAttr] = {}
        self.positions: dict[Operation, int] = {}
        self.argument_names: dict[Any, str] = {}
        self.whole_text = text
        start = text.rfind("\n{-#")
        if start >= 0 and text.rstrip().endswith("#-}"):
            self.resources = {match[1]: match.span(2) for match in _RESOURCE.finditer(text, start)}
            text = text[:start]
        super().__init__(context, text, name)

    def parse_operation(self) -> Operation:
        start = self.pos
        try:
            op = super().parse_operation()
        except (ParseError, RecursionError):
            raise
        except Exception as error:  # xDSL's op parsers assert, or build attributes that refuse, without a position
            self.raise_error(str(error).strip().split("\n")[0] or "this op is malformed", start)
        self.positions[op] = start
        return op

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if op := self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack):
            return op
        known = [op.name for op in self.ctx.loaded_ops]
        position = self.lexer.input.content.rfind(name, 0, self.pos + len(name))
        self.raise_error(f"unknown op '{name}'{suggestion(name, known)}", position)

    def _register_ssa_definition(self, name: str, values: Any, span: Any) -> None:
        """Name hints lose their numeric suffixes, which the names of inputs need."""
        super()._register_ssa_definition(name, values, span)
        self.argument_names[values[0]] = name

    def _consume_token(self, expected_kind: Any = None) -> Any:
        """The lexer calls any escaped string with a non-ASCII character bytes, and then refuses it as a name."""
        token = super()._consume_token(expected_kind)
        following = self._parser_state.current_token
        if following.kind == MLIRTokenKind.BYTES_LIT:
            self._parser_state.current_token = type(following)(MLIRTokenKind.STRING_LIT, following.span)
        return token

    def _weights_type(self) -> Type:
        self.parse_punctuation(":", " before the type of the weights")
        start = self.pos
        if not isinstance(attribute := self.parse_type(), TensorType) or not type_of(attribute).is_static:
            self.raise_error("weights need a tensor type without open dimensions", start)
        return type_of(attribute)

    def _from_hex(self, digits: str, skip: int, type: Type, start: int) -> Array:
        try:
            data = bytes.fromhex(digits[2 * skip :])
        except ValueError:
            self.raise_error("the weights are not valid hexadecimal", start)
        if len(data) != type.nbytes:
            self.raise_error(f"{len(data)} bytes of weights do not fill {type}, which takes {type.nbytes}", start)
        array = np.frombuffer(data, np.uint8) != 0 if type.dtype == BOOL else np.frombuffer(data, type.dtype)
        return array.reshape(static(type.shape))

    def _parse_builtin_dense_attr(self) -> Any:
        start = self.pos
        self.parse_punctuation("<")
        token = self._parse_optional_token(MLIRTokenKind.STRING_LIT)
        is_list = token is None and self._current_token.kind != MLIRTokenKind.GREATER
        texts, shape = parse_dense_elements(self) if is_list else ([], [0])
        self.parse_punctuation(">")
        type = self._weights_type()
        if token is not None:
            return WeightsAttr.of(self._from_hex(StringLiteral.from_span(token.span).string_contents, 1, type, start))
        if shape and tuple(shape) != type.shape and (texts or type.size != 0):
            self.raise_error(f"weights of shape {shape} do not fill {type}", start)
        try:
            array = read_elements(texts, type.dtype)
        except (ValueError, OverflowError):
            self.raise_error(f"an element does not fit {type.dtype.name}", start)
        full = static(type.shape)
        return WeightsAttr.of(array.reshape(full) if shape else np.broadcast_to(array.reshape(()), full))

    def _parse_builtin_dense_resource_attr(self) -> Any:
        start = self.pos
        with self.in_angle_brackets():
            name = self.parse_identifier()
        type = self._weights_type()
        if name not in self.resources:
            cause = "were elided when this file was written" if name == "__elided__" else "are not in this file"
            self.raise_error(f"the weights '{name}' {cause}", start)
        if (name, type) not in self.weights:
            digits = self.whole_text[slice(*self.resources[name])]
            self.weights[name, type] = WeightsAttr.of(self._from_hex(digits, _RESOURCE_HEADER, type, start))
        return self.weights[name, type]


class ExactPrinter(Printer):
    """Writes large weights after the module, as upstream's `dialect_resources`."""

    def __init__(self, stream: IO[str], *, elide: bool = False, generic: bool = False, locations: bool = False) -> None:
        super().__init__(stream, print_generic_format=generic, print_debuginfo=locations)
        self.output = stream
        self.elide = elide
        self.named: dict[int, tuple[str, WeightsAttr]] = {}

    def name_resource(self, weights: WeightsAttr) -> str:
        if self.elide:
            return "__elided__"
        return self.named.setdefault(id(weights), (f"weights{len(self.named)}", weights))[0]

    def print_file(self, module: ModuleOp) -> None:
        self.print_op(module)
        self.output.write("\n")
        if not self.named:
            return
        self.output.write("\n{-#\n  dialect_resources: {\n    builtin: {")
        header = ALIGNMENT.to_bytes(_RESOURCE_HEADER, "little").hex()
        for i, (name, weights) in enumerate(self.named.values()):
            self.output.write(f'{"," if i else ""}\n      {name}: "0x{header}')
            self.output.write(weights.array.tobytes().hex())
            self.output.write('"')
        self.output.write("\n    }\n  }\n#-}\n")


class InvalidOp(Error):
    """An op that does not verify."""

    def __init__(self, op: Operation, message: str) -> None:
        super().__init__(f"{op.name}: {message}")
        self.op = op


def verify(root: Operation) -> None:
    """xDSL's verifier without the whole module in the message, and with a check that definitions come first."""

    def visit(op: Operation, visible: set[Any]) -> None:
        if any(operand not in visible for operand in op.operands):
            raise InvalidOp(op, "an operand is not defined before this use")
        for region in op.regions:
            inner = set() if op.has_trait(IsolatedFromAbove) else set(visible)
            for block in region.blocks:
                inner.update(block.args)
                for child in block.ops:
                    visit(child, inner)
                if block.last_op is None and not isinstance(op, ModuleOp):
                    raise InvalidOp(op, "a block is empty")
        try:
            _verify_alone(op)
        except (VerifyException, AssertionError, ValueError) as error:
            raise InvalidOp(op, str(error).strip().split("\n")[0]) from None
        visible.update(op.results)

    visit(root, set())


def _verify_alone(op: Operation) -> None:
    def refuse(message: str, error: Exception) -> Any:
        raise error

    op.__dict__["emit_error"] = refuse
    try:
        op.verify(verify_nested_ops=False)
    finally:
        del op.__dict__["emit_error"]
