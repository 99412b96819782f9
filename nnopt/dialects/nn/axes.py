"""The checks and the arithmetic on shapes and axes that operators' type functions share."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from nnopt.core.errors import ShapeError
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.core.shapes.guards import require_at_least, require_equal
from nnopt.core.shapes.types import Type

Axes: TypeAlias = tuple[int, ...]
AxisMap: TypeAlias = dict[int, tuple[int | None, ...]]


class ShapeStandIn(tuple[Dim, ...]):
    """Takes the place of a shape that is left open, rank and all, while a rule is proved for all shapes."""

    def broadcast_with(self, shapes: Iterable[Shape]) -> Shape:
        raise NotImplementedError

    def stretch(self, x: Any) -> Any:
        """The expression `x`, broadcast to this shape."""
        raise NotImplementedError


def check(condition: object, message: str) -> None:
    if not condition:
        raise ShapeError(message)


def check_axes(axes: Sequence[int], rank: int) -> None:
    if not all(0 <= axis < rank for axis in axes) or list(axes) != sorted(set(axes)):
        raise ShapeError(f"axes {list(axes)} must be distinct, ascending and below the rank, {rank}")


def check_same_dtype(*operands: Type) -> None:
    if any(operand.dtype != operands[0].dtype for operand in operands):
        raise ShapeError(f"the operands' dtypes differ: {', '.join(operand.dtype.name for operand in operands)}")


def check_shape(shape: Shape) -> None:
    for dim in shape:
        require_at_least(dim, 0, "the dimension {0} is negative")


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's rule, where only a literal 1 stretches: a symbol must equal the dimension that it meets."""
    for shape in shapes:
        if isinstance(shape, ShapeStandIn):
            return shape.broadcast_with(shapes)
    result = max(shapes, key=len)
    for shape in shapes:
        if shape != result and shape:
            padded = (1,) * (len(result) - len(shape)) + shape
            result = tuple(
                b if a == 1 else a if b == 1 else require_equal(a, b, "dimensions {0} and {1} do not broadcast")
                for a, b in zip(result, padded)
            )
    return result


def broadcast_axes(result: Type, operands: Sequence[Type], skip: Sequence[int] = ()) -> AxisMap:
    """The axis map of operands that are aligned with the result at their last axes."""

    def partner(operand: Type, axis: int) -> int | None:
        own = axis - (result.rank - operand.rank)
        return None if own < 0 or (operand.shape[own] == 1 and result.shape[axis] != 1) else own

    return {a: tuple(partner(operand, a) for operand in operands) for a in range(result.rank) if a not in skip}


def inverse(perm: Sequence[int]) -> Axes:
    """The permutation that undoes `perm`."""
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def moved(axes: Sequence[int], perm: Axes) -> Axes:
    """Where `axes` are after a transpose by `perm`."""
    return tuple(sorted(perm.index(axis) for axis in axes))


def with_dim(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """`shape` with one axis replaced by any number of others."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])
