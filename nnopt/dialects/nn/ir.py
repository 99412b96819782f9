"""The xDSL operation that carries an operator, with the syntax and the verifier that all `nn` ops share.

%y = nn.transpose %x {perm = [1, 0]} : tensor<3x2xf32>
"""

from __future__ import annotations

import re
from abc import ABCMeta
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import (
    ArrayAttr,
    FileLineColLoc,
    FusedLoc,
    LocationAttr,
    NameLoc,
    NoneAttr,
    StringAttr,
    UnknownLoc,
)
from xdsl.ir import Attribute, Block, Data, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, irdl_attr_definition, irdl_op_definition, traits_def, var_operand_def
from xdsl.parser import AttrParser, Parser
from xdsl.pattern_rewriter import RewritePattern
from xdsl.printer import Printer
from xdsl.traits import HasCanonicalizationPatternsTrait, IsolatedFromAbove, IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from nnopt.core.dtypes import Array
from nnopt.core.errors import ShapeError
from nnopt.core.shapes.dims import static
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.attributes import per_attribute, tensor_type, type_of
from nnopt.dialects.nn.axes import check
from nnopt.dialects.nn.dense import parse_weights
from nnopt.dialects.nn.operator import OPERATORS, Constant, Operator
from nnopt.dialects.nn.parameters import (
    as_attribute,
    from_attributes,
    is_discardable,
    parse_parameters,
    print_parameters,
)


@dataclass(frozen=True)
class Body:
    """The types that a region takes and yields."""

    arguments: tuple[Type, ...]
    results: tuple[Type, ...]


@dataclass(frozen=True)
class Structured(Operator):
    """An operator with any number of results, and regions that see nothing but their arguments."""

    arity = None
    regions: ClassVar[int] = 1

    def infer_all(self, operands: tuple[Type, ...], bodies: Sequence[Body]) -> tuple[Type, ...]:
        raise NotImplementedError

    def run(self, operands: list[Array], bodies: Sequence[Callable[[list[Array]], list[Array]]]) -> list[Array]:
        raise NotImplementedError

    def results_of(
        self, operands: list[Array], bodies: Sequence[Callable[[list[Array]], list[Array]]], types: Sequence[Type]
    ) -> list[Array]:
        """Runs it, given the types of its results, which alone tell the shapes of what a scan without steps stacks."""
        results = self.run(operands, bodies)
        return [*results, *(np.empty(static(shape), dtype) for shape, dtype in types[len(results) :])]

    def result_types(self, operands: Sequence[Type], regions: Sequence[Region] = ()) -> tuple[Type, ...]:
        check(len(regions) == self.regions, f"expected {self.regions} regions")
        bodies = []
        for region in regions:
            check(
                len(region.blocks) == 1 and isinstance(region.block.last_op, Yield), "a region must end with nn.yield"
            )
            bodies.append(Body(tuple(map(type_of, region.block.args)), tuple(map(type_of, yielded(region.block)))))
        types = self.infer_all(tuple(operands), bodies)
        check(types, "expected at least one result")
        return types


def yielded(block: Block) -> Sequence[SSAValue]:
    """The operands of a block's terminator."""
    assert block.last_op is not None
    return block.last_op.operands


def _parse_operator(parser: AttrParser, name: str, attributes: dict[str, Attribute] | None = None) -> Operator:
    if (known := OPERATORS.get(name)) is None:
        parser.raise_error(f"unknown operator '{name}'")
    return parse_parameters(parser, known, attributes)


@irdl_attr_definition
class OperatorAttr(Data[Operator]):
    """The property that holds an op's operator. It shows only in the generic syntax."""

    name = "nn.operator"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Operator:
        with parser.in_angle_brackets():
            return _parse_operator(parser, parser.parse_identifier())

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_string(self.data.name)
            print_parameters(printer, self.data)


class _Concrete(ABCMeta):
    """An abstract class takes ten times as long to tell its instances, and no class is asked more often than `Op`."""

    __instancecheck__ = type.__instancecheck__


CANONICAL_PATTERNS: list[RewritePattern] = []
"""What xDSL's `canonicalize` applies. They are made of rules, so the package that gathers the passes fills this."""


class _Canonicalizes(HasCanonicalizationPatternsTrait):
    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return tuple(CANONICAL_PATTERNS)


