"""Packed weights: computed straight into one region, and shared among the versions of a model."""

from collections.abc import Hashable
from weakref import WeakValueDictionary

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.program import ALIGNMENT, Weight
from nnopt.core.shapes.dims import round_up
from nnopt.core.system.machine import require_memory
from nnopt.runtime.memory import allocate, release

_CHUNK = 1 << 20


class WeightStore:
    """Knows the weights in use, as arrays of bytes, without keeping any alive."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()

    def share(self, data: Array) -> Array:
        """A known array with the same bytes, or else `data`."""
        sample = data[:: data.size // 256 | 1].tobytes()
        known = self._known.setdefault((data.size, sample), data)
        return known if known is data or _equal(known, data) else data

    def pack(self, weights: list[Weight]) -> tuple[Array, ...]:
        """Write the weights into one new region, and give the bytes of each.

        The list is emptied on the way, so that each weight's source can be freed as soon as it is packed.
        """
        total = sum(round_up(weight.nbytes, ALIGNMENT) for weight in weights)
        require_memory(total, "the packed weights")
        region, end = allocate(total), 0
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
        return tuple(packed)


def _equal(a: Array, b: Array) -> bool:
    return all(np.array_equal(a[i : i + _CHUNK], b[i : i + _CHUNK]) for i in range(0, a.size, _CHUNK))
