"""The copy of a built file that a model runs from.

The file itself is the user's, who may copy another over it at any time. A mapping of it would then mix two models, or
kill the process. So a large file is copied once, into a folder where only nnopt writes, and all processes map that
copy. Where that cannot be done, and for a small file, the copy is in the memory of the process.
"""

import errno
import logging
import os
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from nnopt.core.system.calls import remove, taking_turns, user_number
from nnopt.core.system.held import HeldFile
from nnopt.core.system.machine import require_memory
from nnopt.runtime.memory import allocate
from nnopt.runtime.stored.container import HEADER_START, Container, Damaged
from nnopt.runtime.stored.folder import (
    SUFFIX,
    evict,
    folder,
    limit,
    made_private,
    mapped,
    note_use,
    require_room,
    writing,
)

_log = logging.getLogger("nnopt.cache")


def checked_copy(file: HeldFile, *, may_write: bool) -> Container:
    """The content of a built file, compared with its checksums. Nothing that happens to the file can change it."""
    if may_write and file.stamp is not None:
        for copy in _in_cache, _in_temporary_folder:
            try:
                return copy(file)
            except OSError as error:
                _log.info("could not share a copy of %s: %s", file.path, error)
    return _in_memory(file)


def _in_cache(file: HeldFile) -> Container:
    """The copy is kept for later processes, and is evicted as any entry is."""
    if file.size > limit():
        raise OSError(errno.EFBIG, "it is larger than the cache's limit")
    path = made_private(folder()) / _name_for(file)
    container, is_new = _found_or_made(path, file)
    note_use(path)
    if is_new:
        evict(limit())
    return container


def _in_temporary_folder(file: HeldFile) -> Container:
    """Nothing is evicted there, so the copy has a name only for as long as the process that made it uses it."""
    place = Path(tempfile.gettempdir(), f"nnopt-{user_number()}")
    if place.is_symlink():
        raise PermissionError(f"{place} is a link, which any user may have made")
    path = made_private(place) / _name_for(file)
    container, is_new = _found_or_made(path, file)
    if is_new:
        weakref.finalize(container, remove, path)
    return container


def _in_memory(file: HeldFile) -> Container:
    require_memory(file.size, "the built file")
    data, end = allocate(file.size), 0
    for piece in file.pieces():
        data.data[end : end + len(piece)] = piece
        end += len(piece)
    container = Container(data)
    container.check()
    return container


def _name_for(file: HeldFile) -> str:
    """`built-PLACE-STATE.nnopt`, with a hash of where the file is and one of what it holds.

    The first bytes of a file vouch for all the rest, and its stamp tells whether the rest has been touched since.
    """
    assert file.path is not None
    place = xxh3_64_hexdigest(os.fsencode(os.path.realpath(file.path)))
    state = xxh3_64_hexdigest(file.read(HEADER_START) + repr(file.stamp).encode())
    return f"built-{place}-{state}{SUFFIX}"


def _found_or_made(path: Path, file: HeldFile) -> tuple[Container, bool]:
    """The copy at `path`, and whether this process has made it."""
    if found := _found(path, file):
        return found, False
    # Workers often start together. One of them copies, and the others wait and then map what it has written.
    with taking_turns(path.parent):
        if found := _found(path, file):
            return found, False
        return _made(path, file), True


def _found(path: Path, file: HeldFile) -> Container | None:
    with suppress(FileNotFoundError, Damaged):
        container = mapped(path)
        if container.data[:HEADER_START].tobytes() == file.read(HEADER_START):
            container.check()
            return container
    return None


def _made(path: Path, file: HeldFile) -> Container:
    for outdated in path.parent.glob(f"{path.name.rpartition('-')[0]}-*"):
        remove(outdated)
    require_room(path.parent, file.size)
    with writing(path) as stream:
        stream.writelines(file.pieces())
    try:
        container = mapped(path)
        container.check()
    except Damaged:
        remove(path)
        return _in_memory(file)  # which fails too, unless the fault lay with the folder
    return container
