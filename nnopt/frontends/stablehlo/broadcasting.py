"""Between the two ways to line tensors up.

StableHLO writes every broadcast out, and its reductions drop their axes. In `nn`, elementwise ops broadcast by
themselves, and reductions keep their axes. So a broadcast or a dropped axis stays the last op of an expression here,
and the op that follows looks through it. `x - max(x)` then arrives just as it does from any other format.
"""

from collections.abc import Callable, Sequence

from nnopt.core.shapes.dims import Dim, Shape
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms


def unstretched(x: Expr) -> Expr:
    return x.operands[0] if isinstance(x.operator, nn.Broadcast) else x


def _without_ones(shape: Shape) -> list[Dim]:
    return [size for size in shape if size != 1]


def _before_unit_axes(x: Expr) -> Expr:
    """The operand of a reshape that only adds or drops axes of one element, or else `x` itself."""
    if isinstance(x.operator, nn.Reshape) and _without_ones(x.shape) == _without_ones(x.operands[0].shape):
        return x.operands[0]
    return x


def reshaped(x: Expr, shape: Sequence[Dim]) -> Expr:
    """Like `nn.reshaped`, but axes of one element that were dropped and come back leave no trace."""
    if isinstance(x.operator, nn.Broadcast) and _without_ones(x.shape) == _without_ones(tuple(shape)):
        own = iter(size for size, full in zip(_padded(x.operands[0].shape, x.rank), x.shape) if full != 1)
        return _placed(x.operands[0], [1 if size == 1 else next(own) for size in shape], shape)
    return nn.reshaped(_before_unit_axes(x), shape)


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _placed(x: Expr, own: Sequence[Dim], shape: Sequence[Dim]) -> Expr:
    """`x`, given the sizes `own` by axes of one element, and then broadcast."""
    x = _before_unit_axes(x)
    return nn.stretched(x if _padded(x.shape, len(own)) == tuple(own) else nn.reshape(x, own), shape)


def broadcast_in_dim(x: Expr, shape: Sequence[Dim], axes: Sequence[int]) -> Expr:
    """Axis i of `x` becomes axis `axes[i]` of the result."""
    nn.check(len(axes) == x.rank, "it needs one dimension for each axis of its operand")
    nn.check(len(set(axes)) == len(axes) and all(0 <= a < len(shape) for a in axes), "its dimensions do not fit")
    x = forms.transpose(x, sorted(range(x.rank), key=axes.__getitem__))
    own: list[Dim] = [1] * len(shape)
    for axis, size, stored in zip(sorted(axes), x.shape, _padded(unstretched(x).shape, x.rank)):
        if size != 1:
            require_equal(size, shape[axis], "a dimension of {0} cannot be broadcast to {1}")
        own[axis] = stored
    if _without_ones(tuple(shape)) == _without_ones(tuple(own)):
        return reshaped(unstretched(x), shape)
    return _placed(unstretched(x), own, shape)


def elementwise(function: Callable[..., Expr], *operands: Expr) -> Expr:
    """A function of operands that have one shape, or are scalars."""
    shape = max((x.shape for x in operands), key=len)
    for x in operands:
        nn.check(x.rank in (0, len(shape)), "its operands differ in rank")
        for own, needed in zip(x.shape, shape):
            require_equal(own, needed, "its operands have dimensions of {0} and {1}")
    inner = [unstretched(x) for x in operands]
    varying = [x for x in inner if x.rank or x.array is None]
    layouts = {(x.shape, _before_unit_axes(x).shape) for x in varying}
    if len(layouts) == 1 and all(_before_unit_axes(x).rank > x.rank for x in varying):
        result = nn.reshaped(function(*map(_before_unit_axes, inner)), varying[0].shape)
    else:
        result = function(*inner)
    return nn.stretched(result, shape)
