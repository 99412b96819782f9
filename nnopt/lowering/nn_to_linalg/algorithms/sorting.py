"""Sorting, and finding the first few in order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from nnopt.core import dtypes
from nnopt.core.dtypes import I32, I64, DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.branches import first_of
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.algorithms.radix import sort_by_digits
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.algorithms import fewest_for_radix, shortest_in_chunks, sorting_chunk
from nnopt.schedule.alternatives import Alternative


@algorithm(nn.ArgSort)
def lower_arg_sort(epilogue: Epilogue, operator: nn.ArgSort) -> None:
    kernel, out, (x,) = epilogue.kernel, epilogue.result, epilogue.anchor.operands
    size, count = x.shape[operator.axis], operator.count
    key = nn.bit_not(nn.sort_key(x)) if operator.descending else nn.sort_key(x)
    too_long, too_many = shortest_in_chunks(size, count), fewest_for_radix(size)
    together = partial(_sort_rows_together, size=dims.minimum(size, too_long - 1))
    alternatives: list[Alternative[Callable[[KernelBuilder, Tensor, int, Dim, Expr], None]]] = [
        Alternative(sort_by_digits, count - too_many + 1),
        Alternative(together, too_long - size),
        Alternative(_sort_in_chunks),
    ]
    for sort in first_of(kernel.builder, alternatives, roots(out)):
        sort(kernel, out, operator.axis, count, key)


Candidate = Callable[[Generic, Index, Dim], tuple[Number, Number]]
"""It takes an index of the results and a candidate's number, and gives its key and whether it is still to be taken."""


def _numbering(count: Dim) -> DType:
    """Gives the type that numbers the candidates.

    It is int32 if possible, as few CPUs have a minimum of int64 vectors.
    """
    return I32 if dims.is_at_least(2**31 - 1, count) else I64


@contextmanager
def _least(
    kernel: KernelBuilder, dtype: DType, extents: Index, count: Dim, candidate: Candidate
) -> Iterator[tuple[Generic, Number, Number]]:
    """Finds the least key of `count` candidates, and the first candidate that has it.

    If none is left, it gives the greatest key of the type, and `count`.
    """
    least, numbers = kernel.empty(extents, dtype), _numbering(count)
    no_key, no_number = dtypes.limits(dtype)[1], dtypes.limits(numbers)[1]

    def least_key(g: Generic, total: Number) -> Number:
        key, is_left = candidate(g, g.index[:-1], g.index[-1])
        return total.apply("arith.minsi", is_left.choose(key, no_key))

    def first_number(g: Generic, total: Number) -> Number:
        key, is_left = candidate(g, g.index[:-1], g.index[-1])
        is_least = is_left & key.equals(g.load(least[g.index[:-1]]))
        return total.apply("arith.minsi", is_least.choose(g.integer(g.index[-1], numbers), no_number))

    with kernel.reduction(extents, [count], (no_key, dtype), least_key) as (g, total):
        g.store(least[g.index], total)
    with kernel.reduction(extents, [count], (no_number, numbers), first_number) as (g, total):
        yield g, g.load(least[g.index]), scalars.cast(total, numbers, I64).apply("arith.minsi", g.integer(count))


class _Selection:
    """It sorts by selection: each step takes the least key after the last one taken, at its first position."""

    def __init__(self, kernel: KernelBuilder, key: Expr, plane: Shape) -> None:
        self.key, self.place = kernel.empty(plane, key.dtype), kernel.empty(plane, I64)
        """These hold the key and the position of the element that was taken last."""
        with kernel.generic(plane) as g:
            self.take(g, g.index, dtypes.limits(key.dtype)[0], -1)

    def take(self, g: Generic, index: Index, key: Number | float, place: Number | float) -> None:
        g.store(self.key[index], key)
        g.store(self.place[index], place)

    def has_left(self, g: Generic, index: Index, key: Number, start: Dim, offset: Dim, dtype: DType) -> Number:
        """Says whether this key, at `start + offset`, comes after the last one taken. `dtype` must hold the offset."""
        before, taken = g.load(self.key[index]), g.load(self.place[index]) - g.integer(start)
        taken = taken.apply("arith.maxsi", -1).apply("arith.minsi", dtypes.limits(dtype)[1])
        return (key > before) | (key.equals(before) & (g.integer(offset, dtype) > scalars.cast(taken, I64, dtype)))


def _sort_rows_together(kernel: KernelBuilder, out: Tensor, axis: int, count: Dim, key: Expr, size: Dim) -> None:
    """Each step looks at every element. `size` is the length of a row, in a form that shows any bound on it."""
    plane, offsets = nn.with_dim(key.shape, axis, 1), _numbering(size)
    selection = _Selection(kernel, key, plane)

    def candidate(g: Generic, index: Index, position: Dim) -> tuple[Number, Number]:
        own = kernel.element(g, key, nn.with_dim(tuple(index), axis, position))
        return own, selection.has_left(g, index, own, 0, position, offsets)

    for step in kernel.builder.loop(0, count, roots(out, selection.key, selection.place)):
        with _least(kernel, key.dtype, plane, size, candidate) as (g, least, place):
            selection.take(g, g.index, least, place)
            g.store(out[nn.with_dim(tuple(g.index), axis, step)], place)


def _sort_in_chunks(kernel: KernelBuilder, out: Tensor, axis: int, count: Dim, key: Expr) -> None:
    """A row is cut into chunks that each offer their next element, and a step renews only the offer that it took."""
    builder, size = kernel.builder, key.shape[axis]
    width = sorting_chunk(size)
    chunks = dims.ceil_div(size, width)

    def sort(row: Index) -> None:
        selection = _Selection(kernel, key, ())
        keys, offsets = kernel.empty([chunks], key.dtype), kernel.empty([chunks], I32)
        """These hold the offer of each chunk, and where in the chunk it lies, which is -1 if it has none left."""

        def renew(chunk: Dim) -> None:
            members = dims.minimum(width, size - chunk * width)

            def member(g: Generic, index: Index, offset: Dim) -> tuple[Number, Number]:
                own = kernel.element(g, key, nn.with_dim(tuple(row), axis, chunk * width + offset))
                return own, selection.has_left(g, [], own, chunk * width, offset, I32)

            with _least(kernel, key.dtype, [], members, member) as (g, least, offset):
                g.store(keys[chunk,], least)
                g.store(offsets[chunk,], scalars.cast((offset < g.integer(members)).choose(offset, -1), I64, I32))

        def offer(g: Generic, index: Index, chunk: Dim) -> tuple[Number, Number]:
            return g.load(keys[chunk,]), g.load(offsets[chunk,]) >= 0

        for chunk in builder.loop(0, chunks, roots(keys, offsets)):
            renew(chunk)
        for step in builder.loop(0, count, roots(out, keys, offsets, selection.key, selection.place)):
            with _least(kernel, key.dtype, [], chunks, offer) as (g, least, first):
                place = first * width + scalars.cast(g.load(offsets[g.position(first),]), I32, I64)
                selection.take(g, [], least, place)
                g.store(out[nn.with_dim(tuple(row), axis, step)], place)
            renew(selection.place.index_at([]) // width)

    for row in builder.loops(nn.with_dim(key.shape, axis, 1), roots(out), parallel=kernel.target.threads > 1):
        sort(row)