class Op(Operation, metaclass=_Concrete):
    """Any `nn` op but `nn.yield`."""

    traits = traits_def(Pure(), _Canonicalizes())
    kind: ClassVar[type[Operator]]
    """The class of its operator."""

    @staticmethod
    def of(
        operator: Operator,
        operands: Sequence[SSAValue],
        types: Sequence[Type],
        regions: Sequence[Region] = (),
        source_nodes: tuple[str, ...] = (),
    ) -> Op:
        return op_class(operator.name).create(
            operands=operands,
            result_types=[tensor_type(type) for type in types],
            properties={"operator": OperatorAttr(operator)},
            regions=regions,
            location=location_of(source_nodes),
        )

    @classmethod
    def create(cls, **parts: Any) -> Self:
        """The generic syntax and PDL may give each parameter apart, as a property or as an attribute."""
        if "operator" not in (parts.get("properties") or ()):
            given: dict[str, Attribute] = {**(parts.get("attributes") or {}), **(parts.get("properties") or {})}
            parts["attributes"] = {name: given.pop(name) for name in list(given) if is_discardable(name)}
            known = OPERATORS[cls.name.removeprefix("nn.")]
            parts["properties"] = {"operator": given.get("operator") or OperatorAttr(from_attributes(known, given))}
        return super().create(**parts)

    def get_attr_or_prop(self, name: str) -> Attribute | None:
        """A PDL pattern sees each parameter as an attribute."""
        parameters = self.operator.parameters
        return as_attribute(parameters[name]) if name in parameters else super().get_attr_or_prop(name)

    @property
    def operator(self) -> Operator:
        return self.properties["operator"].data  # type: ignore[attr-defined]

    @operator.setter
    def operator(self, operator: Operator) -> None:
        """It changes the op's parameters in place. The name of the operator must stay."""
        self.properties["operator"] = OperatorAttr(operator)

    @property
    def inputs(self) -> tuple[SSAValue, ...]:
        """Its operands as they are now. Reading them is several times faster than through the view `operands`."""
        return self._operands

    def verify_(self) -> None:
        if not isinstance(self.properties.get("operator"), OperatorAttr) or f"nn.{self.operator.name}" != self.name:
            raise VerifyException(f"{self.name} needs its own operator as a property")
        try:
            inferred = self.operator.result_types([type_of(operand) for operand in self.inputs], self.regions)
            written = tuple(type_of(result) for result in self.results)
        except ShapeError as error:
            raise VerifyException(str(error)) from None
        if written != inferred:
            expected, got = (", ".join(str(tensor_type(type)) for type in types) for types in (inferred, written))
            raise VerifyException(f"the result type should be {expected}, not {got}")

    def print(self, printer: Printer) -> None:
        if isinstance(self.operator, Constant):
            printer.print_op_attributes({name: x for name, x in self.attributes.items() if is_discardable(name)})
            printer.print_string(" ")
            printer.print_attribute(self.operator.value)
            return
        printer.print_string(" " if self.operands else "")
        printer.print_list(self.operands, printer.print_ssa_value)
        print_parameters(printer, self.operator, self.attributes)
        printer.print_regions(self.regions)
        printer.print_string(" : ")
        printer.print_list(self.result_types, printer.print_attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = cls.name.removeprefix("nn.")
        if name == Constant.name:
            return cls._parse_constant(parser)
        operands, attributes = _parse_operands(parser), dict[str, Attribute]()
        properties = {"operator": OperatorAttr(_parse_operator(parser, name, attributes))}
        regions = parser.parse_region_list()
        attributes |= _parse_discardable(parser)
        types = _parse_types(parser, operands)
        return cls.create(
            operands=operands, result_types=types, properties=properties, attributes=attributes, regions=regions
        )

    @classmethod
    def _parse_constant(cls, parser: Parser) -> Self:
        attributes, weights = _parse_discardable(parser), parse_weights(parser)
        properties = {"operator": OperatorAttr(Constant(weights))}
        attributes |= _parse_discardable(parser)
        return cls.create(result_types=[tensor_type(weights.type)], properties=properties, attributes=attributes)


def _parse_discardable(parser: Parser) -> dict[str, Attribute]:
    start, attributes = parser.pos, parser.parse_optional_attr_dict()
    for name in attributes:
        if not is_discardable(name):
            parser.raise_error(f"'{name}' cannot stand here: only attributes with a prefix, as in 'my.tag', can", start)
    return attributes


def _parse_types(parser: Parser, operands: Sequence[SSAValue]) -> Sequence[Attribute]:
    """Gives the types of an op's results. Those of its operands may come first, as in `(a, b) -> c` or `a to b`."""

    def listed() -> Sequence[Attribute]:
        in_parentheses = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
        if in_parentheses is not None:
            return in_parentheses
        return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)

    parser.parse_punctuation(":", " before the result type")
    start, types = parser.pos, listed()
    if not (parser.parse_optional_punctuation("->") or parser.parse_optional_keyword("to")):
        return types
    _check_operand_types(parser, operands, types, start)
    return listed()


