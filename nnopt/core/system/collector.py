"""Pausing Python's garbage collector while IR is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from nnopt.core.system.calls import at_fork


@contextmanager
def paused_gc() -> Iterator[None]:
    """Turns the collector off in the block. It would walk the IR's cycles again and again, and double the time."""
    if not gc.isenabled():
        yield
        return
    _gc_is_paused.append(True)
    gc.disable()
    try:
        yield
    finally:
        _resume_gc()


def age_objects() -> None:
    """Move all objects to the oldest generation unseen, as suits those of modules, which no collection would free."""
    if not gc.get_freeze_count():  # or it would thaw what the program has frozen
        gc.freeze()
        gc.unfreeze()


def _resume_gc() -> None:
    if _gc_is_paused:
        gc.enable()
        _gc_is_paused.clear()


_gc_is_paused: list[bool] = []
at_fork(after_in_child=_resume_gc)  # the thread that would resume it is not in the child
