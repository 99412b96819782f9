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
"""By their codes, as the specification spells them."""


class Dimension(NamedTuple):
    size: int | str | None
    denotation: str


class Declaration(NamedTuple):
    name: str
    type: str
    """Such as `seq(tensor(float))`."""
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
    """None if there is no graph. It raises `wire.Malformed` or EOFError for what is no protobuf message."""
    model, graph, initializers = _Message(), None, set[str]()
    for field in wire.fields(stream, size):
        if field.number != 7:
            model.fields[field.number].append(stream.read(field.size) if field.number < 15 else b"")
            continue
        graph = graph or _Message()
        for part in wire.fields(stream, stream.tell() + field.size, 1):
            if part.number == 5:
                initializers.add(_Message().read(stream, stream.tell() + part.size, [8]).text(8))
            elif part.number == 15:
                initializers.add(_Message(stream.read(part.size)).inner(1).text(8))
            elif part.number in (2, 10, 11, 12):
                graph.fields[part.number].append(stream.read(part.size))
    if graph is None:
        return None
    texts = {"producer_name": model.text(2), "domain": model.text(4), "description": model.text(6)}
    texts |= {"graph_name": graph.text(2), "graph_description": graph.text(10)}
    inputs, outputs = ([Declaration(x.text(1), *_type(x.inner(2), 0)) for x in graph.each(n)] for n in (11, 12))
    metadata = {entry.text(1): entry.text(2) for entry in model.each(14)}
    return Header(inputs, outputs, frozenset(initializers), model.integer(1) or 0, model.integer(5), texts, metadata)


def _element(code: int | None) -> str:
    return ELEMENT_TYPES[code if code in range(len(ELEMENT_TYPES)) else 0]  # type: ignore[index]


def _type(type: _Message, depth: int) -> tuple[str, tuple[Dimension, ...] | None]:
    if depth > MAX_NESTING:
        raise wire.Malformed
    if type.fields[4]:
        return f"seq({_type(type.inner(4).inner(1), depth + 1)[0]})", None
    if type.fields[5]:
        return f"map({_element(type.inner(5).integer(1))},{_type(type.inner(5).inner(2), depth + 1)[0]})", None
    if type.fields[9]:
        inner, shape = _type(type.inner(9).inner(1), depth + 1)
        return f"optional({inner})", shape
    kind, tensor = ("sparse_tensor", type.inner(8)) if type.fields[8] else ("tensor", type.inner(1))
    shape = tuple(map(_dimension, tensor.inner(2).each(1))) if tensor.fields[2] else None
    return f"{kind}({_element(tensor.integer(1))})", shape


def _dimension(dim: _Message) -> Dimension:
    size = dim.integer(1)
    return Dimension(dim.text(2) or None if size is None or size < 0 else size, dim.text(3))
