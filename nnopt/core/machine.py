"""A CPU as the numbers that plans and schedules are made from."""

from collections.abc import Iterable
from dataclasses import dataclass

from nnopt.core.dtypes import DType
from nnopt.core.ways import WAYS, Way


@dataclass(frozen=True, kw_only=True)
class Machine:
    """It holds no names of features, so nothing that takes a machine can depend on more than these numbers.

    The defaults are cautious values for a CPU of which nothing more is known.
    """

    vector_bytes: int
    registers: int
    """The number of vector registers."""
    ways: tuple[str, ...] = ("fma", "widened_bytes")
    """The names of its ways to multiply. The first takes one term at a time, of any type."""
    multipliers: int = 2
    """How many vector multiplications it starts in each cycle."""
    latency: int = 4
    """How many cycles pass before the result of a multiply-add can be added to again."""
    longest_unrolling: int = 1
    """The most steps of a product's tile that are worth writing out between two branches."""
    narrowest_masked: int = 0
    """The bytes of the narrowest element that it loads and stores under a mask, or 0 if it has no masks."""
    converts_halves: bool = False
    """Whether it has instructions that convert between float16 and float32."""
    l1_bytes: int = 32 * 1024
    l2_bytes: int = 512 * 1024
    l3_bytes_per_cycle: int = 16
    """How fast one core gets data from the shared cache while the other cores read too."""
    memory_bytes_per_cycle: int = 5
    """How fast one core gets data that is in no cache."""
    memory_streams: int = 2
    """How many runs of memory one core must read side by side to get all of that bandwidth."""
    threads: int = 1
    """How many threads the work is cut up for. The code runs on any number, but code for one never shares its work."""

    def lanes(self, itemsize: int = 4) -> int:
        """The lanes of a vector of totals. Narrower integers are summed in 32 bits, so they get no more."""
        return self.vector_bytes // max(itemsize, 4)

    @property
    def totals_in_flight(self) -> int:
        """The number of independent totals that keep the multipliers busy."""
        return self.multipliers * self.latency

    @property
    def plain_way(self) -> Way:
        return WAYS[self.ways[0]]

    @property
    def word_ways(self) -> list[Way]:
        """The ways that take several terms in each step of a vector."""
        return [WAYS[name] for name in self.ways[1:] if not WAYS[name].on_engine]

    def engine_way(self, types: tuple[DType, DType, DType] | None) -> Way | None:
        """The way in which its matrix engine multiplies these types, if it has one."""
        return next((WAYS[name] for name in self.ways if WAYS[name].on_engine and WAYS[name].types == types), None)

    def has_masks(self, itemsize: int) -> bool:
        return 0 < self.narrowest_masked <= itemsize


def cheapest(ways: Iterable[Way]) -> Way:
    """Among equals, the way with the most terms wins, since it also needs the fewest loads."""
    return min(ways, key=lambda way: (way.cost, -way.terms))
