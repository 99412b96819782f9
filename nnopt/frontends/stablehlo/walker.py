"""The walk over the ops of a block, and into their regions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from nnopt.core.dtypes import DType
from nnopt.core.errors import Error, ShapeError, Unsupported
from nnopt.core.limits import MAX_OPS, LimitError, check_limits
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_equal
from nnopt.core.shapes.signature import NeedsExample
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.computed import Computed
from nnopt.frontends.common.known import Known
from nnopt.frontends.common.refusals import Refusal, Refused
from nnopt.frontends.common.site import Site
from nnopt.frontends.stablehlo.formulas import Formula
from nnopt.frontends.stablehlo.registry import importer_of, name_of
from nnopt.frontends.stablehlo.text.syntax import Block, Declared, Op, Value

_VISITS_PER_OP = 8
"""The condition of a loop is read twice, and those of loops inside a condition more often."""


class _Located(Error):
    """An error that names its op already."""


@dataclass(frozen=True)
class Node(Site):
    """One op that is being imported."""

    op: Op
    walker: Walker

    @property
    def dtype(self) -> DType:
        """The dtype of its first result."""
        nn.check(self.op.results, "it needs a result")
        dtype = self.op.results[0].type.dtype
        assert dtype is not None
        return dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its first result, for an op that has no other way to tell it."""
        nn.check(self.op.results, "it needs a result")
        shape = self.op.results[0].type.shape
        nn.check(None not in shape, "its result cannot have an open size")
        return tuple(size or 0 for size in shape)

    def run(self, region: int, *arguments: Expr) -> list[Expr]:
        """Imports one of its regions for these arguments."""
        return self.walker.block(self.op.regions[region], arguments)

    def formula(self, arguments: int, results: int) -> Formula:
        """Its first region, which must be a function with these numbers of scalar arguments and results."""
        block = self.op.regions[0]
        scalars: list[Expr] = [nn.Placeholder(Type((), _dtype_of(value.type))) for value in block.arguments]
        nn.check(len(scalars) == arguments, f"its region must take {arguments} arguments")
        self.walker.named.update(scalars)
        before = len(self.walker.made)
        found = self.run(0, *scalars)
        nn.check(len(found) == results and not any(x.rank for x in found), f"its region must give {results} scalars")
        return Formula(scalars, found, self.walker.made[before:])

    def sizes_in(self, x: Expr, count: int) -> tuple[Dim, ...]:
        """The elements of an operand that holds `count` sizes."""
        nn.check(x.type.size == count, f"expected an operand of {count} sizes, not {x.type}")
        return self.computed.dims(x)


def _dtype_of(declared: Declared) -> DType:
    if declared.dtype is None:
        raise Unsupported(f"the type {declared.spelling} is not supported")
    return declared.dtype


def _check_type(x: Expr, declared: Declared) -> None:
    if x.dtype != _dtype_of(declared) or x.rank != len(declared.shape):
        raise ShapeError(f"a value is {x.type}, but is declared as {declared.spelling}")
    for size, stated in zip(x.shape, declared.shape):
        if stated is not None:
            require_equal(size, stated, "a dimension is {0}, but is declared as {1}")


class Walker:
    """One attempt at importing a module."""

    def __init__(self, known: Known, ops: int) -> None:
        """`ops` is how many the module has, with its calls written out."""
        self.known, self.computed = known, Computed(known)
        self.values: dict[Value, Expr | None] = {}
        """A value is None if it depends on an op that was refused."""
        self.named: set[Expr] = set()
        self.made: list[Expr] = []
        self._visits_left = min(_VISITS_PER_OP * ops, 2 * MAX_OPS)

    def block(self, block: Block, arguments: Sequence[Expr | None]) -> list[Expr]:
        nn.check(len(arguments) == len(block.arguments), f"its region must take {len(arguments)} arguments")
        for value, argument in zip(block.arguments, arguments):
            if argument is not None:
                _check_type(argument, value.type)
            self.values[value] = argument
        refusals: list[Refusal] = []
        for op in block.ops:
            results: Sequence[Expr | None] = [None] * len(op.results)
            try:
                if all(self.values[operand] is not None for operand in op.operands):
                    results = self._visit(op)
                else:
                    refusals += _refusals_at_sight(op)
            except Refused as error:
                refusals += [*error.refusals, *_refusals_at_sight(op)]
            except Unsupported as error:
                refusals += [Refusal("op", op.place, str(error), name_of(op)), *_refusals_at_sight(op)]
            except (_Located, LimitError, NeedsExample):
                raise
            except Error as error:
                raise _Located(f"{op.place} ({name_of(op)}): {error}") from None
            self.values.update(zip(op.results, results))
        found = [x for value in block.results if (x := self.values[value]) is not None]
        if refusals or len(found) < len(block.results):
            raise Refused(refusals)  # With none of its own, the cause lies outside this block and is listed there.
        return found

    def _visit(self, op: Op) -> list[Expr]:
        self._visits_left -= 1
        if self._visits_left < 0:
            raise LimitError("loops nest too deeply in the conditions of other loops")
        importer = importer_of(op)
        attributes = importer.attributes_of(op)
        operands = tuple(x for operand in op.operands if (x := self.values[operand]) is not None)
        node = Node(op.location or op.place, operands, self.known, self.computed, op, self)
        if len(op.results) == 1 and 0 in op.results[0].type.shape and None not in op.results[0].type.shape:
            return [self._finished(forms.full(node.shape, 0, node.dtype), node.name)]
        definitions = self.known.enclosure.definitions
        defined = len(definitions)
        with sizes.checked_against_example(x.shape for x in operands):
            given = importer.function(node, *operands, **attributes)
            results = [given] if isinstance(given, Expr) else list(given)
            nn.check(len(results) == len(op.results), f"it has {len(results)} results, not {len(op.results)}")
            for x, value in zip(results, op.results):
                _check_type(x, value.type)
        for definition in definitions[defined:]:
            self._finished(definition, node.name)
        return [self._finished(x, node.name) for x in results]

    def _finished(self, result: Expr, name: str) -> Expr:
        """Checks the expressions that an op made, and gives them its name."""
        self.known.varies(result)
        for x in nn.post_order([result], self.named):
            self.named.add(x)
            self.made.append(x)
            sizes.keep_simple(x.shape)
            check_limits(x.type)
            if isinstance(x, nn.Apply):
                x.source_nodes = x.source_nodes or (name,)
        return result


def _refusals_at_sight(outer: Op) -> list[Refusal]:
    """What can be said against an op and those inside it without their operands."""
    refusals = []
    for op in outer.walk():
        try:
            importer_of(op).attributes_of(op)
        except Error as error:
            refusals.append(Refusal("op", op.place, str(error), name_of(op)))
    return refusals
