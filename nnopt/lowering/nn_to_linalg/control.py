"""Branches and loops of the `nn` dialect, as scf and affine ops in the entry function."""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import i8, i64
from xdsl.ir import Block, Region, SSAValue

from nnopt.core.dtypes import I64
from nnopt.dialects import nn
from nnopt.lowering.emit.builder import Builder, assign
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg.entry import Entry
from nnopt.lowering.nn_to_linalg.tensors import Tensor, roots

LowerBlock = Callable[[Block, Sequence[Tensor], Sequence[Tensor]], None]
"""It lowers a block, given the block's arguments and the places for what it yields."""


def lower_control(
    entry: Entry, op: nn.Op, operands: Sequence[Tensor], results: Sequence[Tensor], lower_block: LowerBlock
) -> None:
    if isinstance(op.operator, nn.If):
        _branch(entry, op, operands, results, lower_block)
        return
    assert isinstance(op.operator, nn.Scan | nn.While)
    carried, builder = op.operator.carried, entry.builder
    state, stacks = results[:carried], results[carried:]
    for operand, variable in zip(operands, state):
        entry.copy(operand, variable)

    def step(first: Sequence[Tensor], rows: Sequence[Tensor]) -> None:
        """The next values go to buffers of their own, since the body may read the current ones to its end."""
        following = [entry.empty(variable.shape, variable.dtype) for variable in state]
        lower_block(op.regions[0].block, [*first, *state, *operands[carried:]], [*following, *rows])
        for value, variable in zip(following, state):
            entry.copy(value, variable)

    cells = roots(*results)
    if isinstance(op.operator, nn.Scan):
        for position in builder.loop(0, op.operator.length, cells, barrier=True):
            number = entry.empty((), I64)
            scalar = builder.op("arith.index_cast", [builder.index(position)], [i64]).results[0]
            number.write(builder.op("tensor.insert", [scalar, number.read()], [number.read().type]).results[0])
            rows = [stack.along(0, position, 1).reshaped(stack.shape[1:]) for stack in stacks]
            step([number], [row for row in rows if row is not None])
        return
    inits = [cell.value for cell in cells]
    types = [init.type for init in inits]
    before, after = Block(arg_types=types), Block(arg_types=types)
    with builder.inside(before, barrier=True):
        assign(cells, before.args)
        builder.op("scf.condition", [_flag(builder, state[0]), *before.args])
    with builder.inside(after, barrier=True):
        assign(cells, after.args)
        step([], [])
        builder.op("scf.yield", [cell.value for cell in cells])
    assign(cells, builder.op("scf.while", inits, types, regions=[Region(before), Region(after)]).results)


def _flag(builder: Builder, tensor: Tensor) -> SSAValue:
    return Number(builder, builder.op("tensor.extract", [tensor.read()], [i8]).results[0]).compare("ne", 0).value


def _branch(
    entry: Entry, op: nn.Op, operands: Sequence[Tensor], results: Sequence[Tensor], lower_block: LowerBlock
) -> None:
    builder, cells = entry.builder, roots(*results)
    condition, before = _flag(builder, operands[0]), [cell.value for cell in cells]
    blocks = [Block() for _ in op.regions]
    for block, region in zip(blocks, op.regions):
        assign(cells, before)
        with builder.inside(block, barrier=True):
            lower_block(region.block, operands[1:], results)
            builder.op("scf.yield", [cell.value for cell in cells])
    types = [value.type for value in before]
    assign(cells, builder.op("scf.if", [condition], types, regions=[Region(block) for block in blocks]).results)
