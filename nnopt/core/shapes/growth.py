"""Outputs that continue an input, as a decoder's present keys continue its past ones, and the room that they grow in.

The code takes both as buffers that may be longer than the tensors in them, and is told how many positions the output's
buffer holds already. A plain call gives no spare room and claims nothing, so the input is copied. A stream gives one
buffer for both and claims the whole input, so only what is new is written. The code checks that claim before it writes:
where a step would not keep all that is claimed, it fails.
"""

from dataclasses import dataclass
from typing import NamedTuple

from nnopt.core.shapes.dims import Dim, symbol


@dataclass(frozen=True)
class Growth:
    input: int
    output: int
    """Positions among the signature's tensors."""
    axis: int
    bound: Dim | None
    """The most positions that the output can have. If the inputs' shapes give none, it cannot grow in place."""


class Room(NamedTuple):
    """The three symbols that all growths with the same lengths share."""

    length: Dim
    """Of the input."""
    grown: Dim
    """Of the output."""
    bound: Dim
    number: int

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"({name} {self.number})" for name in ("held", "capacity", "resident"))

    @property
    def held(self) -> Dim:
        """The size of the input's buffer."""
        return symbol(self.names[0])

    @property
    def capacity(self) -> Dim:
        """The size of the output's."""
        return symbol(self.names[1])

    @property
    def resident(self) -> Dim:
        """The positions of the input that are in the output's buffer already."""
        return symbol(self.names[2])
