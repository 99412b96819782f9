"""The few `nn` ops and attributes that appear in the lowered stages."""

from io import StringIO
from typing import Any, ClassVar

from xdsl.dialects.builtin import DYNAMIC_INDEX, IndexType, IntegerAttr, MemRefType, StringAttr, i8, i64
from xdsl.ir import Attribute, Data, Operation
from xdsl.irdl import IRDLOperation, attr_def, irdl_attr_definition, irdl_op_definition, operand_def, result_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from nnopt.core.target import Target
from nnopt.dialects.nn.parameters import parse_parameters, print_parameters
from nnopt.schedule import Schedule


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
    """One of the regions of working memory, with at least so many bytes. What it held before is lost."""

    name = "nn.reserve"
    nbytes = operand_def(IndexType)
    region = attr_def(IntegerAttr)
    memref = result_def(MemRefType(i8, [DYNAMIC_INDEX]))


@irdl_op_definition
class ResultOp(IRDLOperation):
    """Hands the caller an output whose size was computed, so that no argument could have been made for it."""

    name = "nn.result"
    value = operand_def()
    position = attr_def(IntegerAttr)


OPS: list[type[Operation]] = [ThreadOp, SizeOp, ReserveOp, ResultOp]
ATTRIBUTES: list[type[Attribute]] = [ScheduleAttr, TargetAttr]
