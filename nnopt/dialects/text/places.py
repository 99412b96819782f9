"""Places in MLIR text, and messages that show one as other compilers do: with its line, and a caret under it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.ir import Operation

from nnopt.core.errors import Error, printable
from nnopt.dialects import nn

_REACH = 120
"""A message shows this many characters on each side of a place, since a line of weights may have millions."""


class Place(NamedTuple):
    file: str
    line: int
    column: int
    excerpt: str = ""
    """This is the line of text and a caret under it, or nothing if the text is not at hand."""

    @staticmethod
    def at(text: str, position: int, file: str, first_line: int = 1) -> Place:
        start, end = text.rfind("\n", 0, position) + 1, text.find("\n", position)
        end = len(text) if end < 0 else end
        before = text[max(start, position - _REACH) : position]
        after = text[position : min(end, position + _REACH)].rstrip()
        if position - start > _REACH:
            before = f"...{before}"
        if end - position > _REACH:
            after = f"{after}..."
        before, after = (printable(part.replace("\t", " ")) for part in (before, after))
        excerpt = f"{before}{after}\n{' ' * len(before)}^" if (before + after).strip() else ""
        return Place(file, first_line + text.count("\n", 0, position), position - start + 1, excerpt)

    def saying(self, severity: str, message: str) -> str:
        heading = f"{printable(self.file)}:{self.line}:{self.column}: {severity}: {message}"
        return f"{heading}\n{self.excerpt}" if self.excerpt else heading


class TextError(Error):
    """A fault in MLIR text, with its place."""

    def __init__(self, file: str, line: int, column: int, message: str, excerpt: str = "") -> None:
        super().__init__(Place(file, line, column, excerpt).saying("error", message))
        self.file, self.line, self.column, self.message, self.excerpt = file, line, column, message, excerpt

    @staticmethod
    def at(text: str, position: int, file: str, message: str, first_line: int = 1) -> TextError:
        place = Place.at(text, position, file, first_line)
        return TextError(file, place.line, place.column, message, place.excerpt)

    def __reduce__(self) -> tuple[type, tuple[str, int, int, str, str]]:
        return TextError, (self.file, self.line, self.column, self.message, self.excerpt)


class Origins:
    """This tells where in a text each op of its module came from, even after rewrites have replaced the op."""

    def __init__(self, text: str, file: str, first_line: int, positions: Mapping[Operation, int]) -> None:
        self._text, self._file, self._first_line, self._positions = text, file, first_line, positions
        self._by_name: dict[tuple[Operation, str], int] = {}
        for op, position in positions.items():
            for name in nn.source_nodes_of(op):
                self._by_name.setdefault((_function_of(op), name), position)

    def place_of(self, op: Operation) -> Place | None:
        """A new op stands where the last of its source nodes did, which is the one that gave its value."""
        by_name = (self._by_name.get((_function_of(op), name)) for name in reversed(nn.source_nodes_of(op)))
        position = next((each for each in (self._positions.get(op), *by_name) if each is not None), None)
        return None if position is None else Place.at(self._text, position, self._file, self._first_line)


def _function_of(op: Operation) -> Operation:
    while op.name != "func.func" and (parent := op.parent_op()) is not None:
        op = parent
    return op
