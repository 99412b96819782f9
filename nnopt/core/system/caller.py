"""Keeping what the calling thread has set up apart from nnopt's work: its float mode and its signal handlers."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from nnopt.core.errors import Transient
from nnopt.core.system.calls import default_float_mode, set_python_handler


@contextmanager
def apart_from_caller() -> Iterator[None]:
    """This surrounds all the work that users ask for in Python: compiling, optimizing and evaluating."""
    try:
        with _passing_on_signals(), default_float_mode():
            yield
    except MemoryError as error:
        raise out_of_memory(error) from None


def out_of_memory(error: MemoryError) -> Transient:
    return Transient(f"out of memory: {error}" if str(error) else "out of memory")


class _Interruption(BaseException):
    """Stands in for a signal handler's exception, which an `except` on the way might take for its own."""


@contextmanager
def _passing_on_signals() -> Iterator[None]:
    """What a handler raises, such as a TimeoutError, ends the block and reaches the caller as it was."""
    raised: list[Exception] = []

    def carry(handler: Callable[..., Any], *arguments: object) -> None:
        try:
            handler(*arguments)
        except Exception as error:
            raised.append(error)
            raise _Interruption from None

    numbers = signal.valid_signals() if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.getsignal(number) for number in numbers}
    carriers = {
        n: partial(carry, h) for n, h in handlers.items() if callable(h) and h is not signal.default_int_handler
    }
    try:
        try:
            for number, carrier in carriers.items():
                set_python_handler(number, carrier)
            yield
        finally:
            for number, carrier in carriers.items():
                if signal.getsignal(number) is carrier:
                    set_python_handler(number, handlers[number])
    except BaseException:
        if not raised:
            raise
    if raised:
        raise raised[0]
