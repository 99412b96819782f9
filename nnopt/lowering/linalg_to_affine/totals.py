"""The totals of one register tile while its reduction runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr, VectorType
from xdsl.ir import SSAValue

from nnopt.lowering.emit.builder import Builder, Cell, assign, element_of, width_of


class Totals:
    """Each total is a vector of its own. They are listed row after row."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self.cells = cells
        """These are what a loop or a branch must carry."""
        self.widths = [width_of(cell.value) for cell in cells]

    def read(self) -> list[SSAValue]:
        return [cell.value for cell in self.cells]

    def write(self, values: Sequence[SSAValue]) -> None:
        assign(self.cells, values)


@dataclass(frozen=True)
class OuterStep:
    """It describes a body that adds the product of one value for each row and one for each column."""

    way: StringAttr
    row_factor: SSAValue
    column_factor: SSAValue


class TileTotals(Totals):
    """The totals of a product are one vector of two dimensions, so that each step of the sum is one op."""

    def __init__(self, builder: Builder, values: Sequence[SSAValue], height: int, step: OuterStep) -> None:
        self.widths = [width_of(value) for value in values]
        self.builder, self.properties = builder, {"way": step.way}
        self.part_types = [value.type for value in values]
        self.type = VectorType(element_of(values[0]), [height, sum(self.widths) // height])
        self.cells = [Cell(self._tile(values))]

    def _tile(self, values: Sequence[SSAValue]) -> SSAValue:
        return self.builder.op("nn.tile.join", values, [self.type], self.properties).results[0]

    def read(self) -> list[SSAValue]:
        return list(self.builder.op("nn.tile.split", [self.cells[0].value], self.part_types, self.properties).results)

    def write(self, values: Sequence[SSAValue]) -> None:
        self.cells[0].value = self._tile(values)

    def add_outer_product(self, rows: Sequence[SSAValue], columns: Sequence[SSAValue]) -> None:
        operands = [self.cells[0].value, *rows, *columns]
        step = self.builder.op("nn.tile.outer_product", operands, [self.type], self.properties)
        self.cells[0].value = step.results[0]
