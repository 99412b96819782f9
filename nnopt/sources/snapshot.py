"""A source as it was when `compile` saw it, for the cache's key, for later versions and for pickles.

Neither xdsl nor onnx is imported for a file.
"""

from __future__ import annotations

import hashlib
import io
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from nnopt.core.errors import Error
from nnopt.core.system.background import in_background
from nnopt.core.system.forks import import_whole
from nnopt.core.system.held import LARGEST_COPIED, HeldFile
from nnopt.frontends.common.request import AS_DECLARED, Request
from nnopt.onnx.format.bundle import Bundle

if TYPE_CHECKING:
    from onnx import ModelProto
    from xdsl.dialects.builtin import ModuleOp

_HASHED_PARTS = 4
_HASHED_AT_ONCE = 1 << 18
LARGEST_HASHED_AGAIN = 64 << 20
"""The hash of a larger file is kept in the cache, since it would take most of the time of a warm start."""


class Snapshot(Protocol):
    source: Any
    """It is an opened source, which gives the same module whenever it is read."""
    name: str = "(in memory)"
    is_on_disk: bool = False

    def digest(self) -> str | None:
        """A hash of the model and its external data, or None if it has none and so cannot be cached."""

    def contents(self) -> tuple[bytes, dict[str, bytes]]:
        """What a pickle holds: the model as ONNX or as MLIR text, and its external data by location."""


def of_onnx(source: Bundle | ModelProto) -> Snapshot:
    if isinstance(source, Bundle):
        return OfFiles(source)
    try:
        return OfFiles(Bundle.of(source.SerializeToString()))
    except Exception:  # protobuf's implementations disagree on what to raise past 2 GB
        return _OfHugeProto(source)


class OfFiles(Snapshot):
    source: Bundle

    def __init__(self, bundle: Bundle) -> None:
        self.source, self.is_on_disk = bundle, bundle.main.is_on_disk
        if bundle.main.path is not None:
            self.name = bundle.main.path.name

    def digest(self) -> str:
        return " ".join(map(_digest_of, self.source.files))

    def contents(self) -> tuple[bytes, dict[str, bytes]]:
        return self.source.main.read(), {location: file.read() for location, file in self.source.external.items()}


def _digest_of(file: HeldFile) -> str:
    """A kept hash is found by the file's checksum, which is several times as quick to take, and by its stamp.

    Neither would do alone: times can miss a write, and anyone can make another file with the same checksum.
    """
    if file.size <= LARGEST_HASHED_AGAIN or file.checksum is None or file.path is None:
        return _hashed(file)
    cache = import_whole("nnopt.runtime.cache")
    key = f"hash.{hashlib.sha256(repr((file.checksum, file.stamp)).encode()).hexdigest()[:32]}"
    digest = cache.load_note(key)
    if not isinstance(digest, str):
        digest = _hashed(file)
        cache.save_note(key, f"(the hash of {file.path.name})", digest)
    return digest


def _hashed(file: HeldFile) -> str:
    """A large file is hashed in parts side by side."""
    if file.size <= LARGEST_COPIED:
        return _digest_of_part(file, 0, file.size)
    step = file.size // _HASHED_PARTS + 1
    parts = [in_background(partial(_digest_of_part, file, at, at + step)) for at in range(0, file.size, step)]
    return "".join(part() for part in parts)


def _digest_of_part(file: HeldFile, start: int, stop: int) -> str:
    digest = hashlib.sha256()
    with file.reading() as stream:
        stream.seek(start)
        for position in range(start, stop, _HASHED_AT_ONCE):
            digest.update(stream.read(min(_HASHED_AT_ONCE, stop - position)))
    return digest.hexdigest()


class _OfHugeProto(Snapshot):
    def __init__(self, proto: ModelProto) -> None:
        self.source = copy = type(proto)()
        copy.CopyFrom(proto)

    def digest(self) -> None:
        return None

    def contents(self) -> tuple[bytes, dict[str, bytes]]:
        raise Error("a ModelProto over 2 GB cannot be pickled; save it with external data and compile the file")


class _HashedText(io.StringIO):
    """A text stream that only hashes what is written, since a module's text is twice the size of its weights."""

    def __init__(self) -> None:
        super().__init__()
        self.digest = hashlib.sha256()

    def write(self, text: str, /) -> int:
        self.digest.update(text.encode())
        return len(text)


class OfModule(Snapshot):
    source: ModuleOp

    def __init__(self, module: ModuleOp) -> None:
        self.source = module.clone()

    def digest(self) -> str:
        from nnopt.dialects.text.modules import write_module

        text = _HashedText()
        write_module(self.source, text, locations=True)
        return text.digest.hexdigest()

    def contents(self) -> tuple[bytes, dict[str, bytes]]:
        from nnopt.dialects.text.modules import format_module

        return format_module(self.source, locations=True).encode(), {}


class OfProgram(Snapshot):
    """Keeps another library's program, which never changes and has a `digest` of its own. `read` imports it."""

    def __init__(self, program: Any, name: str, read: Callable[[Any, Request], ModuleOp]) -> None:
        self.source, self.name, self._read = program, name, read

    def digest(self) -> str:
        return self.source.digest

    def contents(self) -> tuple[bytes, dict[str, bytes]]:
        """The program as nn text, which needs no other library, and keeps the assumptions of the traced call."""
        return OfModule(self._read(self.source, AS_DECLARED)).contents()
