"""Weights in text: small ones as `dense<...>`, large ones as upstream's `dialect_resources` after the module."""

import re
from typing import IO, Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, IndexType, ModuleOp, TensorType, VectorType
from xdsl.ir import Attribute
from xdsl.printer import Printer
from xdsl.utils.mlir_lexer import MLIRTokenKind, StringLiteral

from nnopt.core.dtypes import BOOL, I64, Array
from nnopt.core.program import ALIGNMENT
from nnopt.core.shapes.dims import static
from nnopt.core.shapes.types import Type
from nnopt.dialects.literals import parse_dense_elements, read_elements
from nnopt.dialects.nn.attributes import WeightsAttr, dtype_of, type_of
from nnopt.dialects.xdsl_compat.fixes import TrackingParser

_RESOURCE = re.compile(r'([\w$.]+)"?\s*:\s*"0x([^"]*)"')
_RESOURCE_HEADER = 4  # each blob starts with its alignment


class ExactParser(TrackingParser):
    """Reads weights exactly, and each file's apart.

    xDSL reads `dense<0xFF800000>` as 4.29e9, and keeps resources as hex text in one table for the whole process.
    """

    def __init__(self, context: Context, text: str, name: str) -> None:
        self.resources: dict[str, tuple[int, int]] = {}
        self.weights: dict[tuple[str, Type], WeightsAttr] = {}
        self.whole_text = text
        start = text.rfind("\n{-#")
        if start >= 0 and text.rstrip().endswith("#-}"):
            self.resources = {match[1]: match.span(2) for match in _RESOURCE.finditer(text, start)}
            text = text[:start]
        super().__init__(context, text, name)

    def _elements_type(self) -> tuple[Any, Type]:
        """As it is written, and as a shape and a dtype."""
        self.parse_punctuation(":", " before the type of the weights")
        start, written = self.pos, self.parse_type()
        if isinstance(written, VectorType | TensorType) and _is_operand(written):
            element = written.element_type
            return written, Type(written.get_shape(), I64 if isinstance(element, IndexType) else dtype_of(element))
        if not isinstance(written, TensorType) or not type_of(written).is_static:
            self.raise_error("weights need a tensor type without open dimensions", start)
        return written, type_of(written)

    def _from_hex(self, digits: str, skip: int, type: Type, start: int) -> Array:
        try:
            data = bytes.fromhex(digits[2 * skip :])
        except ValueError:
            self.raise_error("the weights are not valid hexadecimal", start)
        if len(data) != type.nbytes:
            self.raise_error(f"{len(data)} bytes of weights do not fill {type}, which takes {type.nbytes}", start)
        array = np.frombuffer(data, np.uint8) != 0 if type.dtype == BOOL else np.frombuffer(data, type.dtype)
        return array.reshape(static(type.shape))

    def _parse_builtin_dense_attr(self) -> Any:
        written, array = self._dense_array()
        if _is_operand(written):
            return DenseIntOrFPElementsAttr.from_list(written, array.ravel().tolist())
        return WeightsAttr.of(array)

    def _dense_array(self) -> tuple[Any, Array]:
        start = self.pos
        self.parse_punctuation("<")
        token = self._parse_optional_token(MLIRTokenKind.STRING_LIT)
        is_list = token is None and self._current_token.kind != MLIRTokenKind.GREATER
        texts, shape = parse_dense_elements(self) if is_list else ([], [0])
        self.parse_punctuation(">")
        written, type = self._elements_type()
        if token is not None:
            return written, self._from_hex(StringLiteral.from_span(token.span).string_contents, 1, type, start)
        if shape and tuple(shape) != type.shape and (texts or type.size != 0):
            self.raise_error(f"weights of shape {shape} do not fill {type}", start)
        try:
            array = read_elements(texts, type.dtype)
        except (ValueError, OverflowError):
            self.raise_error(f"an element does not fit {type.dtype.name}", start)
        full = static(type.shape)
        return written, array.reshape(full) if shape else np.broadcast_to(array.reshape(()), full)

    def _parse_builtin_dense_resource_attr(self) -> Any:
        start = self.pos
        with self.in_angle_brackets():
            name = self.parse_identifier()
        _, type = self._elements_type()
        if name not in self.resources:
            cause = "were elided when this file was written" if name == "__elided__" else "are not in this file"
            self.raise_error(f"the weights '{name}' {cause}", start)
        if (name, type) not in self.weights:
            digits = self.whole_text[slice(*self.resources[name])]
            self.weights[name, type] = WeightsAttr.of(self._from_hex(digits, _RESOURCE_HEADER, type, start))
        return self.weights[name, type]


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
        header = ALIGNMENT.to_bytes(_RESOURCE_HEADER, "little").hex()
        for i, (name, weights) in enumerate(self.named.values()):
            self.output.write(f'{"," if i else ""}\n      {name}: "0x{header}')
            self.output.write(weights.array.tobytes().hex())
            self.output.write('"')
        self.output.write("\n    }\n  }\n#-}\n")


def _is_operand(type: Attribute) -> bool:
    """Whether elements of this type are no weights, but the vector or the sizes that an `arith.constant` gives."""
    return isinstance(type, VectorType) or (isinstance(type, TensorType) and isinstance(type.element_type, IndexType))
