"""The edits that carry out a plan: an allocation becomes a view, and a call passes a workspace."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects import memref
from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, DictionaryAttr, FunctionType, MemRefType, i8
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.xdsl_compat.upstream import op_named
from nnopt.lowering.arena.spaces import Space, Workspaces, largest
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import Builder, itemsize_of
from nnopt.lowering.emit.indices import Indices

BYTES = MemRefType(i8, [DYNAMIC_INDEX])


class Editor:
    """Replaces the allocations of one function by views."""

    def __init__(self, function: FuncOp) -> None:
        self.function = function
        found = [op for op in function.walk() if op.name in (memref.AllocOp.name, CallOp.name)]
        self.allocs = [op for op in found if isinstance(op, memref.AllocOp)]
        self._calls = [op for op in found if isinstance(op, CallOp)]
        self.prelude, self.indices = Builder(), Indices(function)
        for argument, name in attributes.symbols_of(function).items():
            self.prelude.bind(name, argument)
        shapes = [[largest(dim) or 0 for dim in self.indices.sizes(op, op.dynamic_sizes)] for op in self.allocs]
        self.sizes = [dims.product(shape) * itemsize_of(op.memref) for shape, op in zip(shapes, self.allocs)]

    def calls_into(self, workspaces: Workspaces) -> dict[CallOp, Space]:
        """Gives the calls that must pass a workspace, each with that space in this function's symbols."""
        spaces = {call: workspaces.for_call(call, self.indices) for call in self._calls}
        return {call: space for call, space in spaces.items() if space is not None}

    @contextmanager
    def workspace(self, space: Space) -> Iterator[SSAValue]:
        """Gives the function a new argument for that space."""
        function, block = self.function, self.function.body.block
        labels = [
            *(entry for _, entry in attributes.arguments_of(function)),
            {attributes.ARENA: nn.DimsAttr((space.size, space.per_thread))},
        ]
        function.arg_attrs = ArrayAttr([DictionaryAttr(dict(entry)) for entry in labels])
        yield block.insert_arg(BYTES, len(block.args))
        function.function_type = FunctionType.from_lists(block.arg_types, [])
        move_before(next(iter(block.ops)), self.prelude)


def move_before(position: Operation, builder: Builder) -> None:
    assert position.parent is not None
    position.parent.insert_ops_before([builder.block.detach_op(op) for op in list(builder.block.ops)], position)


def insert_before(
    before: Operation, op: type[Operation] | str, operands: Sequence[SSAValue], type: Attribute
) -> SSAValue:
    new = (op_named(op) if isinstance(op, str) else op).create(operands=operands, result_types=[type])
    assert before.parent is not None
    before.parent.insert_op_before(new, before)
    return new.results[0]


def replace_by_view(alloc: Operation, memory: SSAValue, offset: SSAValue) -> None:
    (buffer,) = alloc.results
    buffer.replace_all_uses_with(insert_before(alloc, "memref.view", [memory, offset, *alloc.operands], buffer.type))
    Rewriter.erase_op(alloc)


def pass_workspace(call: CallOp, memory: SSAValue, offset: SSAValue, size: SSAValue) -> None:
    call.operands = [*call.operands, insert_before(call, "memref.view", [memory, offset, size], BYTES)]
