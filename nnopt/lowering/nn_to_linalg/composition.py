"""A computation as loop nests: one for each *anchor*, which is an op with loops, and one for the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Apply, Expr
from nnopt.lowering.nn_to_linalg import algorithms  # noqa: F401 (registers them)
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue, Rows, follow, stores_parts
from nnopt.lowering.nn_to_linalg.generics import loop_symbols
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder
from nnopt.lowering.nn_to_linalg.registry import algorithm_for
from nnopt.lowering.nn_to_linalg.tensors import Tensor, roots
from nnopt.schedule.algorithms import rows_per_block
from nnopt.schedule.costs import WORTH_STORING

Targets = list[tuple[Expr, Tensor]]


def lower_computation(kernel: KernelBuilder, results: Sequence[Expr]) -> None:
    order = [expr for expr in nn.post_order(results) if isinstance(expr, Apply)]
    anchors = [expr for expr in order if expr.operator.has_loops]
    outputs = list(zip(results, kernel.outputs))
    if len(anchors) == 1 and _is_epilogue(anchors[0], results):
        _lower_anchor(Epilogue(kernel, anchors[0], outputs))
        return
    builder = kernel.builder
    leading = _independent_axes(order, anchors, results)
    if not leading:
        _lower_in_turn(kernel, order, outputs, Rows())
        return
    # Normalizations pass over each row several times, so they take a few rows at a time, which stay in L1.
    row = dims.product(anchors[0].operands[0].shape[len(leading) :]) * results[0].dtype.itemsize
    count, parallel = rows_per_block(leading, row, kernel.target)
    stops, ones = [*leading[:-1], dims.ceil_div(leading[-1], count)], [1] * (len(leading) - 1)
    for *outer, last in builder.loops(stops, roots(*kernel.outputs), parallel=parallel):
        size = dims.minimum(count, leading[-1] - last * count)
        _lower_in_turn(kernel, order, outputs, Rows([*outer, last * count], [*ones, size], [*ones, count]))


def _is_epilogue(anchor: Apply, targets: Sequence[Expr]) -> bool:
    if not anchor.operator.takes_epilogue:
        return list(targets) == [anchor]
    if algorithm_for(anchor.operator).stores_tiles:
        return stores_parts(anchor, targets)
    return follow(anchor, loop_symbols(anchor.shape), targets) is not None


def _independent_axes(order: Sequence[Apply], anchors: Sequence[Apply], results: Sequence[Expr]) -> list[Dim]:
    """Gives the leading dimensions along which a computation of reductions and elementwise ops can be cut."""
    reduced = [anchor.operator.over for anchor in anchors if isinstance(anchor.operator, nn.Reduce)]
    if not anchors or len(reduced) < len(anchors):
        return []
    shape = results[0].shape
    leading = shape[: min(min(over, default=0) for over in reduced)]
    while leading and leading[-1] == 1:
        leading = leading[:-1]
    derived = set(anchors)
    for expr in order:
        if not derived.isdisjoint(expr.operands):
            if not isinstance(expr.operator, nn.Elementwise | nn.Reduce):
                return []
            derived.add(expr)
    is_aligned = all(x.rank == len(shape) and x.shape[: len(leading)] == leading for x in [*derived, *results])
    return list(leading) if is_aligned else []


def _lower_in_turn(kernel: KernelBuilder, order: Sequence[Apply], outputs: Targets, rows: Rows) -> None:
    uses = Counter([*(x for expr in order for x in set(expr.operands)), *(expr for expr, _ in outputs)])
    user = {x: expr for expr in order for x in expr.operands}
    derived: set[Expr] = set()

    def temporary(expr: Expr) -> Targets:
        return [(expr, kernel.empty(rows.capacity(expr.shape), expr.dtype).seen_through(rows.in_box))]

    def in_place(expr: Expr) -> Targets:
        """Stores a value in the output if it can, so that the wait for that memory is hidden behind costly work."""
        (result, tensor), later = outputs[0], order[order.index(expr) :]
        stays_put = all(isinstance(each.operator, nn.Elementwise | nn.Reduce) for each in later)
        is_free = len(outputs) == 1 and result.type == expr.type and tensor not in kernel.stored.values()
        return [(expr, tensor)] if stays_put and is_free else []

    for expr in order:
        if expr.operator.has_loops:
            last: Expr = expr
            while uses[last] == 1 and last in user and _finishes(user[last], last):
                last = user[last]
            targets = temporary(last if _is_epilogue(expr, [last]) else expr)
            _lower_anchor(Epilogue(kernel, expr, targets, rows))
        elif not derived.isdisjoint(expr.operands) and expr.operator.name in WORTH_STORING and uses[expr] > 1:
            targets = []
            if not kernel.is_stored(expr):
                targets = in_place(expr) or temporary(expr)
            _map(kernel, targets, rows)
        else:
            targets = []
        if expr.operator.has_loops or not derived.isdisjoint(expr.operands):
            derived.add(expr)
        kernel.stored.update(targets)
    _map(kernel, outputs, rows)


def _finishes(step: Apply, total: Expr) -> bool:
    """Says whether `step` is arithmetic on a total and scalars, like the division in a mean."""
    others = [x for x in step.operands if x is not total]
    is_simple = all(not x.operands and x.rank == 0 for x in others)
    return isinstance(step.operator, nn.Elementwise) and is_simple


def _map(kernel: KernelBuilder, targets: Targets, rows: Rows) -> None:
    for shape in dict.fromkeys(expr.shape for expr, _ in targets):
        with kernel.generic(rows.extents(shape)) as g:
            index = rows.in_tensor(g.index)
            values = [(tensor, kernel.element(g, expr, index)) for expr, tensor in targets if expr.shape == shape]
            for tensor, value in values:
                g.store(tensor[index], value)


def _lower_anchor(epilogue: Epilogue) -> None:
    kernel, operator = epilogue.kernel, epilogue.anchor.operator
    algorithm = algorithm_for(operator)
    if operator.rereads:  # Its operands are computed into memory once, and not anew for each read.
        for operand in epilogue.anchor.operands:
            widens_itself = algorithm.widens and kernel.is_widened_view(operand)
            if kernel.constant_behind(operand) is None and not widens_itself:
                kernel.keep(operand)
    algorithm.lower(epilogue, operator)
