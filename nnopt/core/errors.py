"""The errors that a user can cause."""

from collections.abc import Iterable


class Error(Exception):
    """The base of every error that a model, an input or a setting can cause."""


class ShapeError(Error):
    """An op was given operands or parameters that do not fit it."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about a misspelt name; empty when nothing is close."""
    import difflib

    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean '{close[0]}'?" if close else ""
