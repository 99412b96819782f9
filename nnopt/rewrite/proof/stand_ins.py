"""What a rule is given in place of its operands, shapes and constants while it is proved.

Each tells an `Onlooker` what the rule does with it: which way it branches on a constant, and whether it looks at
anything that the proof does not cover.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any, Protocol

import numpy as np
from xdsl.ir import SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Shape
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn


class Sight(Enum):
    """What a rule may look at beyond dtypes."""

    SHAPES = auto()
    ORIGINS = auto()
    """The ops that compute an operand."""
    SURROUNDINGS = auto()
    """Whether an operand is a constant or has other users."""


class Onlooker(Protocol):
    def note(self, sight: Sight) -> None: ...

    def decide(self, condition: nn.Expr) -> bool: ...


class NeedsNumbers(Exception):
    """The rule computes with a constant in a way that only NumPy can."""


def _noted(name: str) -> Callable[..., Any]:
    """A method of `AnyShape` that answers as the shape of a scalar does, and notes that it was asked."""

    def method(self: AnyShape, *arguments: Any) -> Any:
        self.onlooker.note(Sight.SHAPES)
        return getattr((), name)(*arguments)

    return method


class AnyShape(nn.ShapeStandIn):
    """The shape that some operands broadcast to, whatever theirs are. Elementwise ops pass it on without a look."""

    sources: frozenset[SSAValue]
    onlooker: Onlooker

    @classmethod
    def of(cls, sources: Iterable[SSAValue], onlooker: Onlooker) -> AnyShape:
        shape = cls()
        shape.sources, shape.onlooker = frozenset(sources), onlooker
        return shape

    def broadcast_with(self, shapes: Iterable[Shape]) -> Shape:
        sources = set(self.sources)
        for shape in shapes:
            if isinstance(shape, AnyShape):
                sources |= shape.sources
            elif shape:
                self.onlooker.note(Sight.SHAPES)
                return shape
        return AnyShape.of(sources, self.onlooker)

    def stretch(self, x: nn.Expr) -> nn.Expr:
        if not self.covers(x.shape):
            self.onlooker.note(Sight.SHAPES)
        result = nn.cast(x, x.dtype)
        result.types = (Type(self, x.dtype),)
        return result

    def covers(self, shape: Shape) -> bool:
        """Whether a shape is sure to broadcast to this one."""
        return shape.sources <= self.sources if isinstance(shape, AnyShape) else not shape

    def __eq__(self, other: object) -> bool:
        if isinstance(other, AnyShape) and other.sources == self.sources:
            return True
        self.onlooker.note(Sight.SHAPES)
        return isinstance(other, AnyShape) or other == ()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __radd__(self, other: Any) -> Any:
        self.onlooker.note(Sight.SHAPES)
        return other

    __len__, __iter__, __getitem__, __contains__ = map(_noted, ("__len__", "__iter__", "__getitem__", "__contains__"))
    __lt__, __le__, __gt__, __ge__ = map(_noted, ("__lt__", "__le__", "__gt__", "__ge__"))
    __add__, __mul__, __rmul__ = map(_noted, ("__add__", "__mul__", "__rmul__"))
    __hash__, __repr__, count, index = map(_noted, ("__hash__", "__repr__", "count", "index"))


class WatchedValue(nn.Value):
    """An operand that notes what a rule asks of it."""

    def __init__(self, value: SSAValue, type: Type, onlooker: Onlooker) -> None:
        self._plain, self._onlooker, self.types = nn.Value(value), onlooker, (type,)

    @property
    def value(self) -> SSAValue:  # type: ignore[override]
        self._onlooker.note(Sight.ORIGINS)
        return self._plain.value

    @property
    def is_shared(self) -> bool:
        self._onlooker.note(Sight.SURROUNDINGS)
        return self._plain.is_shared

    @property
    def array(self) -> Any:
        if (array := self._plain.array) is None:
            self._onlooker.note(Sight.SURROUNDINGS)
        return array


class OpenConstant(nn.Apply):
    """An operand that is a constant whose numbers are left open. It is no `Value`, so no builder tries to fold it."""

    def __init__(self, plain: WatchedValue, leaf: nn.Expr, onlooker: Onlooker) -> None:
        super().__init__(nn.Cast(leaf.dtype), [nn.stretched(leaf, plain)])
        self._plain, self._onlooker = plain, onlooker

    @property
    def value(self) -> SSAValue:
        raise NeedsNumbers  # the graph has the numbers of one constant, and the run stands for all

    @property
    def is_shared(self) -> bool:
        return self._plain.is_shared

    @property
    def array(self) -> Any:
        return OpenArray(self.operands[0], self._onlooker)


def _operation(function: Callable[..., nn.Expr], kinds: str = "fi") -> Callable[..., Any]:
    """A method of `OpenArray` that builds `function`, for the kinds of dtype on which NumPy does the same."""

    def method(self: OpenArray, *others: Any) -> Any:
        if any(isinstance(other, nn.Expr) for other in others):
            return NotImplemented
        kind = "f" if dtypes.is_float(self.dtype) else "b" if self.dtype == BOOL else "i"
        if kind not in kinds or not all(map(self.keeps_dtype_beside, others)):
            raise NeedsNumbers
        result = function(self.expr, *others)
        if self.is_item and result.dtype != BOOL:  # Python's own numbers neither wrap around nor round to the dtype
            raise NeedsNumbers
        return OpenArray(result, self.onlooker)

    return method


class OpenArray(nn.StandIn):
    """A constant's numbers, left open. Its arithmetic builds expressions, and the onlooker decides its truth."""

    __array_ufunc__ = None

    def __init__(self, expr: nn.Expr, onlooker: Onlooker, *, is_item: bool = False) -> None:
        self.expr, self.onlooker, self.dtype, self.is_item = expr, onlooker, expr.dtype, is_item

    def as_expression(self, dtype: DType | None) -> nn.Expr:
        return self.expr if dtype is None or dtype == self.dtype else nn.cast(self.expr, dtype)

    def keeps_dtype_beside(self, other: Any) -> bool:
        """Whether an operation with `other` gives what it gives once that is a constant of this dtype."""
        if isinstance(other, OpenArray):
            return other.dtype == self.dtype
        if dtypes.is_float(self.dtype) and not self.is_item and not isinstance(other, np.generic | np.ndarray):
            return True
        return bool(np.array(other, self.dtype).tolist() == np.array(other).tolist())

    @property
    def shape(self) -> Shape:
        return self.expr.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return dims.evaluate(self.expr.type.size, {})

    def item(self) -> OpenArray:
        if self.expr.rank:
            raise NeedsNumbers
        return OpenArray(self.expr, self.onlooker, is_item=True)

    def __bool__(self) -> bool:
        number = self.item().expr
        return self.onlooker.decide(number if self.dtype == BOOL else nn.cast(number, BOOL))

    def __array__(self, *arguments: object, **options: object) -> Any:
        raise NeedsNumbers

    __add__ = __radd__ = _operation(nn.add)
    __mul__ = __rmul__ = _operation(nn.mul)
    __sub__, __rsub__ = _operation(nn.sub), _operation(lambda a, b: nn.sub(b, a))
    __truediv__, __rtruediv__ = _operation(nn.div, "f"), _operation(lambda a, b: nn.div(b, a), "f")
    __neg__, __abs__, __invert__ = _operation(nn.neg), _operation(nn.absolute), _operation(nn.bit_not, "ib")
    __and__, __or__ = _operation(nn.bit_and, "ib"), _operation(nn.bit_or, "ib")
    __lt__, __gt__ = _operation(nn.less, "fib"), _operation(lambda a, b: nn.less(b, a), "fib")
    __le__, __ge__ = _operation(nn.less_equal, "fib"), _operation(lambda a, b: nn.less_equal(b, a), "fib")
    __eq__, __ne__ = _operation(nn.equal, "fib"), _operation(lambda a, b: nn.bit_not(nn.equal(a, b)), "fib")
