"""The file of one cache entry.

    checksum of all the rest | length of the header | header, in JSON | object code | weights, each aligned

An entry without code records only a signature: that of a model which cannot be compiled before it is called.
"""

import json
import mmap
import os
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from xxhash import xxh3_128

from nnopt.core.dtypes import U8
from nnopt.core.program import ALIGNMENT
from nnopt.core.shapes.dims import round_up
from nnopt.core.shapes.signature import Signature
from nnopt.runtime.cache import serialize
from nnopt.runtime.image import Image
from nnopt.runtime.weights import WeightStore

_CHECKSUM_BYTES = 16
_LENGTH = struct.Struct("<Q")
_HEADER_START = _CHECKSUM_BYTES + _LENGTH.size


class Damaged(Exception):
    """The file is not what was written."""


def write_cache_file(stream: IO[bytes], key: str, name: str, content: Image | Signature) -> None:
    stream.write(bytes(_CHECKSUM_BYTES))
    checksum = xxh3_128()
    for part in _parts(key, name, content):
        for piece in part, bytes(-(stream.tell() + len(part)) % ALIGNMENT):
            checksum.update(piece)
            stream.write(piece)
    stream.seek(0)
    stream.write(checksum.digest())


def _parts(key: str, name: str, content: Image | Signature) -> Iterator[bytes | memoryview]:
    signature = content.program.signature if isinstance(content, Image) else content
    header: dict[str, object] = {"key": key, "name": name, "signature": serialize.write_signature(signature)}
    blobs: list[bytes | memoryview] = []
    if isinstance(content, Image):
        distinct = {id(weight): weight for weight in content.weights}
        places = {identity: place for place, identity in enumerate(distinct)}
        blobs = [content.code, *(weight.data for weight in distinct.values())]
        header["program"] = serialize.write_program(content.program)
        header["weights"] = [places[id(weight)] for weight in content.weights]
    text = json.dumps({**header, "sizes": [len(blob) for blob in blobs]}).encode()
    yield _LENGTH.pack(len(text)) + text
    yield from blobs


class CacheFile:
    """A mapped entry. Its header can be read cheaply, but counts only once `load` has checked the whole file."""

    def __init__(self, stream: IO[bytes]) -> None:
        if os.fstat(stream.fileno()).st_size < _HEADER_START:
            raise Damaged
        self._data = np.frombuffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), U8)
        self._header_end = _HEADER_START + _LENGTH.unpack_from(self._data.data, _CHECKSUM_BYTES)[0]
        try:
            self._header: dict[str, Any] = json.loads(self._data[_HEADER_START : self._header_end].tobytes())
            self.key, self.name = str(self._header["key"]), str(self._header["name"])
            self.signature = serialize.read_signature(self._header["signature"])
        except Exception as error:  # damage can take any form
            raise Damaged from error

    def load(self, store: WeightStore) -> Image | Signature:
        """The weights stay in the file's pages, which all processes share."""
        data = self._data
        if xxh3_128(data[_CHECKSUM_BYTES:].data).digest() != data[:_CHECKSUM_BYTES].tobytes():
            raise Damaged
        if "program" not in self._header:
            return self.signature
        blobs, end = [], self._header_end
        for size in self._header["sizes"]:
            start = round_up(end, ALIGNMENT)
            blobs.append(data[start : (end := start + size)])
        weights = [store.share(blob) for blob in blobs[1:]]
        program = serialize.read_program(self._header["program"], self.signature)
        return Image(program, blobs[0].tobytes(), tuple(weights[place] for place in self._header["weights"]))
