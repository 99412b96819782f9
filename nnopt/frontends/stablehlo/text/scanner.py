"""The words of MLIR text. The scanner only ever moves forwards, so reading takes linear time."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn, TypeVar

from nnopt.core.limits import MAX_NESTING
from nnopt.dialects.text.places import TextError

T = TypeVar("T")

WORD = re.compile(r"[A-Za-z_][\w$.]*+", re.ASCII)
_BLANK = re.compile(r"(?:\s++|//[^\n]*+)*+")
_STRING = re.compile(r'"((?:[^"\\\n]++|\\.)*+)"')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_SYMBOL = re.compile(r"[\w$.-]++", re.ASCII)
_LANDMARK = re.compile(r'->|//[^\n]*+|[\[\](){}<>"\n]')
_CLOSERS = dict(zip("([{<", ")]}>"))

_DEEPEST = 2 * MAX_NESTING
"""A module, a function and the brackets of an attribute count as levels too."""


def _unescaped(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    return bytes.fromhex(code.decode()) if len(code) == 2 else {b"n": b"\n", b"t": b"\t"}.get(code, code)


class Scanner:
    """A position in a text. It always stands at the start of a word, past any blanks and comments."""

    def __init__(self, text: str, file: str) -> None:
        self.text, self.file = text, file
        self.position = self._depth = self._counted = 0
        self._line = 1
        self.move_to(0)

    def move_to(self, position: int) -> None:
        blank = _BLANK.match(self.text, position)
        assert blank is not None
        self.position = blank.end()

    @property
    def line(self) -> int:
        self._line += self.text.count("\n", self._counted, self.position)
        self._counted = self.position
        return self._line

    @property
    def is_done(self) -> bool:
        return self.position == len(self.text)

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        raise TextError.at(self.text, self.position if position is None else position, self.file, message)

    def fail_for_want_of(self, wanted: str) -> NoReturn:
        found = self.text[self.position : self.position + 20].partition("\n")[0]
        self.fail(f"expected {wanted}, but found {found!r}" if found else f"expected {wanted}, but the text ends")

    def at(self, start: str | tuple[str, ...]) -> bool:
        return self.text.startswith(start, self.position)

    def take(self, start: str) -> bool:
        """Moves past these characters, if they come next."""
        if found := self.text.startswith(start, self.position):
            self.move_to(self.position + len(start))
        return found

    def expect(self, start: str) -> None:
        if not self.take(start):
            self.fail_for_want_of(f"'{start}'")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Moves past the pattern, if it comes next."""
        if found := pattern.match(self.text, self.position):
            self.move_to(found.end())
        return found

    def require(self, pattern: re.Pattern[str], wanted: str) -> re.Match[str]:
        return self.match(pattern) or self.fail_for_want_of(wanted)

    def string(self) -> str:
        text = self.require(_STRING, "a string that ends on its line")[1]
        return _ESCAPE.sub(_unescaped, text.encode()).decode(errors="replace") if "\\" in text else text

    def symbol(self) -> str:
        self.expect("@")
        return self.string() if self.at('"') else self.require(_SYMBOL, "a name")[0]

    def separated(self, item: Callable[[], T]) -> list[T]:
        """One or more items with commas between them."""
        items = [item()]
        while self.take(","):
            items.append(item())
        return items

    def listed(self, opener: str, item: Callable[[], T]) -> list[T]:
        """Any number of items in brackets."""
        self.expect(opener)
        with self.nested():
            items = [] if self.at(_CLOSERS[opener]) else self.separated(item)
        self.expect(_CLOSERS[opener])
        return items

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > _DEEPEST:
            self.fail("the text is nested too deeply")
        yield
        self._depth -= 1

    def skip_brackets(self, opened: str = "") -> None:
        """Moves past the brackets that open here, or to the end of the one that has been `opened`."""
        self._skip([_CLOSERS[opened]] if opened else [], to_end_of_line=False)

    def skip_line(self) -> None:
        """Moves past the rest of the line, and past any further lines for which its brackets stay open."""
        self._skip([], to_end_of_line=True)

    def _skip(self, closers: list[str], to_end_of_line: bool) -> None:
        start = position = self.position
        while found := _LANDMARK.search(self.text, position):
            mark, position = found[0], found.end()
            if mark == '"':
                string = _STRING.match(self.text, found.start())
                position = string.end() if string else self.fail("this string does not end", found.start())
            elif mark in _CLOSERS:
                closers.append(_CLOSERS[mark])
            elif mark in _CLOSERS.values() and (not closers or closers.pop() != mark):
                self.fail(f"this '{mark}' closes no bracket of its kind", found.start())
            if not closers and (mark == "\n" or not to_end_of_line):
                return self.move_to(position)
        self.fail("a bracket is never closed", start)
