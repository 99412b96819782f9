"""Writing a file so that a failure never damages the one that was there."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from nnopt.core.errors import Error

DRAFT = ".draft"
"""The suffix of a file that is still being written."""


def require_writable(path: Path) -> None:
    """Refuse the usual slips before the work that is to be saved, not after it."""
    if path.is_dir():
        raise Error(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise Error(f"cannot write {path}: the folder {path.parent} does not exist")


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path`, all at once, when the block ends without an error."""
    draft = path.with_name(f".nnopt-{os.urandom(6).hex()}{DRAFT}")
    try:
        with open(draft, "xb", opener=lambda file, flags: os.open(file, flags, mode)) as stream:
            yield stream
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_output(path: Path) -> Iterator[BinaryIO]:
    """The same for a file that a user named, which keeps its permissions and its links, and is safe on the disk."""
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
    """The same for UTF-8 text."""
    with atomic_output(path) as stream:
        text = io.TextIOWrapper(stream, "utf-8", write_through=True)
        yield text
        text.detach()
