"""Work that releases the GIL, done beside the caller's.

concurrent.futures would refuse work once the main thread has ended, though a server's other threads may go on.
"""

from collections.abc import Callable
from threading import Thread
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Start `work`, and give a function that waits for its result."""
    results: list[T] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)

    def wait() -> T:
        thread.join()
        if errors:
            raise errors.pop()
        return results[0]

    thread = Thread(target=run, name="nnopt")
    try:
        thread.start()
    except RuntimeError:  # the system has no thread to spare
        return work
    return wait
