"""Reading where each memref of a function lies."""

from typing import NamedTuple

from xdsl.dialects import memref
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from nnopt.core.shapes.dims import Dim
from nnopt.dialects.lowered import ReserveOp
from nnopt.dialects.xdsl_compat.upstream import MemrefCastOp
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import itemsize_of
from nnopt.lowering.emit.indices import Indices
from nnopt.lowering.emit.layouts import Layout

VIEW_OPS = (memref.SubviewOp, memref.ReinterpretCastOp, memref.ViewOp, MemrefCastOp)
"""The result of each lies in the memory of its first operand."""


class Memory(NamedTuple):
    root: SSAValue
    """The memory belongs to this argument, or to this result of an op that allocates."""
    offset: Dim
    """It starts this many bytes after the root does."""
    layout: Layout


class Memrefs(dict[SSAValue, Memory]):
    def __init__(self, function: FuncOp, indices: Indices) -> None:
        arguments = [(value, labels) for value, labels in attributes.arguments_of(function) if value not in indices]
        super().__init__({value: Memory(value, 0, attributes.layout_of(value, labels)) for value, labels in arguments})
        self.indices = indices

    def __missing__(self, value: SSAValue) -> Memory:
        assert isinstance(value.owner, Operation)
        self[value] = self._read(value.owner, value)
        return self[value]

    def _read(self, op: Operation, value: SSAValue) -> Memory:
        if isinstance(op, memref.AllocOp | memref.AllocaOp):
            return Memory(value, 0, Layout.dense(self.indices.sizes(op, op.dynamic_sizes)))
        if isinstance(op, ReserveOp):
            return Memory(value, 0, Layout.dense([self.indices[op.nbytes]]))
        root, offset, layout = self[op.operands[0]]
        match op:
            case memref.ViewOp():
                return Memory(
                    root, offset + self.indices[op.byte_shift], Layout.dense(self.indices.sizes(op, op.sizes))
                )
            case memref.ReinterpretCastOp():
                (start,), sizes, strides = self.indices.window(op)
                return Memory(root, offset + start * itemsize_of(value), Layout(sizes, strides))
            case memref.SubviewOp():
                part = layout.sliced(*self.indices.window(op))
                return Memory(root, offset + part.offset * itemsize_of(value), Layout(part.shape, part.strides))
        assert isinstance(op, MemrefCastOp)
        return Memory(root, offset, layout)


def root_of(value: SSAValue) -> SSAValue:
    while isinstance(value.owner, VIEW_OPS):
        value = value.owner.operands[0]
    return value
