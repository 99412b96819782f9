"""Choices for the smaller algorithms: norms, borders, pools, sorting, trees and Fourier transforms."""

import math
from collections.abc import Sequence

from nnopt.core.machine import Machine
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.schedule.loops import PARALLEL_CYCLES, even_block, typical

ROW_COPIES = 3
"""A norm keeps this many copies of its rows in L1: its input, its output and one temporary."""
NORM_BYTES_PER_CYCLE = 4
"""A norm is taken to go through this many bytes in a cycle, in deciding whether threads share it."""
SHARED_BORDER = 2048
"""A border with fewer elements than this is filled by one thread, since starting the others would take longer."""
SECOND_PASS = 6
"""Storing a result of a pool and reading it again costs as much as this many terms of a window."""
FLAT_SORT = 128
"""Up to this length, looking at every element at each step is faster than keeping an offer from each chunk."""
SORT_CHUNK_STEP = 16
"""The size of a chunk is a multiple of this, so that it is a whole number of vectors."""
FEWEST_RADIX_STEPS = 32
"""Sorting a short row by digits costs as much as selecting this many elements."""
ELEMENTS_PER_SELECTION = 16
"""Sorting by digits costs as much as one more selection each time that the row grows by this many elements."""
WALKING_ROWS = 64
"""This many rows go down a tree together, which repays fetching the tree and still keeps their keys in L1."""
LARGEST_RADIX = 32
"""A Fourier transform is factored into products with tables of up to this many rows. Smaller ones take more passes."""
LONGEST_DENSE_TRANSFORM = 256
"""Up to this length, one product with the whole table is quicker than a convolution of three transforms."""


def shortest_in_chunks(size: Dim, count: Dim) -> Dim:
    """From this length on, a row is cut into chunks. One or two steps cannot repay the first pass over those."""
    return FLAT_SORT + 1 if typical(count) > 2 else size + 1


def fewest_for_radix(size: Dim) -> Dim:
    """From this many wanted elements on, it is quicker to sort the whole row than to select them."""
    return FEWEST_RADIX_STEPS + size // ELEMENTS_PER_SELECTION


def sorting_chunk(size: Dim) -> int:
    """A step looks at one chunk and at all the offers, so the best chunk is about the root of the length."""
    return max(math.isqrt(size) // SORT_CHUNK_STEP, 1) * SORT_CHUNK_STEP if isinstance(size, int) else FLAT_SORT


def rows_per_block(leading: Sequence[Dim], row_bytes: Dim, machine: Machine) -> tuple[Dim, bool]:
    """Gives the number of rows that a normalization takes at a time, and whether threads share the blocks."""
    rows = dims.maximum(machine.l1_bytes // ROW_COPIES // dims.maximum(row_bytes, 1), 1)
    last = leading[-1]
    if isinstance(last, int) and isinstance(rows, int):
        rows = even_block(max(last, 1), rows)
    most_cycles = dims.bounds(dims.product(leading) * row_bytes)[1] / NORM_BYTES_PER_CYCLE
    return rows, machine.threads > 1 and most_cycles >= PARALLEL_CYCLES


def border_shares(shape: Sequence[Dim], elements: Dim, machine: Machine) -> tuple[int, int]:
    """Gives the axis along which threads share a border, and the number of parts.

    Filling one is little work, but each thread's part lies in the cache lines that it will read next.
    """
    axis = next((axis for axis, size in enumerate(shape) if size != 1), 0)
    return axis, machine.threads if typical(elements) >= SHARED_BORDER else 1
