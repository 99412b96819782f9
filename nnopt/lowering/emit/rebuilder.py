"""The common part of the passes that write a function anew: its arguments, loops, indices and untouched ops."""

from xdsl.dialects.builtin import IndexType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from nnopt.dialects.lowered import SizeOp
from nnopt.dialects.xdsl_compat.creation import create_op
from nnopt.dialects.xdsl_compat.upstream import op_named
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import Builder
from nnopt.lowering.emit.indices import ForOp, Indices, is_index_arithmetic


class Rebuilder:
    """Subclasses override `convert` for the ops that they change. Indices are computed anew where they are used."""

    def __init__(self, function: FuncOp) -> None:
        self.function = function
        self.indices = Indices(function)
        self.values: dict[SSAValue, SSAValue] = {}
        symbols = attributes.symbols_of(function)
        self.builder = Builder(list(symbols.values()))
        for old, labels in attributes.arguments_of(function)[len(symbols) :]:
            self.argument(old, labels)

    def argument(self, old: SSAValue, labels: attributes.Labels) -> None:
        self.values[old] = self.builder.argument(old.type, labels)

    def rebuild(self) -> FuncOp:
        self.convert_block(self.function.body.block)
        name, builder = self.function.sym_name.data, self.builder
        for op in reversed(list(builder.block.walk())):
            if op.results and not op.regions and not any(result.first_use for result in op.results):
                Rewriter.erase_op(op)  # Nothing uses, say, the buffer of totals that stay in registers.
        return attributes.make_function(name, builder.block, builder.labels, attributes=self.function.attributes)

    def convert_block(self, block: Block) -> None:
        """Converts all the ops of a block but its terminator."""
        for op in block.ops:
            if op is not block.last_op and not is_index_arithmetic(op):
                self.convert(op)

    def value(self, old: SSAValue) -> SSAValue:
        return self.builder.index(self.indices[old]) if isinstance(old.type, IndexType) else self.values[old]

    def convert(self, op: Operation) -> None:
        if not isinstance(op, ForOp):
            self.copy(op)
            return
        steps, is_parallel = self.indices.range(op), attributes.PARALLEL in op.attributes
        for position in self.builder.loop(steps.start, steps.stop, parallel=is_parallel, barrier=True):
            self.indices[op.body.block.args[0]] = steps.value_at(position)
            self.convert_block(op.body.block)

    def copy(self, op: Operation, name: str | None = None) -> None:
        if isinstance(op, SizeOp):
            self.builder.define(op.symbol.data, self.value(op.value))
            return
        operands, regions = [self.value(operand) for operand in op.operands], [self.region(r) for r in op.regions]
        kind, types = op_named(name) if name else type(op), op.result_types
        new = create_op(kind, operands, types, op.properties, regions)
        new.location = op.location
        self.builder.add(new).attributes.update(op.attributes)
        for old, result in zip(op.results, new.results):
            if isinstance(old.type, IndexType):
                self.indices[old] = self.builder.name(result)
            else:
                self.values[old] = result

    def region(self, old: Region) -> Region:
        if not old.blocks:  # This branch is left out.
            return Region()
        block = Block(arg_types=old.block.arg_types)
        self.values.update(zip(old.block.args, block.args))
        with self.builder.inside(block, barrier=True):
            self.convert_block(old.block)
            assert old.block.last_op is not None
            self.copy(old.block.last_op)
        return Region(block)
