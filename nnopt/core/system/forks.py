"""Locks that a fork must not split. A child has only the thread that forked, so a lock that another held stays held."""

import logging  # noqa: F401 (a fork must take its lock after ours, since importing a module may need it)
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from importlib import import_module
from types import ModuleType
from typing import Any, Generic, TypeVar

from nnopt.core.system.background import in_background
from nnopt.core.system.calls import at_fork
from nnopt.core.system.collector import age_objects, paused_gc

T = TypeVar("T")

_importing = threading.RLock()
_imported: dict[str, ModuleType] = {}
_locks: list[AbstractContextManager[Any]] = [_importing]
_taken = ExitStack()


def wait_at_fork(lock: AbstractContextManager[Any]) -> None:
    """Make every fork wait until no other thread holds this lock."""
    _locks.append(lock)


def _take_locks() -> None:
    for lock in _locks:
        _taken.enter_context(lock)


def _release_locks() -> None:
    _taken.pop_all().close()


at_fork(before=_take_locks, after_in_parent=_release_locks, after_in_child=_release_locks)


def import_whole(name: str) -> ModuleType:
    """Import a module that is slow to import, so that neither a fork nor a signal can leave the job half done.

    Signal handlers run on the main thread, which therefore only waits. A package that an exception stops in mid-import
    may never import again.
    """

    def work() -> ModuleType:
        with _importing, paused_gc():
            is_new, module = name not in sys.modules, import_module(name)
            if is_new:
                age_objects()
            return module

    if name not in _imported:
        _imported[name] = in_background(work)() if threading.current_thread() is threading.main_thread() else work()
    return _imported[name]


class cached_property(Generic[T]):
    """This is the one of `functools`, without the lock that Python 3.11 holds for all the instances of a class."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: object = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
