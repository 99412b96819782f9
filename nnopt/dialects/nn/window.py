"""Ops that slide a window: convolution and pooling, in any number of dimensions."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.shapes.dims import Dim, Shape, static
from nnopt.core.shapes.guards import require_at_least, require_equal
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn import elementwise
from nnopt.dialects.nn.axes import Axes, AxisMap, check, check_shape
from nnopt.dialects.nn.contraction import product_dtype, widened
from nnopt.dialects.nn.elementwise import Function
from nnopt.dialects.nn.operator import Apply, Expr, Operand, Operator, apply, plain
from nnopt.dialects.nn.reduction import neutral, summing_dtype

WINOGRAD_TILES = (2, 4)


@dataclass(frozen=True)
class Windowed(Operator):
    """Each parameter has one entry for each axis that the window slides along."""

    computes = has_loops = takes_epilogue = rereads = True
    reads_views = False  # it wants its operand in memory, with the border around it
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    low: tuple[Dim, ...]
    high: tuple[Dim, ...]

    @property
    def is_padded(self) -> bool:
        return any(amount != 0 for amount in self.low + self.high)

    def slide(self, sizes: Shape, window: Shape) -> Shape:
        """The number of the window's positions along each axis."""
        geometry = (window, self.strides, self.dilations, self.low, self.high)
        check(all(len(part) == len(sizes) for part in geometry), f"the window's parameters need {len(sizes)} entries")
        check(all(step > 0 for step in self.strides + self.dilations), "strides and dilations must be positive")
        check_shape(self.low + self.high)
        result = []
        for size, taps, stride, dilation, low, high in zip(sizes, *geometry):
            require_at_least(taps, 1, "the window is empty")
            reach = (taps - 1) * dilation + 1
            if (reach, low, high) != (1, 0, 0):  # an axis that only comes along may be empty
                require_at_least(low + size + high, reach, "a window that spans {1} does not fit in {0}")
            result.append((low + size + high - reach) // stride + 1)
        return tuple(result)

    def taps(self, x: Array, window: Sequence[int], fill: float) -> Iterator[tuple[tuple[int, ...], Array]]:
        """For each position in the window, the elements that it meets as it slides over the last axes of `x`."""
        lead = x.ndim - len(window)
        counts = static(self.slide(x.shape[lead:], tuple(window)))
        amounts = [(0, 0)] * lead + list(zip(static(self.low), static(self.high)))
        padded = np.pad(x, amounts, constant_values=np.array(fill, x.dtype)) if self.is_padded else x
        for tap in itertools.product(*map(range, window)):
            ranges = zip(tap, self.dilations, self.strides, counts)
            seen = [slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in ranges]
            yield tap, padded[(*[slice(None)] * lead, *seen)]


@dataclass(frozen=True)
class Conv(Windowed):
    """Data `[N, C, ...]` with a filter `[K, C / groups, ...]` gives `[N, K, ...]`. Padding is zero. It has no bias."""

    name = "conv"
    arity = 2
    groups: int = 1
    widen: bool = False
    channels_last: bool = False
    """Set by code generation: the data and the result are `[N, ..., C]`. The filter stays as it is."""
    winograd: int = 0
    """Set by code generation: the side of the output tile of Winograd's algorithm, or 0 for the direct one."""

    def infer(self, *operands: Type) -> Type:
        x, w = operands
        check(x.rank == w.rank and x.rank >= 3, "the data and the filter need one rank, at least 3")
        check(self.groups > 0 and w.shape[0] % self.groups == 0, "the groups must divide the filters")
        channels, space = (x.shape[-1], x.shape[1:-1]) if self.channels_last else (x.shape[1], x.shape[2:])
        require_equal(channels, w.shape[1] * self.groups, "the data has {0} channels, the filter needs {1}")
        space = self.slide(space, w.shape[2:])
        shape = (x.shape[0], *space, w.shape[0]) if self.channels_last else (x.shape[0], w.shape[0], *space)
        return Type(shape, product_dtype(x, w, self.widen))

    def evaluate(self, *operands: Array) -> Array:
        x, w = map(widened, operands) if self.widen else operands
        x = np.moveaxis(x, -1, 1) if self.channels_last else x
        space = static(self.slide(x.shape[2:], w.shape[2:]))
        batch, (filters, depth), positions = len(x), w.shape[:2], int(np.prod(space))
        total = np.zeros((batch, self.groups, filters // self.groups, positions), x.dtype)
        for tap, seen in self.taps(x, w.shape[2:], 0):
            matrix = np.ascontiguousarray(w.T[tap[::-1]].T).reshape(self.groups, filters // self.groups, depth)
            total += matrix @ seen.reshape(batch, self.groups, depth, positions)
        result = total.reshape(batch, filters, *space)
        return np.moveaxis(result, 1, -1) if self.channels_last else result

    def suits_winograd(self, x: Type, w: Type) -> bool:
        geometry = (w.shape[2:], self.strides, self.dilations, self.groups)
        is_plain = geometry == ((3, 3), (1, 1), (1, 1), 1) and self.channels_last
        return is_plain and w.dtype == dtypes.F32 and 0 not in (x.size, w.size)

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        filters: AxisMap = {result.rank - 1 if self.channels_last else 1: (None, 0)}
        return {0: (0, None), **(filters if self.groups == 1 else {})}


@dataclass(frozen=True)
class Pool(Windowed):
    """The window has an entry for every axis, so no axis is special. Padding takes no part in the result."""

    function: ClassVar[Function]
    window: tuple[int, ...]

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        self.function.infer(x, x)
        for dim, low, high in zip(x.shape, self.low, self.high):
            if dim != 0 and (low, high) != (0, 0):
                require_at_least(dim, 1, "an open axis that is padded cannot be empty")
        # An empty axis stays empty, and is checked as if it had one element.
        counts = self.slide(tuple(1 if dim == 0 else dim for dim in x.shape), self.window)
        return Type(tuple(0 if dim == 0 else count for dim, count in zip(x.shape, counts)), x.dtype)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        start = neutral(self.function, x.dtype)
        total = np.full(static(self.infer(Type(x.shape, x.dtype)).shape), start, summing_dtype(x.dtype))
        for _, seen in self.taps(x, self.window, start) if x.size else ():
            total = self.function.evaluate(total, seen)
        return total

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        geometry = zip(self.window, self.strides, self.low, self.high)
        return {axis: (axis,) for axis, part in enumerate(geometry) if part == (1, 1, 0, 0)}

    def permuted(self, perm: Axes) -> Self:
        return replace(self, **{name: tuple(part[axis] for axis in perm) for name, part in self.parameters.items()})


@dataclass(frozen=True)
class MaxPool(Pool):
    name = "max_pool"
    function = elementwise.maximum


@dataclass(frozen=True)
class SumPool(Pool):
    name = "sum_pool"
    function = elementwise.add


Ints = Sequence[int]
Dims = Sequence[Dim]


def conv(
    x: Expr, w: Operand, strides: Ints, dilations: Ints, low: Dims, high: Dims, groups: int = 1, widen: bool = False
) -> Expr:
    return apply(Conv(*plain([strides, dilations, low, high, groups, widen])), x, w)


def max_pool(x: Expr, window: Ints, strides: Ints, dilations: Ints, low: Dims, high: Dims) -> Expr:
    return Apply(MaxPool(*plain([strides, dilations, low, high, window])), [x])


def sum_pool(x: Expr, window: Ints, strides: Ints, dilations: Ints, low: Dims, high: Dims) -> Expr:
    return Apply(SumPool(*plain([strides, dilations, low, high, window])), [x])
