"""Where each thing lies in the three tables of a call, for the compiled code and for all of its callers.

`nnopt.core.program` says what the tables are for. All their places are counted in words of 64 bits.
"""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from nnopt.core.shapes.growth import ROWS_REPORT
from nnopt.core.shapes.signature import Signature

_Key = TypeVar("_Key")


class _Words:
    """This hands out the words of one table in order."""

    def __init__(self) -> None:
        self.count = 0

    def take(self, count: int) -> range:
        self.count += count
        return range(self.count - count, self.count)

    def one_each(self, keys: Iterable[_Key]) -> dict[_Key, int]:
        return {key: self.take(1).start for key in keys}


class Tables:
    """These are the places for one signature, and for the symbols that its code computes. Outputs go by position."""

    def __init__(self, signature: Signature, computed: Iterable[str] = ()) -> None:
        ranks = [len(port.shape) for port in signature.outputs]

        shapes = _Words()  # the plan reads this table
        self.input_shapes = [shapes.take(len(port.shape)) for port in signature.inputs]
        self.rooms = {room: shapes.take(len(room.names)) for room in signature.members}
        self.shape_words = shapes.count

        sizes = _Words()  # the plan writes this one
        self.symbols: Mapping[str, int] = sizes.one_each(signature.symbols)
        self.arena_bytes, self.thread_bytes = sizes.take(2)
        self.early_shapes = {position: sizes.take(ranks[position]) for position in signature.early}
        self.size_words = sizes.count

        buffers = _Words()  # the caller writes the addresses that start this one, and the code writes the rest
        self.arguments = buffers.take(len(signature.arguments))
        self.early = buffers.one_each(signature.early)
        self.given_words = buffers.count
        self.late = {position: (buffers.take(1).start, buffers.take(ranks[position])) for position in signature.late}
        """Each late output has a word for its address, and then those for its shape."""
        self.results = dict(self.late)
        """These are the same, with the report of what each row keeps."""
        if signature.reports_rows:
            self.results[ROWS_REPORT] = buffers.take(1).start, buffers.take(1)
        self.computed = buffers.one_each(computed)
        self.buffer_words = buffers.count
