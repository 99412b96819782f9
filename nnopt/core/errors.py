"""The errors that a user can cause."""

from collections.abc import Iterable


class Error(Exception):
    """The base of every error that a model, an input or a setting can cause."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


class Unsupported(Error):
    """A part of a model is valid in its own format, but cannot be compiled. The message is the reason."""


class ShapeError(Error):
    """An op was given operands or parameters that do not fit it."""


class BadIndex(Error):
    """An index that came from data is out of range."""


class DropsPositions(Error):
    """A step would not keep all the positions that lie in place. Its stream takes it again, with other buffers."""


class Transient(Error):
    """The system failed a request that may well succeed later, as when memory is short."""


class MissingExtra(Error, ImportError):
    """A part of nnopt needs packages that come only with one of its extras."""


def printable(text: str) -> str:
    """Names come from the model, and must not reach a terminal as control sequences."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about a misspelt name; empty when nothing is close."""
    import difflib

    close = difflib.get_close_matches(name, list(known), n=1)
    return f"; did you mean '{close[0]}'?" if close else ""
