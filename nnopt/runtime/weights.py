"""Packed weights: computed straight into one region, and shared among the versions of a model."""

from collections.abc import Hashable
from functools import partial
from itertools import accumulate, chain
from weakref import WeakValueDictionary

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.program import ALIGNMENT, Weight
from nnopt.core.shapes.dims import round_up
from nnopt.core.system.background import in_background
from nnopt.core.system.machine import require_memory
from nnopt.runtime.memory import allocate, release

_SAMPLED_BYTES = 256
"""A weight is looked up by about this many of its bytes, which tell weights apart without reading them whole."""
_CHUNK = 1 << 20
"""Two weights are compared this many bytes at a time, which keeps the comparison's temporary array small."""
_LEAST_FOR_A_THREAD = 32 << 20
"""A thread gets at least this many bytes to pack, since the end of its region wastes up to one huge page."""


class WeightStore:
    """Knows the weights in use, as arrays of bytes, without keeping any alive."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()

    def share(self, data: Array) -> Array:
        """Gives a known array with the same bytes as `data` if there is one, and otherwise `data` itself."""
        step = data.size // _SAMPLED_BYTES | 1  # an odd step meets every byte of an element in turn
        sample = data[::step].tobytes()
        known = self._known.setdefault((data.size, sample), data)
        return known if known is data or _equal(known, data) else data

    def pack(self, weights: list[Weight], threads: int = 1) -> tuple[Array, ...]:
        """Write the weights into new memory, and give the bytes of each. Each thread fills a region of its own.

        The list is emptied on the way, so that each weight's source can be freed as soon as it is packed.
        """
        total = _room_for(weights)
        require_memory(total, "the packed weights")
        parts: list[list[Weight]] = [[] for _ in range(max(min(threads, total // _LEAST_FOR_A_THREAD), 1))]
        for start, weight in zip(accumulate((weight.nbytes for weight in weights), initial=0), weights):
            parts[start * len(parts) // (total + 1)].append(weight)
        weights.clear()
        others = [in_background(partial(self._pack_in_turn, part)) for part in parts[1:]]
        return tuple(chain(self._pack_in_turn(parts[0]), *(wait() for wait in others)))

    def _pack_in_turn(self, weights: list[Weight]) -> list[Array]:
        region, end = allocate(_room_for(weights)), 0
        packed = []
        weights.reverse()
        while weights:
            weight = weights.pop()
            data = region[end : end + weight.nbytes]
            weight.write(data.view(weight.dtype).reshape(weight.shape))
            packed.append(self.share(data))
            if packed[-1] is data:
                end += round_up(data.size, ALIGNMENT)
            else:
                data[:] = 0
        release(region[end:])
        return packed


def _room_for(weights: list[Weight]) -> int:
    return sum(round_up(weight.nbytes, ALIGNMENT) for weight in weights)


def _equal(a: Array, b: Array) -> bool:
    return all(np.array_equal(a[i : i + _CHUNK], b[i : i + _CHUNK]) for i in range(0, a.size, _CHUNK))
