"""Weights in text: small ones as `dense<...>`, large ones as upstream's `dialect_resources` after the module."""

import math
from typing import IO, Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.printer import Printer

from nnopt.dialects.nn.attributes import RESOURCE_HEADER, WeightsAttr
from nnopt.dialects.nn.dense import Resources, parse_dense, parse_resource
from nnopt.dialects.xdsl_compat.fixes import TrackingParser


class ExactParser(TrackingParser):
    """Reads weights exactly wherever they stand, and keeps the blobs away from the lexer, which is slow."""

    def __init__(self, context: Context, text: str, name: str, *, is_lowered: bool = False) -> None:
        self.resources, self._is_lowered = Resources(text), is_lowered
        super().__init__(context, text[: self.resources.start], name)

    def _get_op_by_name(self, name: str) -> type[Operation]:
        """At the nn stage, an `arith.constant` of a tensor is another spelling of `nn.constant`."""
        if name == "arith.constant" and self._current_token.text.startswith("dense") and not self._is_lowered:
            name = "nn.constant"
        return super()._get_op_by_name(name)

    def _parse_builtin_dense_attr(self) -> Any:
        return parse_dense(self)

    def _parse_builtin_dense_resource_attr(self) -> Any:
        return parse_resource(self)


class ExactPrinter(Printer):
    """Writes large weights after the module, as upstream's `dialect_resources`."""

    def __init__(
        self, stream: IO[str], *, largest_shown: int | None = None, generic: bool = False, locations: bool = False
    ) -> None:
        super().__init__(stream, print_generic_format=generic, print_debuginfo=locations)
        self.output = stream
        self.largest_shown = largest_shown
        self.named: dict[int, tuple[str, WeightsAttr]] = {}

    def elides(self, weights: WeightsAttr) -> bool:
        return self.largest_shown is not None and math.prod(weights.data.shape) > self.largest_shown

    def name_resource(self, weights: WeightsAttr) -> str:
        if self.elides(weights):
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
