"""Each op on tensors as an op on buffers.

An op writes its result into the buffer of its destination, a slice is a view, and putting a slice back is nothing at
all. What `nn-to-linalg` writes needs no more than that. Other passes may leave a tensor that is read after it was
overwritten, as `cse` does when it merges two `tensor.empty`. The function is then converted again, and the op that
overwrote the tensor gets a copy of it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from xdsl.dialects import arith, scf, tensor
from xdsl.dialects.builtin import TensorType
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.dialects.linalg.ops import FillOp, GenericOp
from xdsl.ir import Block, Operation, Region, SSAValue

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects.nn import yielded
from nnopt.lowering.bufferize.buffers import Buffer, Destination, Held, Write
from nnopt.lowering.bufferize.in_place import InPlaceRebuilder, starts_totals
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import blocks_in, element_of
from nnopt.lowering.emit.callees import Callees
from nnopt.lowering.emit.indices import ForOp, apply_map
from nnopt.lowering.emit.layouts import Layout, memref_type
from nnopt.lowering.emit.structured import emit_fill, loop_counters, reduction_loops


def bufferize(functions: Iterable[FuncOp]) -> Iterator[FuncOp]:
    callees = Callees()
    for function in functions:
        callees.add(function)
        yield _converted(function, callees)


def _converted(function: FuncOp, callees: Callees) -> FuncOp:
    displaced: set[Destination] = set()
    while True:
        attempt = _Bufferizer(function, callees, displaced)
        result = attempt.rebuild()
        if not attempt.spoilers:
            return result
        assert attempt.spoilers.isdisjoint(displaced), "what writes into a copy spoils nothing"
        displaced |= attempt.spoilers


def _last(op: Operation, count: int) -> range:
    """Gives the numbers of an op's last operands."""
    return range(len(op.operands) - count, len(op.operands))


