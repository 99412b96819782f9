"""Which files an ONNX model names as its external data, and where they may lie."""

import io
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from nnopt.core.limits import LimitError
from nnopt.onnx.format import wire

_LOCATION = b"location"
_SEARCHED_WHOLE = 4096
"""A message of up to this many bytes is walked only if `_LOCATION` occurs in it, which spares most nodes."""
_STORE_MARK = ".huggingface-shared-blobs"


def locations_in(stream: BinaryIO) -> set[str]:
    """The locations of external data that a model's file names. A malformed file is left for the importer to report."""
    found: set[str] = set()
    end = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    with suppress(wire.Malformed, EOFError, LimitError):
        found.update(_locations(stream, "model", end, 0))
    return found


def _locations(stream: BinaryIO, kind: str, end: int, depth: int) -> Iterator[str]:
    for field in wire.fields(stream, end, depth):
        start, inner = stream.tell(), wire.TO_TENSORS.get((kind, field.number))
        if (kind, field.number) in wire.LISTS:
            return
        if not field.is_delimited:
            continue
        if (kind, field.number) == ("tensor", wire.EXTERNAL_DATA):
            entry = {each.number: stream.read(each.size) for each in wire.fields(stream, start + field.size, depth + 1)}
            if entry.get(1) == _LOCATION:
                yield os.fsdecode(entry.get(2, b""))
        elif inner and (field.size > _SEARCHED_WHOLE or _LOCATION in stream.read(field.size)):
            stream.seek(start)
            yield from _locations(stream, inner, start + field.size, depth + 1)


def external_path(model: Path, location: str) -> Path | None:
    """The real path of a model's data file, or None if that leaves the model's folder."""
    if os.path.isabs(location) or ".." in Path(location).parts or "\0" in location:
        return None
    link = model.parent / location
    path = Path(os.path.realpath(link))
    # A download cache may make both the model and its data links into one other folder.
    folders = (model.parent.resolve(), model.resolve().parent)
    return path if any(map(path.is_relative_to, folders)) or _is_download_of(folders[0], link, path) else None


def _is_download_of(folder: Path, link: Path, path: Path) -> bool:
    """Whether `folder` is in huggingface_hub's cache, and `link` leads to `path` as a file of the same repository does.

    In that cache, each file under `REPOSITORY/snapshots/` is a link to one in `REPOSITORY/blobs/`. That is either the
    data, or a link into a store that all repositories share, where a file is `blobs/ab/abcd...`, named by its hash.
    """
    if not os.path.islink(link):
        return False
    blobs = Path(os.path.realpath((link.parent / os.readlink(link)).parent))
    repository = blobs.parent
    if blobs.name != "blobs" or "--" not in repository.name or not folder.is_relative_to(repository / "snapshots"):
        return False
    store = repository.parent / "blobs"
    is_shared = path.parent == store / path.name[:2] and os.path.isfile(store / _STORE_MARK)
    return path.parent == blobs or is_shared
