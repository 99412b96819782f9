"""Ops whose steps depend on each other: scatter and running totals."""

from nnopt.core import dtypes
from nnopt.core.dtypes import I64
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import unflatten
from nnopt.dialects import nn
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.lowering.nn_to_linalg.tensors import Index, roots

_ON_BOOLEANS = {"add": "or", "mul": "and"}
"""These functions stand for sums and products when a scatter combines booleans."""


def _at(index: Index, axis: int, *positions: Dim) -> Index:
    return nn.with_dim(tuple(index), axis, *positions)


@algorithm(nn.Scatter)
def lower_scatter(epilogue: Epilogue, scatter: nn.Scatter) -> None:
    kernel, out, (data, indices, updates) = epilogue.kernel, epilogue.result, epilogue.anchor.operands
    builder, axis, combine = kernel.builder, scatter.axis, scatter.combine
    with kernel.generic(data.shape) as g:
        g.store(out[g.index], kernel.element(g, data, g.index))
    if updates.type.size == 0:
        return
    places = kernel.empty([indices.type.size], I64)
    with kernel.generic(places.shape) as g:
        index = kernel.element(g, indices, unflatten(g.index[0], indices.shape))
        checked = g.checked(index, indices.dtype, data.shape[axis], kernel.nodes[epilogue.anchor])
        g.store(places[g.index], g.integer(checked))
    if data.shape[axis] == 0:
        return
    for number in builder.loop(0, indices.type.size, roots(out)):
        place = places.index_at([number])
        with kernel.generic(nn.with_dim(data.shape, axis, 1)) as g:
            here = out[_at(g.index, axis, place)]
            value = kernel.element(g, updates, _at(g.index, axis, *unflatten(number, indices.shape)))
            if combine != "replace":
                name = _ON_BOOLEANS.get(combine, combine) if data.dtype == dtypes.BOOL else combine
                function = nn.OPERATORS[name]
                assert isinstance(function, nn.Function)
                value = scalars.compute(function, [g.load(here), value], data.dtype, data.dtype)
            g.store(here, value)


@algorithm(nn.Cumulative)
def lower_cumulative(epilogue: Epilogue, cumulative: nn.Cumulative) -> None:
    """Floats are combined in float64, since a long running total would otherwise stop growing."""
    kernel, out, (x,) = epilogue.kernel, epilogue.result, epilogue.anchor.operands
    axis, combine = cumulative.axis, cumulative.combine
    plane, wide = nn.with_dim(x.shape, axis, 1), dtypes.F64 if x.dtype.kind == "f" else x.dtype
    totals = kernel.empty(plane, wide)
    with kernel.generic(plane) as g:
        g.store(totals[g.index], 1 if combine == "mul" else 0)
    for position in kernel.builder.loop(0, x.shape[axis], roots(out, totals)):
        with kernel.generic(plane) as g:
            value = scalars.cast(kernel.element(g, x, _at(g.index, axis, position)), x.dtype, wide)
            total = scalars.call(combine, [g.load(totals[g.index]), value], wide)
            g.store(totals[g.index], total)
            g.store(out[_at(g.index, axis, position)], scalars.cast(total, wide, x.dtype))
