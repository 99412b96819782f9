"""One line on a terminal's standard error, which says what long work is at, and leaves nothing behind."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Lock

from nnopt.core.errors import printable
from nnopt.core.system.background import in_background

PATIENCE = 2.0
"""Seconds before anything is shown."""
REDRAW = 0.5
"""Seconds between two drawings: seldom, so as not to disturb what is being timed."""

_showing = Lock()
_message = ""


def report_progress(message: str) -> None:
    global _message
    _message = message


def _draw_until(done: Event) -> None:
    start, stream, width = time.monotonic(), sys.stderr, 0
    with suppress(OSError, ValueError):  # the terminal may close
        while not done.wait(REDRAW if width else PATIENCE):
            line = f"nnopt: {printable(_message)}, {time.monotonic() - start:.0f} s"
            line = line[: shutil.get_terminal_size().columns - 1]
            width = max(width, len(line))
            print(f"\r{line:{width}}", end="", file=stream, flush=True)
        if width:
            print(f"\r{'':{width}}\r", end="", file=stream, flush=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Of several that run at once, only the first draws."""
    is_terminal = False
    with suppress(AttributeError, ValueError):  # a program may have closed it, or put anything in its place
        is_terminal = sys.stderr.isatty()
    if not (is_terminal and _showing.acquire(blocking=False)):
        yield
        return
    report_progress("starting")
    done = Event()
    finish = in_background(lambda: _draw_until(done))
    try:
        yield
    finally:
        done.set()
        _showing.release()
        finish()
