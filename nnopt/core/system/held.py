"""A file as it was when it was opened.

A small file is copied. A large one is held open instead, which outlasts its being deleted or replaced, and each reading
ends with a check that it has not changed in place. It is mapped only on request: a mapping changes with its file, and
kills the process if the file shrinks.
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

from nnopt.core.errors import Error, Transient
from nnopt.core.system.calls import open_shared, read_at

LARGEST_COPIED = 8 << 20


class Stamp(NamedTuple):
    """A file's size and the time of its last change, by which a write to it shows."""

    size: int
    written: int

    @staticmethod
    def of(status: os.stat_result) -> "Stamp":
        return Stamp(status.st_size, status.st_mtime_ns)


class HeldFile:
    def __init__(self, source: Path | bytes) -> None:
        self.path = source if isinstance(source, Path) else None
        self.is_on_disk = False
        """Whether it is a regular file, as bytes and a pipe are not."""
        self._copy = source if isinstance(source, bytes) else None
        if self.path is not None:
            try:
                self._open(self.path)
            except (OSError, ValueError) as error:
                raise Error(f"cannot read {self.path}: {getattr(error, 'strerror', error)}") from None
        self.size = self._seen.st_size if self._copy is None else len(self._copy)

    def _open(self, path: Path) -> None:
        with open_shared(path) as stream:
            self._seen = os.fstat(stream.fileno())
            self.is_on_disk = stat.S_ISREG(self._seen.st_mode)
            if self._seen.st_size > LARGEST_COPIED:
                self._descriptor = os.dup(stream.fileno())
                weakref.finalize(self, os.close, self._descriptor)
                return
            self._copy = stream.read()
            if self.is_on_disk:
                self._require_unchanged(stream.fileno())

    def _require_unchanged(self, descriptor: int) -> None:
        if Stamp.of(os.fstat(descriptor)) != Stamp.of(self._seen):
            raise Transient(f"{self.path} was overwritten after nnopt had opened it; read the model again")

    @contextmanager
    def reading(self) -> Iterator[BinaryIO]:
        """A stream from the start. If the file has changed, that is the error, whatever else it led to."""
        if self._copy is not None:
            yield io.BytesIO(self._copy)
            return
        try:
            yield io.BufferedReader(_Cursor(self._descriptor, self.size))
        except OSError as error:
            raise Transient(f"cannot read {self.path}: {error.strerror}") from None
        finally:
            self._require_unchanged(self._descriptor)

    def read(self, count: int = -1) -> bytes:
        """Its first `count` bytes, or all."""
        with self.reading() as stream:
            return stream.read(count)

    def part(self, offset: int, length: int) -> NDArray[np.uint8]:
        if self._copy is not None:
            return np.frombuffer(self._copy, np.uint8)[offset : offset + length]
        data = np.empty(length, np.uint8)
        with self.reading() as stream:
            stream.seek(offset)
            stream.readinto(data.data)  # type: ignore[attr-defined]
        return data

    def stamp(self) -> Stamp | None:
        """The stamp of a large file as it is now. A small file's copy cannot change, and has none."""
        return Stamp.of(os.fstat(self._descriptor)) if self._copy is None else None

    def mapped(self) -> NDArray[np.uint8] | None:
        """A large file's own pages, which all processes share. The caller must watch its `stamp`."""
        if self._copy is not None:
            return None
        with self.reading():
            return np.frombuffer(mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ), np.uint8)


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
