"""The few `nn` ops and attributes that appear in the lowered stages."""

from collections.abc import Sequence
from io import StringIO
from typing import Any, ClassVar

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    StringAttr,
    VectorType,
    f32,
    i8,
    i32,
    i64,
)
from xdsl.ir import Attribute, Data, Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    attr_def,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from nnopt.core.target import Target
from nnopt.core.ways import WAYS, Way
from nnopt.dialects.matrices import MATRIX_OPS
from nnopt.dialects.nn.attributes import element_type
from nnopt.dialects.nn.parameters import parse_parameters, print_parameters
from nnopt.schedule.plan import Plan
from nnopt.schedule.schedule import Schedule


class _RecordAttr(Data[Any]):
    record: ClassVar[type]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return parse_parameters(parser, cls.record)

    def print_parameter(self, printer: Printer) -> None:
        text = StringIO()
        print_parameters(Printer(text), self.data)
        printer.print_string(f"<{text.getvalue().strip()}>")


@irdl_attr_definition
class PlanAttr(_RecordAttr):
    name = "nn.plan"
    record: ClassVar[type] = Plan


@irdl_attr_definition
class ScheduleAttr(_RecordAttr):
    name = "nn.schedule"
    record: ClassVar[type] = Schedule


@irdl_attr_definition
class TargetAttr(_RecordAttr):
    name = "nn.target"
    record: ClassVar[type] = Target


@irdl_op_definition
class ThreadOp(IRDLOperation):
    """The number of the thread that runs this iteration of a parallel loop."""

    name = "nn.thread"
    result = result_def(IndexType)


@irdl_op_definition
class SizeOp(IRDLOperation):
    """Gives a computed size its symbol, by which attributes and the arguments of kernels know it."""

    name = "nn.size"
    value = operand_def(i64)
    symbol = attr_def(StringAttr)
    result = result_def(IndexType)


@irdl_op_definition
class ReserveOp(IRDLOperation):
    """One of the regions of working memory, with at least `nbytes` bytes. What it held before is lost.

    Each thread after the first has `per_thread` more after its end, which the last view in it may run on into.
    """

    name = "nn.reserve"
    nbytes = operand_def(IndexType)
    per_thread = operand_def(IndexType)
    region = attr_def(IntegerAttr)
    memref = result_def(MemRefType(i8, [DYNAMIC_INDEX]))


@irdl_op_definition
class ResultOp(IRDLOperation):
    """Hands the caller an output whose size was computed, so that no argument could have been made for it."""

    name = "nn.result"
    value = operand_def()
    position = attr_def(IntegerAttr)


def _element(type: Attribute) -> Attribute:
    return type.element_type if isinstance(type, VectorType) else type


def _lanes(type: Attribute) -> int:
    """The length of a vector's last axis, or 1 for a scalar."""
    return type.get_shape()[-1] if isinstance(type, VectorType) else 1


class _ByWay(IRDLOperation):
    """An op that follows one row of the table of ways. That row is its meaning, whatever the target is."""

    way = prop_def(StringAttr)

    @property
    def row(self) -> Way:
        self.check_way()
        return WAYS[self.way.data]

    def check_way(self) -> None:
        if self.way.data not in WAYS:
            raise VerifyException(f"its way must be one of {', '.join(WAYS)}")

    def check_factors(self, factors: Sequence[Attribute], total: Attribute) -> None:
        types = self.row.types
        wanted = (total, total) if types is None else (IntegerType(8 * self.row.word.itemsize), element_type(types[2]))
        if any((_element(factor), total) != wanted for factor in factors):
            raise VerifyException(f"this way multiplies {wanted[0]} and adds to {wanted[1]}")


@irdl_op_definition
class DotOp(_ByWay):
    """It takes words in pairs, and in each lane sums the products of their terms. An odd last operand is added.

    The way gives the types of the terms. No product may have a magnitude above `largest`, and the sum is then exact.
    """

    name = "nn.dot"
    words = var_operand_def()
    largest = prop_def(IntegerAttr)
    result = result_def()

    def verify_(self) -> None:
        paired = len(self.words) // 2 * 2
        factors, added = self.operand_types[:paired], self.operand_types[paired:]
        if not factors or self.row.types is None:
            raise VerifyException("it takes pairs of words, by a way of several terms")
        self.check_factors(factors, _element(self.result.type))
        if set(added) - {self.result.type} or set(map(_lanes, factors)) != {_lanes(self.result.type)}:
            raise VerifyException("its operands and its result must have the same lanes")
        if self.largest.value.data < 1 or not self.row.is_exact(self.largest.value.data):
            raise VerifyException("this way is not exact for products of that magnitude")


@irdl_op_definition
class WordOp(IRDLOperation):
    """It puts integers side by side in a wider one, the first in the lowest bits.

    They are the same lane of each operand or, if there is only one operand, neighbouring lanes of that.
    """

    name = "nn.lanes.word"
    terms = var_operand_def()
    result = result_def()

    def verify_(self) -> None:
        term, word = _element(self.operand_types[0]) if self.terms else None, _element(self.result.type)
        if len(set(self.operand_types)) != 1 or not (isinstance(term, IntegerType) and isinstance(word, IntegerType)):
            raise VerifyException("it takes integers of one type, and gives integers")
        lanes, count, size = _lanes(self.operand_types[0]), len(self.terms), _lanes(self.result.type)
        if lanes * count * term.bitwidth != size * word.bitwidth or (count > 1 and lanes != size):
            raise VerifyException("its terms must fill its words")


