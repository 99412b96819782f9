"""The one way to say that a choice is made at run time."""

from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim

Choice = TypeVar("Choice")


class Alternative(NamedTuple, Generic[Choice]):
    """This is one entry of a list, of which each call takes the first whose margin is positive."""

    choice: Choice
    margin: Dim = 1
    """It is an expression of the open sizes. A list's last entry keeps the default, and so takes every other call."""

    def __str__(self) -> str:
        return f"{self.choice}" if isinstance(self.margin, int) else f"if {self.margin} > 0: {self.choice}"


def one_if_positive(size: Dim) -> Dim:
    """Gives 1 where a size is above 0, and 0 elsewhere. It serves where a choice only changes a bound or an index."""
    return dims.minimum(dims.maximum(size, 0), 1)


def possible(alternatives: Iterable[Alternative[Choice]]) -> list[Alternative[Choice]]:
    """Drops the entries that no call can take. With fixed sizes, one entry is left."""
    kept: list[Alternative[Choice]] = []
    for alternative in alternatives:
        if dims.is_at_least(alternative.margin, 1):
            return [*kept, Alternative(alternative.choice)]
        if not dims.is_at_least(0, alternative.margin):
            kept.append(alternative)
    raise AssertionError("the last alternative must take every call")
