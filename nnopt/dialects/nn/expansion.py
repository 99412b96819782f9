"""Writing composites out in simpler ops, and evaluating expressions in NumPy."""

from collections.abc import Mapping, Sequence

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.elementwise import cast
from nnopt.dialects.nn.emission import post_order
from nnopt.dialects.nn.operator import Apply, Expr, Operator, Placeholder, constant


def expand(operator: Operator, operands: Sequence[Expr]) -> Expr | None:
    """One step of expansion.

    On 16-bit floats, a composite of nnopt's own works in float32 and rounds once. A user's is just its body.
    """
    if not operator.is_composite:
        return None
    if operator.is_users or not operands or not dtypes.is_half(dtype := operands[0].dtype):
        return operator.expand(*operands)
    wide = operator.expand(*(cast(x, dtypes.F32) if x.dtype == dtype else x for x in operands))
    wanted = operator.infer(*(x.type for x in operands)).dtype
    return wide if wide is None or wide.dtype == wanted else cast(wide, wanted)


def evaluate_operator(operator: Operator, operands: Sequence[Array]) -> Array:
    """The result of an operator without symbols or regions. It may be a view of an operand."""
    types = [Type(operand.shape, operand.dtype) for operand in operands]
    if operator.is_composite:
        arguments = [Placeholder(type) for type in types]
        expansion = expand(operator, arguments)
        assert expansion is not None
        return evaluate_expression(expansion, dict(zip(arguments, operands)))
    if operator.computes:
        operands = [operand.astype(dtypes.working(operand.dtype), copy=False) for operand in operands]
    dtype = operator.infer(*types).dtype
    with np.errstate(all="ignore"):
        return np.asarray(operator.evaluate(*operands)).astype(dtype, copy=False)


def evaluate_expression(root: Expr, leaves: Mapping[Expr, Array], sizes: Mapping[str, int] | None = None) -> Array:
    values = dict(leaves)
    for expr in post_order([root], leaves):
        assert isinstance(expr, Apply), "every leaf needs a value"
        values[expr] = evaluate_operator(expr.operator.bound(sizes or {}), [values[x] for x in expr.operands])
    return values[root]


def folded(expr: Expr) -> Expr:
    """The expression as one constant if it is made of constants alone, and otherwise as it is."""
    leaves = {part: part.array for part in post_order([expr]) if not isinstance(part, Apply)}
    arrays = {leaf: array for leaf, array in leaves.items() if array is not None}
    return constant(evaluate_expression(expr, arrays)) if len(arrays) == len(leaves) else expr
