"""Ops whose steps depend on each other: scatter, running totals, and sorting."""

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dims import Dim
from nnopt.core.dtypes import I64
from nnopt.dialects import nn
from nnopt.dialects.nn import Apply, Expr
from nnopt.lowering import scalars
from nnopt.lowering.builder import INDEX
from nnopt.lowering.generics import Generic
from nnopt.lowering.kernels.kernel import Kernel
from nnopt.lowering.layouts import unflatten
from nnopt.lowering.numbers import Number
from nnopt.lowering.tensors import Index, Tensor, roots


def lower_sequential(kernel: Kernel, expr: Apply, out: Tensor) -> None:
    match expr.operator:
        case nn.Scatter(axis, combine):
            _scatter(kernel, out, axis, combine, *expr.operands)
        case nn.Cumulative(axis, combine):
            _cumulative(kernel, out, axis, combine, expr.operands[0])
        case nn.ArgSort(axis, count, descending):
            _arg_sort(kernel, out, axis, count, _sort_key(expr.operands[0], descending))


def _at(index: Index, axis: int, *positions: Dim) -> Index:
    return nn.with_dim(tuple(index), axis, *positions)


def _scatter(kernel: Kernel, out: Tensor, axis: int, combine: str, *operands: Expr) -> None:
    data, indices, updates = operands
    builder = kernel.builder
    with kernel.generic(data.shape) as g:
        g.store(out[g.index], kernel.element(g, data, g.index))
    if updates.type.size == 0:
        return
    places = kernel.empty([indices.type.size], I64)
    with kernel.generic(places.shape) as g:
        index = kernel.element(g, indices, unflatten(g.index[0], indices.shape))
        g.store(places[g.index], g.integer(g.checked(index, indices.dtype, data.shape[axis], "scatter")))
    if data.shape[axis] == 0:
        return
    for number in builder.loop(0, indices.type.size, roots(out)):
        loaded = builder.op("tensor.extract", [places.read(), builder.index(number)], [nn.element_type(I64)]).results[0]
        place = builder.name(builder.op("arith.index_cast", [loaded], [INDEX]).results[0])
        with kernel.generic(nn.with_dim(data.shape, axis, 1)) as g:
            here = out[_at(g.index, axis, place)]
            value = kernel.element(g, updates, _at(g.index, axis, *unflatten(number, indices.shape)))
            if combine != "replace":
                name = {"add": "or", "mul": "and"}.get(combine, combine) if data.dtype == dtypes.BOOL else combine
                function = nn.OPERATORS[name]
                assert isinstance(function, nn.Function)
                value = scalars.compute(function, [g.load(here), value], data.dtype, data.dtype)
            g.store(here, value)


def _cumulative(kernel: Kernel, out: Tensor, axis: int, combine: str, x: Expr) -> None:
    """Floats run in float64, since a long running total would otherwise stop growing."""
    plane, wide = nn.with_dim(x.shape, axis, 1), dtypes.F64 if x.dtype.kind == "f" else x.dtype
    totals = kernel.empty(plane, wide)
    with kernel.generic(plane) as g:
        g.store(totals[g.index], int(combine == "mul"))
    for position in kernel.builder.loop(0, x.shape[axis], roots(out, totals)):
        with kernel.generic(plane) as g:
            value = scalars.cast(kernel.element(g, x, _at(g.index, axis, position)), x.dtype, wide)
            total = scalars.call(combine, [g.load(totals[g.index]), value], wide)
            g.store(totals[g.index], total)
            g.store(out[_at(g.index, axis, position)], scalars.cast(total, wide, x.dtype))


def _sort_key(x: Expr, descending: bool) -> Expr:
    """Signed integers in the wanted order."""
    wide = I64 if x.dtype.itemsize == 8 else dtypes.I32
    low, high = np.iinfo(wide).min, np.iinfo(wide).max
    if dtypes.is_float(x.dtype):
        x = nn.cast(x, dtypes.working(x.dtype))
        bits = nn.bitcast(x, wide)
        key = nn.select(nn.is_nan(x), high, nn.select(nn.less(bits, 0), low - bits, bits))
    elif x.dtype.kind == "u" and x.dtype.itemsize == wide.itemsize:
        key = nn.bit_xor(nn.bitcast(x, wide), low)
    else:
        key = nn.cast(x, wide)
    return nn.bit_not(key) if descending else key


def _arg_sort(kernel: Kernel, out: Tensor, axis: int, count: int, key: Expr) -> None:
    """Selection: each step finds the least key after the last one taken, and then its first position."""
    plane, size = nn.with_dim(key.shape, axis, 1), key.shape[axis]
    low, high = dtypes.limits(key.dtype)
    last_key, least, last_place = (kernel.empty(plane, dtype) for dtype in (key.dtype, key.dtype, I64))
    with kernel.generic(plane) as g:
        g.store(last_key[g.index], low)
        g.store(last_place[g.index], -1)

    def candidate(g: Generic) -> tuple[Number, Number, Number]:
        """An element's key and position, and whether it is still to be taken."""
        *index, position = g.index
        value, place = kernel.element(g, key, _at(index, axis, position)), g.integer(position)
        before = g.load(last_key[index])
        return value, place, (value > before) | (value.equals(before) & (place > g.load(last_place[index])))

    def least_key(g: Generic, total: Number) -> Number:
        value, _, is_left = candidate(g)
        return total.apply("arith.minsi", is_left.choose(value, high))

    def first_place(g: Generic, total: Number) -> Number:
        value, place, is_left = candidate(g)
        is_least = is_left & value.equals(g.load(least[g.index[:-1]]))
        return total.apply("arith.minsi", is_least.choose(place, dtypes.limits(I64)[1]))

    for step in kernel.builder.loop(0, count, roots(out, last_key, least, last_place)):
        with kernel.reduction(plane, [size], (high, key.dtype), least_key) as (g, total):
            g.store(least[g.index], total)
        with kernel.reduction(plane, [size], (dtypes.limits(I64)[1], I64), first_place) as (g, total):
            g.store(last_key[g.index], g.load(least[g.index]))
            g.store(last_place[g.index], total)
            g.store(out[_at(g.index, axis, step)], total)
