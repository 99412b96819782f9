"""nn-write-out: replaces each op that a user has defined by its body.

A body may hold anything that a graph may: weights, padded windows, concatenations or several products. One kernel
cannot. So the body joins the graph, where it is laid out, fused and placed just as if it had been written there.
"""

from collections.abc import Iterator

from xdsl.ir import Block

from nnopt.dialects import nn
from nnopt.rewrite import EXACT, Pass, Patch
from nnopt.rewrite.trace import Trace


def _is_to_be_written_out(operator: nn.Operator | None) -> bool:
    return operator is not None and operator.is_users and operator.is_composite


def _written_out(operator: nn.Operator, operands: list[nn.Expr]) -> nn.Expr:
    """The operator on these operands, in nnopt's own ops."""
    if not _is_to_be_written_out(operator):
        return nn.Apply(operator, operands)
    arguments = [nn.Placeholder(operand.type) for operand in operands]
    body = operator.checked_expansion(arguments)
    done: dict[nn.Expr, nn.Expr] = dict(zip(arguments, operands))
    for part in nn.post_order([body], done):
        assert isinstance(part, nn.Apply)
        done[part] = _written_out(part.operator, [done[operand] for operand in part.operands])
    return done[body]


class WriteOut(Pass):
    name = "nn-write-out"
    waits = True  # a user's rule that joins an earlier pass may still want to match the op
    is_required = True

    def patches(self, block: Block, trace: Trace) -> Iterator[Patch]:
        for op in nn.ops_of(block):
            if op.parent is not None and _is_to_be_written_out(op.operator):
                body = _written_out(op.operator, [nn.Value(operand) for operand in op.operands])
                yield Patch({op.results[0]: body}, numerics=EXACT)

    def is_undone_by(self, patch: Patch) -> bool:
        return any(_is_to_be_written_out(expr.operator) for expr in nn.post_order(patch.replacements.values()))


WRITE_OUT = WriteOut()
