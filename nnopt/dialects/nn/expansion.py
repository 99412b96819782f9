"""Writing composites out in simpler ops, and evaluating expressions in NumPy."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from xdsl.ir import Region

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.shapes.guards import collecting_guards
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.attributes import type_of
from nnopt.dialects.nn.elementwise import cast
from nnopt.dialects.nn.emission import inlined, post_order
from nnopt.dialects.nn.ir import Structured
from nnopt.dialects.nn.operator import Apply, Expr, Operator, Placeholder, Result, constant


def expand(operator: Operator, operands: Sequence[Expr]) -> Expr | None:
    """Takes one step of expansion, and gives the first result.

    On 16-bit floats, a composite of nnopt's own works in float32 and rounds once. A user's is just its body.
    """
    if not operator.is_composite:
        return None
    if operator.is_users:
        return operator.checked_expansion(operands)[0]
    if not operands or not dtypes.is_half(dtype := operands[0].dtype):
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


def evaluate_expression(root: Expr, leaves: Mapping[Expr, Array]) -> Array:
    return evaluate_expressions([root], leaves, {})[0]


def evaluate_expressions(roots: Sequence[Expr], leaves: Mapping[Expr, Array], sizes: Mapping[str, int]) -> list[Array]:
    results = {leaf: [array] for leaf, array in leaves.items()}
    for expr in post_order(roots, leaves):
        if isinstance(expr, Result):
            results[expr] = [results[expr.operands[0]][expr.index]]
        else:
            assert isinstance(expr, Apply), "every leaf needs a value"
            results[expr] = evaluate_results(expr, [results[x][0] for x in expr.operands], sizes)
    return [results[root][0] for root in roots]


def evaluate_users_op(
    operator: Operator, types: Sequence[Type], operands: Sequence[Array], sizes: Mapping[str, int]
) -> list[Array]:
    """Gives all the results of a user's composite, whose operands have these types.

    Its body is built for the open sizes, as it is when it is compiled, since a branch that is not taken need not make
    sense for the actual ones.
    """
    arguments: list[Expr] = [Placeholder(type) for type in types]
    with collecting_guards():
        results = operator.checked_expansion(arguments)
    return evaluate_expressions(results, dict(zip(arguments, operands)), sizes)


def evaluate_results(op: Apply, operands: list[Array], sizes: Mapping[str, int]) -> list[Array]:
    """Gives all the results of one op of an expression, which may have regions."""
    if op.operator.is_users and op.operator.is_composite:
        return evaluate_users_op(op.operator, [x.type for x in op.operands], operands, sizes)
    operator = op.operator.bound(sizes)
    if not isinstance(operator, Structured):
        return [evaluate_operator(operator, operands)]
    bodies = [_as_function(region, sizes) for region in op.regions]
    return operator.results_of(operands, bodies, [type.bound(sizes) for type in op.types or ()])


def _as_function(region: Region, sizes: Mapping[str, int]) -> Callable[[list[Array]], list[Array]]:
    arguments: list[Expr] = [Placeholder(type_of(argument)) for argument in region.block.args]
    with collecting_guards():
        results = inlined(region, arguments)
    return lambda arrays: evaluate_expressions(results, dict(zip(arguments, arrays)), sizes)


def folded(expr: Expr) -> Expr:
    """The expression as one constant if it is made of constants alone, and otherwise as it is."""
    leaves = {part: part.array for part in post_order([expr]) if not isinstance(part, Apply)}
    arrays = {leaf: array for leaf, array in leaves.items() if array is not None}
    return constant(evaluate_expression(expr, arrays)) if len(arrays) == len(leaves) else expr
