"""Telling lengths and norms by the ops that compute them. Their roots, and divisions by them, magnify no rounding."""

from xdsl.ir import SSAValue

from nnopt.dialects import nn

DEEPEST = 8
"""A value is followed back through at most this many ops. Beyond them, nothing is known of it."""

_SUMS = (nn.ReduceSum, nn.ReduceMean, nn.SumPool)


def scalar_of(value: SSAValue) -> float | None:
    """The number in a constant that has one element."""
    array = nn.constant_of(value)
    return float(array.flat[0]) if array is not None and array.size == 1 else None


def is_sum_of_squares(value: SSAValue) -> bool:
    """Whether it is a sum of squares. The root of one is a length, which moves no further than the values do."""
    return _grows_with_squares(value, DEEPEST, needs_reduction=False)


def is_norm(value: SSAValue) -> bool:
    """Whether it is a sum of squares along an axis, or the root of one: what a normalization divides by."""
    return _grows_with_squares(value, DEEPEST, needs_reduction=True)


def _grows_with_squares(value: SSAValue, depth: int, *, needs_reduction: bool) -> bool:
    """Whether it is made of squares, at most `depth` ops back, and with `needs_reduction` of their sum along an axis.

    Constants that are not negative may be added to it, scale it or bound it, as a norm's epsilon does.
    """
    op = value.owner
    if not isinstance(op, nn.Op) or not depth:
        return False
    if _is_square(op):
        return not needs_reduction
    operator = op.operator
    constants = {operand: array for operand in op.operands if (array := nn.constant_of(operand)) is not None}
    others = [operand for operand in op.operands if operand not in constants]
    keeps_form = (
        isinstance(operator, (*nn.VIEWS, *_SUMS))
        or operator is nn.add
        or (operator in (nn.mul, nn.div, nn.maximum, nn.clamp) and len(others) == 1)
        or (operator is nn.sqrt and needs_reduction)
    )
    if not keeps_form or (operator is nn.div and op.operands[0] in constants):
        return False
    needs_reduction = needs_reduction and not isinstance(operator, _SUMS)
    return all((nn.stored(array) >= 0).all() for array in constants.values()) and all(
        _grows_with_squares(other, depth - 1, needs_reduction=needs_reduction) for other in others
    )


def _is_square(op: nn.Op) -> bool:
    if op.operator is nn.power:
        return scalar_of(op.operands[1]) == 2
    return op.operator is nn.square or (op.operator is nn.mul and op.operands[0] is op.operands[1])
