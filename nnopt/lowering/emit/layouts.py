"""Where the elements of a tensor lie in memory, and the types of the lowered stages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from xdsl.dialects.builtin import MemRefType, StridedLayoutAttr, TensorType
from xdsl.ir import Attribute

from nnopt.core import dtypes
from nnopt.core.dtypes import DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.core.shapes.regrouping import Regrouping
from nnopt.dialects import nn


@dataclass(frozen=True)
class Layout:
    """It says where each element of a tensor lies. The strides and the offset count elements."""

    shape: Shape
    strides: Shape
    offset: Dim = 0

    @staticmethod
    def dense(shape: Sequence[Dim]) -> Layout:
        return _dense(tuple(shape))

    @property
    def is_dense(self) -> bool:
        return self.matches(Layout.dense(self.shape))

    def matches(self, other: Layout) -> bool:
        """Says whether each element lies in the same place. An axis of size 1 may have any stride."""
        same = all(a == b or dim == 1 for a, b, dim in zip(self.strides, other.strides, self.shape))
        return same and (self.shape, self.offset) == (other.shape, other.offset)

    def suits(self, parameter: Layout) -> bool:
        """Says whether a function can take it for a parameter that has the layout which `as_parameter` gave."""
        return (self if parameter.is_dense else replace(self, offset=parameter.offset)).matches(parameter)

    def as_parameter(self) -> Layout:
        """Gives what a function is specialised on: a view's strides, but not its place. The offset 1 stands for any."""
        return Layout.dense(self.shape) if self.is_dense else replace(self, offset=1)

    def bound(self, sizes: Mapping[str, Dim]) -> Layout:
        shape, strides = dims.substitute_all(self.shape, sizes), dims.substitute_all(self.strides, sizes)
        return Layout(shape, strides, dims.substitute(self.offset, sizes))

    def address(self, index: Sequence[Dim]) -> Dim:
        return sum((position * stride for position, stride in zip(index, self.strides)), self.offset)

    def sliced(self, starts: Sequence[Dim], sizes: Sequence[Dim], steps: Sequence[Dim]) -> Layout:
        return Layout(tuple(sizes), tuple(a * b for a, b in zip(self.strides, steps)), self.address(starts))

    def reshaped(self, shape: Shape) -> Layout | None:
        """Gives the layout of the same elements in another shape, or None if that would need a copy."""
        strides: list[Dim] = [1] * len(shape)
        for old, new in Regrouping(self.shape, shape).solid_groups:
            if any(self.strides[a] != self.strides[b] * self.shape[b] for a, b in zip(old, old[1:])):  # noqa: RUF007
                return None
            stride = self.strides[old[-1]] if old else 1
            for axis in reversed(new):
                strides[axis], stride = stride, stride * shape[axis]
        return Layout(shape, tuple(strides), self.offset)


@lru_cache(maxsize=4096)
def _dense(shape: Shape) -> Layout:
    return Layout(shape, tuple(dims.product(shape[axis + 1 :]) for axis in range(len(shape))))


@lru_cache(maxsize=32)
def storage(dtype: DType) -> DType:
    """Lowered IR has signless integers only; booleans and 16-bit floats are stored as their bits."""
    return dtype if dtype in (dtypes.F32, dtypes.F64) else np.dtype(f"i{dtype.itemsize}")


@lru_cache(maxsize=4096)
def tensor_type(shape: Shape, dtype: DType) -> TensorType[Attribute]:
    return TensorType(nn.element_type(storage(dtype)), nn.question_marks(shape))


@lru_cache(maxsize=4096)
def memref_type(
    layout: Layout, element: Attribute, *, strided: bool, offset: int | None = None
) -> MemRefType[Attribute]:
    """By default a strided type leaves its offset open, so that views at different places share a kernel."""
    if not strided:
        return MemRefType(element, nn.question_marks(layout.shape))
    strides = [stride if isinstance(stride, int) else None for stride in layout.strides]
    return MemRefType(element, nn.question_marks(layout.shape), StridedLayoutAttr(strides, offset))
