"""What the planner is told about a product, and the plan that it gives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields

from nnopt.core.dtypes import DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim

Loop = str
"""A loop is known by a name, such as a letter of an einsum."""

METHODS = "panels", "matrices", "two_rows", "dots", "in_place", "loops"
PANELS, MATRICES, TWO_ROWS, DOTS, IN_PLACE, LOOPS = METHODS


@dataclass(frozen=True)
class Operand:
    """It describes one factor of a product, as far as a plan depends on that."""

    loops: Sequence[Loop]
    """It varies along these loops."""
    dtype: DType
    strides: Mapping[Loop, Dim] = field(default_factory=dict)
    """If it lies in memory, these are its steps in elements along each loop where the step is regular."""
    can_pack: bool = True
    weights: DType | None = None
    """If it is constant, and so is packed at compile time, this is the type in which it then lies."""
    largest: int | None = None
    """If its integers are known to be smaller than their type allows, this bounds their magnitude."""
    panel: int = 0
    """If it is not 0, other kernels read the same packed weights, whose panels must therefore be this wide."""


@dataclass(frozen=True)
class Product:
    """At each point of the `parallel` loops, it sums the product of two factors over the `summed` loops."""

    extents: Mapping[Loop, Dim]
    parallel: Sequence[Loop]
    summed: Sequence[Loop]
    factors: tuple[Operand, Operand]
    dtype: DType
    """The totals have this type."""
    strides: Mapping[Loop, Dim]
    """These are the result's steps in elements along each loop where the step is regular."""
    can_cut: bool = True
    """If it is set, the result can be computed a few columns at a time."""

    def size(self, loops: Iterable[Loop]) -> Dim:
        return dims.product(self.extents[loop] for loop in loops)


@dataclass(frozen=True)
class Plan:
    """It says how a product is computed. The *left* factor is read where it lies, and the *right* one may be packed."""

    method: str
    """It is one of METHODS."""
    rows: tuple[str, ...] = ()
    """These are the left factor's own loops."""
    columns: tuple[str, ...] = ()
    """A tile runs across these loops of the right factor."""
    swapped: bool = False
    """The second factor is the left one."""
    way: str = "fma"
    words: str = ""
    """For a way of several terms, this is the summed loop along which they are taken."""
    lanes: int = 0
    """In the methods that work on panels, a vector has this many lanes."""
    packs: bool = False
    """The right factor is packed."""
    across: tuple[str, ...] = ()
    """These loops come last in the packed factor."""
    panel: int = 0
    """If it is not 0, those loops are cut into panels of this width."""
    by_panel: bool = False
    """Each panel is packed just before its use, by the thread that uses it, and not all of them at the start."""
    fetches_source: bool = False
    """While one such panel is multiplied, the piece of memory that the next will be packed from is fetched."""
    most_rows: int = 0
    """The method `in_place` keeps the totals of up to this many rows."""

    def rereads(self, factor: int) -> bool:
        """Says whether it reads each element of the first or the second factor many times where it lies."""
        is_left = factor == (1 if self.swapped else 0)
        if is_left:
            return self.method not in (DOTS, MATRICES)
        return not self.packs and self.method != IN_PLACE

    def __str__(self) -> str:
        changed = [each.name for each in fields(self)[1:] if getattr(self, each.name) != each.default]
        settings = (f"{name}={_spelled(getattr(self, name))}" for name in changed)
        return " ".join([self.method, *settings])


def _spelled(value: object) -> str:
    return ",".join(value) if isinstance(value, tuple) else str(value).lower()
