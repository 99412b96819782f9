"""The few `nn` ops and attributes that appear in the lowered stages."""

from io import StringIO
from typing import Any, ClassVar

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    MemRefType,
    StringAttr,
    VectorType,
    f32,
    i8,
    i32,
    i64,
)
from xdsl.ir import Attribute, Data, Operation
from xdsl.irdl import (
    IRDLOperation,
    attr_def,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from nnopt.core.target import Target
from nnopt.dialects.nn.parameters import parse_parameters, print_parameters
from nnopt.schedule.loops import Schedule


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
    """One of the regions of working memory, with at least so many bytes. What it held before is lost.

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


def _is_words(type: Attribute) -> bool:
    return (type.element_type if isinstance(type, VectorType) else type) == i32


@irdl_op_definition
class DotOp(IRDLOperation):
    """Takes its operands in pairs, and sums the products of their bytes in each 32-bit lane. An odd one is added.

    The bytes of a pair's second operand are signed, and those of its first are unsigned on x86 and signed elsewhere.
    Unless the target fuses dots, products are added in 16 bits, which must not overflow: those of two neighbouring
    bytes, in up to eight pairs.
    """

    name = "nn.dot"
    words = var_operand_def()
    result = result_def()

    def verify_(self) -> None:
        are_words = set(self.operand_types) == {self.result.type} and _is_words(self.result.type)
        if not are_words or len(self.words) < 2:
            raise VerifyException("it takes pairs of i32, or of such vectors, and gives the same type")


@irdl_op_definition
class LookupOp(IRDLOperation):
    """The float32 that a table of 16 lists for the low four bits of each 32-bit lane."""

    name = "nn.lookup"
    index = operand_def()
    table = prop_def(DenseArrayBase)
    result = result_def()

    def verify_(self) -> None:
        index = self.index.type
        floats = VectorType(f32, index.shape) if isinstance(index, VectorType) else f32
        is_table = (self.table.elt_type, len(self.table)) == (f32, 16)
        if not is_table or not _is_words(index) or self.result.type != floats:
            raise VerifyException("it takes a table of 16 f32, and gives one for each i32")


OPS: list[type[Operation]] = [DotOp, LookupOp, ThreadOp, SizeOp, ReserveOp, ResultOp]
ATTRIBUTES: list[type[Attribute]] = [ScheduleAttr, TargetAttr]
