"""The on-disk cache of compiled models. Whatever goes wrong with it costs a compile, and nothing more.

An entry is one file, `MODEL.CHOICES.VERSION.nnopt`. It is written under another name and then renamed, and never
changed afterwards, so processes need no locks. It leaves out the weights that another entry of the same model holds,
and *borrows* them from there. If that one has gone, the version is compiled again.

A *note* is an entry with no code, such as the list of the ops in a graph that nnopt lacks.
"""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes.signature import Signature
from nnopt.core.system.calls import remove
from nnopt.core.system.files import DRAFT
from nnopt.core.system.forks import cached_property
from nnopt.runtime.image import Image
from nnopt.runtime.stored.container import Container, Damaged, write_container
from nnopt.runtime.stored.folder import (
    KERNELS,
    SUFFIX,
    evict,
    files,
    folder,
    limit,
    made_private,
    mapped,
    note_use,
    require_room,
    writing,
)
from nnopt.runtime.stored.serialize import read_signature, write_signature
from nnopt.runtime.stored.versions import Version, read_version, write_versions
from nnopt.runtime.weights import WeightStore

_FIRST, _NOTE = "first", "note"

_log = logging.getLogger("nnopt.cache")


class _Lenders:
    """The other entries of the same model, from which an entry may borrow weights."""

    def __init__(self, borrower: Path) -> None:
        self._borrower, self._used = borrower, set[Path]()

    @cached_property
    def _entries(self) -> dict[Path, Container]:
        entries, model = {}, self._borrower.name.partition(".")[0]
        for path in sorted(set(self._borrower.parent.glob(f"{model}.*{SUFFIX}")) - {self._borrower}):
            with suppress(Damaged, OSError):
                entries[path] = mapped(path)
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
            note_use(path)


def _signature_in(entry: Container) -> Signature:
    return read_signature(entry.header["versions"][0]["signature"])


def _version_in(entry: Container, lenders: _Lenders, store: WeightStore) -> Version:
    entry.check()
    (version,), own = entry.header["versions"], entry.blobs
    return read_version(version, lambda name: own[name] if name in own else lenders.blob(name), store)


def load(key: str, store: WeightStore, fits: Callable[[Signature], bool] | None = None) -> Version | None:
    """The first version of a model or, given `fits`, any later one whose signature it accepts."""
    try:
        first = made_private(folder()) / f"{key}.{_FIRST}{SUFFIX}"
        paths = sorted(set(first.parent.glob(f"{key}.*{SUFFIX}")) - {first}) if fits else [first]
    except OSError as error:
        _log.info("not using the cache: %s", error)
        return None
    for path in paths:
        try:
            entry, lenders = mapped(path), _Lenders(path)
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
        _log.info("not keeping %s, which is larger than the cache's limit", name)
        return
    try:
        lenders = _Lenders(path := made_private(folder()) / f"{key}{SUFFIX}")
        versions, blobs = write_versions([content])
        own = {label: blob for label, blob in blobs.items() if not lenders.lends(label)}
        require_room(path.parent, sum(map(len, own.values())))
        with writing(path) as stream:
            write_container(stream, {"key": key, "name": name, "versions": versions}, own)
        lenders.note_use()
        evict(room)
    except OSError as error:
        _log.info("could not write to the cache: %s", error)


def load_note(key: str) -> Any:
    """What `save_note` kept under this key, or None."""
    try:
        header = mapped(path := made_private(folder()) / f"{key}.{_NOTE}{SUFFIX}").header
    except (Damaged, OSError):
        return None
    note_use(path)
    return header.get("note") if header.get("key") == key else None


def save_note(key: str, name: str, note: Any) -> None:
    """Keep something that only the compiler could find out, and that JSON can hold. No model may have this `key`."""
    room = limit()
    try:
        with writing(made_private(folder()) / f"{key}.{_NOTE}{SUFFIX}") as stream:
            write_container(stream, {"key": key, "name": name, "note": note}, {})
        evict(room)
    except OSError as error:
        _log.info("could not write to the cache: %s", error)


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
    for path, status in files():
        try:
            entry = mapped(path)
            name = entry.header.get("name", path.name)
            inputs = () if "note" in entry.header else tuple(map(str, _signature_in(entry).inputs))
        except (Damaged, OSError):
            name, inputs = "(damaged)", ()
        name = "(unfinished)" if path.suffix == DRAFT else name
        listings.append(CacheEntry(path, name, inputs, status.st_size, status.st_mtime))
    return listings


def clear() -> int:
    """Remove every entry, and give the bytes freed. Models in use go on working."""
    found = [*files(), *files(KERNELS)]
    try:
        for path, _ in found:
            remove(path)
    except OSError as error:
        raise Error(f"cannot clear {folder()}: {error.strerror}") from None
    return sum(status.st_size for _, status in found)
