"""The on-disk cache of compiled models. Whatever goes wrong with it costs a compile, and nothing more.

An entry is one file, `MODEL.CHOICES.VERSION.nnopt`. It is written under another name and then renamed, and never
changed afterwards, so processes need no locks. It leaves out the weights that another entry of the same model holds,
and *borrows* them from there. If that one has gone, the version is compiled again.
"""

import hashlib
import logging
import mmap
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs

from nnopt.core.dtypes import U8, Array
from nnopt.core.errors import Error
from nnopt.core.shapes.signature import Signature
from nnopt.core.system.calls import is_own, open_shared, others_rights, remove
from nnopt.core.system.files import DRAFT, replacing
from nnopt.core.system.forks import cached_property
from nnopt.runtime.image import Image
from nnopt.runtime.stored.container import Container, Damaged, write_container
from nnopt.runtime.stored.serialize import read_signature, write_signature
from nnopt.runtime.stored.versions import Version, read_version, write_versions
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
    """The most bytes that the cache may hold."""
    megabytes = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_MB)
    if not megabytes.isdecimal():
        raise Error(f"{LIMIT_VARIABLE} must be a whole number of megabytes, not '{megabytes}'")
    return int(megabytes) << 20


def _private_folder() -> Path:
    """The cache's folder, made and closed to other users.

    Entries are machine code, so whoever can write one can run anything as this user.
    """
    path = folder()
    if not path.is_absolute():
        raise FileNotFoundError("this user has no home folder")
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = path.stat()
    if not is_own(status):
        raise PermissionError(f"{path} belongs to another user")
    if others_rights(status):
        path.chmod(status.st_mode & 0o700)
    return path


def _open(path: Path) -> Container:
    with open_shared(path) as stream:
        status = os.fstat(stream.fileno())
        if not is_own(status) or others_rights(status) & 0o022 or not status.st_size:
            raise Damaged
        return Container(np.frombuffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), U8))


class _Lenders:
    """The other entries of the same model, from which an entry may borrow weights."""

    def __init__(self, borrower: Path) -> None:
        self._borrower, self._used = borrower, set[Path]()

    @cached_property
    def _entries(self) -> dict[Path, Container]:
        entries, model = {}, self._borrower.name.partition(".")[0]
        for path in sorted(set(self._borrower.parent.glob(f"{model}.*{_SUFFIX}")) - {self._borrower}):
            with suppress(Damaged, OSError):
                entries[path] = _open(path)
        return entries

    def lends(self, name: str) -> bool:
        with suppress(Damaged):
            return self.blob(name) is not None
        return False

    def blob(self, name: str) -> Array:
        for path, entry in list(self._entries.items()):
            if name in entry.blobs:
                try:
                    if path not in self._used:
                        entry.check()
                except Damaged:
                    del self._entries[path]
                    continue
                self._used.add(path)
                return entry.blobs[name]
        raise Damaged

    def note_use(self) -> None:
        """Mark the borrower as used just now, and then its lenders, so that those are evicted after it."""
        for path in self._borrower, *self._used:
            with suppress(OSError):
                os.utime(path, ns=(time.time_ns(),) * 2)


def _signature_in(entry: Container) -> Signature:
    return read_signature(entry.header["versions"][0]["signature"])


def _version_in(entry: Container, lenders: _Lenders, store: WeightStore) -> Version:
    entry.check()
    (version,), own = entry.header["versions"], entry.blobs
    return read_version(version, lambda name: own[name] if name in own else lenders.blob(name), store)


def load(key: str, store: WeightStore, fits: Callable[[Signature], bool] | None = None) -> Version | None:
    """The first version of a model or, given `fits`, any later one whose signature it accepts."""
    try:
        first = _private_folder() / f"{key}.{_FIRST}{_SUFFIX}"
        paths = sorted(set(first.parent.glob(f"{key}.*{_SUFFIX}")) - {first}) if fits else [first]
    except OSError as error:
        _log.info("not using the cache: %s", error)
        return None
    for path in paths:
        try:
            entry, lenders = _open(path), _Lenders(path)
            if entry.header.get("key") == path.stem and (fits is None or fits(_signature_in(entry))):
                version = _version_in(entry, lenders, store)
                lenders.note_use()
                return version
        except FileNotFoundError:
            continue
        except (Damaged, OSError):
            _log.info("ignoring %s, which is damaged or unreadable, or has lost its weights", path)
    return None


def save(key: str, name: str, content: Version, *, is_first: bool) -> None:
    """`key` is `MODEL.CHOICES`, and `name` is only for people who list the cache."""
    signature = content.program.signature if isinstance(content, Image) else content
    version = _FIRST if is_first else hashlib.sha256(repr(write_signature(signature)).encode()).hexdigest()[:16]
    key, room = f"{key}.{version}", limit()
    if isinstance(content, Image) and content.nbytes > room:
        return
    try:
        lenders = _Lenders(path := _private_folder() / f"{key}{_SUFFIX}")
        versions, blobs = write_versions([content])
        own = {label: blob for label, blob in blobs.items() if not lenders.lends(label)}
        # It is not synced: after a crash, the checksums tell whether everything reached the disk.
        with replacing(path, 0o600) as stream:
            write_container(stream, {"key": key, "name": name, "versions": versions}, own)
        lenders.note_use()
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
    """Keep the most recently used files that fit in `room` bytes. A process that has an entry mapped keeps it."""
    for count, (path, status) in enumerate(_files()):
        is_abandoned = path.suffix == DRAFT and time.time() - status.st_mtime > _ABANDONED_SECONDS
        if is_abandoned or status.st_size > room or count >= MAX_ENTRIES:
            remove(path)
        else:
            room -= status.st_size


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    name: str
    """The name of the model's file, or a remark in brackets such as "(damaged)"."""
    inputs: tuple[str, ...]
    nbytes: int
    last_used: float
    """In seconds, as `time.time` counts them."""


def entries() -> list[CacheEntry]:
    """What the cache holds, the most recently used first."""
    listings = []
    for path, status in _files():
        try:
            entry = _open(path)
            name, inputs = entry.header.get("name", path.name), tuple(map(str, _signature_in(entry).inputs))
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
            remove(path)
    except OSError as error:
        raise Error(f"cannot clear {folder()}: {error.strerror}") from None
    return sum(status.st_size for _, status in files)
