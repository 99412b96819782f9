"""Memory for native code: large regions on huge pages, and output arrays that spare the caller page faults."""

import ctypes
import weakref
from contextlib import suppress
from math import prod

import numpy as np

from nnopt.core.dtypes import Array, DType
from nnopt.core.errors import Transient
from nnopt.core.shapes.dims import round_up
from nnopt.core.system.calls import ask_for_huge_pages, discard_pages, private_pages

HUGE_PAGE = 2 << 20
LARGE_OUTPUT = 1 << 20
"""Below this size, malloc reuses memory well enough."""
KEPT_BYTES = 32 << 20
"""A region up to this size is kept for the next call even if the last one did not need it."""
_SPARE_BYTES = 2 * KEPT_BYTES

_pointer_at = ctypes.c_size_t.from_address
_DATA_OFFSET = object.__basicsize__


def address_of(array: Array) -> int:
    """`array.ctypes.data`, ten times as fast: NumPy's ABI puts the data pointer right after the object's header."""
    return _pointer_at(id(array) + _DATA_OFFSET).value


def start_of(array: Array, axis: int, length: int) -> Array:
    """A view of the first `length` positions along an axis."""
    return array[(slice(None),) * axis + (slice(length),)]


def allocate(nbytes: int) -> Array:
    """Zeroed, page-aligned bytes, which take memory only once touched and return to the system with their last view."""
    is_large = nbytes >= HUGE_PAGE // 4
    length = round_up(nbytes, HUGE_PAGE) if is_large else max(nbytes, 1)
    try:
        mapping = private_pages(length + HUGE_PAGE if is_large else length)
    except (OSError, OverflowError) as error:
        raise Transient(f"cannot allocate {nbytes / 2**20:,.0f} MiB: {error}") from None
    region = np.frombuffer(mapping, np.uint8)
    start = -address_of(region) % HUGE_PAGE if is_large else 0
    if is_large:
        ask_for_huge_pages(mapping, start, length)
    return region[start : start + nbytes]


def release(unused: Array) -> None:
    """Give back the whole huge pages in a part of a region."""
    start = -address_of(unused) % HUGE_PAGE
    if (length := (unused.size - start) // HUGE_PAGE * HUGE_PAGE) > 0:
        discard_pages(address_of(unused) + start, length)


class OutputPool:
    """Makes fresh arrays. The memory of a large one is used again once it and all its views are gone."""

    def __init__(self) -> None:
        self._spare: list[Array] = []

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        nbytes = prod(shape) * dtype.itemsize
        if not LARGE_OUTPUT <= nbytes <= KEPT_BYTES:
            return np.empty(shape, dtype)  # NumPy asks for huge pages itself
        region = self._take(nbytes)
        # NumPy makes the first array over a foreign buffer the base of every later view, so this one dies last.
        lease = np.frombuffer(region.data, np.uint8, nbytes)
        weakref.finalize(lease, self._give_back, region).atexit = False
        return lease.view(dtype).reshape(shape)

    def _take(self, nbytes: int) -> Array:
        with suppress(IndexError):  # other threads take regions too
            for _ in range(len(self._spare)):
                region = self._spare.pop(0)
                if nbytes <= region.size <= 2 * nbytes:
                    return region
                self._spare.append(region)
        return np.empty(nbytes + nbytes // 8, np.uint8)  # with room for outputs that grow call by call

    def _give_back(self, region: Array) -> None:
        self._spare.append(region)
        while sum(spare.size for spare in self._spare) > _SPARE_BYTES:
            del self._spare[:1]
