"""The header of a GGUF file: its key-values, and where its tensors lie.

The `gguf` package maps the file, trusts its counts, and takes seconds over a vocabulary, so this reader is our own. It
checks each count against the bytes that are left before it allocates or loops.
"""

from __future__ import annotations

import struct
from typing import Any, NoReturn

import numpy as np

from nnopt.core.errors import Error
from nnopt.core.mistaken import mistaken_file
from nnopt.core.system.held import HeldFile
from nnopt.frontends.checkpoints.tensors import Tensor, require_apart

MAGIC = b"GGUF"
LARGEST_HEADER = 64 << 20
"""The largest vocabularies take a quarter of this. Without a limit, a wrong count would read the weights as text."""
MOST_ENTRIES = 1 << 17
"""A file may have this many key-values, and as many tensors."""
MOST_STRINGS = 1 << 22
"""All its lists together may have this many strings, each of which takes far more memory than it does in the file."""

_VERSIONS = 2, 3
_MOST_AXES = 4
_USUAL_ALIGNMENT = 32
_FIRST_READ = 1 << 20

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")

_TYPES = {
    0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 9: "Q8_1", 10: "Q2_K", 11: "Q3_K",
    12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS", 19: "IQ1_S",
    20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS", 24: "I8", 25: "I16", 26: "I32", 27: "I64", 28: "F64",
    29: "IQ1_M", 30: "BF16", 34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4", 40: "NVFP4", 41: "Q1_0", 42: "Q2_0",
    43: "F8_E4M3",
}  # fmt: skip


def read_header(file: HeldFile) -> tuple[dict[str, Any], list[Tensor]]:
    """The key-values and the tensors. An array of numbers is a NumPy array, and one of strings a list."""
    header = _Header(file)
    if header.take(len(MAGIC)) != MAGIC:
        raise Error(mistaken_file(file.read(512)) or "it does not start as a GGUF file does, and may be unfinished")
    if (version := header.number("I")) not in _VERSIONS:
        if int.from_bytes(version.to_bytes(4, "little"), "big") in _VERSIONS:
            raise Error("this GGUF file is big-endian, which is not supported")
        raise Error(f"version {version} of GGUF is not supported, but only 2 and 3")
    tensor_count, value_count = header.count("tensors", MOST_ENTRIES), header.count("key-values", MOST_ENTRIES)

    metadata: dict[str, Any] = {}
    for _ in range(value_count):
        if (key := header.string()) in metadata:
            raise Error(f"the header is wrong: it has the key {key!r} twice")
        header.place = f"the value of {key[:100]!r}"
        metadata[key] = header.value()

    header.place = "the list of tensors"
    entries = [header.tensor() for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", _USUAL_ALIGNMENT)
    if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
        raise Error("the header is wrong: general.alignment must be a power of two")
    start = header.position + -header.position % alignment
    tensors = []
    for name, shape, kind, offset in entries:
        if offset % alignment:
            raise Error(f"the header is wrong: the tensor {name!r} does not start at a multiple of {alignment}")
        tensors.append(Tensor.at(file, start + offset, name, _TYPES.get(kind, f"type {kind}"), shape))
    require_apart(tensors)
    return metadata, tensors


class _Header:
    """A position in the start of a file, of which more is read as it is needed."""

    def __init__(self, file: HeldFile) -> None:
        self._file, self._data = file, b""
        self._strings_left = MOST_STRINGS
        self.position = 0
        self.place = "its first bytes"
        """What is being read, for errors."""

    def _reach(self, end: int) -> None:
        """Makes sure that the file has been read up to here."""
        if end <= len(self._data):
            return
        if end > self._file.size:
            state = "the file is cut short, or its header is wrong"
            raise Error(f"{state}: it has {self._file.size:,} bytes, and ends in {self.place}")
        if end > LARGEST_HEADER:
            self._refuse(f"it would be longer than {LARGEST_HEADER >> 20} MB")
        self._data = self._file.read(min(max(2 * end, _FIRST_READ), LARGEST_HEADER))

    def _refuse(self, reason: str) -> NoReturn:
        raise Error(f"the header is wrong in {self.place}: {reason}")

    def take(self, size: int) -> bytes:
        self._reach(end := self.position + size)
        start, self.position = self.position, end
        return self._data[start:end]

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0]

    def count(self, things: str, most: int) -> int:
        if (count := self.number("Q")) > most:
            self._refuse(f"it claims {count:,} {things}")
        return count

    def string(self) -> str:
        return self.take(self.number("Q")).decode(errors="surrogateescape")

    def _strings(self) -> list[str]:
        """This is `string` in a loop, written out since a vocabulary has hundreds of thousands of them."""
        count = self.count("strings", self._strings_left)
        self._strings_left -= count
        strings, data, end = [], self._data, self.position
        for _ in range(count):
            start = end + _LENGTH.size
            if start > len(data):
                self._reach(start)
                data = self._data
            end = start + _LENGTH.unpack_from(data, end)[0]
            if end > len(data):
                self._reach(end)
                data = self._data
            strings.append(data[start:end].decode(errors="surrogateescape"))
        self.position = end
        return strings

    def value(self) -> Any:
        if (kind := self.number("I")) in _NUMBERS:
            return self.number(_NUMBERS[kind])
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            self._refuse(f"no value is of type {kind}")
        if (kind := self.number("I")) == _STRING:
            return self._strings()
        if kind not in _NUMBERS:
            self._refuse(f"an array cannot hold values of type {kind}")
        dtype = np.dtype(f"<{_NUMBERS[kind]}")
        return np.frombuffer(self.take(self.number("Q") * dtype.itemsize), dtype)

    def tensor(self) -> tuple[str, list[int], int, int]:
        """A name, a shape, the number of a type, and an offset. The file lists the innermost axis first."""
        name = self.string()
        if (rank := self.number("I")) > _MOST_AXES:
            self._refuse(f"the tensor {name[:100]!r} claims {rank:,} axes")
        shape = [self.number("Q") for _ in range(rank)]
        return name, shape[::-1], self.number("I"), self.number("Q")
