"""Views without clutter: one that changes nothing is left out, and one of a constant is a constant."""

from collections.abc import Sequence

from nnopt.core.dims import Dim
from nnopt.dialects import nn


def viewed(view: nn.Operator, x: nn.Expr) -> nn.Expr:
    array = x.array if isinstance(x, nn.Value) else None
    return nn.constant(view.evaluate(array)) if array is not None and view.is_static else view(x)


def reshaped(x: nn.Expr, shape: Sequence[Dim]) -> nn.Expr:
    return x if x.shape == tuple(shape) else viewed(nn.Reshape(tuple(shape)), x)


def transposed(x: nn.Expr, perm: Sequence[int]) -> nn.Expr:
    """An operand of lower rank, as broadcasting allows, first gains leading axes."""
    if list(perm) == sorted(perm) or x.type.size == 1:
        return x
    return viewed(nn.Transpose(tuple(perm)), reshaped(x, (1,) * (len(perm) - x.rank) + x.shape))


def sliced(x: nn.Expr, axis: int, start: Dim, size: Dim, step: int = 1) -> nn.Expr:
    return x if (start, size, step) == (0, x.shape[axis], 1) else viewed(nn.Slice(axis, start, size, step), x)


def stretched(x: nn.Expr, shape: Sequence[Dim]) -> nn.Expr:
    """Broadcasts stay lazy, even those of constants."""
    return x if x.shape == tuple(shape) else nn.broadcast(x, shape)


def joined(parts: Sequence[nn.Expr], axis: int) -> nn.Expr:
    return parts[0] if len(parts) == 1 else nn.concat(parts, axis)
