"""Which rules are still worth trying at each op, so that none is matched again until something near it has changed."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from xdsl.ir import Operation

DEEPEST_PATTERN = 4
"""A change is passed on to the roots of patterns up to this many ops deep. Deeper ones are always tried again."""
MOST_NEIGHBOURS = 256
"""A change that reaches more ops than this counts as a change to all, which keeps the work for one patch bounded."""


class Agenda:
    """For each op, and each set of rules that has been tried there, those of the rules that may yet fire.

    Neither an op's operator nor its types ever change, so a pattern sees a difference only if one of the ops that it
    spells out has been given other operands.
    """

    def __init__(self) -> None:
        self._left: dict[Operation, dict[Hashable, Sequence[Any]]] = {}

    def left_at(self, op: Operation, rules: Hashable) -> Sequence[Any] | None:
        """The rules of this set that are left at the op, or None if all must be tried."""
        known = self._left.get(op)
        return None if known is None else known.get(rules)

    def leave(self, op: Operation, rules: Hashable, left: Sequence[Any]) -> None:
        self._left.setdefault(op, {})[rules] = left

    def reopen_around(self, changed: Iterable[Operation]) -> None:
        """Forgets what is known of these ops, which have new operands, and of those whose patterns can see them."""
        reached = set(changed)
        newest = reached.copy()
        for _ in range(DEEPEST_PATTERN - 1):
            users = set()
            for op in newest:
                for result in op.results:
                    for use in result.uses:
                        users.add(use.operation)
                        if len(users) > MOST_NEIGHBOURS:
                            self._left.clear()
                            return
            newest = users - reached
            reached |= newest
        for op in reached:
            self._left.pop(op, None)
