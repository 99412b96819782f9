"""What a profile says of a kernel: its kind, its arithmetic and its traffic."""

from collections.abc import Sequence

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.nn_to_linalg.groups import ANCHORS, Group


def kind_of(results: Sequence[Expr]) -> str:
    """A word for what a kernel mostly does."""
    operators = [expr.operator for expr in nn.post_order(results)]
    anchors = [operator for operator in operators if isinstance(operator, ANCHORS)]
    if not anchors:
        if any(isinstance(operator, nn.Gather) for operator in operators):
            return "gather"
        return "elementwise" if any(isinstance(operator, nn.Elementwise) for operator in operators) else "copy"
    match anchors[0]:
        case nn.Conv(winograd=tile, groups=groups):
            return "winograd" if tile else "grouped_conv" if groups > 1 else "conv"
        case nn.Einsum():
            return "matmul"
        case nn.Reduce():
            return "normalize" if len(anchors) > 1 else "reduce"
    return anchors[0].name


def flops_of(results: Sequence[Expr]) -> Dim:
    """Of the plain algorithm: two for each multiply-add, one for any other operation on an element."""
    total: Dim = 0
    for expr in nn.post_order(results):
        match operator := expr.operator:
            case nn.Einsum():
                total += 2 * dims.product(operator.sizes(*(x.type for x in expr.operands)).values())
            case nn.Conv():
                total += 2 * expr.type.size * dims.product(expr.operands[1].shape[1:])
            case nn.Attention():
                keys = expr.operands[1].shape
                total += 2 * dims.product(expr.shape[:-1]) * keys[-2] * (keys[-1] + expr.shape[-1])
            case nn.Pool():
                total += expr.type.size * dims.product(operator.window)
            case nn.Reduce():
                total += expr.operands[0].type.size
            case nn.Elementwise():
                total += expr.type.size
    return total


def traffic_of(group: Group) -> Dim:
    """The bytes that it reads and writes. Of a table, only the gathered part counts."""
    read = {expr.operands[0]: expr for expr in nn.post_order(group.results) if isinstance(expr.operator, nn.Gather)}
    return sum((read.get(expr, expr).type.nbytes for expr in (*group.operands.values(), *group.results)), 0)