def _check_parts(tile: Attribute, parts: Sequence[Attribute]) -> None:
    if not isinstance(tile, VectorType) or tile.get_num_dims() != 2 or 0 in tile.get_shape():
        raise VerifyException("a tile is a vector of two dimensions")
    height, width = tile.get_shape()
    row = list(parts[: len(parts) // height])
    if list(parts) != row * height or sum(map(_lanes, row)) != width or {*map(_element, row)} != {tile.element_type}:
        raise VerifyException("the parts must fill the tile row after row, and every row must be cut alike")


@irdl_op_definition
class TileOp(_ByWay):
    """It makes a register tile of its `parts`, which are listed row after row. The way decides how it is held."""

    name = "nn.tile.join"
    parts = var_operand_def()
    tile = result_def(VectorType)

    def verify_(self) -> None:
        self.check_way()
        _check_parts(self.tile.type, self.operand_types)


@irdl_op_definition
class UntileOp(_ByWay):
    """It gives the parts of a register tile back."""

    name = "nn.tile.split"
    tile = operand_def(VectorType)
    parts = var_result_def()

    def verify_(self) -> None:
        self.check_way()
        _check_parts(self.tile.type, self.result_types)


@irdl_op_definition
class OuterProductOp(_ByWay):
    """One step of a register tile: it adds the product of the factors of row i and column j to the total at (i, j).

    The factors are a scalar for each row, and then a vector for each part of a row. For a way of several terms they
    are words, and the step is that of `nn.dot`.
    """

    name = "nn.tile.outer_product"
    tile = operand_def(VectorType)
    factors = var_operand_def()
    result = result_def(VectorType)

    @property
    def rows(self) -> Sequence[SSAValue]:
        return self.factors[: self.result.type.get_shape()[0]]

    @property
    def columns(self) -> Sequence[SSAValue]:
        return self.factors[len(self.rows) :]

    def verify_(self) -> None:
        if self.tile.type != self.result.type or self.result.type.get_num_dims() != 2:
            raise VerifyException("it takes a vector of two dimensions, and gives the same type")
        self.check_factors(self.operand_types[1:], self.result.type.element_type)
        width = sum(_lanes(column.type) for column in self.columns)
        if any(isinstance(row.type, VectorType) for row in self.rows) or width != _lanes(self.result.type):
            raise VerifyException("it takes a scalar for each row, and then vectors that cover the columns")


@irdl_op_definition
class LaneIndexOp(IRDLOperation):
    """An index that differs from lane to lane: each lane's own element of a vector, or without one its number."""

    name = "nn.lanes.index"
    source = opt_operand_def(VectorType)
    result = result_def(IndexType)

    def verify_(self) -> None:
        if self.source is not None:
            _check_integers(self.source.type)


def _check_integers(type: Attribute) -> None:
    if not _is_row(type) or not isinstance(element := _element(type), IntegerType) or element.bitwidth < 8:
        raise VerifyException("it needs a vector of two or more integers")


def _is_row(type: Attribute) -> bool:
    return isinstance(type, VectorType) and type.get_num_dims() == 1 and _lanes(type) > 1


@irdl_op_definition
class LaneIntegersOp(IRDLOperation):
    """The value that an index has in each lane."""

    name = "nn.lanes.integers"
    index = operand_def(IndexType)
    vector = result_def(VectorType)

    def verify_(self) -> None:
        _check_integers(self.vector.type)


def _check_access(vector: Attribute, memref: Attribute, indices: Sequence[SSAValue]) -> None:
    assert isinstance(memref, MemRefType)
    if not _is_row(vector) or _element(vector) != memref.element_type or len(indices) != memref.get_num_dims():
        raise VerifyException("it moves a vector of the memref's elements, and takes an index for each axis")


@irdl_op_definition
class LoadLanesOp(IRDLOperation):
    """Each lane loads the element at the indices as they are in that lane."""

    name = "nn.lanes.load"
    memref = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    vector = result_def(VectorType)

    def verify_(self) -> None:
        _check_access(self.vector.type, self.memref.type, self.indices)


@irdl_op_definition
class StoreLanesOp(IRDLOperation):
    """Each lane in turn stores its element at the indices as they are in that lane."""

    name = "nn.lanes.store"
    vector = operand_def(VectorType)
    memref = operand_def(MemRefType)
    indices = var_operand_def(IndexType)

    def verify_(self) -> None:
        _check_access(self.vector.type, self.memref.type, self.indices)


@irdl_op_definition
class LookupOp(IRDLOperation):
    """The float32 that a table of 16 lists for the low four bits of each 32-bit lane.

    With a table of bytes, each byte of a lane is replaced by the one that is listed for it. It must be below 16.
    """

    name = "nn.lookup"
    index = operand_def()
    table = prop_def(DenseArrayBase)
    result = result_def()

    def verify_(self) -> None:
        index = self.index.type
        floats = VectorType(f32, index.shape) if isinstance(index, VectorType) else f32
        result = {f32: floats, i8: index}.get(self.table.elt_type)
        if len(self.table) != 16 or _element(index) != i32 or self.result.type != result:
            raise VerifyException("it takes a table of 16 f32, and gives one for each i32, or of i8 for each byte")


OPS: list[type[Operation]] = [
    *(DotOp, WordOp, TileOp, UntileOp, OuterProductOp, LookupOp),
    *MATRIX_OPS,
    *(LaneIndexOp, LaneIntegersOp, LoadLanesOp, StoreLanesOp),
    *(ThreadOp, SizeOp, ReserveOp, ResultOp),
]
ATTRIBUTES: list[type[Attribute]] = [PlanAttr, ScheduleAttr, TargetAttr]
