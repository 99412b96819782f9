"""Guards: what was assumed about open dimensions, for each call to check."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nnopt.core.errors import ShapeError
from nnopt.core.shapes.dims import (
    Dim,
    Symbolic,
    evaluate,
    is_at_least,
    substitute,
    symbol,
    symbol_name,
    symbols_of,
    terms_of,
)


class Reason(NamedTuple):
    """What to say if a guard is broken. The message may refer to the two sides of the comparison as {0} and {1}."""

    left: Dim
    right: Dim
    message: str
    kind: str = ""
    """If the code checks the guard, this becomes the kind of its `Failure`."""


@dataclass(frozen=True)
class Guard:
    """The condition `value >= 0` or `value == 0`."""

    value: Dim
    relation: Literal[">=", "=="]
    reason: Reason | None = field(default=None, compare=False)

    @property
    def symbols(self) -> frozenset[str]:
        return symbols_of(self.value)

    def follows_from(self, others: Collection["Guard"]) -> bool:
        """Whether this guard is sure to hold wherever the others do.

        It may miss a proof, since it only compares itself with each of the others, and uses the least sizes that they
        give to single symbols.
        """
        if self in others or self.relation == "==":
            return self in others
        floors = [other.value for other in others if other.relation == ">=" and other.symbols & self.symbols]
        offsets = [(floor, terms_of(floor).get((), 0)) for floor in floors]
        raised = {name: symbol(name) - k for floor, k in offsets if k < 0 and (name := symbol_name(floor - k))}
        return is_at_least(substitute(self.value, raised), 0) or any(is_at_least(self.value, x) for x in floors)

    def holds(self, sizes: Mapping[str, int]) -> bool:
        value = evaluate(self.value, sizes)
        return value >= 0 if self.relation == ">=" else value == 0

    def __str__(self) -> str:
        return f"{self.value} {self.relation} 0"


_collected: ContextVar[dict[Guard, None] | None] = ContextVar("guards", default=None)


@contextmanager
def collecting_guards() -> Iterator[dict[Guard, None]]:
    """Gather, as an ordered set, the requirements inside the block that could be neither proved nor refuted."""
    guards: dict[Guard, None] = {}
    token = _collected.set(guards)
    try:
        yield guards
    finally:
        _collected.reset(token)


def assume(guard: Guard) -> None:
    if (guards := _collected.get()) is not None:
        guards[guard] = None


def _without_division(value: Dim) -> Dim:
    """Rewrites the value of a guard `value >= 0`, so that `height // 32 - 1` becomes `height - 32`.

    The two guards mean the same, and the second says more to a user.
    """
    offset = terms_of(value).get((), 0)
    varying = value - offset
    atom = varying.atom if isinstance(varying, Symbolic) else None
    if atom is None or atom.kind != "floordiv" or not isinstance(atom.args[1], int):
        return value
    return atom.args[0] + offset * atom.args[1]


def require_at_least(a: Dim, b: Dim, message: str) -> None:
    """Raises a ShapeError if `a >= b` is false for all sizes, and assumes a guard if that depends on the sizes.

    `message` may refer to the two sides as {0} and {1}.
    """
    if is_at_least(a, b):
        return
    if is_at_least(b, a + 1):
        raise ShapeError(message.format(a, b))
    assume(Guard(_without_division(a - b), ">=", Reason(a, b, message)))


def require_equal(a: Dim, b: Dim, message: str) -> Dim:
    """Requires `a == b`, as `require_at_least` would, and gives the simpler spelling of the two in either order."""
    if a == b:
        return a
    if is_at_least(a, b + 1) or is_at_least(b, a + 1):
        raise ShapeError(message.format(a, b))
    reason = Reason(a, b, message)
    a, b = sorted((a, b), key=lambda dim: (not isinstance(dim, int), len(str(dim)), str(dim)))
    assume(Guard(b - a, "==", reason))
    return a
