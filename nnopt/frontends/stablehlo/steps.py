"""Indices that follow the step of a counted loop. Their range is known, so they need no clamping."""

from typing import NamedTuple

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common.known import Known

_LONGEST_FORMULA = 8
"""An index is followed back through at most this many ops."""
_LARGEST = 2**31 - 1
"""Up to this size, no index of 32 bits has wrapped around."""


class Step(nn.Placeholder):
    """The number of the step of a loop that has `length` steps."""

    def __init__(self, length: Dim) -> None:
        super().__init__(Type((), dtypes.I64))
        self.length = length


class Stride(NamedTuple):
    """The integer `offset + factor * step`. Without a step it is the offset alone."""

    offset: Dim
    factor: int = 0
    step: Step | None = None

    @property
    def ends(self) -> tuple[Dim, Dim]:
        """Its least value and its greatest."""
        last = self.offset + (0 if self.step is None else (self.step.length - 1) * self.factor)
        return (self.offset, last) if self.factor >= 0 else (last, self.offset)

    def lies_in(self, low: Dim, high: Dim) -> bool:
        least, greatest = self.ends
        return dims.is_at_least(least, low) and dims.is_at_least(high, greatest)

    @property
    def value(self) -> Expr:
        """The integer as a scalar of int64, which is the step itself where it can be."""
        if self.step is None:
            return nn.dim_value(self.offset, dtypes.I64)
        if self.factor == -1:
            return self.offset - self.step
        scaled = self.step if self.factor == 1 else self.step * self.factor
        return scaled if self.offset == 0 else scaled + self.offset


def stride_of(known: Known, x: Expr, depth: int = _LONGEST_FORMULA) -> Stride | None:
    """A scalar index as a function of one loop's step, or None if it is no such function."""
    if x.type.size != 1 or x.dtype not in (dtypes.I32, dtypes.I64) or depth == 0:
        return None
    if isinstance(x, Step):
        return Stride(0, 1, x)
    if not known.varies(x):
        return None if (value := known.certain(x)) is None else Stride(value.item())
    found = _from_operands(known, x, depth - 1)
    is_huge = found is not None and any(abs(dims.terms_of(end).get((), 0)) > _LARGEST for end in found.ends)
    return None if is_huge else found


def _from_operands(known: Known, x: Expr, depth: int) -> Stride | None:
    if isinstance(x.operator, nn.Cast | nn.Reshape):
        return stride_of(known, x.operands[0], depth)
    if isinstance(x.operator, nn.Select) and x.operands[0].operator is nn.less:  # This wraps a negative index around.
        a, b = (stride_of(known, side, depth) for side in x.operands[0].operands)
        return stride_of(known, x.operands[2], depth) if a and b and dims.is_at_least(a.ends[0], b.ends[1]) else None
    if x.operator is nn.clamp:
        own, low, high = (stride_of(known, operand, depth) for operand in x.operands)
        return own if own and low and high and own.lies_in(low.ends[1], high.ends[0]) else None
    if x.operator not in (nn.add, nn.sub, nn.mul):
        return None
    a, b = (stride_of(known, operand, depth) for operand in x.operands)
    if a is None or b is None or (a.step is not None and b.step is not None):
        return None
    if x.operator is nn.mul:
        a, b = (a, b) if b.step is None else (b, a)
        return Stride(a.offset * b.offset, a.factor * b.offset, a.step) if isinstance(b.offset, int) else None
    sign = 1 if x.operator is nn.add else -1
    return Stride(a.offset + b.offset * sign, a.factor + b.factor * sign, b.step if a.step is None else a.step)
