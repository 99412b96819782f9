"""The common part of the passes that write a function anew: its arguments, loops, indices and untouched ops."""

from xdsl.dialects.builtin import IndexType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue

from nnopt.core.shapes import dims
from nnopt.lowering import conventions
from nnopt.lowering.emit.builder import Builder
from nnopt.lowering.emit.indices import LOOPS, Indices, is_index_arithmetic


class Rebuilder:
    """Subclasses override `convert` for the ops that they change. Indices are computed anew where they are used."""

    def __init__(self, function: FuncOp) -> None:
        self.function = function
        self.indices = Indices()
        self.values: dict[SSAValue, SSAValue] = {}
        arguments = conventions.arguments_of(function)
        symbols = {old: name for old, labels in arguments if (name := conventions.text_in(labels, conventions.SYMBOL))}
        self.builder = Builder(list(symbols.values()))
        self.indices.update({old: dims.symbol(name) for old, name in symbols.items()})
        for old, labels in arguments[len(symbols) :]:
            self.argument(old, labels)

    def argument(self, old: SSAValue, labels: conventions.Labels) -> None:
        self.values[old] = self.builder.argument(old.type, labels)

    def rebuild(self) -> FuncOp:
        self.convert_block(self.function.body.block)
        name, builder = self.function.sym_name.data, self.builder
        return conventions.make_function(name, builder.block, builder.labels, attributes=self.function.attributes)

    def convert_block(self, block: Block) -> None:
        """All but its terminator."""
        for op in block.ops:
            if op is not block.last_op:
                self.convert(op)

    def value(self, old: SSAValue) -> SSAValue:
        return self.builder.index(self.indices[old]) if isinstance(old.type, IndexType) else self.values[old]

    def convert(self, op: Operation) -> None:
        if op.name in LOOPS:
            start, stop = self.indices.range(op)
            for position in self.builder.loop(
                start, stop, parallel=conventions.PARALLEL in op.attributes, barrier=True
            ):
                self.indices[op.regions[0].block.args[0]] = position
                self.convert_block(op.regions[0].block)
        elif not is_index_arithmetic(op):
            self.copy(op, op.name)

    def copy(self, op: Operation, name: str) -> None:
        operands, regions = [self.value(operand) for operand in op.operands], [self.region(r) for r in op.regions]
        new = self.builder.op(name, operands, op.result_types, op.properties, regions)
        new.attributes.update(op.attributes)
        new.location = op.location
        for old, result in zip(op.results, new.results):
            if isinstance(old.type, IndexType):
                self.indices[old] = self.builder.name(result)
            else:
                self.values[old] = result

    def region(self, old: Region, *, keep_arguments: bool = False) -> Region:
        block = Block(arg_types=old.block.arg_types if keep_arguments else ())
        self.values.update(zip(old.block.args, block.args))
        with self.builder.inside(block, barrier=True):
            for op in old.block.ops:
                self.convert(op)
        return Region(block)
