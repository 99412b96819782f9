"""What the planner is told about a product, and the plan that it gives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields

from nnopt.core.dtypes import DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim

Loop = str
"""A loop's name, such as a letter of an einsum."""

METHODS = "panels", "matrices", "two_rows", "dots", "in_place", "loops"
PANELS, MATRICES, TWO_ROWS, DOTS, IN_PLACE, LOOPS = METHODS


@dataclass(frozen=True)
class Operand:
    """One factor of a product, as far as a plan depends on it."""

    loops: Sequence[Loop]
    """The loops that it varies along."""
    dtype: DType
    strides: Mapping[Loop, Dim] = field(default_factory=dict)
    """Its step in elements along each loop, where it lies in memory and that step is regular."""
    can_pack: bool = True
    weights: DType | None = None
    """If it is constant, and so is packed at compile time, this is the type in which it then lies."""
    largest: int | None = None
    """A bound on the magnitude of its integers, where one is known that is less than their type's."""
    panel: int = 0
    """If it is not 0, other kernels read the same packed weights, whose panels must therefore be this wide."""


@dataclass(frozen=True)
class Product:
    """For each point of the `parallel` loops, the sum over the `summed` loops of the product of two factors."""

    extents: Mapping[Loop, Dim]
    parallel: Sequence[Loop]
    summed: Sequence[Loop]
    factors: tuple[Operand, Operand]
    dtype: DType
    """The type of the totals."""
    strides: Mapping[Loop, Dim]
    """The result's step in elements along each loop where that is regular."""
    can_cut: bool = True
    """Whether the result can be computed a few columns at a time."""

    def size(self, loops: Iterable[Loop]) -> Dim:
        return dims.product(self.extents[loop] for loop in loops)


@dataclass(frozen=True)
class Plan:
    """How one product is computed. The *left* factor is read where it lies, and the *right* one may be packed."""

    method: str
    """One of METHODS."""
    rows: tuple[str, ...] = ()
    """The left factor's own loops."""
    columns: tuple[str, ...] = ()
    """The right factor's loops that a tile runs across."""
    swapped: bool = False
    """The second factor is the left one."""
    way: str = "fma"
    words: str = ""
    """For a way of several terms, this is the summed loop along which they are taken."""
    lanes: int = 0
    """The lanes of a vector, for the methods that work on panels."""
    packs: bool = False
    """The right factor is packed."""
    across: tuple[str, ...] = ()
    """The loops that come last in the packed factor."""
    panel: int = 0
    """If it is not 0, those loops are cut into panels of this width."""
    by_panel: bool = False
    """Each panel is packed just before its use, by the thread that uses it, and not all of them at the start."""
    fetches_source: bool = False
    """While one such panel is multiplied, the piece of memory that the next will be packed from is fetched."""
    most_rows: int = 0
    """The method `in_place` keeps the totals of up to this many rows."""

    def rereads(self, factor: int) -> bool:
        """Whether it reads each element of the first or the second factor many times where it lies."""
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
