"""nn to linalg: a private function for each distinct kernel, and an entry function that calls them.

The entry function also decides where each value lies. Reshapes and slices are views. The operands of a concatenation,
the inside of a padded tensor and the model's outputs are written in their final place by the kernel that computes them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, SSAValue

from nnopt.core.dims import Dim, Shape
from nnopt.core.dtypes import Array, DType
from nnopt.core.errors import Error
from nnopt.core.program import Weight
from nnopt.core.signature import Port
from nnopt.core.target import Target
from nnopt.core.types import Type
from nnopt.dialects import nn
from nnopt.dialects.lowered import TargetAttr
from nnopt.lowering import control, conventions
from nnopt.lowering.builder import Builder
from nnopt.lowering.groups import Group, Operand, Padding
from nnopt.lowering.kernels.borders import fill_border
from nnopt.lowering.kernels.kernel import Input, Kernel, Packing
from nnopt.lowering.kernels.stages import flops_of, kind_of, lower_stages
from nnopt.lowering.layouts import Layout, storage
from nnopt.lowering.tensors import Tensor

Place = Callable[[], Tensor | None]
"""Where a value should be written. It is made on demand, just before its first writer."""
DEEPEST_VIEW = 16
"""Each use of a view walks all the views that it came from, so a longer chain of them is cut by a copy."""


def to_linalg(module: ModuleOp, target: Target) -> None:
    conventions.require_stage(module, "nn-to-linalg", "nn")
    functions = Entry(nn.entry_of(module), target).functions
    module.attributes[conventions.TARGET] = TargetAttr(target)
    conventions.advance(module, "linalg", functions)


@dataclass(frozen=True)
class Built:
    name: SymbolRefAttr
    inputs: Sequence[Input]


class Entry:
    def __init__(self, function: FuncOp, target: Target) -> None:
        signature = nn.signature_of(function)
        self.target, self.symbols = target, signature.symbols
        self.builder = Builder(self.symbols)
        self.functions: list[FuncOp] = []
        self.sources: tuple[str, ...] = ()
        self._kernels: dict[Hashable, Built] = {}
        self._weights: dict[Hashable, Tensor] = {}

        def port(kind: str, port: Port) -> Tensor:
            labels: dict[str, Attribute] = {kind: StringAttr(port.name), conventions.TYPE: nn.tensor_type(port.type)}
            if kind == conventions.INPUT and port.name in signature.fixed:
                labels[nn.FIXED] = nn.Weights.of(signature.fixed[port.name])
            return Tensor.argument(self.builder, Layout.dense(port.shape), port.dtype, labels)

        inputs = [port(conventions.INPUT, each) for each in signature.inputs]
        outputs = [port(conventions.OUTPUT, each) for each in signature.outputs]
        self.lower_block(function.body.block, inputs, outputs)
        guards = {nn.GUARDS: nn.GuardsAttr(signature.guards)} if signature.guards else {}
        results = [output.read() for output in outputs]
        self.functions.append(
            conventions.make_function("main", self.builder.block, self.builder.labels, results, guards)
        )

    def empty(self, shape: Shape, dtype: DType) -> Tensor:
        return Tensor.empty(self.builder, shape, dtype)

    def lower_block(self, block: Block, arguments: Sequence[Tensor], destinations: Sequence[Tensor]) -> None:
        _BlockLowering(self, block, arguments, destinations).lower()

    def weight(self, weights: nn.Weights, packing: Packing | None) -> Tensor:
        key = (id(weights), packing)
        if key not in self._weights:
            array = weights.array
            dtype = array.dtype if packing is None else packing.dtype
            stored: Array | Weight = array.view(storage(dtype)) if packing is None else _as_stored(packing.pack(array))
            labels = {conventions.WEIGHT: nn.Weights.of(stored)}
            self._weights[key] = Tensor.argument(self.builder, Layout.dense(stored.shape), dtype, labels)
        return self._weights[key]

    def call(self, group: Group, operands: Sequence[Tensor | nn.Weights], results: Sequence[Tensor]) -> None:
        if all(result.type.size == 0 for result in group.results):
            return
        layouts = [x.layout if isinstance(x, Tensor) else Layout.dense(x.type.shape) for x in (*operands, *results)]

        def build(kernel: Kernel) -> tuple[str, Dim]:
            lower_stages(kernel, group.results)
            return kind_of(group.results), flops_of(group.results)

        built = self._kernel(group.structure, group, layouts, build)
        chosen = [(operands[each.operand], each.packing) for each in built.inputs]
        self._invoke(built, [x if isinstance(x, Tensor) else self.weight(x, packing) for x, packing in chosen], results)

    def copy(self, source: Tensor, destination: Tensor) -> None:
        argument = nn.Placeholder(Type(source.shape, source.dtype))
        self.call(Group({Operand(source.root.value): argument}, [argument]), [source], [destination])

    def fill_border(self, tensor: Tensor, padding: Padding, value: Tensor | None) -> None:
        """With `value`, a scalar known only at run time, or else with the padding's own."""
        argument = nn.Placeholder(Type((), tensor.dtype))
        operands = [] if value is None else [value]
        group = Group({Operand(x.root.value): argument for x in operands}, [argument])

        def build(kernel: Kernel) -> tuple[str, Dim]:
            fill_border(kernel, padding, argument if operands else nn.constant(padding.value, tensor.dtype))
            return "border", 0

        key = (padding.low, padding.high, repr(padding.value), tensor.dtype)
        self._invoke(self._kernel(key, group, [x.layout for x in (*operands, tensor)], build), operands, [tensor])

    def _kernel(
        self, key: Hashable, group: Group, layouts: Sequence[Layout], build: Callable[[Kernel], tuple[str, Dim]]
    ) -> Built:
        layouts = [Layout.dense(x.shape) if x.is_dense else replace(x, offset=1) for x in layouts]  # any offset will do
        key = (key, *layouts)
        if key not in self._kernels:
            kernel = Kernel(group, layouts, self.symbols, self.target)
            kind, flops = build(kernel)
            name = f"{kind}_{len(self.functions)}"
            cost = nn.DimsAttr((flops, group.traffic))
            attributes = {conventions.KIND: StringAttr(kind), conventions.COST: cost}
            results = [output.read() for output in kernel.outputs]
            builder = kernel.builder
            self.functions.append(conventions.make_function(name, builder.block, builder.labels, results, attributes))
            self._kernels[key] = Built(SymbolRefAttr(name), kernel.inputs)
        return self._kernels[key]

    def _invoke(self, built: Built, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        symbols = self.builder.block.args[: len(self.symbols)]
        destinations = [result.read() for result in results]
        operands = [*symbols, *(tensor.read() for tensor in inputs), *destinations]
        call = self.builder.op("func.call", operands, [value.type for value in destinations], {"callee": built.name})
        call.location = nn.location_of(self.sources)
        for result, value in zip(results, call.results):
            result.write(value)


def _as_stored(weight: Weight) -> Weight:
    return Weight(weight.shape, storage(weight.dtype), lambda out: weight.write(out.view(weight.dtype)))


class _BlockLowering:
    def __init__(self, entry: Entry, block: Block, arguments: Sequence[Tensor], destinations: Sequence[Tensor]) -> None:
        self.entry, self.block, self.destinations = entry, block, destinations
        self.ops = [op for op in block.ops if op is not block.last_op]
        self.tensors: dict[SSAValue, Tensor] = dict(zip(block.args, arguments))
        self.places: dict[SSAValue, Place] = {}
        self.depths: dict[SSAValue, int] = {}
        """How many views lead to each place."""
        self.padded: dict[Operand, Callable[[], Tensor]] = {}
        self.filled: set[Operand] = set()
        self.groups: dict[nn.Op, Group] = {}

    def lower(self) -> None:
        results = list(zip(nn.yielded(self.block), self.destinations, strict=True))
        for value, destination in results:
            self.places.setdefault(value, lambda destination=destination: destination)  # type: ignore[misc]
        live = {value for value, _ in results}
        needed = []
        for op in reversed(self.ops):
            if not isinstance(op, nn.Op):
                raise Error(f"{op.name} is not an op of the nn dialect")
            if not live.isdisjoint(op.results):
                live.update(op.operands)
                needed.append(op)
                self._plan(op)
        for op in reversed(needed):
            self.entry.sources = nn.sources_of(op)
            self._lower(op)
        for value, destination in results:
            self._put(value, destination)

    # Going backwards, users say where they would like their operands to be.

    def _plan(self, op: nn.Op) -> None:
        result, place = op.results[0], self.places.get(op.results[0])
        if isinstance(op.operator, nn.Reshape | nn.Concat | nn.Pad):
            depth = (self.depths.get(result, 0) + 1) % DEEPEST_VIEW
            place = place if depth else None
            self.depths.update({operand: depth for operand in op.operands if operand not in self.places})
        match op.operator:
            case nn.Reshape():
                if place is not None:
                    shape = nn.type_of(op.operands[0]).shape
                    self.places.setdefault(op.operands[0], cache(lambda: (x := place()) and x.reshaped(shape)))
            case nn.Concat(axis):
                whole = self.places[result] = cache(lambda: (place and place()) or self._fresh(result))
                for operand, part in zip(op.operands, self._parts(op, axis, whole)):
                    self.places.setdefault(operand, part)
            case nn.Pad(low, high):
                whole = self.places[result] = cache(lambda: (place and place()) or self._fresh(result))
                self.places.setdefault(op.operands[0], cache(lambda: _inside(whole(), Padding(low, high, 0))))
            case nn.Slice(step=step) if step > 0:
                pass
            case nn.Constant() | nn.DimValue() | nn.Iota() | nn.If() | nn.Scan() | nn.While() | nn.Opaque():
                pass
            case _:
                self.groups[op] = Group.of(op)
                for each in self.groups[op].operands:
                    if each.padding is not None and each not in self.padded:
                        self._plan_padding(each, each.padding)

    def _plan_padding(self, operand: Operand, padding: Padding) -> None:
        type = nn.type_of(operand.value)
        shape = tuple(a + dim + b for a, dim, b in zip(padding.low, type.shape, padding.high))
        whole = self.padded[operand] = cache(lambda: self.entry.empty(shape, type.dtype))
        self.places.setdefault(operand.value, cache(lambda: _inside(whole(), padding)))

    def _parts(self, op: nn.Op, axis: int, whole: Callable[[], Tensor]) -> list[Callable[[], Tensor]]:
        sizes = [nn.type_of(operand).shape[axis] for operand in op.operands]
        parts = zip(accumulate([0, *sizes]), sizes)
        return [lambda part=part: whole().along(axis, *part) for part in parts]  # type: ignore[misc]

    # Going forwards, each value is computed in that place if it can be, and copied there if not.

    def _fresh(self, value: SSAValue) -> Tensor:
        return self.entry.empty(*nn.type_of(value))

    def _destination(self, value: SSAValue) -> Tensor:
        place = self.places.get(value)
        self.tensors[value] = (place and place()) or self._fresh(value)
        return self.tensors[value]

    def _tensor(self, value: SSAValue) -> Tensor:
        if value not in self.tensors:
            op = value.owner
            assert isinstance(op, nn.Op)
            if isinstance(op.operator, nn.Constant):
                return self.entry.weight(op.operator.value, None)
            self.entry.call(Group.of(op), [], [self._destination(value)])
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

    def _operand(self, operand: Operand) -> Tensor | nn.Weights:
        if operand.padding is None:
            operator = nn.operator_of(operand.value)
            return operator.value if isinstance(operator, nn.Constant) else self._tensor(operand.value)
        whole = self.padded[operand]()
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
            case nn.Slice(axis, start, size, step) if step > 0:
                self.tensors[result] = self._viewable(op.operands[0]).along(axis, start if size != 0 else 0, size, step)
            case nn.Concat(axis):
                whole = self._destination(result)
                for operand, part in zip(op.operands, self._parts(op, axis, lambda: whole)):
                    self._put(operand, part())
            case nn.Pad(low, high):
                value = nn.constant_of(op.operands[1])
                padding = Padding(low, high, 0 if value is None else value.item())
                self._put(op.operands[0], _inside(self._destination(result), padding))
                self.entry.fill_border(
                    self.tensors[result], padding, self._tensor(op.operands[1]) if value is None else None
                )
            case nn.Opaque(kind):
                raise Error(f"the op {kind} is not supported: it can be exported, but not compiled")
            case nn.If() | nn.Scan() | nn.While():
                operands = [self._tensor(operand) for operand in op.operands]
                self.tensors.update(zip(op.results, control.lower_control(self.entry, op, operands)))
            case _:
                group = self.groups.pop(op)
                inputs = [self._operand(operand) for operand in group.operands]
                self.entry.call(group, inputs, [self._destination(value) for value in op.results])


def _inside(whole: Tensor, padding: Padding) -> Tensor:
    return whole.sliced(padding.low, [dim - a - b for a, dim, b in zip(padding.low, whole.shape, padding.high)])