class _Bufferizer(InPlaceRebuilder):
    def __init__(self, function: FuncOp, callees: Callees, displaced: set[Destination]) -> None:
        self.callees = callees
        self.indexed: dict[SSAValue, SSAValue] = {}
        """These are the memrefs that the `linalg.generic` at hand indexes. Its body cannot make views itself."""
        super().__init__(function, displaced)

    def value(self, old: SSAValue) -> SSAValue:
        return self.indexed.get(old) or super().value(old)

    def convert_block(self, block: Block) -> None:
        super().convert_block(block)
        if block is self.function.body.block:
            self.deliver(yielded(block), [self.held[output].buffer for output in self.outputs])

    def convert(self, op: Operation) -> None:
        if op.dialect_name() in ("arith", "math") and not isinstance(op.results[0].type, TensorType):
            self.copy(op)
            return
        match op:
            case GenericOp():
                self._generic(op)
            case CallOp():
                self._call(op)
            case tensor.EmptyOp():
                buffer = self.allocate(op.tensor, Layout.dense(self.indices.sizes(op, op.dynamic_sizes)))
                self.held[op.tensor] = Held(buffer, self.owner, is_blank=True)
            case tensor.ExtractSliceOp():
                source = self.held[op.source]
                self.held[op.result] = replace(source, buffer=source.buffer.sliced(self.indices.window(op)))
            case tensor.InsertSliceOp():
                self._insert_slice(op)
            case tensor.ReshapeOp():
                self._reshape(op)
            case tensor.CastOp():
                self.held[op.dest] = self.held[op.source]
            case tensor.DimOp():
                axis = dims.evaluate(self.indices[op.index], {})
                self.indices[op.result] = self.held[op.source].buffer.layout.shape[axis]
            case tensor.FromElementsOp() | arith.ConstantOp():
                pass  # Such a tensor only lists the sizes of a reshape.
            case tensor.ExtractOp():
                self.copy(op, "memref.load")
            case tensor.InsertOp():
                buffers = self.claim(op, [1])
                self.builder.op(
                    "memref.store", [self.value(op.scalar), self.memref(buffers[0]), *map(self.value, op.indices)]
                )
                self.define(op.results, buffers)
            case FillOp() if starts_totals(op):
                self.held[op.results[0]] = Held(self.held[op.outputs[0]].buffer, None, is_blank=True)
            case FillOp():
                buffers = self.claim(op, [1])
                emit_fill(self.builder, self.value(op.inputs[0]), self.memref(buffers[0]))
                self.define(op.results, buffers)
            case scf.IfOp():
                self._branch(op)
            case scf.WhileOp():
                self._while(op)
            case _ if isinstance(op, ForOp):
                self._for(op)
            case _:
                self.copy(op)

    def _generic(self, op: GenericOp) -> None:
        """Converts a nest, whose inputs count as read after its writes and so as spoiled by them.

        The exception is an input of which each element is read just where it is then written.
        """
        count, counters = len(op.inputs), loop_counters(op)

        def element(number: int) -> tuple[object, Dim]:
            buffer = self.held[op.operands[number]].buffer
            return buffer.allocation, buffer.layout.address(apply_map(op.indexing_maps.data[number], counters))

        outputs = _last(op, len(op.outputs))
        written = {self.held[output].buffer.allocation for output in op.outputs}
        shared = [number for number in range(count) if self.held[op.operands[number]].buffer.allocation in written]
        updated = [i for i in shared if not reduction_loops(op) and element(i) in map(element, outputs)]
        early = {number: self.read(op.operands[number]) for number in updated}
        buffers = self.claim(op, outputs)
        inputs = [early.get(number) or self.read(old) for number, old in enumerate(op.inputs)]
        operands = [self.memref(buffer) for buffer in (*inputs, *buffers)]
        self.indexed = {
            each.tensor: self.value(each.tensor) for each in op.body.ops if isinstance(each, tensor.ExtractOp)
        }
        self.builder.op(op.name, operands, [], op.properties, [self.region(op.body)]).attributes.update(op.attributes)
        self.indexed = {}
        self.define(op.results, buffers)

    def _call(self, op: CallOp) -> None:
        """A function is specialised on the layouts of its arguments, and writes its results into the last of them."""
        callee = self.callees.of(op)
        sizes = callee.sizes_at(op, self.indices)
        parameters = dict(enumerate(callee.layouts, len(sizes)))
        layouts = {number: layout.bound(sizes) for number, layout in parameters.items()}
        outputs = _last(op, len(op.results))
        buffers = self.claim(op, outputs, [layouts[number] for number in outputs])

        def argument(number: int) -> SSAValue:
            old = op.operands[number]
            if number not in layouts:
                return self.value(old)
            if number in outputs:
                buffer = buffers[outputs.index(number)]
            else:
                buffer = self.read(old)
                if not buffer.layout.suits(layouts[number]):
                    buffer = self.duplicate(old, layouts[number])
            root, parameter = buffer.allocation.memref, parameters[number]
            type = memref_type(parameter, element_of(old), strided=parameter.offset != 0)
            if buffer.origin is not None and not buffer.cuts and root.type == type:
                return root
            return self.cast(root, replace(layouts[number], offset=buffer.layout.offset), type)

        call = self.builder.op(op.name, list(map(argument, range(len(op.operands)))), [], op.properties)
        call.location = op.location
        call.attributes.update(op.attributes)
        self.define(op.results, buffers)

    def _insert_slice(self, op: tensor.InsertSliceOp) -> None:
        whole, source, window = self.held[op.dest], self.read(op.source), self.indices.window(op)
        part = whole.buffer.sliced(window)
        if not source.coincides_with(part):
            if not self.may_overwrite((op, 1)) or source.may_overlap(part):
                whole = Held(self.duplicate(op.dest), self.owner)
                part = whole.buffer.sliced(window)
            self.move(source, part)
            part.allocation.writes.append(Write(part, (op, 1)))
        spoilers = tuple(write for write in whole.spoilers if not write.buffer.lies_in(part))
        self.held[op.result] = Held.now_in(whole.buffer, whole.owner, spoilers)

    def _reshape(self, op: tensor.ReshapeOp) -> None:
        source, sizes = self.held[op.source], op.shape.owner
        if isinstance(sizes, tensor.FromElementsOp):
            shape = tuple(self.indices.all(sizes.elements))
        else:
            shape = self.indices.sizes(op, ())
        if source.buffer.reshaped(shape) is None:
            source = Held(self.duplicate(op.source), self.owner)
        reshaped = source.buffer.reshaped(shape)
        assert reshaped is not None, "a dense buffer can take any shape"
        self.held[op.result] = replace(source, buffer=reshaped)

    @contextmanager
    def _carrying(self, loop: Operation, arguments: Sequence[SSAValue]) -> Iterator[list[Buffer]]:
        """A loop overwrites the tensors that it starts from, and nothing else from outside."""
        buffers = self.claim(loop, _last(loop, len(arguments)))
        outer, self.owner = self.owner, loop
        self.define(arguments, buffers)
        yield buffers
        self.owner = outer

    def _for(self, op: ForOp) -> None:
        steps, body = self.indices.range(op), op.body.block
        with self._carrying(op, body.args[1:]) as buffers:
            for position in self.builder.loop(
                steps.start, steps.stop, parallel=attributes.PARALLEL in op.attributes, barrier=True
            ):
                self.indices[body.args[0]] = steps.value_at(position)
                self.convert_block(body)
                self.deliver(yielded(body), buffers)
        self.define(op.results, buffers)

    def _while(self, op: scf.WhileOp) -> None:
        before, after, test, step = op.before_region.block, op.after_region.block, Block(), Block()
        condition, *passed = yielded(before)
        with self._carrying(op, before.args) as buffers:
            with self.builder.inside(test, barrier=True):
                self.convert_block(before)
                self.builder.op("scf.condition", [self.value(condition)])
                kept = [self.read(old) for old in passed]
            with self.builder.inside(step, barrier=True):
                self.define(after.args, kept)
                self.convert_block(after)
                self.deliver(yielded(after), buffers)
                self.builder.op("scf.yield")
        self.builder.op(op.name, regions=[Region(test), Region(step)])
        self.define(op.results, kept)

    def _branch(self, op: scf.IfOp) -> None:
        """A result stays where both branches leave it. If they disagree, both copy it into a new buffer."""
        olds = blocks_in(op)
        news, left = [Block() for _ in olds], list[list[Held]]()
        used = [self.held[x].buffer.allocation for inner in op.walk() for x in inner.operands if x in self.held]
        before = {allocation: len(allocation.writes) for allocation in used}
        made: list[Write] = []
        for old, new in zip(olds, news):
            with self.builder.inside(new, barrier=True):
                self.convert_block(old)
                left.append([Held.now_in(self.read(value), self.held[value].owner) for value in yielded(old)])
            for allocation, count in before.items():  # One branch's writes spoil nothing for the other.
                made += allocation.writes[count:]
                del allocation.writes[count:]
        for write in made:
            write.buffer.allocation.writes.append(write)
        results = []
        for result, (first, second) in zip(op.results, zip(*left)):
            if first.buffer.coincides_with(second.buffer) and first.owner is second.owner is self.owner:
                results.append(first.buffer)
            else:
                results.append(self.allocate(result, Layout.dense(first.buffer.layout.shape)))
        for new, held in zip(news, left):
            with self.builder.inside(new, barrier=True):
                for source, target in zip(held, results):
                    if not source.buffer.coincides_with(target):
                        self.move(source.buffer, target)
                self.builder.op("scf.yield")
        regions = [Region(block) for block in news]
        if len(regions) == 1:  # It has no `else`.
            regions.append(Region())
        self.builder.op(op.name, [self.value(op.cond)], regions=regions)
        self.define(op.results, results)
