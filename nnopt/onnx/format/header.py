"""What an ONNX file declares of itself, its inputs and its outputs. It reads no weights, and does not import onnx."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Container
from typing import BinaryIO, NamedTuple

from nnopt.core.limits import MAX_NESTING
from nnopt.onnx.format import wire

ELEMENT_TYPES = """
    undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 complex64 complex128
    bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2
    float6e2m3 float6e3m2
""".split()  # noqa: SIM905
"""The names of the element types as the specification spells them, in the order of their codes."""


# The numbers of the fields that are read, as onnx.proto gives them.
_IR_VERSION, _PRODUCER_NAME, _DOMAIN, _MODEL_VERSION, _MODEL_DOC, _GRAPH, _METADATA = 1, 2, 4, 5, 6, 7, 14
_GRAPH_NAME, _INITIALIZER, _GRAPH_DOC, _INPUT, _OUTPUT, _SPARSE_INITIALIZER = 2, 5, 10, 11, 12, 15
_TENSOR_NAME, _SPARSE_VALUES = 8, 1
_TENSOR_TYPE, _SEQUENCE_TYPE, _MAP_TYPE, _SPARSE_TYPE, _OPTIONAL_TYPE = 1, 4, 5, 8, 9


class Dimension(NamedTuple):
    size: int | str | None
    denotation: str


class Declaration(NamedTuple):
    name: str
    type: str
    """The type as ONNX spells it, such as `seq(tensor(float))`."""
    shape: tuple[Dimension, ...] | None


class Header(NamedTuple):
    inputs: list[Declaration]
    outputs: list[Declaration]
    initializers: frozenset[str]
    ir_version: int
    model_version: int | None
    texts: dict[str, str]
    """The producer, the domain, the graph's name and both descriptions."""
    metadata: dict[str, str]


class _Message:
    """The payloads of a message's fields, by number."""

    def __init__(self, data: bytes = b"") -> None:
        self.fields: defaultdict[int, list[bytes]] = defaultdict(list)
        self.read(io.BytesIO(data), len(data))

    def read(self, stream: BinaryIO, end: int, wanted: Container[int] | None = None) -> _Message:
        for field in wire.fields(stream, end, 1):
            if wanted is None or field.number in wanted:
                self.fields[field.number].append(stream.read(field.size))
        return self

    def text(self, number: int) -> str:
        return b"".join(self.fields[number][-1:]).decode(errors="replace")

    def integer(self, number: int) -> int | None:
        return wire.integer_in(self.fields[number][-1]) if self.fields[number] else None

    def inner(self, number: int) -> _Message:
        return _Message(b"".join(self.fields[number]))  # a message that is repeated is merged

    def each(self, number: int) -> list[_Message]:
        return list(map(_Message, self.fields[number]))


def header_of(stream: BinaryIO, size: int) -> Header | None:
    """Read a model's header, or give None if it has no graph.

    Raises `wire.Malformed` or EOFError if the bytes are no protobuf message.
    """
    model, graph, initializers = _Message(), None, set[str]()
    for field in wire.fields(stream, size):
        if field.number != _GRAPH:
            if field.number <= _METADATA:  # later fields, such as the functions, may be large
                model.fields[field.number].append(stream.read(field.size))
            continue
        graph = graph or _Message()
        for part in wire.fields(stream, stream.tell() + field.size, 1):
            if part.number == _INITIALIZER:
                tensor = _Message().read(stream, stream.tell() + part.size, [_TENSOR_NAME])
                initializers.add(tensor.text(_TENSOR_NAME))
            elif part.number == _SPARSE_INITIALIZER:
                initializers.add(_Message(stream.read(part.size)).inner(_SPARSE_VALUES).text(_TENSOR_NAME))
            elif part.number in (_GRAPH_NAME, _GRAPH_DOC, _INPUT, _OUTPUT):
                graph.fields[part.number].append(stream.read(part.size))
    if graph is None:
        return None
    return Header(
        inputs=list(map(_declaration, graph.each(_INPUT))),
        outputs=list(map(_declaration, graph.each(_OUTPUT))),
        initializers=frozenset(initializers),
        ir_version=model.integer(_IR_VERSION) or 0,
        model_version=model.integer(_MODEL_VERSION),
        texts={
            "producer_name": model.text(_PRODUCER_NAME),
            "domain": model.text(_DOMAIN),
            "description": model.text(_MODEL_DOC),
            "graph_name": graph.text(_GRAPH_NAME),
            "graph_description": graph.text(_GRAPH_DOC),
        },
        metadata={entry.text(1): entry.text(2) for entry in model.each(_METADATA)},
    )


def _declaration(info: _Message) -> Declaration:
    return Declaration(info.text(1), *_type(info.inner(2), 0))


def _element(code: int | None) -> str:
    return ELEMENT_TYPES[code if code in range(len(ELEMENT_TYPES)) else 0]  # type: ignore[index]


def _type(type: _Message, depth: int) -> tuple[str, tuple[Dimension, ...] | None]:
    if depth > MAX_NESTING:
        raise wire.Malformed
    if type.fields[_SEQUENCE_TYPE]:
        element, _ = _type(type.inner(_SEQUENCE_TYPE).inner(1), depth + 1)
        return f"seq({element})", None
    if type.fields[_MAP_TYPE]:
        pair = type.inner(_MAP_TYPE)
        value, _ = _type(pair.inner(2), depth + 1)
        return f"map({_element(pair.integer(1))},{value})", None
    if type.fields[_OPTIONAL_TYPE]:
        element, shape = _type(type.inner(_OPTIONAL_TYPE).inner(1), depth + 1)
        return f"optional({element})", shape
    kind, number = ("sparse_tensor", _SPARSE_TYPE) if type.fields[_SPARSE_TYPE] else ("tensor", _TENSOR_TYPE)
    tensor = type.inner(number)
    shape = tuple(map(_dimension, tensor.inner(2).each(1))) if tensor.fields[2] else None
    return f"{kind}({_element(tensor.integer(1))})", shape


def _dimension(dim: _Message) -> Dimension:
    size = dim.integer(1)
    name, denotation = dim.text(2), dim.text(3)
    return Dimension(size if size is not None and size >= 0 else name or None, denotation)
