"""nn to linalg: a private function for each distinct kernel, and an entry function that calls them.

This file decides where each value lies. Reshapes and slices are views. The operands of a concatenation,
the inside of a padded tensor and the model's outputs are written in their final place by the kernel that computes them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import accumulate

from xdsl.dialects.builtin import i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from nnopt.core.errors import Error
from nnopt.core.shapes.dims import Shape
from nnopt.core.shapes.growth import Growth
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.dialects.nn.module import entry_among
from nnopt.dialects.xdsl_compat.fixes import InvalidOp
from nnopt.lowering.emit.branches import branch
from nnopt.lowering.nn_to_linalg import control
from nnopt.lowering.nn_to_linalg.checks import Checks
from nnopt.lowering.nn_to_linalg.computations import Argument, Computation, Padding
from nnopt.lowering.nn_to_linalg.entry import Entry
from nnopt.lowering.nn_to_linalg.growths import appends_in, with_growths
from nnopt.lowering.nn_to_linalg.tensors import Tensor, roots
from nnopt.lowering.nn_to_linalg.units import KernelSource
from nnopt.schedule.memory import DEEPEST_VIEW

Place = Callable[[], Tensor | None]
"""A place gives the tensor in which a value should be written, and makes it just before its first writer.

It gives None if it cannot be used, as when its size is yet to be computed.
"""


def to_linalg(functions: Iterable[FuncOp], target: Target, kernels: KernelSource | None = None) -> list[FuncOp]:
    """Gives the functions of the linalg stage. With a source of `kernels`, it gives only the entry function."""
    function = entry_among(functions)
    signature, guards = with_growths(function)
    entry = Entry(signature, target, kernels)
    checks = Checks(entry.builder, signature.symbols, signature.guards, (), guards)
    inputs = [_start_of(buffer, port.shape) for buffer, port in zip(entry.inputs, signature.arguments)]
    destinations = [entry.outputs.get(position) for position in range(len(signature.outputs))]
    lowering, appends = _BlockLowering(entry, checks, function.body.block, inputs), appends_in(function)
    lowering.in_place = {appends[each.output]: each for each in signature.in_place if each.added is not None}
    outputs = lowering.lower(destinations)
    return entry.finish(outputs, lowering.kept_by_rows())


class _BlockLowering:
    def __init__(self, entry: Entry, outer: Checks, block: Block, arguments: Sequence[Tensor]) -> None:
        self.entry, self.block, self.checks = entry, block, outer.inside(block)
        self.ops = [op for op in block.ops if op is not block.last_op]
        self.tensors: dict[SSAValue, Tensor] = dict(zip(block.args, arguments))
        self.places: dict[SSAValue, Place] = {}
        self.depths: dict[SSAValue, int] = {}
        """This counts the views that lead to each place."""
        self.padded: dict[Argument, Place] = {}
        self.filled: set[Argument] = set()
        self.computations: dict[nn.Op, Computation] = {}
        self.in_place: dict[nn.Op, Growth] = {}
        """These `append_rows` give outputs that a stream keeps in the place of their inputs."""

    def lower(self, destinations: Sequence[Tensor | None]) -> list[Tensor]:
        """Puts each result in its destination, and makes those that are None once their sizes are known.

        A destination may be longer than its result.
        """

        def within(given: Tensor, shape: Shape) -> Place:
            return self._when_known(shape, lambda: _start_of(given, shape))

        results = [
            (value, self._once(value, None) if given is None else within(given, nn.type_of(value).shape))
            for value, given in zip(nn.yielded(self.block), destinations, strict=True)
        ]
        for value, place in results:
            self.places.setdefault(value, place)
        live = {value for value, _ in results}
        needed = []
        for op in reversed(self.ops):
            if not isinstance(op, nn.Op):
                raise InvalidOp(op, "it is not an op of the nn dialect, and so cannot be compiled")
            if not live.isdisjoint(op.results) or isinstance(op.operator, nn.Define):
                live.update(op.operands)
                needed.append(op)
                self._plan(op)
        enclosing = self.entry.source_nodes
        for op in reversed(needed):
            self.entry.source_nodes = nn.source_nodes_of(op)
            self._lower(op)
        tensors = [_made(place) for _, place in results]
        for (value, _), destination in zip(results, tensors):
            self.entry.source_nodes = nn.source_nodes_of(value.owner) if isinstance(value.owner, nn.Op) else enclosing
            self._put(value, destination)
        self.entry.source_nodes = enclosing
        return tensors

    def kept_by_rows(self) -> Tensor | None:
        """Gives the positions that each row keeps, if a stream needs to know them."""
        return self._dense_copy(next(iter(self.in_place)).operands[2]) if self.in_place else None

    def _lower_region(self, block: Block, arguments: Sequence[Tensor], destinations: Sequence[Tensor]) -> None:
        _BlockLowering(self.entry, self.checks, block, arguments).lower(destinations)

    # Going backwards, users say where they would like their operands to be.

    def _plan(self, op: nn.Op) -> None:
        result, place = op.results[0], self.places.get(op.results[0])
        if isinstance(op.operator, nn.Reshape | nn.Concat | nn.Pad):
            depth = self.depths.get(result, 0) + 1
            if depth == DEEPEST_VIEW:  # The chain of views starts anew, in memory of its own.
                depth, place = 0, None
            self.depths.update({operand: depth for operand in op.operands if operand not in self.places})
        match op.operator:
            case nn.Reshape():
                if place is not None:
                    shape = nn.type_of(op.operands[0]).shape
                    self.places.setdefault(op.operands[0], cache(_view_of(place, lambda x: x.reshaped(shape))))
            case nn.Concat(axis):
                whole = self.places[result] = self._once(result, place)
                for operand, part in zip(op.operands, self._parts(op, axis, whole)):
                    self.places.setdefault(operand, part)
            case nn.Pad(low, high):
                whole = self.places[result] = self._once(result, place)
                self.places.setdefault(op.operands[0], _view_of(whole, lambda x: _inside(x, Padding(low, high, 0))))
            case nn.Slice(step=step) if step > 0:
                pass
            case (
                nn.Constant() | nn.DimValue() | nn.Iota() | nn.If() | nn.Scan() | nn.While() | nn.Opaque() | nn.Define()
            ):
                pass
            case _:
                self.computations[op] = Computation.of(op)
                for each in self.computations[op].operands:
                    if each.padding is not None and each not in self.padded:
                        self._plan_padding(each, each.padding)

    def _plan_padding(self, operand: Argument, padding: Padding) -> None:
        type = nn.type_of(operand.value)
        shape = tuple(a + dim + b for a, dim, b in zip(padding.low, type.shape, padding.high))
        whole = self.padded[operand] = self._when_known(shape, lambda: self.entry.empty(shape, type.dtype))
        self.places.setdefault(operand.value, _view_of(whole, lambda x: _inside(x, padding)))

    def _parts(self, op: nn.Op, axis: int, whole: Place) -> list[Place]:
        sizes = [nn.type_of(operand).shape[axis] for operand in op.operands]
        parts = zip(accumulate([0, *sizes]), sizes)
        return [_view_of(whole, partial(Tensor.along, axis=axis, start=start, size=size)) for start, size in parts]

    def _once(self, value: SSAValue, wanted: Place | None) -> Place:
        """Gives the one place of a value that several ops write parts of."""
        return self._when_known(nn.type_of(value).shape, lambda: self._at(wanted, value))

    def _when_known(self, shape: Shape, make: Callable[[], Tensor]) -> Place:
        made = cache(make)
        return lambda: made() if self.checks.knows(shape) else None

    # Going forwards, each value is computed in that place if it can be, and copied there if not.

    def _fresh(self, value: SSAValue) -> Tensor:
        return self.entry.empty(*nn.type_of(value))

    def _at(self, place: Place | None, value: SSAValue) -> Tensor:
        """Gives the tensor of a place if there is one that can be used, and otherwise a new one for the value."""
        tensor = None if place is None else place()
        return self._fresh(value) if tensor is None else tensor

    def _destination(self, value: SSAValue) -> Tensor:
        self.tensors[value] = self._at(self.places.get(value), value)
        return self.tensors[value]

    def _tensor(self, value: SSAValue) -> Tensor:
        if value not in self.tensors:
            op = value.owner
            assert isinstance(op, nn.Op)
            if isinstance(op.operator, nn.Constant):
                return self.entry.weight(op.operator.value, None)
            self.entry.call(Computation.of(op), [], [self._destination(value)])
        return self.tensors[value]

    def _dense_copy(self, value: SSAValue) -> Tensor:
        copy = self._fresh(value)
        self.entry.copy(self._tensor(value), copy)
        return copy

    def _viewable(self, value: SSAValue) -> Tensor:
        tensor = self._tensor(value)
        return tensor if tensor.depth < DEEPEST_VIEW else self._dense_copy(value)

    def _put(self, value: SSAValue, destination: Tensor) -> None:
        source = self._tensor(value)
        if source.root is not destination.root or not source.layout.matches(destination.layout):
            self.entry.copy(source, destination)

    def _operand(self, operand: Argument) -> Tensor | nn.WeightsAttr:
        if operand.padding is None:
            operator = nn.operator_of(operand.value)
            return operator.value if isinstance(operator, nn.Constant) else self._tensor(operand.value)
        whole = _made(self.padded[operand])
        if operand not in self.filled:
            self.filled.add(operand)
            self._put(operand.value, _inside(whole, operand.padding))
            self.entry.fill_border(whole, operand.padding, None)
        return whole

    def _lower(self, op: nn.Op) -> None:
        result = op.results[0]
        match op.operator:
            case nn.Constant() | nn.DimValue() | nn.Iota():
                pass
            case nn.Reshape(shape):
                source = op.operands[0]
                view = self._viewable(source).reshaped(shape) or self._dense_copy(source).reshaped(shape)
                assert view is not None
                self.tensors[result] = view
            case nn.Slice(axis, start, length, step) if step > 0:
                first = 0 if length == 0 else start
                self.tensors[result] = self._viewable(op.operands[0]).along(axis, first, length, step)
            case nn.Concat(axis):
                whole = self._destination(result)
                for operand, part in zip(op.operands, self._parts(op, axis, lambda: whole)):
                    self._put(operand, _made(part))
            case nn.Pad(low, high):
                value = nn.constant_of(op.operands[1])
                padding = Padding(low, high, 0 if value is None else value.item())
                self._put(op.operands[0], _inside(self._destination(result), padding))
                computed = self._tensor(op.operands[1]) if value is None else None
                self.entry.fill_border(self.tensors[result], padding, computed)
            case nn.Define():
                self.tensors[result] = self._tensor(op.operands[0])
                size = self.entry.builder.op("tensor.extract", [self.tensors[result].read()], [i64]).results[0]
                self.checks.define(op, size)
            case nn.Opaque(kind):
                raise Error(f"the op {kind} is not supported: it can be exported, but not compiled")
            case nn.If() | nn.Scan() | nn.While():
                operands = [self._tensor(operand) for operand in op.operands]
                places = list(map(self._destination if isinstance(op.operator, nn.If) else self._fresh, op.results))
                control.lower_control(self.entry, op, operands, places, self._lower_region)
                self.tensors.update(zip(op.results, places))
            case nn.AppendRows() if op in self.in_place:
                self._append_rows(op, self.in_place[op])
            case _:
                computation = self.computations.pop(op)
                inputs = [self._operand(operand) for operand in computation.operands]
                self.entry.call(computation, inputs, [self._destination(value) for value in op.results])

    def _append_rows(self, op: nn.Op, growth: Growth) -> None:
        """If the past is in place, the new positions are only written after it, for the stream to move."""
        entry, computation = self.entry, self.computations.pop(op)
        room, buffer = entry.signature.in_place[growth], entry.outputs[growth.output]
        new, inputs = self._tensor(op.operands[1]), [self._operand(operand) for operand in computation.operands]
        for is_in_place in branch(entry.builder, room.resident, roots(buffer)):
            if is_in_place:
                entry.copy(new, _start_of(buffer.along(growth.axis, room.length, new.shape[growth.axis]), new.shape))
            else:
                entry.call(computation, inputs, [self._destination(op.results[0])])


def _view_of(whole: Place, view: Callable[[Tensor], Tensor | None]) -> Place:
    """Gives the place that is this view of another place."""

    def place() -> Tensor | None:
        tensor = whole()
        return None if tensor is None else view(tensor)

    return place


def _made(place: Place) -> Tensor:
    tensor = place()
    assert tensor is not None, "its sizes are known by now"
    return tensor


def _start_of(buffer: Tensor, shape: Shape) -> Tensor:
    return buffer.sliced([0] * len(shape), shape)


def _inside(whole: Tensor, padding: Padding) -> Tensor:
    return whole.sliced(padding.low, [dim - a - b for a, dim, b in zip(padding.low, whole.shape, padding.high)])
