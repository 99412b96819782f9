"""A file as it was when it was opened.

A small file is copied. A large one is held open instead, which outlasts its being deleted or replaced, and each reading
ends with a check that it has not changed in place. It is never mapped: a mapping changes with its file, and kills the
process if the file shrinks.
"""

import io
import mmap
import os
import stat
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from nnopt.core.errors import Error, Transient
from nnopt.core.system.calls import open_shared, read_at

LARGEST_COPIED = 8 << 20
_PIECE = 4 << 20
"""A whole file is read in pieces this large, since a thread may have to wait for the GIL after each one."""


class Stamp(NamedTuple):
    """What the system tells of a file's changes."""

    size: int
    written: int
    """The time of the last write. A program can set it, as `cp -p` does."""
    changed: int
    """The time of the last change of any kind, a new name included. No program can set it."""

    @staticmethod
    def of(descriptor: int) -> "Stamp":
        status = os.fstat(descriptor)
        return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def shows_write_since(self, earlier: "Stamp") -> bool:
        return (self.size, self.written) != (earlier.size, earlier.written)


class HeldFile:
    def __init__(self, source: Path | bytes) -> None:
        self.path = source if isinstance(source, Path) else None
        self.is_on_disk = False
        """Whether it is a regular file, as bytes and a pipe are not."""
        self._copy = source if isinstance(source, bytes) else None
        self._checksum: bytes | None = None
        if self.path is not None:
            try:
                self._open(self.path)
            except (OSError, ValueError) as error:
                raise Error(f"cannot read {self.path}: {getattr(error, 'strerror', error)}") from None
        self.size = self._seen.size if self._copy is None else len(self._copy)

    def _open(self, path: Path) -> None:
        with open_shared(path) as stream:
            self._seen = Stamp.of(stream.fileno())
            self.is_on_disk = stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
            if self._seen.size > LARGEST_COPIED:
                self._descriptor = os.dup(stream.fileno())
                weakref.finalize(self, os.close, self._descriptor)
                return
            self._copy = stream.read()
            if self.is_on_disk and Stamp.of(stream.fileno()).shows_write_since(self._seen):
                raise self._overwritten()

    @property
    def stamp(self) -> Stamp | None:
        """The stamp of a large file when it last had its first content. A small file's copy has none."""
        return self._seen if self._copy is None else None

    def take_checksum(self) -> None:
        """Let the content decide from now on whether a large file has changed, since its times can mislead both ways.

        That costs one reading now, and another after each change of the stamp, so it is for a file that is held long.
        """
        if self._copy is None and self._checksum is None:
            with self.reading():
                self._checksum = self._present_checksum()

    @property
    def checksum(self) -> bytes | None:
        """The checksum of a large file, once it has been taken. It tells an accident, but not a forgery."""
        return self._checksum

    def _present_checksum(self) -> bytes:
        checksum = xxh3_128()
        for piece in _pieces(_Cursor(self._descriptor, self.size)):
            checksum.update(piece)
        return checksum.digest()

    def _require_same_content(self) -> Stamp:
        """The present stamp of a large file, which must still have its first content."""
        stamp = Stamp.of(self._descriptor)
        if self._checksum is None:
            if stamp.shows_write_since(self._seen):
                raise self._overwritten()
        elif stamp != self._seen:
            if stamp.size != self.size or self._present_checksum() != self._checksum:
                raise self._overwritten()
            self._seen = stamp
        return stamp

    def _overwritten(self) -> Transient:
        return Transient(f"{self.path} was overwritten after nnopt had opened it; read the model again")

    @contextmanager
    def reading(self) -> Iterator[BinaryIO]:
        """A stream from the start. If the file has changed, that is the error, whatever else it led to."""
        if self._copy is not None:
            yield io.BytesIO(self._copy)
            return
        try:
            before = self._require_same_content()
            try:
                yield io.BufferedReader(_Cursor(self._descriptor, self.size))
            finally:
                # Even a write of the same content may have left the file short for a moment.
                if self._require_same_content().shows_write_since(before):
                    raise self._overwritten()
        except OSError as error:
            raise Transient(f"cannot read {self.path}: {error.strerror}") from None

    def read(self, count: int = -1) -> bytes:
        """Reads its first `count` bytes, or all of them."""
        with self.reading() as stream:
            return stream.read(count)

    def pieces(self) -> Iterator[memoryview]:
        """All its bytes, in pieces. Each piece is valid only until the next one is asked for."""
        with self.reading() as stream:
            yield from _pieces(stream)

    def part(self, offset: int, length: int) -> NDArray[np.uint8]:
        if self._copy is not None:
            return np.frombuffer(self._copy, np.uint8)[offset : offset + length]
        self.read_into(data := np.empty(length, np.uint8), offset)
        return data

    def read_into(self, data: NDArray[np.uint8], offset: int) -> None:
        """Fills a dense array with the bytes from an offset on, which must lie inside the file."""
        with self.reading() as stream:
            stream.seek(offset)
            if stream.readinto(data.data) != data.size:  # type: ignore[attr-defined]
                raise self._overwritten()


def _pieces(stream: Any) -> Iterator[memoryview]:
    """The buffer is mapped, since freeing one from glibc would make it keep all smaller arrays' memory from then on."""
    buffer = memoryview(mmap.mmap(-1, _PIECE))
    while count := stream.readinto(buffer):
        yield buffer[:count]


class _Cursor(io.RawIOBase):
    """A position of its own in an open file, whose offset other threads and forked processes share."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor, self._size, self._position = descriptor, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = read_at(self._descriptor, buffer, self._position)
        self._position += count
        return count
