"""MLIR's own dialects as the lowered stages use them: xDSL's definitions, with the ops that it lacks or restricts.

xDSL's comparisons, `select` and casts refuse vectors, and it has neither `memref.prefetch` nor `arith.remf`.
It cannot read back its own text of a `linalg.generic` with several results, nor upstream's of `memref.cast` and of an
`scf.while` that carries nothing.
"""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, Self

from xdsl.dialects.arith import FloatingPointLikeBinaryOperation
from xdsl.dialects.builtin import IndexType, IntegerAttr, VectorType, i1, i64
from xdsl.dialects.linalg.attrs import IteratorType, IteratorTypeAttr
from xdsl.dialects.linalg.ops import GenericOp
from xdsl.dialects.scf import WhileOp
from xdsl.dialects.tensor import ReshapeOp
from xdsl.ir import Attribute, Dialect, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

PREDICATES = {
    "arith.cmpi": ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"],
    "arith.cmpf": "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split(),  # noqa: SIM905
}
CASTS = ("extsi", "extui", "trunci", "sitofp", "uitofp", "fptosi", "fptoui", "extf", "truncf", "bitcast")


def like(type: Attribute, element: Attribute) -> Attribute:
    """A type with the lanes of `type`, if it has any, and another element type."""
    return VectorType(element, type.get_shape()) if isinstance(type, VectorType) else element


@cache
def predicate_attr(op_name: str, predicate: str) -> Attribute:
    return IntegerAttr(PREDICATES[op_name].index(predicate), i64)


def predicate_of(op: Operation) -> str:
    number = op.properties["predicate"]
    assert isinstance(number, IntegerAttr)
    return PREDICATES[op.name][number.value.data]


class _Compare(Operation):
    def print(self, printer: Printer) -> None:
        printer.print_string(f" {predicate_of(self)}, ")
        printer.print_list(self.operands, printer.print_ssa_value)
        printer.print_string(f" : {self.operands[0].type}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        predicate = predicate_attr(cls.name, parser.parse_identifier())
        parser.parse_punctuation(",")
        names = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        parser.parse_punctuation(":")
        type = parser.parse_type()
        operands = parser.resolve_operands(names, [type, type], parser.pos)
        return cls.create(operands=operands, result_types=[like(type, i1)], properties={"predicate": predicate})


class _Select(Operation):
    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_ssa_value)
        condition = self.operands[0].type
        printer.print_string(f" : {f'{condition}, ' if condition != i1 else ''}{self.results[0].type}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        names = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        parser.parse_punctuation(":")
        *condition, type = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        operands = parser.resolve_operands(names, [*(condition or [i1]), type, type], parser.pos)
        return cls.create(operands=operands, result_types=[type])


class _Cast(Operation):
    def verify_(self) -> None:
        if len(self.operands) != 1 or len(self.results) != 1:
            raise VerifyException("a cast has one operand and one result")

    @property
    def source(self) -> SSAValue:
        return self.operands[0]

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.operands[0])
        printer.print_string(f" : {self.operands[0].type} to {self.results[0].type}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_unresolved_operand()
        parser.parse_punctuation(":")
        operand = parser.resolve_operand(name, parser.parse_type())
        parser.parse_keyword("to")
        return cls.create(operands=[operand], result_types=[parser.parse_type()])


class IndexCastOp(_Cast):
    name = "arith.index_cast"
    traits = traits_def(Pure())


class MemrefCastOp(_Cast):
    name = "memref.cast"
    traits = traits_def(Pure())


class _While(WhileOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        if not parser.parse_optional_punctuation(":"):
            return super().parse(parser)
        parser.parse_function_type()
        before = parser.parse_region()
        parser.parse_keyword("do")
        return cls([], [], before, parser.parse_region())


class _Reshape(ReshapeOp):
    def verify_(self) -> None:
        """xDSL multiplies the placeholders of open sizes as if they were sizes."""
        if all(value.type.has_static_shape() for value in (self.source, self.result)):  # type: ignore[attr-defined]
            super().verify_()


class PrefetchOp(Operation):
    name = "memref.prefetch"
    traits = traits_def()

    @property
    def locality(self) -> int:
        """It is 3 for the nearest cache, and 2 for the next."""
        hint = self.properties.get("localityHint")
        return hint.value.data if isinstance(hint, IntegerAttr) else 2

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.operands[0])
        with printer.in_square_brackets():
            printer.print_list(self.operands[1:], printer.print_ssa_value)
        printer.print_string(f", read, locality<{self.locality}>, data : {self.operands[0].type}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_unresolved_operand()
        indices = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parser.parse_operand(IndexType()))
        for word in ",", "read", ",", "locality", "<":
            parser.parse_characters(word)
        if (locality := parser.parse_integer()) not in range(4):
            parser.raise_error("a locality is from 0 to 3")
        for word in ">", ",", "data", ":":
            parser.parse_characters(word)
        operands = [parser.resolve_operand(name, parser.parse_type()), *indices]
        return cls.create(operands=operands, properties={"localityHint": IntegerAttr(locality, 32)})


class _Generic(GenericOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def operands(keyword: str) -> Sequence[SSAValue]:
            if not parser.parse_optional_keyword(keyword):
                return []
            with parser.in_parens():
                names = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
                parser.parse_punctuation(":")
                types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
            return parser.resolve_operands(names, types, parser.pos)

        header: dict[str, Any] = parser.parse_optional_attr_dict()
        inputs, outputs = operands("ins"), operands("outs")
        has_attributes = parser.parse_optional_keyword("attrs") and parser.parse_punctuation("=")
        attributes = parser.parse_optional_attr_dict() if has_attributes else {}
        body, results = parser.parse_region(), list[Attribute]()
        if parser.parse_optional_punctuation("->"):
            listed = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
            results += listed or [parser.parse_type()]
        kinds = [IteratorTypeAttr(IteratorType(kind.data)) for kind in header["iterator_types"]]
        op = cls(inputs, outputs, body, header["indexing_maps"], kinds, results)
        op.attributes.update(attributes)
        return op


@irdl_op_definition
class _Remainder(FloatingPointLikeBinaryOperation):
    name = "arith.remf"
    traits = traits_def(Pure())


def _named(base: type[Operation], name: str) -> type[Operation]:
    return type(name, (base,), {"name": name, "traits": traits_def(Pure())})


_REPLACEMENTS: list[type[Operation]] = [
    *(_named(_Compare, name) for name in PREDICATES),
    *(_named(_Cast, f"arith.{name}") for name in CASTS),
    _named(_Select, "arith.select"),
    _Generic,
    IndexCastOp,
    MemrefCastOp,
    PrefetchOp,
    _Reshape,
    _While,
    _Remainder,
]


@cache
def dialect(name: str) -> Dialect:
    module = import_module(f"xdsl.dialects.{name}")
    stock = next(value for value in vars(module).values() if isinstance(value, Dialect) and value.name == name)
    ops = {op.name: op for op in stock.operations}
    ops.update({op.name: op for op in _REPLACEMENTS if op.dialect_name() == name})
    return Dialect(name, list(ops.values()), list(stock.attributes))


@cache
def op_named(name: str) -> type[Operation]:
    return next(op for op in dialect(name.partition(".")[0]).operations if op.name == name)
