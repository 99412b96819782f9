"""Guards: what was assumed about open dimensions, for each call to check."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from nnopt.core.errors import ShapeError
from nnopt.core.shapes.dims import Dim, Symbolic, evaluate, is_at_least, terms_of


@dataclass(frozen=True)
class Guard:
    """The condition `value >= 0` or `value == 0`."""

    value: Dim
    relation: Literal[">=", "=="]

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
    """For `value >= 0`: a strided network's `height // 32 - 1` says more to a user as `height - 32`."""
    offset = terms_of(value).get((), 0)
    varying = value - offset
    atom = varying.atom if isinstance(varying, Symbolic) else None
    if atom is None or atom.kind != "floordiv" or not isinstance(atom.args[1], int):
        return value
    return atom.args[0] + offset * atom.args[1]


def require_at_least(a: Dim, b: Dim, message: str) -> None:
    """`message` may refer to the two sides as {0} and {1}."""
    if is_at_least(a, b):
        return
    if is_at_least(b, a + 1):
        raise ShapeError(message.format(a, b))
    assume(Guard(_without_division(a - b), ">="))


def require_equal(a: Dim, b: Dim, message: str) -> Dim:
    """Return the simpler spelling of the two, whichever order they come in."""
    if a == b:
        return a
    if is_at_least(a, b + 1) or is_at_least(b, a + 1):
        raise ShapeError(message.format(a, b))
    a, b = sorted((a, b), key=lambda dim: (not isinstance(dim, int), len(str(dim)), str(dim)))
    assume(Guard(b - a, "=="))
    return a
