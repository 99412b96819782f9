"""Everything that works around xDSL 0.75. Each fix has a test in `test_fixes.py` that shows when it can go."""

from __future__ import annotations

import re
from typing import Any

from xdsl import builder
from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, FileLineColLoc, FusedLoc, IndexType, ModuleOp, NoneAttr, UnregisteredOp
from xdsl.ir import Block, Operation, SSAValue, Use
from xdsl.ir.core import _IRNode
from xdsl.parser import AffineParser, Parser, UnresolvedOperand
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRTokenKind

from nnopt.core.errors import Error, suggestion
from nnopt.core.system.forks import cached_property

# xDSL's own pattern takes exponential time on a string that is not closed, or that holds a bad escape.
MLIRLexer._unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

# An implicit builder, which `linalg.fill` uses, swaps a method of all ops as it starts and ends. Two threads that do so
# at once leave each other's hooks behind. The hook acts only in the thread that has a builder, so one can stay.
builder._override_operation_post_init()
builder._override_operation_post_init = lambda: Operation.__post_init__

# xDSL compares and hashes these by identity, as any object does, but in Python, which is paid for at every look-up.
for _kind in _IRNode, SSAValue, Use:
    del _kind.__eq__, _kind.__hash__


_LOCATION_ALIAS = re.compile(r"^[ \t]*+(#[\w$-]++)[ \t]*+=[ \t]*+(?=loc\()", re.MULTILINE)


class _SubscriptParser(AffineParser):
    """Upstream marks some of a subscript's operands as `symbol(%n)`, which xDSL cannot read."""

    def _get_parse_optional_ssa_value(self) -> Any:
        parse, *tables = super()._get_parse_optional_ssa_value()

        def parse_marked() -> Any:
            if not self.parse_optional_keyword("symbol"):
                return parse()
            with self.in_parens():
                return parse() or self.raise_error("expected a value")

        return parse_marked, *tables


class TrackingParser(Parser):
    """Remembers where each op stood and what each value was called, and takes any UTF-8 in strings."""

    def __init__(self, context: Context, text: str, name: str) -> None:
        self.positions: dict[Operation, int] = {}
        self.argument_names: dict[Any, str] = {}
        self._last_end = 0
        """This is the position just after the last token that was consumed."""
        super().__init__(context, text, name)

    def parse_operation(self) -> Operation:
        start = self.pos
        try:
            op = super().parse_operation()
        except ParseError as error:
            if self._ends_early(start, error):
                self.raise_error(error.msg, self._last_end)
            raise
        except RecursionError:
            raise
        except Exception as error:  # xDSL's op parsers assert, or build attributes that refuse, without a position
            self.raise_error(str(error).strip().split("\n")[0] or "this op is malformed", start)
        self.positions[op] = start
        return op

    def _parse_location(self) -> Any:
        """Upstream also writes ranges, fused locations with metadata, and aliases that it defines after the module."""
        if (name := self._current_token.text) not in self.attribute_aliases and name in self._location_aliases:
            self._consume_token()
            if isinstance(definition := self._location_aliases[name], int):
                here, last_end = self.pos, self._last_end
                self._resume_from(definition)
                self._location_aliases[name] = self.parse_optional_location()
                self._resume_from(here)
                self._last_end = last_end
            return self._location_aliases[name]
        if self.parse_optional_keyword("fused"):
            if self.parse_optional_punctuation("<"):
                self.parse_attribute()
                self.parse_punctuation(">")
            parts = self.parse_comma_separated_list(self.Delimiter.SQUARE, self._parse_location)
            return FusedLoc(ArrayAttr(parts), NoneAttr())
        location = super()._parse_location()
        if isinstance(location, FileLineColLoc) and self.parse_optional_keyword("to"):
            self.parse_optional_integer()
            self.parse_punctuation(":")
            self.parse_integer()
        return location

    @cached_property
    def _location_aliases(self) -> dict[str, Any]:
        """This gives the position at which each alias of a location is defined, or the location once it is read."""
        return {match[1]: match.end() for match in _LOCATION_ALIAS.finditer(self.lexer.input.content)}

    def _parse_block_body(self, block: Block) -> None:
        """xDSL takes a stray token after a block's ops for the label of the next block, and gives half a message."""
        super()._parse_block_body(block)
        if self._current_token.text != "}" and self._current_token.kind != MLIRTokenKind.CARET_IDENT:
            self.raise_error("expected an op, or '}'")

    def _ends_early(self, start: int, error: ParseError) -> bool:
        """Whether the op at `start` lacks something at the end of its line, for which xDSL would blame the next."""
        text, end = self.lexer.input.content, self._last_end
        is_at_next_line = error.span.start == self.pos and start < end and "\n" in text[end : self.pos]
        return is_at_next_line and text.count("{", start, end) == text.count("}", start, end)

    def parse_affine_map_of_ssa_ids(self) -> Any:
        subscripts, spans = _SubscriptParser(self._parser_state).parse_affine_map_of_ssa_ids()
        return subscripts, [self.resolve_operand(UnresolvedOperand(span, 0), IndexType()) for span in spans]

    def _get_op_by_name(self, name: str) -> type[Operation]:
        """An op may be unregistered only if its dialect is, and only in the generic syntax."""
        text, context = self.lexer.input.content, self.ctx
        is_foreign = "." in name and name.partition(".")[0] not in context.registered_dialect_names
        is_generic = text[self._last_end - 1] == '"'
        allowed, context.allow_unregistered = context.allow_unregistered, False
        try:
            op = context.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack)
        finally:
            context.allow_unregistered = allowed
        if op and not issubclass(op, UnregisteredOp):
            return op
        if is_foreign and is_generic and allowed:
            return UnregisteredOp.with_name(name)
        hint = suggestion(name, [op.name for op in context.loaded_ops])
        if is_foreign and not hint:
            hint = "; nnopt-opt takes other dialects in the generic syntax, with --allow-unregistered-dialect"
        self.raise_error(f"unknown op '{name}'{hint}", max(text.rfind(name, 0, self._last_end), 0))

    def _register_ssa_definition(self, name: str, values: Any, span: Any) -> None:
        """Name hints lose their numeric suffixes, which the names of inputs need."""
        super()._register_ssa_definition(name, values, span)
        self.argument_names[values[0]] = name

    def _consume_token(self, expected_kind: Any = None) -> Any:
        """The lexer calls any escaped string with a non-ASCII character bytes, and then refuses it as a name."""
        token = super()._consume_token(expected_kind)
        self._last_end, following = token.span.end, self._parser_state.current_token
        if following.kind == MLIRTokenKind.BYTES_LIT:
            self._parser_state.current_token = type(following)(MLIRTokenKind.STRING_LIT, following.span)
        return token


class InvalidOp(Error):
    """An op that does not verify."""

    def __init__(self, op: Operation, message: str) -> None:
        super().__init__(f"{op.op_name.data if isinstance(op, UnregisteredOp) else op.name}: {message}")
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
