"""Outputs that continue an input, as a decoder's present keys continue its past ones, and the room that they grow in.

The code takes both as buffers that may be longer than the tensors in them, and is told how many positions the output's
buffer holds already. A plain call gives no spare room and claims nothing, so the input is copied. A stream gives one
buffer for both and claims the whole input, so only what is new is written. The code checks that claim before it writes:
where a step would not keep all that is claimed, it fails.

Rows may also keep unequal parts of the input, as in `nn.append_rows`. Their new positions then belong among those that
the stream holds, which a step that may yet fail must not touch. So where anything is claimed, the code writes them just
after the input, and reports how much each row keeps. The stream moves them once the step has succeeded.
"""

from dataclasses import dataclass
from typing import NamedTuple

from nnopt.core.shapes.dims import Dim, maximum, symbol

ROWS_REPORT = -1
"""The code hands over how many positions each row keeps as if that were a late output with this position."""


@dataclass(frozen=True)
class Growth:
    """An output that starts with the whole of an input, and goes on from there along one axis."""

    input: int
    output: int
    """`input` and `output` are positions among the signature's inputs and outputs."""
    axis: int
    bound: Dim | None
    """The most positions that the output can have. If the inputs' shapes give none, it cannot grow in place."""
    added: Dim | None = None
    """If each row keeps its own part of the input, this many positions follow that part."""


class Room(NamedTuple):
    """What all growths with the same lengths share: those lengths, and three symbols that describe their buffers."""

    length: Dim
    """The input's size along the axis that grows."""
    grown: Dim
    """The output's size along that axis."""
    bound: Dim
    added: Dim | None
    number: int

    @property
    def needed(self) -> Dim:
        """The capacity that a step needs if the input is in place."""
        return self.bound if self.added is None else maximum(self.bound, self.length + self.added)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"({name} {self.number})" for name in ("held", "capacity", "resident"))

    @property
    def held(self) -> Dim:
        """The size of the input's buffer along the axis that grows."""
        return symbol(self.names[0])

    @property
    def capacity(self) -> Dim:
        """The size of the output's buffer along that axis."""
        return symbol(self.names[1])

    @property
    def resident(self) -> Dim:
        """The positions of the input that are in the output's buffer already."""
        return symbol(self.names[2])
