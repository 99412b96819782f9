"""The file that holds compiled versions of one model. docs/shipping.md describes it, since built files are stored.

    magic | format | length of the header | checksum of those three and the header | header, in JSON | blobs

A *blob* is a piece of object code or a packed weight, and is named by its checksum, so equal ones are stored once. This
module does not need LLVM, so a file can be checked while that is still being loaded.
"""

import json
import struct
from collections.abc import Iterator, Mapping
from typing import IO, Any

from xxhash import xxh3_128, xxh3_128_digest, xxh3_128_hexdigest

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.program import ALIGNMENT, BUILT_MAGIC
from nnopt.core.shapes.dims import round_up

FORMAT = 2
"""Files are written in this format, and every earlier one can be read."""

_START = struct.Struct("<8sQQ")
HEADER_START = _START.size + 16

Blobs = Mapping[str, bytes | memoryview]


class Damaged(Error):
    """The file is not what was written."""


def write_container(stream: IO[bytes], content: Mapping[str, object], blobs: Blobs) -> None:
    """The `content` goes into the header."""
    checksum = xxh3_128()
    for piece in _body(blobs):
        checksum.update(piece)
    whole = {**content, "blobs": [[name, len(blob)] for name, blob in blobs.items()], "checksum": checksum.hexdigest()}
    header = json.dumps(whole, separators=(",", ":")).encode()
    header += b" " * (-(HEADER_START + len(header)) % ALIGNMENT)
    start = _START.pack(BUILT_MAGIC, FORMAT, len(header))
    stream.writelines([start, xxh3_128_digest(start + header), header, *_body(blobs)])


def _body(blobs: Blobs) -> Iterator[bytes | memoryview]:
    for blob in blobs.values():
        yield from (blob, bytes(-len(blob) % ALIGNMENT))


class Container:
    """A file's header and its blobs, which are views of `data`.

    The header and the file's length are checked at once, but the blobs must not be used before `check`.
    """

    def __init__(self, data: Array) -> None:
        self.data = data
        self.header, end = _read_header(data)
        self._body = data[end:]
        self.blobs: dict[str, Array] = {}
        for name, size in self.header["blobs"]:
            self.blobs[name], end = data[end : end + size], end + round_up(size, ALIGNMENT)
        if end != data.size:
            state = "truncated" if data.size < end else "damaged"
            raise Damaged(f"the file is {state}: it has {data.size:,} bytes, and was written with {end:,}")

    def check(self) -> None:
        """Compare the blobs with their checksum. Other threads can run meanwhile, since it releases the GIL."""
        if xxh3_128_hexdigest(self._body.data) != self.header["checksum"]:
            raise Damaged("the file is damaged: its code or its weights do not match their checksum")


def _read_header(data: Array) -> tuple[dict[str, Any], int]:
    """The header, and the offset at which it ends."""
    start = data[: _START.size].tobytes()
    _, format, length = _START.unpack(start.ljust(_START.size, b"\0"))
    if data.size < (end := HEADER_START + length):
        raise Damaged(f"the file is truncated or damaged: it has {data.size:,} bytes, and ends in its header")
    header = data[HEADER_START:end].tobytes()
    if xxh3_128_digest(start + header) != data[_START.size : HEADER_START].tobytes():
        raise Damaged("the file is damaged: its header does not match its checksum")
    if format > FORMAT:
        raise Damaged(f"the file was built in format {format}, which needs a newer nnopt")
    return json.loads(header), end
