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


def _written_out(operator: nn.Operator, operands: list[nn.Expr]) -> list[nn.Expr]:
    """Gives the results of a user's op on these operands, in nnopt's own ops. Those in regions get their turn later.

    The body is built on the operands themselves, so that a loop in it takes weights inside, as it would inline.
    """
    results = operator.checked_expansion(operands)
    done: dict[nn.Expr, list[nn.Expr]] = {operand: [operand] for operand in operands}
    for part in nn.post_order(results, done):
        inputs = [done[operand][0] for operand in part.operands]
        if isinstance(part, nn.Result):
            done[part] = [done[part.operands[0]][part.index]]
        elif part.operator is not None and _is_to_be_written_out(part.operator):
            done[part] = _written_out(part.operator, inputs)
        else:
            copy = nn.rebuilt(part, inputs)
            done[part] = copy.results if isinstance(copy, nn.Apply) and copy.regions else [copy]
    return [done[result][0] for result in results]


class WriteOut(Pass):
    name = "nn-write-out"
    waits = True  # a user's rule that joins an earlier pass may still want to match the op
    is_required = True

    def patches(self, block: Block, trace: Trace) -> Iterator[Patch]:
        for op in nn.ops_of(block):
            if op.parent is not None and _is_to_be_written_out(op.operator) and any(x.first_use for x in op.results):
                results = _written_out(op.operator, [nn.Value(operand) for operand in op.operands])
                yield Patch({old: new for old, new in zip(op.results, results) if old.first_use}, numerics=EXACT)

    def is_undone_by(self, patch: Patch) -> bool:
        return any(_is_to_be_written_out(expr.operator) for expr in nn.post_order(patch.replacements.values()))


WRITE_OUT = WriteOut()
