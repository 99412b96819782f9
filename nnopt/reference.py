"""The reference: runs a function in NumPy, op by op. It is for checking, and no compiled model calls it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.dialects import nn

Observer = Callable[[nn.Op, list[Array]], None]


def evaluate(module: ModuleOp, feeds: Mapping[str, object], observe: Observer | None = None) -> list[Array]:
    """The outputs, as fresh arrays. `observe` is shown each op of the function with its results."""
    nn.require_nn_stage(module, "evaluated")
    function = nn.entry_of(module)
    signature = nn.signature_of(function)
    arrays = signature.accept(feeds)
    results = evaluate_block(function.body.block, arrays, signature.bind(arrays), observe)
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
        if observe is not None and isinstance(op, nn.Op):
            observe(op, results)
        values.update(zip(op.results, results))
        for operand in op.operands:
            if last_user[operand] is op:
                values.pop(operand, None)
    return [values[result] for result in nn.yielded(block)]


def evaluate_op(op: Operation, operands: list[Array], sizes: Mapping[str, int]) -> list[Array]:
    if not isinstance(op, nn.Op):
        raise Error(f"{op.name} is not an op of the nn dialect")
    operator = op.operator.bound(sizes)
    if isinstance(operator, nn.Structured):
        return operator.run(operands, [partial(evaluate_block, region.block, sizes=sizes) for region in op.regions])
    try:
        return [nn.evaluate_operator(operator, operands)]
    except Error as error:
        names = nn.source_nodes_of(op)
        raise Error(f"{f'node {names[0]!r}' if names else op.name}: {error}") from None
