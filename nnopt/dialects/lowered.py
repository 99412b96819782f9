"""The few `nn` ops and attributes that appear in the lowered stages."""

from io import StringIO
from typing import Any, ClassVar

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, Data, Operation
from xdsl.irdl import IRDLOperation, irdl_attr_definition, irdl_op_definition, result_def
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


OPS: list[type[Operation]] = [ThreadOp]
ATTRIBUTES: list[type[Attribute]] = [ScheduleAttr, TargetAttr]
