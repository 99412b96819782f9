"""The list of refusals. A front end walks on past what it cannot compile, and then names all of it in one error."""

from collections.abc import Sequence
from typing import NamedTuple

from nnopt.core.errors import Unsupported, printable

_MOST_NAMES = 3


class Refusal(NamedTuple):
    """Why one part of a graph cannot be compiled."""

    part: str
    """The kind of part, such as "node" or "input"."""
    name: str
    reason: str
    op: str = ""

    def __str__(self) -> str:
        return _line([self])


class Refused(Unsupported):
    """Every part of a graph that cannot be compiled, with a line for each cause."""

    def __init__(self, refusals: Sequence[Refusal]) -> None:
        self.refusals = list(dict.fromkeys(refusals))
        causes: dict[Refusal, list[Refusal]] = {}
        for refusal in self.refusals:
            causes.setdefault(refusal._replace(name=""), []).append(refusal)
        super().__init__("cannot compile this model:" + "".join(f"\n  {_line(alike)}" for alike in causes.values()))


def _line(alike: Sequence[Refusal]) -> str:
    """One line for the parts that are refused for one cause, as in `nodes 'a', 'b' (Det): the reason`."""
    part, _, reason, op = alike[0]
    line = part if len(alike) == 1 else f"{part}s"
    line += " " + ", ".join(repr(refusal.name) for refusal in alike[:_MOST_NAMES])
    if len(alike) > _MOST_NAMES:
        line += f" and {len(alike) - _MOST_NAMES} more"
    if op:
        line += f" ({op})"
    return printable(f"{line}: {reason}")
