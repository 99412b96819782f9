"""The blocks that nodes are imported into: the function's body, and the regions of its branches and loops."""

from collections import ChainMap
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from nnopt.core.shapes.guards import Guard
from nnopt.dialects.nn import Expr


@dataclass(eq=False)
class Enclosure:
    parent: "Enclosure | None" = None
    step: Expr | None = None
    """The number of the step, in the body of a loop."""
    definitions: list[Expr] = field(default_factory=list)
    """The expressions that define the symbols which this block computes, in order."""
    symbols: set[str] = field(default_factory=set)
    guards: list[Guard] = field(default_factory=list)
    """The guards that need hold only if this block runs."""
    memo: ChainMap[Hashable, Any] = field(default_factory=ChainMap)
    """What has been worked out here. It may rest on this block's guards or symbols, so it holds only inside it."""

    def child(self, step: Expr | None) -> "Enclosure":
        return Enclosure(self, step, memo=self.memo.new_child())

    def outwards(self) -> Iterator["Enclosure"]:
        """This block, and then those around it."""
        current: Enclosure | None = self
        while current is not None:
            yield current
            current = current.parent
