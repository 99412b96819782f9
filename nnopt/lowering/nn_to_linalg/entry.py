"""The entry function while it is built: its arguments, and its calls, with one kernel for all that are alike."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import IntegerAttr, StringAttr, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from nnopt.core.dtypes import Array
from nnopt.core.program import Weight
from nnopt.core.shapes.dims import Shape
from nnopt.core.shapes.growth import ROWS_REPORT
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import Signature
from nnopt.core.shapes.types import Type
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.dialects.lowered import ResultOp
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.layouts import Layout, storage
from nnopt.lowering.nn_to_linalg.computations import Argument, Computation, Padding
from nnopt.lowering.nn_to_linalg.description import Description, describe
from nnopt.lowering.nn_to_linalg.functions import FunctionBuilder, Unit
from nnopt.lowering.nn_to_linalg.kernel import Packing
from nnopt.lowering.nn_to_linalg.tensors import Tensor
from nnopt.lowering.nn_to_linalg.units import KernelsInUnit, KernelSource


class _OpenCall(NamedTuple):
    """This call's kernel has yet to say which of the operands it takes, and how it wants the weights packed."""

    op: Operation
    operands: list[SSAValue | nn.WeightsAttr]


class Entry(FunctionBuilder):
    def __init__(self, signature: Signature, target: Target, kernels: KernelSource | None = None) -> None:
        super().__init__(Unit(target), sorted(signature.symbols))
        self.signature, self.kernels = signature, kernels or KernelsInUnit(self.unit)
        self.source_nodes: tuple[str, ...] = ()
        """These are the source nodes of the op whose calls are being made."""
        self._calls: dict[Description, list[_OpenCall]] = {}
        self._weights: dict[Hashable, Tensor] = {}
        arguments, outputs = signature.buffer_shapes
        self.inputs = [self._port(attributes.INPUT, *each) for each in zip(signature.arguments, arguments)]
        self.outputs = {i: self._port(attributes.OUTPUT, signature.outputs[i], outputs[i]) for i in signature.early}
        """These are the outputs whose buffers the caller makes, by their positions."""
        self._rooms = {
            (self.inputs[growth.input].root, self.outputs[growth.output].root): (growth.axis, room)
            for growth, room in signature.in_place.items()
        }

    def _port(self, kind: str, port: Port, shape: Shape) -> Tensor:
        labels = _labels(kind, port)
        if kind == attributes.INPUT and port.name in self.signature.fixed:
            labels[nn.FIXED] = nn.WeightsAttr.of(self.signature.fixed[port.name])
        return Tensor.argument(self.builder, Layout.dense(shape), port.dtype, labels)

    def finish(self, outputs: Sequence[Tensor], kept_by_rows: Tensor | None = None) -> list[FuncOp]:
        """Gives the kernels that are in the unit, and last the entry function. `outputs` holds every output, dense."""
        self._finish_calls()
        for position, (port, tensor) in enumerate(zip(self.signature.outputs, outputs)):
            if position in self.signature.late:
                labels = {"position": IntegerAttr(position, i64), **_labels(attributes.OUTPUT, port)}
                self.builder.add(ResultOp.create(operands=[tensor.read()], attributes=labels))
        if kept_by_rows is not None:
            type = nn.tensor_type(Type(kept_by_rows.shape, kept_by_rows.dtype))
            labels = {"position": IntegerAttr(ROWS_REPORT, i64), attributes.TYPE: type}
            self.builder.add(ResultOp.create(operands=[kept_by_rows.read()], attributes=labels))
        self.define(attributes.ENTRY, list(self.outputs.values()), attributes.signature_labels(self.signature))
        return list(self.unit.functions.values())

    def _finish_calls(self) -> None:
        """Completes the calls in the order in which they run, so that the weights come to lie in that order too."""
        kernels = self.kernels.collect()
        calls = {call.op: (call, kernels[description]) for description, some in self._calls.items() for call in some}
        for call, kernel in [calls[op] for op in self.builder.block.walk() if op in calls]:
            chosen = [(call.operands[each.operand], each.packing) for each in kernel.inputs]
            inputs = [x if isinstance(x, SSAValue) else self.weight(x, packing).read() for x, packing in chosen]
            self.finish_call(call.op, kernel.callee, inputs)

    def weight(self, weights: nn.WeightsAttr, packing: Packing | None) -> Tensor:
        key = (id(weights), packing)
        if key not in self._weights:
            array = weights.array
            dtype = array.dtype if packing is None else packing.dtype
            stored: Array | Weight = array.view(storage(dtype)) if packing is None else _as_stored(packing.pack(array))
            labels = {attributes.WEIGHT: nn.WeightsAttr.of(stored)}
            self._weights[key] = Tensor.argument(self.builder, Layout.dense(stored.shape), dtype, labels)
        return self._weights[key]

    def call(
        self,
        computation: Computation,
        operands: Sequence[Tensor | nn.WeightsAttr],
        results: Sequence[Tensor],
        border: Padding | None = None,
    ) -> None:
        if border is None and all(result.type.size == 0 for result in computation.results):
            return
        layouts = [x.layout if isinstance(x, Tensor) else Layout.dense(x.type.shape) for x in (*operands, *results)]
        description, sizes = describe(computation, layouts, border)
        if description not in self._calls:
            self._calls[description] = []
            self.kernels.order(description)
        values = [x.read() if isinstance(x, Tensor) else x for x in operands]
        op = self.start_call(sizes, results)
        op.location = nn.location_of(self.source_nodes)
        self._calls[description].append(_OpenCall(op, values))

    def copy(self, source: Tensor, destination: Tensor) -> None:
        """Copies a tensor. Where an output continues an input, the positions that are already in place are left out."""
        if (source.root, destination.root) in self._rooms and source.layout.offset == destination.layout.offset == 0:
            axis, room = self._rooms[source.root, destination.root]
            if axis < len(source.shape):
                rest = source.shape[axis] - room.resident
                source, destination = (tensor.along(axis, room.resident, rest) for tensor in (source, destination))
        argument = nn.Placeholder(Type(source.shape, source.dtype))
        self.call(Computation({Argument(source.root.value): argument}, [argument]), [source], [destination])

    def fill_border(self, tensor: Tensor, padding: Padding, value: Tensor | None) -> None:
        """Fills a border with `value`, a scalar that is known only at run time, or else with the padding's own."""
        if value is None:
            self.call(Computation({}, [nn.constant(padding.value, tensor.dtype)]), [], [tensor], padding)
        else:
            argument = nn.Placeholder(Type((), tensor.dtype))
            self.call(Computation({Argument(value.root.value): argument}, [argument]), [value], [tensor], padding)


def _labels(kind: str, port: Port) -> dict[str, Attribute]:
    return {kind: StringAttr(port.name), attributes.TYPE: nn.tensor_type(port.type)}


def _as_stored(weight: Weight) -> Weight:
    return Weight(weight.shape, storage(weight.dtype), lambda out: weight.write(out.view(weight.dtype)))
