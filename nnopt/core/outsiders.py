"""Noting that a user's code took part in a compile. What such code does may depend on anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_noted: ContextVar[set[str] | None] = ContextVar("outsiders", default=None)


@contextmanager
def noting_outsiders() -> Iterator[set[str]]:
    """The set receives the names of users' ops and importers as they are met."""
    token = _noted.set(names := set[str]())
    try:
        yield names
    finally:
        _noted.reset(token)


def note_outsider(name: str) -> None:
    if (names := _noted.get()) is not None:
        names.add(name)
