"""What an op means, stated once and apart from the IR that carries it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from nnopt.core.dtypes import Array
from nnopt.core.errors import ShapeError
from nnopt.core.shapes.dims import Dim, Shape, Symbolic, open_in, substitute
from nnopt.core.shapes.guards import require_at_least, require_equal
from nnopt.core.shapes.types import Type

if TYPE_CHECKING:
    from nnopt.dialects.nn.expr import Expr, Operand

Axes: TypeAlias = tuple[int, ...]
AxisMap: TypeAlias = dict[int, tuple[int | None, ...]]

OPERATORS: dict[str, Operator | type[Operator]] = {}
"""By name: the class of an operator with parameters, or the one instance of a scalar function."""


@dataclass(frozen=True)
class Operator:
    """An op without its operands. The dataclass fields are its parameters, so equal operators compare equal."""

    name: ClassVar[str]
    arity: ClassVar[int | None] = 1
    """None for any number of operands."""
    commutative: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" in cls.__dict__:
            OPERATORS[cls.name] = cls

    def __call__(self, *operands: Operand) -> Expr:
        """This operator on operands, as an expression."""
        from nnopt.dialects.nn.expr import apply  # expressions are built on operators

        return apply(self, *operands)

    def infer(self, *operands: Type) -> Type:
        """The result's type, or a ShapeError. It gives both the builder and the verifier."""
        raise NotImplementedError

    def evaluate(self, *operands: Array) -> Array:
        """The result in NumPy. 16-bit floats arrive as float32, and the caller rounds the result to its type."""
        raise NotImplementedError

    def expand(self, *operands: Expr) -> Expr | None:
        """A composite gives itself in simpler ops, and needs neither `evaluate` nor a lowering."""
        return None

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        """For each result axis whose positions are computed independently, the axis of each operand that runs with it.

        None stands for an operand that does not vary along that axis.
        """
        return {}

    def permuted(self, perm: Axes) -> Self | None:
        """The operator that does the same when the result and all operands, at the result's rank, are transposed."""
        return None

    @property
    def parameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def is_static(self) -> bool:
        """Whether the parameters are free of symbols."""
        return not open_in(self.parameters.values())

    def bound(self, sizes: Mapping[str, Dim]) -> Self:
        """This operator with symbols in its parameters replaced."""

        def bind(value: Any) -> Any:
            if isinstance(value, Type):
                return value.bound(sizes)
            if isinstance(value, tuple):
                return tuple(map(bind, value))
            return substitute(value, sizes) if isinstance(value, Symbolic) else value

        parameters = self.parameters if sizes else {}
        return replace(self, **{name: bind(value) for name, value in parameters.items()}) if parameters else self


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
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def moved(axes: Sequence[int], perm: Axes) -> Axes:
    """Where `axes` are after a transpose by `perm`."""
    return tuple(sorted(perm.index(axis) for axis in axes))


def with_dim(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """`shape` with one axis replaced by any number of others."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])
