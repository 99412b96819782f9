"""What a profile says of a kernel: its kind, its arithmetic and its traffic."""

from collections.abc import Iterable, Sequence

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.dialects.nn.channels import OfScan
from nnopt.lowering.nn_to_linalg.registry import algorithm_for


def kind_of(results: Sequence[Expr]) -> str:
    """Gives a word for what a kernel mostly does."""
    operators = [expr.operator for expr in nn.post_order(results) if expr.operator]
    anchors = [operator for operator in operators if operator.has_loops]
    if not anchors:
        if any(isinstance(operator, nn.Gather) for operator in operators):
            return "gather"
        return "elementwise" if any(isinstance(operator, nn.Elementwise) for operator in operators) else "copy"
    if len(anchors) > 1 and isinstance(anchors[0], nn.Reduce):
        return "normalize"
    return algorithm_for(anchors[0]).kind or anchors[0].name


def flops_of(results: Sequence[Expr]) -> Dim:
    def flops(op: nn.Apply) -> Dim:
        if op.operator.has_loops:
            return algorithm_for(op.operator).flops(op)
        return op.type.size if isinstance(op.operator, nn.Elementwise) else 0

    return _steps(results) * sum((flops(expr) for expr in nn.post_order(results) if isinstance(expr, nn.Apply)), 0)


def traffic_of(operands: Iterable[Expr], results: Sequence[Expr]) -> Dim:
    """Counts the bytes that a kernel reads and writes. Of a table or of experts, only what may be chosen counts."""
    gathers = [expr for expr in nn.post_order(results) if isinstance(expr.operator, nn.Gather)]
    read = {gather.operands[0]: _steps(results) * gather.type.nbytes for gather in gathers}
    for op in nn.post_order(results):
        if isinstance(op.operator, nn.StoredGather | nn.StoredExperts | nn.ExpertMatMul):
            read |= _chosen_bytes(op)
    return sum((read.get(expr, expr.type.nbytes) for expr in (*operands, *results)), 0)


def _chosen_bytes(op: Expr) -> dict[Expr, Dim]:
    """Gives the most that a lookup or a mixture reads of each operand that holds its weights."""
    first = op.operator.first_stored if isinstance(op.operator, nn.Stored) else 2
    weights = [x.operands[0] if isinstance(x.operator, nn.Cast) else x for x in op.operands[first:] if x.rank]
    (parts,) = dims.static([op.operator.experts] if isinstance(op.operator, nn.StoredExperts) else weights[0].shape[:1])
    return {x: x.type.nbytes // parts * dims.minimum(op.operands[first - 1].type.size, parts) for x in weights}


def _steps(results: Sequence[Expr]) -> Dim:
    """Counts the times that a kernel computes its expressions, which is once unless it is a scan."""
    return results[0].operator.length if isinstance(results[0].operator, OfScan) else 1
