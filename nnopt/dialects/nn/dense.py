"""Reading weights exactly, with any of xDSL's parsers: `dense<...>`, and upstream's `dense_resource<...>`.

xDSL itself reads `dense<0xFF800000>` as 4.29e9, and keeps resources as hex text in one table for the whole process.
"""

import re
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, IndexType, TensorType, VectorType
from xdsl.ir import Attribute
from xdsl.parser import AttrParser
from xdsl.utils.mlir_lexer import MLIRTokenKind, StringLiteral

from nnopt.core.dtypes import BOOL, I64, Array
from nnopt.core.shapes.dims import static
from nnopt.core.shapes.types import Type
from nnopt.dialects.literals import parse_dense_elements, read_elements
from nnopt.dialects.nn.attributes import RESOURCE_HEADER, WeightsAttr, dtype_of, type_of

_RESOURCE = re.compile(r'([\w$.]+)"?\s*:\s*"0x([^"]*)"')
_LAST_MARK = re.compile(r"#-\}(?:\s+|//.*)*+")
"""Only comments, such as those of FileCheck, may follow the mark that ends the blobs."""


class Resources:
    """The blobs that follow the module in one text. Each is decoded when it is first named."""

    def __init__(self, text: str) -> None:
        start = text.rfind("\n{-#")
        end = -1 if start < 0 else text.find("#-}", start)
        if end < 0 or not _LAST_MARK.fullmatch(text, end):
            start = end = len(text)
        self.text, self.start = text, start
        self.spans = {match[1]: match.span(2) for match in _RESOURCE.finditer(text, start, end)}
        self.read: dict[tuple[str, Type], WeightsAttr] = {}

    @staticmethod
    def of(parser: AttrParser) -> "Resources":
        if "resources" not in vars(parser):
            vars(parser)["resources"] = Resources(parser.lexer.input.content)
        return vars(parser)["resources"]


def parse_weights(parser: AttrParser) -> WeightsAttr:
    start = parser.pos
    if parser.parse_optional_keyword("dense_resource"):
        return parse_resource(parser)
    attribute = parse_dense(parser) if parser.parse_optional_keyword("dense") else parser.parse_attribute()
    if (weights := as_weights(attribute)) is None:
        parser.raise_error("expected dense<...> or dense_resource<...> with a tensor type", start)
    return weights


def as_weights(attribute: Attribute) -> WeightsAttr | None:
    """The weights that an attribute holds, if any. Outside an `nn` op, xDSL's own parser gives them as its own kind."""
    if isinstance(attribute, DenseIntOrFPElementsAttr) and not _is_operand(attribute.type):
        return WeightsAttr.from_dense(attribute)
    return attribute if isinstance(attribute, WeightsAttr) else None


def parse_dense(parser: AttrParser) -> Any:
    """What follows the word `dense`."""
    written, array = _dense_array(parser)
    if _is_operand(written):
        return DenseIntOrFPElementsAttr.from_list(written, array.ravel().tolist())
    return WeightsAttr.of(array)


def parse_resource(parser: AttrParser) -> WeightsAttr:
    """What follows the word `dense_resource`."""
    start, resources = parser.pos, Resources.of(parser)
    with parser.in_angle_brackets():
        name = parser.parse_identifier()
    _, type = _elements_type(parser)
    if name not in resources.spans:
        cause = "were elided when this file was written" if name == "__elided__" else "are not in this file"
        parser.raise_error(f"the weights '{name}' {cause}", start)
    if (name, type) not in resources.read:
        digits = resources.text[slice(*resources.spans[name])]
        resources.read[name, type] = WeightsAttr.of(_from_hex(parser, digits, len(RESOURCE_HEADER) // 2, type, start))
    return resources.read[name, type]


def _elements_type(parser: AttrParser) -> tuple[Any, Type]:
    """Parses the type after the elements. It gives the type as it is written, and as a shape and a dtype."""
    parser.parse_punctuation(":", " before the type of the weights")
    start, written = parser.pos, parser.parse_type()
    if isinstance(written, VectorType | TensorType) and _is_operand(written):
        element = written.element_type
        return written, Type(written.get_shape(), I64 if isinstance(element, IndexType) else dtype_of(element))
    if not isinstance(written, TensorType) or not type_of(written).is_static:
        parser.raise_error("weights need a tensor type without open dimensions", start)
    return written, type_of(written)


def _from_hex(parser: AttrParser, digits: str, skip: int, type: Type, start: int) -> Array:
    try:
        data = bytes.fromhex(digits[2 * skip :])
    except ValueError:
        parser.raise_error("the weights are not valid hexadecimal", start)
    if len(data) != type.nbytes:
        parser.raise_error(f"{len(data)} bytes of weights do not fill {type}, which takes {type.nbytes}", start)
    array = np.frombuffer(data, np.uint8) != 0 if type.dtype == BOOL else np.frombuffer(data, type.dtype)
    return array.reshape(static(type.shape))


def _dense_array(parser: AttrParser) -> tuple[Any, Array]:
    start = parser.pos
    parser.parse_punctuation("<")
    token = parser._parse_optional_token(MLIRTokenKind.STRING_LIT)
    is_list = token is None and parser._current_token.kind != MLIRTokenKind.GREATER
    texts, shape = parse_dense_elements(parser) if is_list else ([], [0])
    parser.parse_punctuation(">")
    written, type = _elements_type(parser)
    if token is not None:
        return written, _from_hex(parser, StringLiteral.from_span(token.span).string_contents, 1, type, start)
    if shape and tuple(shape) != type.shape and (texts or type.size != 0):
        parser.raise_error(f"weights of shape {shape} do not fill {type}", start)
    try:
        array = read_elements(texts, type.dtype)
    except (ValueError, OverflowError):
        parser.raise_error(f"an element does not fit {type.dtype.name}", start)
    full = static(type.shape)
    return written, array.reshape(full) if shape else np.broadcast_to(array.reshape(()), full)


def _is_operand(type: Attribute) -> bool:
    """Whether elements of this type are no weights, but the vector or the sizes that an `arith.constant` gives."""
    return isinstance(type, VectorType) or (isinstance(type, TensorType) and isinstance(type.element_type, IndexType))
