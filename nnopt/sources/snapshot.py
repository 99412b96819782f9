"""A source as it was when `compile` saw it, for the cache's key, for later versions and for pickles.

A model must never mix two states of a file. A small file is copied. A large one is held open instead, which outlasts
its being deleted or replaced, and is watched for changes in place. Neither xdsl nor onnx is imported for a file.
"""

from __future__ import annotations

import hashlib
import io
import mmap
import os
import stat
import weakref
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, TypeAlias

from nnopt.core.errors import Error
from nnopt.onnx.format.external import external_path, is_plainly_inside, locations_in
from nnopt.runtime.background import in_background
from nnopt.sources.formats import Source, kind_of

if TYPE_CHECKING:
    from onnx import ModelProto
    from xdsl.dialects.builtin import ModuleOp

Buffer: TypeAlias = bytes | mmap.mmap

LARGEST_COPIED = 8 << 20
_HASHED_PARTS = 4


class Snapshot(Protocol):
    name: str

    def source(self) -> Source:
        """Something that `read_module` takes."""

    def digest(self) -> str | None:
        """Of the content and any external data; None if there is no telling."""

    def contents(self) -> tuple[bytes, dict[str, bytes]]:
        """ONNX or MLIR text, and external data by location."""

    def is_intact(self) -> bool:
        """False once the files are no longer those that were seen."""
        return True


def take_snapshot(source: Any) -> Snapshot:
    match kind_of(source):
        case "path":
            return FileSnapshot(Path(os.fsdecode(source)))
        case "bytes":
            return BytesSnapshot(bytes(source))
        case "module":
            return ModuleSnapshot(source.clone())
    try:
        return BytesSnapshot(source.SerializeToString())
    except Exception:  # protobuf's implementations disagree on what to raise past 2 GB
        return HugeProtoSnapshot(source)


def _digest(data: Buffer) -> str:
    """A large file is hashed in parts side by side, as this is much of a warm start."""

    def of(part: memoryview) -> str:
        return hashlib.sha256(part).hexdigest()

    whole, step = memoryview(data), len(data) // _HASHED_PARTS + 1
    if len(data) <= LARGEST_COPIED:
        return of(whole)
    parts = [in_background(partial(of, whole[start : start + step])) for start in range(0, len(data), step)]
    return "".join(part() for part in parts)


class BytesSnapshot(Snapshot):
    def __init__(self, data: bytes) -> None:
        self.name, self._data = "(in memory)", data

    def source(self) -> Source:
        return self._data

    def digest(self) -> str:
        return _digest(self._data)

    def contents(self) -> tuple[bytes, dict[str, bytes]]:
        return self._data, {}


class HugeProtoSnapshot(Snapshot):
    def __init__(self, proto: ModelProto) -> None:
        self.name, self._proto = "(in memory)", type(proto)()
        self._proto.CopyFrom(proto)

    def source(self) -> Source:
        return self._proto

    def digest(self) -> None:
        return None

    def contents(self) -> tuple[bytes, dict[str, bytes]]:
        raise Error("a ModelProto over 2 GB cannot be pickled; save it with external data and compile the file")


class _HashedText(io.StringIO):
    """Keeps none of the text, which is twice the size of the weights."""

    def __init__(self) -> None:
        super().__init__()
        self.digest = hashlib.sha256()

    def write(self, text: str, /) -> int:
        self.digest.update(text.encode())
        return len(text)


class ModuleSnapshot(Snapshot):
    def __init__(self, module: ModuleOp) -> None:
        self.name, self._module = "(in memory)", module

    def source(self) -> Source:
        return self._module

    def digest(self) -> str:
        from nnopt.dialects.text.modules import write_module

        text = _HashedText()
        write_module(self._module, text, locations=True)
        return text.digest.hexdigest()

    def contents(self) -> tuple[bytes, dict[str, bytes]]:
        from nnopt.dialects.text.modules import format_module

        return format_module(self._module, locations=True).encode(), {}


class _HeldFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._copy: bytes | None = None
        try:
            with path.open("rb") as stream:
                self._seen = os.fstat(stream.fileno())
                if self._seen.st_size <= LARGEST_COPIED:  # as pipes are too
                    self._copy = stream.read()
                else:
                    self._descriptor = os.dup(stream.fileno())
                    weakref.finalize(self, os.close, self._descriptor)
        except (OSError, ValueError) as error:
            raise Error(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
        self._absolute = path.absolute()

    def _matches(self, now: os.stat_result) -> bool:
        seen = self._seen
        return os.path.samestat(now, seen) and (now.st_size, now.st_mtime_ns) == (seen.st_size, seen.st_mtime_ns)

    def current_path(self) -> Path | None:
        """A path that still leads to what was seen: as it was given, unless the working directory has changed."""
        try:
            if not stat.S_ISREG(self._seen.st_mode) or not self._matches(self._absolute.stat()):
                return None
            if self._copy is not None and self._absolute.read_bytes() != self._copy:  # clocks are coarse
                return None
            return self.path if self.path.absolute() == self._absolute else self._absolute
        except OSError:
            return None

    def stream(self) -> BinaryIO:
        return io.BytesIO(self._copy) if self._copy is not None else open(self._descriptor, "rb", closefd=False)

    def data(self) -> Buffer:
        if self._copy is not None:
            return self._copy
        if not self._matches(os.fstat(self._descriptor)):
            raise Error(f"{self.path} was overwritten after the model was compiled from it; compile it again")
        return mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)


class FileSnapshot(Snapshot):
    def __init__(self, path: Path) -> None:
        self.name, self._file = path.name, _HeldFile(path)
        locations = sorted(location for location in locations_in(self._file.stream()) if external_path(path, location))
        paths = {location: path.parent / location for location in locations}
        self._external = {location: _HeldFile(file) for location, file in paths.items() if os.path.isfile(file)}
        self._restored: Snapshot | None = None

    def is_intact(self) -> bool:
        return all(file.current_path() for file in (self._file, *self._external.values()))

    def source(self) -> Source:
        if self.is_intact() and (path := self._file.current_path()):
            return path
        self._restored = self._restored or restore_snapshot(*self.contents())
        return self._restored.source()

    def digest(self) -> str:
        files = (self._file, *self._external.values())
        return " ".join(_digest(file.data()) for file in files)

    def contents(self) -> tuple[bytes, dict[str, bytes]]:
        return self._file.data()[:], {location: file.data()[:] for location, file in self._external.items()}


def restore_snapshot(data: bytes, external: Mapping[str, bytes]) -> Snapshot:
    """The inverse of `contents`. External data goes to a temporary folder, from which the importer can map it."""
    if not external:
        return BytesSnapshot(data)
    import shutil
    import tempfile

    folder, owner = Path(tempfile.mkdtemp(prefix="nnopt-")), os.getpid()
    main = f"model-{folder.name}.onnx"

    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    try:
        for location, content in {main: data, **external}.items():
            if not is_plainly_inside(location):
                raise Error(f"the external data '{location}' lies outside the model's folder")
            (folder / location).parent.mkdir(parents=True, exist_ok=True)
            (folder / location).write_bytes(content)
        snapshot = FileSnapshot(folder / main)
    except BaseException:
        remove()
        raise
    weakref.finalize(snapshot, remove)
    return snapshot
