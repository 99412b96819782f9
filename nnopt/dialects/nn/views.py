"""Views without clutter: one that changes nothing is left out, and one of a constant in the IR is a constant."""

from collections.abc import Iterable, Sequence

from xdsl.ir import SSAValue

from nnopt.core.dtypes import F32, is_half
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import reshaped_index
from nnopt.dialects.nn.axes import ShapeStandIn, with_dim
from nnopt.dialects.nn.elementwise import Cast
from nnopt.dialects.nn.emission import Value
from nnopt.dialects.nn.ir import constant_of, operator_of
from nnopt.dialects.nn.movement import Broadcast, Reshape, Slice, Transpose, broadcast, concat
from nnopt.dialects.nn.operator import Apply, Expr, Operator, constant

VIEWS = (Reshape, Transpose, Broadcast, Slice)
"""The operators whose result can be read in their operand's memory."""


def viewed(view: Operator, x: Expr) -> Expr:
    array = x.array if isinstance(x, Value) else None
    return constant(view.evaluate(array)) if array is not None and view.is_static else view(x)


def reshaped(x: Expr, shape: Iterable[Dim]) -> Expr:
    shape = tuple(shape)
    return x if x.shape == shape else viewed(Reshape(shape), x)


def transposed(x: Expr, perm: Sequence[int]) -> Expr:
    """An operand of lower rank, as broadcasting allows, first gains leading axes."""
    if list(perm) == sorted(perm) or x.type.size == 1:
        return x
    return viewed(Transpose(tuple(perm)), reshaped(x, (1,) * (len(perm) - x.rank) + x.shape))


def sliced(x: Expr, axis: int, start: Dim, size: Dim, step: int = 1) -> Expr:
    return x if (start, size, step) == (0, x.shape[axis], 1) else viewed(Slice(axis, start, size, step), x)


def stretched(x: Expr, like: Sequence[Dim] | Expr) -> Expr:
    """Broadcasts to a shape, or to that of an expression. Broadcasts stay lazy, even those of constants."""
    shape = like.shape if isinstance(like, Expr) else like
    if isinstance(shape, ShapeStandIn):
        return shape.stretch(x)
    return x if x.shape == tuple(shape) else broadcast(x, shape)


def joined(parts: Sequence[Expr], axis: int) -> Expr:
    return parts[0] if len(parts) == 1 else concat(parts, axis)


def operand_index(expr: Apply, position: int, index: Sequence[Dim]) -> Sequence[Dim]:
    """The element of an operand that an element of a view or of an elementwise op comes from."""
    operand = expr.operands[position]
    match expr.operator:
        case Slice(axis, start, _, step):
            return with_dim(tuple(index), axis, start + index[axis] * step)
        case Reshape():
            return reshaped_index(index, expr.shape, operand.shape)
    result: list[Dim] = [0] * operand.rank
    for axis, partners in expr.operator.axes(expr.type, *(x.type for x in expr.operands)).items():
        if (own := partners[position]) is not None:
            result[own] = index[axis]
    return result


def is_widened_constant(value: SSAValue) -> bool:
    """Whether it is 16-bit weights as float32, which a kernel can widen as it reads them."""
    if operator_of(value) != Cast(F32):
        return False
    weights = constant_of(value.owner.operands[0])  # type: ignore[union-attr]
    return weights is not None and is_half(weights.dtype)
