"""An op as expressions of the primitives that the lowering has code for, in the types that they compute in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nnopt.core import dtypes
from nnopt.core.errors import Error
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Apply, Expr
from nnopt.lowering.emit.approximations import COMPOSITES, EXP_HEADROOM


@dataclass(frozen=True)
class RaisedExp(nn.Elementwise, in_dialect=False):
    """This is `exp` times EXP_HEADROOM. It exists only inside a kernel."""

    name = "raised_exp"
    is_users = False

    def infer(self, *operands: Type) -> Type:
        return operands[0]


def _expansion(operator: nn.Operator, operands: Sequence[Expr]) -> Expr | None:
    """A softmax raises its weights clear of the subnormal numbers, which cost more to get right and to compute with."""
    if isinstance(operator, nn.Softmax | nn.LogSoftmax) and operands[0].dtype == dtypes.F32:
        return operator.with_weights(operands[0], RaisedExp(), EXP_HEADROOM)
    expansion = nn.expand(operator, operands)
    if expansion is not None and operator.is_users:
        for part in nn.post_order([expansion], set(operands)):
            if not isinstance(part.operator, nn.Elementwise) and (part.operands or part.rank):
                raise Error(f"nn.{operator.name} is more than one kernel can compute; run nn-write-out on it first")
    return expansion


def legalized(operator: nn.Operator, operands: Sequence[Expr], *, staged: bool = False) -> Expr:
    """Writes an op in primitives. The reductions inside a composite are `staged` if the composite is."""
    staged = staged or (isinstance(operator, nn.AlongAxes) and operator.staged)
    dtype = operands[0].dtype if operands else None
    if operator.has_loops and operator.computes and dtype is not None and not operator.parameters.get("widen"):
        wide = dtypes.I8 if dtype == dtypes.BOOL else dtypes.working(dtype)
        if wide != dtype:
            result = legalized(operator, [nn.cast(x, wide) if x.dtype == dtype else x for x in operands], staged=staged)
            return nn.less(0, result) if dtype == dtypes.BOOL else nn.cast(result, dtype)
    if staged and isinstance(operator, nn.Reduce):
        over = tuple(axis for axis in operator.over if operands[0].shape[axis] != 1)
        inner = legalized(replace(operator, over=over[1:], staged=False), operands)
        return legalized(replace(operator, over=over[:1], staged=False), [inner])
    has_code = operator.has_loops or operator.name in COMPOSITES
    is_kept = (
        has_code
        and (dtype == dtypes.F32 or isinstance(operator, nn.Stored))
        and all(x.type.size != 0 for x in operands)
    )
    expansion = None if is_kept else _expansion(operator, operands)
    if expansion is None:
        return Apply(operator, operands)
    done: dict[Expr, Expr] = {operand: operand for operand in operands}
    for expr in nn.post_order([expansion], done):
        assert isinstance(expr, Apply)
        done[expr] = legalized(expr.operator, [done[operand] for operand in expr.operands], staged=staged)
    return done[expansion]
