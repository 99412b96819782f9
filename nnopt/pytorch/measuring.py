"""Telling the user how much of a program nnopt ran, and what it left to PyTorch."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter

_log = logging.getLogger("nnopt.pytorch")
_logged: set[tuple[str, str]] = set()


@dataclass
class Coverage:
    """What happened in a `with coverage()` block."""

    seconds: float = 0.0
    """The time of the whole block. It is set when the block ends."""
    nnopt_seconds: float = 0.0
    """The time spent in code that nnopt generated."""
    calls: int = 0
    """How often such code was called."""
    left: dict[str, str] = field(default_factory=dict)
    """The ops of captured graphs that PyTorch ran, each with the reason."""

    @property
    def share(self) -> float:
        """The part of the time that nnopt's code took, from 0 to 1."""
        return self.nnopt_seconds / self.seconds if self.seconds else 0.0

    def __str__(self) -> str:
        calls = "1 call" if self.calls == 1 else f"{self.calls} calls"
        lines = [f"nnopt ran {self.share:.0%} of {1e3 * self.seconds:.1f} ms, in {calls}"]
        return "\n".join([*lines, *(f"PyTorch ran {op}: {reason}" for op, reason in self.left.items())])


_open: ContextVar[tuple[Coverage, ...]] = ContextVar("coverages", default=())


@contextmanager
def coverage() -> Iterator[Coverage]:
    """Measure what share of this block, on this thread, runs in nnopt's code.

    It goes by time, so it also shows the work that Dynamo never captured, of which a backend hears nothing.
    """
    token, start = _open.set((*_open.get(), result := Coverage())), perf_counter()
    try:
        yield result
    finally:
        result.seconds = perf_counter() - start
        _open.reset(token)


def note_call(seconds: float) -> None:
    for each in _open.get():
        each.calls += 1
        each.nnopt_seconds += seconds


def note_left(left: Mapping[str, str]) -> None:
    """PyTorch is about to run these ops, for these reasons. Each is logged once in a process."""
    for each in _open.get():
        each.left.update(left)
    if new := [pair for pair in left.items() if pair not in _logged]:
        _logged.update(new)
        _log.warning("nnopt leaves to PyTorch: %s", "; ".join(f"{op} ({reason})" for op, reason in new))
