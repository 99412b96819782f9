"""The cache's folder: where it is, who may write there, and which files go when it is full.

Its files are mapped, so each is written under another name, renamed, and never changed afterwards. This module does not
need LLVM.
"""

import errno
import mmap
import os
import shutil
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import platformdirs

from nnopt.core.dtypes import U8
from nnopt.core.errors import Error
from nnopt.core.system.calls import SEALED, is_own, open_shared, others_rights, remove
from nnopt.core.system.files import DRAFT, replacing
from nnopt.runtime.stored.container import Container, Damaged

LIMIT_VARIABLE = "NNOPT_CACHE_LIMIT_MB"
DEFAULT_LIMIT_MB = 16384
"""This is room for a language model of seven billion weights in 16 bits, or for three in 4 bits."""
MAX_ENTRIES = 1000
SUFFIX = ".nnopt"
KERNELS = "kernels"
"""Single kernels lie in this folder inside it, so that their great number drives out no model."""
MAX_KERNELS = 8000
KERNELS_SHARE = 1 / 16
"""They take at most this share of the cache's bytes."""

_ABANDONED_SECONDS = 3600


def folder() -> Path:
    return platformdirs.user_cache_path("nnopt", appauthor=False)


def limit() -> int:
    """The most bytes that the cache may hold."""
    megabytes = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_MB)
    if not megabytes.isdecimal():
        raise Error(f"{LIMIT_VARIABLE} must be a whole number of megabytes, not '{megabytes}'")
    return int(megabytes) << 20


def made_private(path: Path) -> Path:
    """This folder, made and closed to other users.

    Its files are machine code, so whoever can write one can run anything as this user.
    """
    if not path.is_absolute():
        raise FileNotFoundError("this user has no home folder")
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = path.stat()
    if not is_own(status):
        raise PermissionError(f"{path} belongs to another user")
    if others_rights(status):
        path.chmod(status.st_mode & 0o700)
    return path


def require_room(place: Path, nbytes: int) -> None:
    """No file of ours may take more than half of what is left on a disk."""
    if shutil.disk_usage(place).free < 2 * nbytes:
        raise OSError(errno.ENOSPC, f"it would take more than half of the space that is left for {place}")


def writing(path: Path) -> AbstractContextManager[BinaryIO]:
    """A stream for a new file. It is not synced: after a crash, its checksums tell whether all reached the disk."""
    return replacing(path, SEALED)


def mapped(path: Path) -> Container:
    """A file of a private folder, in the pages that all processes share."""
    with open_shared(path) as stream:
        status = os.fstat(stream.fileno())
        if not is_own(status) or others_rights(status) & 0o022 or not status.st_size:
            raise Damaged
        return Container(np.frombuffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), U8))


def note_use(path: Path) -> None:
    with suppress(OSError):
        os.utime(path, ns=(time.time_ns(),) * 2)


def files(inside: str = "") -> list[tuple[Path, os.stat_result]]:
    """The entries and drafts of the folder, or of one inside it, the most recently used first."""
    found = []
    with suppress(OSError), os.scandir(folder() / inside) as entries:
        for entry in entries:
            if entry.name.endswith((SUFFIX, DRAFT)):
                with suppress(FileNotFoundError):  # another process is evicting too
                    found.append((Path(entry.path), entry.stat()))
    return sorted(found, key=lambda file: -file[1].st_mtime_ns)


def evict(room: int) -> None:
    """Keep the most recently used files that fit in `room` bytes. A process that has an entry mapped keeps it."""
    room -= _keep_newest(KERNELS, int(room * KERNELS_SHARE), MAX_KERNELS)
    _keep_newest("", room, MAX_ENTRIES)


def _keep_newest(inside: str, room: int, most: int) -> int:
    """Gives the bytes that it has kept."""
    kept = 0
    for count, (path, status) in enumerate(files(inside)):
        is_abandoned = path.name.endswith(DRAFT) and time.time() - status.st_mtime > _ABANDONED_SECONDS
        if is_abandoned or kept + status.st_size > room or count >= most:
            remove(path)
        else:
            kept += status.st_size
    return kept
