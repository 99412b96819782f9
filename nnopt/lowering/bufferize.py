"""linalg on tensors to linalg on buffers.

`nn-to-linalg` writes in destination-passing style and never reads a value after overwriting it. So this pass needs no
analysis: each result is the buffer of its destination, a slice is a view, and putting a slice back is nothing at all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp, StridedLayoutAttr, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from nnopt.core.errors import Error
from nnopt.core.shapes.dims import Shape
from nnopt.dialects import nn
from nnopt.lowering import conventions
from nnopt.lowering.emit.builder import element_of
from nnopt.lowering.emit.indices import LOOPS, initial_values
from nnopt.lowering.emit.layouts import Layout, memref_type
from nnopt.lowering.emit.rebuilder import Rebuilder


def bufferize(module: ModuleOp) -> None:
    conventions.require_stage(module, "nn-bufferize", "linalg")
    conventions.advance(module, "memref", [_Bufferizer(f).rebuild() for f in nn.functions_of(module)])


@dataclass(frozen=True)
class Buffer:
    root: SSAValue
    layout: Layout
    origin: Shape | None
    """Where it starts on each axis of the root; None if it has other axes or steps."""
    is_root: bool = False


class _Bufferizer(Rebuilder):
    def __init__(self, function: FuncOp) -> None:
        self.buffers: dict[SSAValue, Buffer] = {}
        super().__init__(function)

    def argument(self, old: SSAValue, labels: conventions.Labels) -> None:
        layout = conventions.layout_of(old, labels)
        type = memref_type(layout, element_of(old), strided=conventions.STRIDES in labels)
        self._define(old, self.builder.argument(type, labels), layout)

    def _define(self, tensor: SSAValue, memref: SSAValue, layout: Layout) -> None:
        self.buffers[tensor] = Buffer(memref, layout, (0,) * len(layout.shape), is_root=True)

    def _alias(self, values: Sequence[SSAValue], others: Sequence[SSAValue]) -> None:
        self.buffers.update({value: self.buffers[other] for value, other in zip(values, others)})

    def value(self, old: SSAValue, *, for_call: bool = False) -> SSAValue:
        if not isinstance(old.type, TensorType):
            return super().value(old)
        buffer, builder = self.buffers[old], self.builder
        layout, element = buffer.layout, element_of(old)
        if buffer.is_root:
            return buffer.root
        if for_call or buffer.origin is None:
            layout = Layout.dense(layout.shape) if layout.is_dense else layout
            type = memref_type(layout, element, strided=not layout.is_dense)
            # As an operand even when it is constant, because the type leaves it open.
            offset = 0 if layout.is_dense else builder.index(layout.offset)
            return builder.window(
                "memref.reinterpret_cast", [buffer.root], type, [offset], layout.shape, layout.strides
            )
        is_known = isinstance(layout.offset, int) and not isinstance(buffer.root.type.layout, StridedLayoutAttr)  # type: ignore[attr-defined]
        type = memref_type(replace(layout, offset=0), element, strided=True, offset=layout.offset if is_known else None)
        return builder.window(
            "memref.subview", [buffer.root], type, buffer.origin, layout.shape, [1] * len(layout.shape)
        )

    def convert(self, op: Operation) -> None:
        builder, operands = self.builder, op.operands
        match op.name:
            case "tensor.empty":
                layout = Layout.dense(self.indices.sizes(op, operands))
                self._define(op.results[0], builder.allocate(layout.shape, element_of(op.results[0])), layout)
            case "tensor.extract_slice":
                source, (starts, sizes, steps) = self.buffers[operands[0]], self.indices.window(op)
                is_plain = source.origin is not None and all(step == 1 for step in steps)
                origin = tuple(a + b for a, b in zip(source.origin or (), starts)) if is_plain else None
                self.buffers[op.results[0]] = Buffer(source.root, source.layout.sliced(starts, sizes, steps), origin)
            case "tensor.reshape":
                source, sizes_op = self.buffers[operands[0]], operands[1].owner
                assert isinstance(sizes_op, Operation)
                if (reshaped := source.layout.reshaped(tuple(self.indices.all(sizes_op.operands)))) is None:
                    raise Error("a tensor.reshape of a strided view would need a copy")
                self.buffers[op.results[0]] = Buffer(source.root, reshaped, None)
            case "tensor.from_elements":
                pass
            case "tensor.insert_slice":
                self._alias(op.results, operands[1:])
            case "tensor.extract":
                self.copy(op, "memref.load")
            case "tensor.insert":
                builder.op("memref.store", [self.value(operand) for operand in operands])
                self._alias(op.results, operands[1:])
            case "linalg.generic" | "linalg.fill" | "func.call":
                self._write_in_place(op)
            case "scf.while":
                for region in op.regions:
                    self._alias(region.block.args, operands)
                builder.op(op.name, regions=[self.region(region) for region in op.regions])
                self._alias(op.results, operands)
            case "scf.if":
                builder.op(op.name, [self.value(operands[0])], regions=[self.region(region) for region in op.regions])
                self._alias(op.results, op.regions[0].block.last_op.operands)  # type: ignore[union-attr]
            case "scf.condition" | "scf.yield":
                builder.op(op.name, [self.value(x) for x in operands if not isinstance(x.type, TensorType)])
            case name if name in LOOPS:
                self._alias([*op.regions[0].block.args[1:], *op.results], [*initial_values(op)] * 2)
                super().convert(op)
            case _:
                super().convert(op)

    def _write_in_place(self, op: Operation) -> None:
        operands = [self.value(operand, for_call=op.name == "func.call") for operand in op.operands]
        regions = [self.region(region, keep_arguments=True) for region in op.regions]
        new = self.builder.op(op.name, operands, [], op.properties, regions)
        new.attributes.update(op.attributes)
        new.location = op.location
        self._alias(op.results, op.operands[len(op.operands) - len(op.results) :])
