"""Users' files: reading text, and writing so that neither a failure nor a slip damages what was there."""

import codecs
import io
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, TextIO

from nnopt.core.errors import Error
from nnopt.core.system.calls import move_over

DRAFT = ".draft"
"""The suffix of a file that is still being written."""


_UTF8 = codecs.lookup("utf-8-sig")  # now, since it is an import; see `forks`
_spared: ContextVar[tuple[Path, ...]] = ContextVar("spared", default=())


def decoded(data: bytes) -> str:
    """Decodes UTF-8, with or without a byte-order mark, and with any system's line ends."""
    return io.TextIOWrapper(io.BytesIO(data), _UTF8.name).read()


def is_same_file(a: Path, b: Path) -> bool:
    """Whether both lead to one file on the disk, under whatever names and links."""
    return os.path.isfile(a) and os.path.isfile(b) and a.samefile(b)


@contextmanager
def sparing(inputs: Iterable[Path]) -> Iterator[None]:
    """In the block, no output may take the place of one of these files."""
    token = _spared.set((*_spared.get(), *inputs))
    try:
        yield
    finally:
        _spared.reset(token)


def require_writable(path: Path) -> None:
    """Refuse the usual slips before the work that is to be saved, not after it."""
    if os.path.isdir(path):
        raise Error(f"cannot write {path}: it is a folder")
    if not os.path.isdir(path.parent):
        raise Error(f"cannot write {path}: the folder {path.parent} does not exist")
    for spared in _spared.get():
        if is_same_file(path, spared):
            raise Error(f"cannot write {path}: it would replace {spared}, which this command reads")


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path`, all at once, when the block ends without an error."""
    draft = path.with_name(f".nnopt-{os.urandom(6).hex()}{DRAFT}")
    try:
        with open(draft, "xb", opener=lambda file, flags: os.open(file, flags, mode)) as stream:
            yield stream
        move_over(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_output(path: Path) -> Iterator[BinaryIO]:
    """Replaces a file that a user named, which keeps its permissions and links, and is synced to the disk."""
    require_writable(path)
    try:
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            with path.open("wb") as stream:
                yield stream
            return
        final = Path(os.path.realpath(path))
        with replacing(final) as stream:
            if final.exists():
                shutil.copymode(final, stream.name)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def atomic_text(path: Path) -> Iterator[TextIO]:
    """Does what `atomic_output` does, for UTF-8 text."""
    with atomic_output(path) as stream:
        text = io.TextIOWrapper(stream, "utf-8", newline="\n", write_through=True)
        yield text
        text.detach()
