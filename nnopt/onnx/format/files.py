"""Reading a model file, with its large tensors going straight from the file into arrays.

Protobuf would hold the weights three times over: as the file's bytes, inside the message, and as the bytes that it
hands out. So the few kinds of message that lead to a tensor are walked here, and protobuf parses what is left.
"""

from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.mistaken import mistaken_file
from nnopt.onnx.format import wire
from nnopt.onnx.format.bundle import Bundle
from nnopt.onnx.format.text import parse_text

DETACHED = "nnopt.detached"
"""The key of an `external_data` entry whose value is a position in `ModelFile.detached`."""

_LARGE = 4096


@dataclass
class ModelFile:
    proto: ModelProto
    bundle: Bundle
    detached: list[Array] = field(default_factory=list)
    """The bytes of the large tensors."""
    is_text: bool = False


def read_model(source: Bundle | ModelProto, *, whole_nodes: bool = False) -> ModelFile:
    """Parse a model. With `whole_nodes`, the tensors in nodes' attributes stay in the message, however large."""
    if isinstance(source, ModelProto):
        file = ModelFile(source, Bundle.of(b""))
    else:
        file = _parse(source, wire.TO_INITIALIZERS if whole_nodes else wire.TO_TENSORS)
    if not file.proto.HasField("graph"):
        raise Error("the model has no graph")
    return file


def _parse(bundle: Bundle, routes: dict[tuple[str, int], str]) -> ModelFile:
    if not (head := bundle.main.read(_LARGE)):
        raise Error("the file is empty")
    with bundle.main.reading() as stream:
        splitter = _Splitter(stream, routes)
        try:
            proto = ModelProto.FromString(splitter.message("model", bundle.main.size, 0))
            if proto.HasField("graph"):
                return ModelFile(proto, bundle, splitter.detached)
            cause = "it has no graph"
        except EOFError:
            cause = "it ends too early, so it may be truncated"
        except (DecodeError, wire.Malformed):
            cause = "it does not parse"
    if (mistake := mistaken_file(head)) is None and (form := bundle.text_form):
        return ModelFile(parse_text(bundle.main.read(), form), bundle, is_text=True)
    raise Error(mistake or f"not an ONNX model: {cause}")


class _Splitter:
    def __init__(self, stream: BinaryIO, routes: dict[tuple[str, int], str]) -> None:
        self.stream, self.routes = stream, routes
        self.detached: list[Array] = []

    def message(self, kind: str, end: int, depth: int) -> bytes:
        """The message that runs from here to `end`, without the data of its large tensors."""
        kept = bytearray()
        for each in wire.fields(self.stream, end, depth):
            inner = self.routes.get((kind, each.number)) if each.size >= _LARGE else None
            if each.size >= _LARGE and (kind, each.number) == ("tensor", wire.RAW_DATA):
                kept += self._detach(each.size)
            elif inner:
                kept += each.encoded(self.message(inner, self.stream.tell() + each.size, depth + 1))
            else:
                kept += each.encoded(self.stream.read(each.size))
                if (kind, each.number) in wire.LISTS:
                    return bytes(kept) + self.stream.read(end - self.stream.tell())
        return bytes(kept)

    def _detach(self, size: int) -> bytes:
        data = np.empty(size, np.uint8)
        if self.stream.readinto(data.data) != size:  # type: ignore[attr-defined]
            raise EOFError
        note = TensorProto()
        note.external_data.add(key=DETACHED, value=str(len(self.detached)))
        self.detached.append(data)
        return note.SerializeToString()
