"""Protobuf's wire format, and the ways through ONNX's messages that lead to a tensor. It does not import onnx."""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from nnopt.core.dtypes import DType
from nnopt.core.limits import MAX_NESTING, LimitError

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5

TO_INITIALIZERS = {("model", 7): "graph", ("graph", 5): "tensor"}
"""For a kind of message and the number of one of its fields, the kind of message that the field holds."""
TO_TENSORS = {
    **TO_INITIALIZERS,
    **{("model", 25): "function", ("function", 7): "node", ("function", 11): "attribute"},
    **{("graph", 1): "node", ("graph", 15): "sparse", ("node", 5): "attribute"},
    **{("attribute", 5): "tensor", ("attribute", 6): "graph", ("attribute", 22): "sparse"},
    **{("attribute", 10): "tensor", ("attribute", 11): "graph", ("attribute", 23): "sparse"},
    **{("sparse", 1): "tensor", ("sparse", 2): "tensor"},
}
RAW_DATA, EXTERNAL_DATA = 9, 13
"""Fields of a tensor."""
LISTS = {("attribute", number) for number in (7, 8, 9)}
"""The fields of an attribute that hold lists of numbers or strings.

A walk stops at them: such an attribute holds no tensor, and may have a field for each of a million elements.
"""


class Malformed(Exception):
    """The bytes are no protobuf message."""


class Field(NamedTuple):
    tag: int
    size: int
    """The length of the field's payload, in bytes."""

    @property
    def number(self) -> int:
        return self.tag >> 3

    @property
    def is_delimited(self) -> bool:
        return self.tag & 7 == _DELIMITED

    def encoded(self, payload: bytes) -> bytes:
        return _varint_bytes(self.tag) + (_varint_bytes(len(payload)) if self.is_delimited else b"") + payload


def fields(stream: BinaryIO, end: int, depth: int = 0) -> Iterator[Field]:
    """The fields of the message that runs from here to `end`. While each is looked at, the stream is at its payload.

    Raises EOFError if the outermost message is cut short.
    """
    if depth > 3 * MAX_NESTING + 6:  # a graph, a node and an attribute for each level
        raise LimitError(f"subgraphs nest deeper than the limit of {MAX_NESTING}")
    while stream.tell() < end:
        tag = _read_varint(stream)
        start, wire = stream.tell(), tag & 7
        if tag < 8 or wire not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise Malformed
        if wire == _VARINT:
            _read_varint(stream)
            size = stream.tell() - start
            stream.seek(start)
        elif wire == _DELIMITED:
            size, start = _read_varint(stream), stream.tell()
        else:
            size = 8 if wire == _FIXED64 else 4
        if start + size > end:
            raise Malformed if depth else EOFError
        yield Field(tag, size)
        stream.seek(start + size)


def integer_in(payload: bytes) -> int:
    """The int64 that a field holds."""
    value = _read_varint(io.BytesIO(payload))
    return value - (value >> 63 << 64)


def _read_varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            raise EOFError
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise Malformed


def _varint_bytes(value: int) -> bytes:
    digits = bytearray()
    while value > 127:
        digits.append(value & 127 | 128)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def stored_bits(dtype: DType) -> int:
    """How many bits an element takes in a file, where those of less than a byte are packed."""
    packed = re.match(r"(?:u?int|float)([246])(?:_|$)", dtype.name)
    return int(packed[1]) if packed else 8 * dtype.itemsize
