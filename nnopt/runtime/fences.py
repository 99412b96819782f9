"""Buffers for the test mode in which code that strays dies at once, and code that reads unwritten memory gives NaN.

Each buffer lies between two guard pages and touches one of them. Inputs and weights are read-only. Every other byte
starts as 0xFF, which is NaN in all float types.
"""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import prod

from nnopt.core.dtypes import U8, Array, DType
from nnopt.core.program import ALIGNMENT, FENCE_BYTES
from nnopt.core.shapes.dims import round_up
from nnopt.core.system.calls import protect_pages
from nnopt.runtime.memory import address_of, allocate
from nnopt.runtime.workspace import Workspace


def _protect(data: Array, *, readable: bool = False) -> None:
    """Forbid writing, and unless `readable` also reading, in the pages that lie wholly inside `data`."""
    start = round_up(address_of(data), mmap.PAGESIZE)
    length = (address_of(data) + data.size - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if length > 0:
        protect_pages(start, length, readable=readable)


def _place(nbytes: int, at_end: bool, alignment: int, contents: Array | None = None) -> Array:
    """Bytes between two guard pages, touching the second if `at_end`. With `contents` they are read-only."""
    inner = round_up(nbytes, mmap.PAGESIZE)
    region = allocate(inner + 2 * FENCE_BYTES)
    pages = region[FENCE_BYTES:-FENCE_BYTES]
    pages[:] = 0xFF
    start = inner - round_up(nbytes, alignment) if at_end else 0
    data = pages[start : start + nbytes]
    if contents is not None:
        data[:] = contents.reshape(-1).view(U8)
        _protect(pages, readable=True)
    _protect(region[:FENCE_BYTES])
    _protect(region[-FENCE_BYTES:])
    return data


def empty(shape: tuple[int, ...], dtype: DType, at_end: bool) -> Array:
    return _place(prod(shape) * dtype.itemsize, at_end, dtype.itemsize).view(dtype).reshape(shape)


def copy(array: Array, at_end: bool) -> Array:
    return _place(array.nbytes, at_end, array.itemsize, array)


def copy_weight(data: Array, at_end: bool) -> Array:
    return _place(data.size, at_end, ALIGNMENT, data)


def arena(nbytes: int, gaps: Iterable[int]) -> Array:
    """Working memory with a guard at each of the `gaps`. It starts on a page, so each gap is protected in full."""
    data = _place(nbytes, False, ALIGNMENT)
    for offset in gaps:
        _protect(data[offset : offset + FENCE_BYTES])
    return data


def region(nbytes: int, at_end: bool) -> Array:
    """In fenced code, each buffer whose size is computed has a region to itself."""
    return _place(nbytes, at_end, 1)


@contextmanager
def lending(memory: Sequence[Array], workspace: Workspace) -> Iterator[None]:
    """Have the workspace use `memory` as its first regions. Those must be large enough, and it never frees them."""
    for own, lent in zip(workspace.regions, memory):
        own.start, own.capacity = address_of(lent), lent.size
    try:
        yield
    finally:
        for own in workspace.regions[: len(memory)]:
            own.start, own.capacity = None, 0
