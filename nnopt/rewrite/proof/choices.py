"""Everything that a function can build, in the order of how far it strays from the plainest.

The function makes each of its decisions through a `Picker`. The numbers of the options that it took are its *script*,
and running it on that script builds the same thing again.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")

NEVER = 1 << 20
"""The cost of an option that only random scripts take."""


class Picker:
    """Makes decisions as a script says, and notes them. Past the end of the script, it takes the first option."""

    def __init__(self, script: Sequence[int] = ()) -> None:
        self.script = script
        self.taken: list[int] = []
        self.costs: list[list[int]] = []

    def __call__(self, free: Sequence[T], near: Sequence[T] = (), far: Sequence[T] = (), rare: Sequence[T] = ()) -> T:
        """Takes one option. Those of the four lists cost 0, 1, 2 and NEVER, but the very first is always free."""
        tiers = zip((free, near, far, rare), (0, 1, 2, NEVER))
        options, costs = zip(*((option, cost) for tier, cost in tiers for option in tier))
        index = self.script[len(self.taken)] % len(options) if len(self.taken) < len(self.script) else 0
        self.taken.append(index)
        self.costs.append([0, *costs[1:]])
        return options[index]


class Enumeration:
    """Gives a picker for each script once, the cheapest first. Use each up before asking for the next."""

    def __init__(self) -> None:
        self._waiting: defaultdict[int, deque[tuple[int, ...]]] = defaultdict(deque, {0: deque([()])})
        self.finished = -1
        """Every script up to this cost has been given."""

    @property
    def waiting(self) -> int:
        """How many scripts of the next cost are known so far."""
        return len(self._waiting[self.finished + 1])

    @property
    def is_exhausted(self) -> bool:
        return not any(scripts for cost, scripts in self._waiting.items() if cost < NEVER)

    def level(self) -> Iterator[Picker]:
        """A picker for each script of the next cost. A script's cost is its *distance* from the plainest."""
        cost = self.finished + 1
        while self._waiting[cost]:
            yield (picker := Picker(self._waiting[cost].popleft()))
            for position in range(len(picker.script), len(picker.taken)):
                for index, extra in enumerate(picker.costs[position]):
                    if index and extra < NEVER:
                        self._waiting[cost + extra].append((*picker.taken[:position], index))
        self.finished = cost


def varied(script: Sequence[int], random: Random) -> Picker:
    """A picker for the script with some decisions made anew, most often as one of the first few options."""
    share = random.choice([0.1, 0.2, 0.5])
    return Picker(
        [random.randrange(random.choice([2, 3, NEVER])) if random.random() < share else old for old in script]
    )
