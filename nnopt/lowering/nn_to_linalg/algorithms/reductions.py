"""Reductions and pools, of a whole tensor or of a few of its rows."""

from collections.abc import Sequence

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.accuracy import totals_type
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.registry import algorithm


@algorithm(nn.Reduce, kind="reduce", flops=lambda op: op.operands[0].type.size)
@algorithm(nn.Pool, flops=lambda op: op.type.size * dims.product(op.operator.parameters["window"]))
def lower_reduction(epilogue: Epilogue, operator: nn.Reduce | nn.Pool) -> None:
    """A reduction is a pool whose window covers whole axes."""
    kernel, (x,), rank = epilogue.kernel, epilogue.anchor.operands, epilogue.anchor.rank
    rows = epilogue.rows
    window: Sequence[Dim]
    if isinstance(operator, nn.Pool):
        window, strides, dilations = operator.window, operator.strides, operator.dilations
    else:
        window = [dim if axis in operator.over else 1 for axis, dim in enumerate(x.shape)]
        strides = dilations = (1,) * rank
    dtype = totals_type(operator, x, window)

    def step(g: Generic, total: Number) -> Number:
        parts = zip(rows.in_tensor(g.index[:rank]), strides, g.index[rank:], dilations)
        value = kernel.element(g, x, [i * stride + tap * dilation for i, stride, tap, dilation in parts])
        return scalars.call(operator.function.name, [total, scalars.cast(value, x.dtype, dtype)], dtype)

    start = nn.neutral(operator.function, dtype), dtype
    with kernel.reduction(rows.extents(epilogue.anchor.shape), window, start, step) as (g, total):
        epilogue.store(g, rows.in_tensor(g.index), scalars.cast(total, dtype, x.dtype))
