"""The cache of single kernels. Whatever goes wrong with it costs a compile, and nothing more.

Each kernel is a small file in a folder of its own, which keeps the promises of the cache of whole models. A kernel
holds no weights and no names, so it may come from any model.
"""

import logging

from nnopt.runtime.stored.container import Damaged, write_container
from nnopt.runtime.stored.folder import KERNELS, SUFFIX, evict, folder, limit, made_private, mapped, note_use, writing

_BLOB = "kernel"

_log = logging.getLogger("nnopt.cache")


class KernelFiles:
    """The files of one compile. Unless the cache `is_used` it has none, and after a failure it writes no more."""

    def __init__(self, *, is_used: bool) -> None:
        self._may_read = self._may_write = self._has_written = False
        if not is_used:
            return
        self._room = limit()
        try:
            self._folder = made_private(made_private(folder()) / KERNELS)
        except OSError as error:
            _log.info("not using the cache: %s", error)
            return
        self._may_read, self._may_write = True, self._room > 0

    def read(self, key: str) -> bytes | None:
        if not self._may_read:
            return None
        path = self._folder / f"{key}{SUFFIX}"
        try:
            entry = mapped(path)
            entry.check()
        except FileNotFoundError:
            return None
        except (Damaged, OSError):
            _log.info("ignoring %s, which is damaged or unreadable", path)
            return None
        note_use(path)
        return entry.blobs[_BLOB].tobytes() if entry.header.get("key") == key else None

    def write(self, key: str, content: bytes) -> None:
        if not self._may_write:
            return
        try:
            with writing(self._folder / f"{key}{SUFFIX}") as stream:
                write_container(stream, {"key": key}, {_BLOB: content})
            self._has_written = True
        except OSError as error:
            _log.info("could not write to the cache: %s", error)
            self._may_write = False

    def finish(self) -> None:
        """Brings the cache back within its limit."""
        try:
            if self._has_written:
                evict(self._room)
        except OSError as error:
            _log.info("could not clean the cache: %s", error)
