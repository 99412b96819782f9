"""Tensors as variables and views, written down as ops of the tensor dialect.

An algorithm reads and writes a `Tensor` as if it were memory. Each write makes a new SSA value of the whole tensor,
in destination-passing style, which bufferization turns back into a write in place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from xdsl.dialects.builtin import TensorType, i64
from xdsl.ir import SSAValue

from nnopt.core.dtypes import DType
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.lowering.emit.attributes import Labels, layout_labels
from nnopt.lowering.emit.builder import INDEX, Builder, Cell
from nnopt.lowering.emit.layouts import Layout, tensor_type

Index: TypeAlias = Sequence[Dim]


class Access(NamedTuple):
    tensor: Tensor
    position: tuple[Dim, ...]

    @property
    def address(self) -> Dim:
        return self.tensor.layout.address(self.position)


@dataclass(frozen=True, eq=False)
class Tensor:
    """This is a tensor that an algorithm treats as memory, or a view of one.

    Its `root` is a variable that holds the whole tensor's latest SSA value. A view holds no value at all: `read` slices
    or reshapes the root's anew, and `write` puts the result back, through each `parent`, as the root's next value. So
    no stale value is ever used, and a loop has only to carry the roots. `layout` says where the elements will lie once
    the tensor is a buffer, counted in elements from the start of its root.
    """

    builder: Builder
    root: Cell
    dtype: DType
    layout: Layout
    parent: Tensor | None = None
    window: tuple[Shape, Shape] | None = None
    """These are the starts and the steps of a slice of the parent. A reshape of the parent has None."""
    locate: Callable[[Index], Index] = tuple
    """It turns the index that an algorithm uses into the one at which the element is stored."""

    @staticmethod
    def empty(builder: Builder, shape: Sequence[Dim], dtype: DType) -> Tensor:
        op = builder.op("tensor.empty", builder.dynamic(shape), [tensor_type(tuple(shape), dtype)])
        return Tensor(builder, Cell(op.results[0]), dtype, Layout.dense(shape))

    @staticmethod
    def argument(
        builder: Builder, layout: Layout, dtype: DType, labels: Labels | None = None, position: int | None = None
    ) -> Tensor:
        labels = {**(labels or {}), **layout_labels(layout)}
        value = builder.argument(tensor_type(layout.shape, dtype), labels, position)
        return Tensor(builder, Cell(value), dtype, replace(layout, offset=0))

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def depth(self) -> int:
        """Counts the views that lie between it and its root."""
        return 0 if self.parent is None else self.parent.depth + 1

    def __getitem__(self, index: Index) -> Access:
        return Access(self, tuple(self.locate(index)))

    def seen_through(self, locate: Callable[[Index], Index]) -> Tensor:
        return replace(self, locate=locate)

    def sliced(self, starts: Index, sizes: Index, steps: Index | None = None) -> Tensor:
        steps = tuple(steps or [1] * len(sizes))
        if tuple(sizes) == self.shape and all(start == 0 for start in starts):
            return self
        layout = self.layout.sliced(starts, sizes, steps)
        return Tensor(self.builder, self.root, self.dtype, layout, self, (tuple(starts), steps))

    def along(self, axis: int, start: Dim, size: Dim, step: int = 1) -> Tensor:
        def one(others: Index, own: Dim) -> Index:
            return [*others[:axis], own, *others[axis + 1 :]]

        rank = len(self.shape)
        return self.sliced(one([0] * rank, start), one(self.shape, size), one([1] * rank, step))

    def reshaped(self, shape: Shape) -> Tensor | None:
        """Gives a view of it in another shape, or None if its strides do not allow that."""
        if shape == self.shape:
            return self
        layout = self.layout.reshaped(shape)
        return None if layout is None else Tensor(self.builder, self.root, self.dtype, layout, self)

    def read(self) -> SSAValue:
        if self.parent is None:
            return self.root.value
        source = self.parent.read()

        def view() -> SSAValue:
            if self.window is None:
                return self._reshape(source)
            type = tensor_type(self.shape, self.dtype)
            return self.builder.window(
                "tensor.extract_slice", [source], type, self.window[0], self.shape, self.window[1]
            )

        return self.builder.shared((source, self.shape, self.window), self.builder.depth, view)

    def write(self, value: SSAValue) -> None:
        """Makes `value` its new contents, which must be the result of an op that had `read()` as its destination."""
        if self.parent is None:
            self.root.value = value
        elif self.window is None:
            self.parent.write(self.parent._reshape(value))
        else:
            whole = self.parent.read()
            parts = self.window[0], self.shape, self.window[1]
            self.parent.write(self.builder.window("tensor.insert_slice", [value, whole], whole.type, *parts))

    def index_at(self, index: Index) -> Dim:
        """Reads an element of an int64 tensor as an index, for a caller who knows it to be valid."""
        builder = self.builder
        loaded = builder.op("tensor.extract", [self.read(), *map(builder.index, index)], [i64])
        return builder.name(builder.op("arith.index_cast", loaded.results, [INDEX]).results[0])

    def _reshape(self, source: SSAValue) -> SSAValue:
        builder, sizes = self.builder, [self.builder.index(dim) for dim in self.shape]

        def listed() -> SSAValue:
            return builder.op("tensor.from_elements", sizes, [TensorType(INDEX, [len(sizes)])]).results[0]

        shape = builder.shared(("shape", *sizes), builder.depth, listed)
        return builder.op("tensor.reshape", [source, shape], [tensor_type(self.shape, self.dtype)]).results[0]


def roots(*tensors: Tensor) -> list[Cell]:
    """Gives what a loop must carry in order to write these tensors."""
    return list(dict.fromkeys(tensor.root for tensor in tensors))
