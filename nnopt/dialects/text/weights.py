"""Weights in text: small ones as `dense<...>`, large ones as upstream's `dialect_resources` after the module."""

from typing import IO, Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.printer import Printer

from nnopt.dialects.nn.attributes import RESOURCE_HEADER, WeightsAttr
from nnopt.dialects.nn.dense import Resources, parse_dense, parse_resource
from nnopt.dialects.xdsl_compat.fixes import TrackingParser


class ExactParser(TrackingParser):
    """Reads weights exactly wherever they stand, and keeps the blobs away from the lexer, which is slow."""

    def __init__(self, context: Context, text: str, name: str) -> None:
        self.resources = Resources(text)
        super().__init__(context, text[: self.resources.start], name)

    def _parse_builtin_dense_attr(self) -> Any:
        return parse_dense(self)

    def _parse_builtin_dense_resource_attr(self) -> Any:
        return parse_resource(self)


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
        for i, (name, weights) in enumerate(self.named.values()):
            self.output.write(f'{"," if i else ""}\n      {name}: "0x{RESOURCE_HEADER}')
            self.output.write(weights.array.tobytes().hex())
            self.output.write('"')
        self.output.write("\n    }\n  }\n#-}\n")