def _check_operand_types(
    parser: Parser, operands: Sequence[SSAValue], written: Sequence[Attribute], start: int
) -> None:
    if list(written) != (actual := [operand.type for operand in operands]):
        have, said = (", ".join(map(str, types)) for types in (actual, written))
        parser.raise_error(f"the operands are ({have}), not ({said})", start)


_OPEN_OPERANDS = re.compile(r"\(\s*[%)]")


def _parse_operands(parser: Parser) -> list[SSAValue]:
    """The operands may stand in parentheses, which otherwise start an op's regions."""
    in_parentheses = _OPEN_OPERANDS.match(parser.lexer.input.content, parser.pos) and parser.parse_punctuation("(")
    operands: list[SSAValue] = []
    name = parser.parse_optional_unresolved_operand()
    while name is not None:
        if name.operand_name not in parser.ssa_values:
            parser.raise_error(f"%{name.operand_name} is not defined before this use", name.span)
        values = parser.ssa_values[name.operand_name]
        operands.append(parser.resolve_operand(name, values[min(name.index, len(values) - 1)].type))
        name = parser.parse_unresolved_operand() if parser.parse_optional_punctuation(",") else None
    if in_parentheses:
        parser.parse_punctuation(")")
    return operands


@cache
def op_class(name: str) -> type[Op]:
    """xDSL tells ops apart by class, so each operator gets an empty subclass that holds its name."""
    known = OPERATORS[name]
    kind = known if isinstance(known, type) else type(known)
    traits = traits_def(Pure(), IsolatedFromAbove()) if issubclass(kind, Structured) else Op.traits
    traits = traits_def() if name in ("define", "opaque") else traits  # xDSL's passes must not erase or merge these
    return type(f"Op_{name}", (Op,), {"name": f"nn.{name}", "traits": traits, "kind": kind})


@irdl_op_definition
class Yield(IRDLOperation):
    name = "nn.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator())

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_ssa_value)
        printer.print_op_attributes(self.attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands, attributes = _parse_operands(parser), parser.parse_optional_attr_dict()
        if parser.parse_optional_punctuation(":"):
            start = parser.pos
            written = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
            _check_operand_types(parser, operands, written, start)
        return cls.create(operands=operands, attributes=attributes)


def operator_of(value: SSAValue) -> Operator | None:
    """The operator that gives `value`; None for an argument."""
    owner = value.owner
    return owner.operator if isinstance(owner, Op) else None


def constant_of(value: SSAValue) -> Array | None:
    return operator.value.array if isinstance(operator := operator_of(value), Constant) else None


@lru_cache(maxsize=4096)
def location_of(source_nodes: tuple[str, ...]) -> LocationAttr:
    """Source node names travel as MLIR locations."""
    if len(source_nodes) > 1:
        return FusedLoc(ArrayAttr([location_of((source,)) for source in source_nodes]), NoneAttr())
    return NameLoc(StringAttr(source_nodes[0]), NoneAttr()) if source_nodes else UnknownLoc()


def source_nodes_of(*ops: Operation) -> tuple[str, ...]:
    """The names of the source nodes that these ops came from, each once."""
    if len(ops) == 1:
        return _names_in(ops[0].location)
    return tuple(dict.fromkeys(name for op in ops for name in _names_in(op.location)))


@per_attribute
def _names_in(location: Attribute) -> tuple[str, ...]:
    if isinstance(location, FusedLoc):
        names = (name for inner in location.locations for name in _names_in(inner))  # type: ignore[attr-defined]
        return tuple(dict.fromkeys(names))
    if isinstance(location, FileLineColLoc):
        return (f"{location.filename.data}:{location.line.data}:{location.column.data}",)
    return (location.desc.data,) if isinstance(location, NameLoc) else ()
