"""The reference: runs a function in NumPy, op by op. It is for checking, and no compiled model calls it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from nnopt.core.dice import Dice
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.limits import check_limits
from nnopt.core.shapes import dims
from nnopt.core.shapes.signature import check_guards
from nnopt.core.system.machine import require_memory
from nnopt.dialects import nn

Observer = Callable[[nn.Op, list[Array]], None]


def evaluate(module: ModuleOp, feeds: Mapping[str, object], observe: Observer | None = None) -> list[Array]:
    """The outputs, as fresh arrays.

    `observe` is shown each op of the function with its results, which it may replace.
    """
    nn.require_nn_stage(module, "evaluated")
    function = nn.entry_of(module)
    signature = nn.signature_of(function)
    arrays = signature.accept(feeds)
    sizes = signature.bind(arrays)
    results = evaluate_block(function.body.block, [*arrays, Dice().throw()], sizes, observe)
    return [np.array(result, order="C") for result in results]


def evaluate_block(
    block: Block, arguments: Sequence[Array], sizes: Mapping[str, int], observe: Observer | None = None
) -> list[Array]:
    values: dict[SSAValue, Array] = dict(zip(block.args, arguments))
    last_user = {operand: op for op in block.ops for operand in op.operands}
    for op in block.ops:
        if op is block.last_op:
            break
        results = evaluate_op(op, [values[operand] for operand in op.operands], sizes)
        if (name := nn.symbol_defined_by(op)) is not None:
            sizes = {**sizes, name: int(results[0])}
        if observe is not None and isinstance(op, nn.Op):
            observe(op, results)
        values.update(zip(op.results, results))
        for operand in op.operands:
            if last_user[operand] is op:
                values.pop(operand, None)
    check_guards(nn.recorded_guards(block), sizes)
    return [values[result] for result in nn.yielded(block)]


def evaluate_op(op: Operation, operands: list[Array], sizes: Mapping[str, int]) -> list[Array]:
    if not isinstance(op, nn.Op):
        raise Error(f"{op.name} is not an op of the nn dialect")
    if op.regions or isinstance(op.operator, nn.Opaque):
        return _run(op, operands, sizes)
    try:
        if isinstance(op.operator, nn.Define):
            return [_checked_size(op.operator, operands[0])]
        for type in map(nn.type_of, op.results):
            if not type.is_static:
                check_limits(bound := type.bound(sizes))
                require_memory(dims.evaluate(bound.nbytes, {}), f"a tensor of {bound}")
        if op.operator.is_users and op.operator.is_composite:
            return nn.evaluate_users_op(op.operator, list(map(nn.type_of, op.operands)), operands, sizes)
        return [nn.evaluate_operator(op.operator.bound(sizes), operands)]
    except Error as error:
        names = nn.source_nodes_of(op)
        raise Error(f"{f'node {names[0]!r}' if names else op.name}: {error}") from None


def _run(op: nn.Op, operands: list[Array], sizes: Mapping[str, int]) -> list[Array]:
    operator = op.operator.bound(sizes)
    assert isinstance(operator, nn.Structured)
    bodies = [partial(evaluate_block, region.block, sizes=sizes) for region in op.regions]
    return operator.results_of(operands, bodies, [nn.type_of(result).bound(sizes) for result in op.results])


def _checked_size(define: nn.Define, size: Array) -> Array:
    if size < 0:
        raise Error(define.fault or nn.NEGATIVE_SIZE.format(size))
    if size > nn.LARGEST_SIZE:
        raise Error(nn.HUGE_SIZE.format(size, nn.LARGEST_SIZE))
    return size
