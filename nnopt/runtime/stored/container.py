"""A file of compiled versions of one model. docs/formats.md describes it, and built files make it a stored format.

    magic | format | length of the header | checksum of those three and the header | header, in JSON | blobs

A *blob* is a piece of object code or a packed weight, and is named by its checksum, so equal ones are stored once.
"""

import json
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.program import ALIGNMENT, BUILT_MAGIC
from nnopt.core.shapes.dims import round_up
from nnopt.core.shapes.signature import Signature
from nnopt.core.target import Target
from nnopt.runtime.image import Image
from nnopt.runtime.stored import serialize
from nnopt.runtime.weights import WeightStore

FORMAT = 1

_START = struct.Struct("<8sQQ")
_HEADER_START = _START.size + 16

Version = Image | Signature
"""A model that cannot be compiled before it is called has only a signature."""


class Damaged(Error):
    """The file is not what was written."""


def write_container(
    stream: IO[bytes],
    versions: Sequence[Version],
    notes: Mapping[str, object],
    is_elsewhere: Callable[[str], bool] = lambda name: False,
) -> None:
    """The `notes` go into the header. A blob that `is_elsewhere` is left out."""
    blobs: dict[str, bytes | memoryview] = {}

    def name_of(blob: bytes | memoryview) -> str:
        blobs[name := xxh3_128_hexdigest(blob)] = blob
        return name

    def describe(version: Version) -> dict[str, object]:
        if isinstance(version, Signature):
            return {"signature": serialize.write_signature(version)}
        return {
            **describe(version.program.signature),
            "program": serialize.write_program(version.program),
            "code": name_of(version.code),
            "weights": [name_of(weight.data) for weight in version.weights],
        }

    described = list(map(describe, versions))
    held = {name: blob for name, blob in blobs.items() if not is_elsewhere(name)}
    sizes = [[name, len(blob)] for name, blob in held.items()]
    header = json.dumps({"notes": notes, "versions": described, "blobs": sizes}, separators=(",", ":")).encode()
    start = _START.pack(BUILT_MAGIC, FORMAT, len(header))
    end = stream.write(start + xxh3_128_digest(start + header) + header)
    for blob in held.values():
        end += stream.write(bytes(-end % ALIGNMENT)) + stream.write(blob)


class Container:
    """Its header is checked at once, and each blob when it is used. Weights stay where they lie in `data`."""

    def __init__(self, data: Array) -> None:
        header, end = _read_header(data)
        self.notes: dict[str, Any] = header["notes"]
        self._versions: list[dict[str, Any]] = header["versions"]
        self._blobs: dict[str, tuple[Array, Array]] = {}
        """Each with the padding before it."""
        for name, size in header["blobs"]:
            start = round_up(end, ALIGNMENT)
            self._blobs[name], end = (data[end:start], data[start : start + size]), start + size
        if end != data.size:
            state = "truncated" if data.size < end else "damaged"
            raise Damaged(f"the file is {state}: it has {data.size:,} bytes, and was written with {end:,}")

    @property
    def targets(self) -> list[Target]:
        """Of each version that has code."""
        return [Target(**version["program"]["target"]) for version in self._versions if "program" in version]

    def signature(self, number: int = 0) -> Signature:
        return serialize.read_signature(self._versions[number]["signature"])

    def blob(self, name: str) -> Array | None:
        """None if it is not in this file."""
        if name not in self._blobs:
            return None
        padding, blob = self._blobs[name]
        if xxh3_128_hexdigest(blob.data) != name or padding.any():
            raise Damaged("the file is damaged: its code or its weights do not match their checksum")
        return blob

    def blobs_of(self, number: int, elsewhere: Callable[[str], Array | None] = lambda name: None) -> dict[str, Array]:
        version, found = self._versions[number], {}
        for name in dict.fromkeys([version["code"], *version["weights"]]):
            if (blob := (self.blob if name in self._blobs else elsewhere)(name)) is None:
                raise Damaged("the file lacks some of its weights")
            found[name] = blob
        return found

    def version(
        self, number: int, store: WeightStore, elsewhere: Callable[[str], Array | None] = lambda name: None
    ) -> Version:
        version, signature = self._versions[number], self.signature(number)
        if "program" not in version:
            return signature
        blobs = self.blobs_of(number, elsewhere)
        shared = {name: store.share(blobs[name]) for name in dict.fromkeys(version["weights"])}
        program = serialize.read_program(version["program"], signature)
        return Image(program, blobs[version["code"]].tobytes(), tuple(shared[name] for name in version["weights"]))


def _read_header(data: Array) -> tuple[dict[str, Any], int]:
    """It gives where the header ends, too."""
    start = data[: _START.size].tobytes()
    _, format, length = _START.unpack(start.ljust(_START.size, b"\0"))
    if data.size < (end := _HEADER_START + length):
        raise Damaged(f"the file is truncated or damaged: it has {data.size:,} bytes, and ends in its header")
    header = data[_HEADER_START:end].tobytes()
    if xxh3_128_digest(start + header) != data[_START.size : _HEADER_START].tobytes():
        raise Damaged("the file is damaged: its header does not match its checksum")
    if format > FORMAT:
        raise Damaged(f"the file was built in format {format}, which needs a newer nnopt")
    return json.loads(header), end
