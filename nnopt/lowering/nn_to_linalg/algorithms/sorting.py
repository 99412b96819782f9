"""Sorting, and finding the first few in order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nnopt.core import dtypes
from nnopt.core.dtypes import I64
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg.algorithms.radix import sort_by_digits
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.algorithms import fewest_for_radix, shortest_in_groups, sorting_group


@algorithm(nn.ArgSort)
def lower_arg_sort(epilogue: Epilogue, operator: nn.ArgSort) -> None:
    kernel, out, (x,) = epilogue.kernel, epilogue.result, epilogue.anchor.operands
    size, count = x.shape[operator.axis], operator.count
    key = nn.bit_not(nn.sort_key(x)) if operator.descending else nn.sort_key(x)
    for is_many in kernel.builder.either(count, fewest_for_radix(size), roots(out)):
        if is_many:
            sort_by_digits(kernel, out, operator.axis, count, key)
            continue
        for is_long in kernel.builder.either(size, shortest_in_groups(size, count), roots(out)):
            (_sort_in_groups if is_long else _sort_rows_together)(kernel, out, operator.axis, count, key)


class _Selection:
    """Sorting by selection: each step takes the least key after the last one taken, at its first position."""

    def __init__(self, kernel: KernelBuilder, key: Expr, plane: Shape) -> None:
        self.kernel, self.dtype = kernel, key.dtype
        self.key, self.place = kernel.empty(plane, key.dtype), kernel.empty(plane, I64)
        """Of the last one taken."""
        with kernel.generic(plane) as g:
            g.store(self.key[g.index], dtypes.limits(key.dtype)[0])
            g.store(self.place[g.index], -1)

    @contextmanager
    def next_of(
        self, extents: Index, count: Dim, candidate: Callable[[Generic, Index, Dim], tuple[Number, Number]]
    ) -> Iterator[tuple[Generic, Number, Number]]:
        """The next key and its place among `count` candidates, or the greatest integers if none is left."""
        kernel, least = self.kernel, self.kernel.empty(extents, self.dtype)
        no_key, no_place = dtypes.limits(self.dtype)[1], dtypes.limits(I64)[1]

        def remaining(g: Generic) -> tuple[Number, Number, Number]:
            key, place = candidate(g, g.index[:-1], g.index[-1])
            last = g.index[: len(self.key.shape)]
            before = g.load(self.key[last])
            return key, place, (key > before) | (key.equals(before) & (place > g.load(self.place[last])))

        def least_key(g: Generic, total: Number) -> Number:
            key, _, is_left = remaining(g)
            return total.apply("arith.minsi", is_left.choose(key, no_key))

        def first_place(g: Generic, total: Number) -> Number:
            key, place, is_left = remaining(g)
            return total.apply(
                "arith.minsi", (is_left & key.equals(g.load(least[g.index[:-1]]))).choose(place, no_place)
            )

        with kernel.reduction(extents, [count], (no_key, self.dtype), least_key) as (g, total):
            g.store(least[g.index], total)
        with kernel.reduction(extents, [count], (no_place, I64), first_place) as (g, total):
            yield g, g.load(least[g.index]), total


def _sort_rows_together(kernel: KernelBuilder, out: Tensor, axis: int, count: Dim, key: Expr) -> None:
    """Each step looks at every element."""
    plane = nn.with_dim(key.shape, axis, 1)
    selection = _Selection(kernel, key, plane)

    def candidate(g: Generic, index: Index, position: Dim) -> tuple[Number, Number]:
        return kernel.element(g, key, nn.with_dim(tuple(index), axis, position)), g.integer(position)

    for step in kernel.builder.loop(0, count, roots(out, selection.key, selection.place)):
        with selection.next_of(plane, key.shape[axis], candidate) as (g, least, place):
            g.store(selection.key[g.index], least)
            g.store(selection.place[g.index], place)
            g.store(out[nn.with_dim(tuple(g.index), axis, step)], place)


def _sort_in_groups(kernel: KernelBuilder, out: Tensor, axis: int, count: Dim, key: Expr) -> None:
    """A row is cut into groups that each offer their next element, and a step renews only the offer that it took."""
    builder, size = kernel.builder, key.shape[axis]
    width = sorting_group(size)
    groups = dims.ceil_div(size, width)

    def sort(row: Index) -> None:
        selection = _Selection(kernel, key, ())
        keys, places = kernel.empty([groups], key.dtype), kernel.empty([groups], I64)

        def renew(group: Dim) -> None:
            def member(g: Generic, index: Index, offset: Dim) -> tuple[Number, Number]:
                position = group * width + offset
                return kernel.element(g, key, nn.with_dim(tuple(row), axis, position)), g.integer(position)

            with selection.next_of([], dims.minimum(width, size - group * width), member) as (g, least, place):
                g.store(keys[group,], least)
                g.store(places[group,], place)

        def offer(g: Generic, index: Index, group: Dim) -> tuple[Number, Number]:
            return g.load(keys[group,]), g.load(places[group,])

        for group in builder.loop(0, groups, roots(keys, places)):
            renew(group)
        for step in builder.loop(0, count, roots(out, keys, places, selection.key, selection.place)):
            with selection.next_of([], groups, offer) as (g, least, place):
                g.store(selection.key[()], least)
                g.store(selection.place[()], place)
                g.store(out[nn.with_dim(tuple(row), axis, step)], place)
            renew(selection.place.index_at([]) // width)

    for row in builder.loops(nn.with_dim(key.shape, axis, 1), roots(out), parallel=kernel.target.threads > 1):
        sort(row)
