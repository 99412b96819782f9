"""Reading and writing tensors in their buffers, with a copy wherever writing in place would not be right."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import MemRefType, StridedLayoutAttr, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.dialects.linalg.ops import FillOp, GenericOp
from xdsl.ir import Operation, SSAValue

from nnopt.core.shapes import dims
from nnopt.lowering.bufferize.buffers import Buffer, Destination, Held, Write
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import element_of
from nnopt.lowering.emit.layouts import Layout, memref_type
from nnopt.lowering.emit.rebuilder import Rebuilder
from nnopt.lowering.emit.structured import emit_copy, emit_fill


class InPlaceRebuilder(Rebuilder):
    """This is one attempt at a function, which is right if it ends with no `spoilers`.

    Otherwise another attempt must have those among its `displaced`.
    """

    def __init__(self, function: FuncOp, displaced: set[Destination]) -> None:
        self.displaced = displaced
        """Each of these ops writes into a copy of its destination."""
        self.spoilers: set[Destination] = set()
        """These writes were found to spoil a tensor that is still read."""
        self.held: dict[SSAValue, Held] = {}
        self.outputs = attributes.outputs_of(function)
        self.owner: Operation = function
        """This is the innermost loop that is being converted, or else the function."""
        super().__init__(function)

    def argument(self, old: SSAValue, labels: attributes.Labels) -> None:
        memref = self.builder.argument(attributes.memref_for(old, labels), labels)
        buffer = Buffer.whole(memref, attributes.layout_of(old, labels))
        self.held[old] = Held(buffer, self.function if old in self.outputs else None)

    def value(self, old: SSAValue) -> SSAValue:
        return self.memref(self.read(old)) if isinstance(old.type, TensorType) else super().value(old)

    def read(self, old: SSAValue) -> Buffer:
        self.spoilers.update(write.destination for write in self.held[old].spoilers)
        return self.held[old].buffer

    def define(self, olds: Iterable[SSAValue], buffers: Iterable[Buffer]) -> None:
        self.held.update({old: Held.now_in(buffer, self.owner) for old, buffer in zip(olds, buffers, strict=True)})

    def memref(self, buffer: Buffer) -> SSAValue:
        root, layout = buffer.allocation.memref, buffer.layout
        if buffer.origin is None:
            layout = Layout.dense(layout.shape) if layout.is_dense else layout
            return self.cast(root, layout, memref_type(layout, element_of(root), strided=not layout.is_dense))
        if not buffer.cuts:
            return root
        is_known = isinstance(layout.offset, int) and not isinstance(root.type.layout, StridedLayoutAttr)  # type: ignore[attr-defined]
        offset = layout.offset if is_known else None
        type = memref_type(replace(layout, offset=0), element_of(root), strided=True, offset=offset)
        return self.builder.window("memref.subview", [root], type, buffer.origin, layout.shape, [1] * len(layout.shape))

    def cast(self, root: SSAValue, layout: Layout, type: MemRefType) -> SSAValue:
        """Gives a view with this layout.

        A strided type leaves its offset open, so even a constant one is an operand.
        """
        offset = self.builder.index(layout.offset) if isinstance(type.layout, StridedLayoutAttr) else 0
        return self.builder.window("memref.reinterpret_cast", [root], type, [offset], layout.shape, layout.strides)

    def allocate(self, like: SSAValue, layout: Layout) -> Buffer:
        if layout.is_dense:
            return Buffer.whole(self.builder.allocate(layout.shape, element_of(like)), layout)
        span = dims.maximum(layout.address([dim - 1 for dim in layout.shape]) + 1, 0)
        return replace(Buffer.whole(self.builder.allocate([span], element_of(like)), layout), origin=None)

    def duplicate(self, old: SSAValue, layout: Layout | None = None) -> Buffer:
        """Copies a tensor into a new buffer, which is dense unless a layout is given."""
        copy = self.allocate(old, layout or Layout.dense(self.held[old].buffer.layout.shape))
        fill = old.owner
        if isinstance(fill, FillOp) and starts_totals(fill):
            emit_fill(self.builder, self.value(fill.inputs[0]), self.memref(copy))
        elif not self.held[old].is_blank:
            self.move(self.read(old), copy)
        return copy

    def move(self, source: Buffer, target: Buffer) -> None:
        emit_copy(self.builder, self.memref(source), self.memref(target))

    def may_overwrite(self, destination: Destination) -> bool:
        op, number = destination
        return destination not in self.displaced and self.held[op.operands[number]].owner is self.owner

    def claim(self, op: Operation, numbers: Iterable[int], layouts: Sequence[Layout | None] = ()) -> list[Buffer]:
        """Gives the buffers in which an op may write these of its operands. `layouts` are those that it needs."""
        writes: list[Write] = []
        for i, number in enumerate(numbers):
            old, layout = op.operands[number], layouts[i] if layouts else None
            buffer = self.held[old].buffer
            is_free = self.may_overwrite((op, number)) and not any(buffer.may_overlap(each.buffer) for each in writes)
            is_usable = is_free and (layout is None or buffer.layout.suits(layout))
            writes.append(Write(self.read(old) if is_usable else self.duplicate(old, layout), (op, number)))
        for write in writes:
            write.buffer.allocation.writes.append(write)
        return [write.buffer for write in writes]

    def deliver(self, olds: Sequence[SSAValue], targets: Sequence[Buffer]) -> None:
        """Ends a block by moving each tensor into its target, which is right even if two of them change places."""
        moves = [(old, target) for old, target in zip(olds, targets) if not self.read(old).coincides_with(target)]
        sources = [
            self.duplicate(old) if any(self.read(old).may_overlap(target) for _, target in moves) else self.read(old)
            for old, _ in moves
        ]
        for source, (_, target) in zip(sources, moves):
            self.move(source, target)


def starts_totals(fill: FillOp) -> bool:
    """Says whether only `linalg.generic` ops write into a fill's result. Each then gets a fill of its own before it."""
    uses = fill.results[0].uses
    return all(isinstance(use.operation, GenericOp) and use.index >= len(use.operation.inputs) for use in uses)
