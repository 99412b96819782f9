"""The on-disk cache of compiled models. Whatever goes wrong with it costs a compile, and nothing more.

An entry is one file, `KEY.VERSION.nnopt`. It is written under another name and then renamed, and never changed
afterwards, so processes need no locks.
"""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from nnopt.core.errors import Error
from nnopt.core.shapes.signature import Signature
from nnopt.core.system.files import DRAFT, replacing
from nnopt.runtime.cache.entry import CacheFile, Damaged, write_cache_file
from nnopt.runtime.cache.serialize import write_signature
from nnopt.runtime.image import Image
from nnopt.runtime.weights import WeightStore

LIMIT_VARIABLE = "NNOPT_CACHE_LIMIT_MB"
DEFAULT_LIMIT_MB = 4096
MAX_ENTRIES = 1000

_SUFFIX = ".nnopt"
_FIRST = "first"
_ABANDONED_SECONDS = 3600

_log = logging.getLogger("nnopt.cache")


def folder() -> Path:
    return platformdirs.user_cache_path("nnopt", appauthor=False)


def limit() -> int:
    """In bytes."""
    megabytes = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_MB)
    if not megabytes.isdecimal():
        raise Error(f"{LIMIT_VARIABLE} must be a whole number of megabytes, not '{megabytes}'")
    return int(megabytes) << 20


def _private_folder() -> Path:
    """Entries are machine code, so whoever can write one can run anything as this user."""
    path = folder()
    if not path.is_absolute():
        raise FileNotFoundError("this user has no home folder")
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = path.stat()
    if status.st_uid != os.geteuid():
        raise PermissionError(f"{path} belongs to another user")
    if status.st_mode & 0o077:
        path.chmod(status.st_mode & 0o700)
    return path


def _open(path: Path) -> CacheFile:
    with path.open("rb") as stream:
        status = os.fstat(stream.fileno())
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise Damaged
        return CacheFile(stream)


def load(key: str, store: WeightStore, fits: Callable[[Signature], bool] | None = None) -> Image | Signature | None:
    """The first version of a model or, given `fits`, any later one whose signature it accepts."""
    try:
        first = _private_folder() / f"{key}.{_FIRST}{_SUFFIX}"
        paths = sorted(set(first.parent.glob(f"{key}.*{_SUFFIX}")) - {first}) if fits else [first]
    except OSError as error:
        _log.info("not using the cache: %s", error)
        return None
    for path in paths:
        try:
            entry = _open(path)
            if entry.key == path.stem and (fits is None or fits(entry.signature)):
                content = entry.load(store)
                with suppress(OSError):
                    os.utime(path)
                return content
        except FileNotFoundError:
            continue
        except (Damaged, OSError):
            _log.info("ignoring %s, which is damaged or unreadable", path)
    return None


def save(key: str, name: str, content: Image | Signature, *, is_first: bool) -> None:
    """`name` is only for people who list the cache."""
    signature = content.program.signature if isinstance(content, Image) else content
    version = _FIRST if is_first else hashlib.sha256(repr(write_signature(signature)).encode()).hexdigest()[:16]
    key, room = f"{key}.{version}", limit()
    if isinstance(content, Image) and content.nbytes > room:
        return
    try:
        # It is not synced: after a crash, the checksum tells whether everything reached the disk.
        with replacing(_private_folder() / f"{key}{_SUFFIX}", 0o600) as stream:
            write_cache_file(stream, key, name, content)
        _evict(room)
    except OSError as error:
        _log.info("could not write to the cache: %s", error)


def _files() -> list[tuple[Path, os.stat_result]]:
    """Entries and drafts, the most recently used first."""

    def each() -> Iterator[tuple[Path, os.stat_result]]:
        for path in folder().glob("*"):
            if path.suffix in (_SUFFIX, DRAFT):
                with suppress(FileNotFoundError):  # another process is evicting too
                    yield path, path.stat()

    return sorted(each(), key=lambda file: -file[1].st_mtime_ns)


def _evict(room: int) -> None:
    """A process that has an entry mapped keeps it, even once it is unlinked."""
    for count, (path, status) in enumerate(_files()):
        is_abandoned = path.suffix == DRAFT and time.time() - status.st_mtime > _ABANDONED_SECONDS
        if is_abandoned or status.st_size > room or count >= MAX_ENTRIES:
            path.unlink(missing_ok=True)
        else:
            room -= status.st_size


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    name: str
    """Of the model's file, or a word in brackets."""
    inputs: tuple[str, ...]
    nbytes: int
    last_used: float
    """As from `time.time`."""


def entries() -> list[CacheEntry]:
    """The most recently used first."""
    listings = []
    for path, status in _files():
        try:
            entry = _open(path)
            name, inputs = entry.name, tuple(map(str, entry.signature.inputs))
        except (Damaged, OSError):
            name, inputs = "(damaged)", ()
        name = "(unfinished)" if path.suffix == DRAFT else name
        listings.append(CacheEntry(path, name, inputs, status.st_size, status.st_mtime))
    return listings


def clear() -> int:
    """Remove every entry, and give the bytes freed. Models in use go on working."""
    files = _files()
    try:
        for path, _ in files:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot clear {folder()}: {error.strerror}") from None
    return sum(status.st_size for _, status in files)
