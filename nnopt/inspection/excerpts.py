"""Parts of a function as models of their own, with the inputs that they meet inside the whole."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue

from nnopt import reference
from nnopt.core import dtypes
from nnopt.core.dice import Dice
from nnopt.core.dtypes import Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.inspection.subject import Feeds


@dataclass(frozen=True)
class Case:
    """A module with the inputs of one call."""

    module: ModuleOp
    feeds: Feeds


def computing_ops(module: ModuleOp) -> list[nn.Op]:
    return [op for op in nn.ops_of(nn.entry_of(module).body.block) if not isinstance(op.operator, nn.Constant)]


def outermost(value: SSAValue) -> Sequence[SSAValue]:
    """The value, or if it lies in a region, the results of the op in the function that holds it."""
    op: Operation | None = value.op if isinstance(value, OpResult) else value.owner.parent_op()
    holder = None
    while op is not None:
        if isinstance(op, nn.Op):
            holder = op
        op = op.parent_op()
    return [value] if holder is None or holder is value.owner else holder.results


def ancestors(values: Iterable[SSAValue], depth: int) -> set[nn.Op]:
    """Gives the ops that are at most `depth` steps before these values."""
    found: set[nn.Op] = set()
    for _ in range(depth):
        ops = {value.owner for value in values if isinstance(value.owner, nn.Op)} - found
        found |= ops
        values = [operand for op in ops for operand in op.operands]
    return found


def excerpt(whole: Case, ops: Iterable[nn.Op]) -> Case:
    """Makes a model of some ops, with the inputs that they meet in the whole.

    Its outputs are the results that other ops use. Constants come along, and other operands become inputs.
    """
    function, chosen = nn.entry_of(whole.module), set(ops)
    signature = nn.signature_of(function)
    names: dict[SSAValue, str] = {argument: port.name for argument, port in zip(function.args, signature.inputs)}
    exprs: dict[SSAValue, nn.Expr] = {}
    inputs: dict[SSAValue, nn.Expr] = {}
    outputs: list[nn.Expr] = []
    definitions: dict[str, nn.Expr] = {}
    for op in filter(chosen.__contains__, computing_ops(whole.module)):
        for operand in op.operands:
            if operand not in exprs and (array := nn.constant_of(operand)) is not None:
                exprs[operand] = nn.constant(array)
            elif operand not in exprs:
                exprs[operand] = inputs[operand] = nn.Placeholder(nn.type_of(operand))
        exprs.update(zip(op.results, nn.copy_of(op, [exprs[operand] for operand in op.operands]).results))
        if (symbol := nn.symbol_defined_by(op)) is not None:
            definitions[symbol] = exprs[op.results[0]]
        outputs += [
            exprs[result]
            for result in op.results
            if symbol is None and any(use.operation not in chosen for use in result.uses)
        ]

    arrays = signature.accept(whole.feeds)
    computed = {name: op.results[0] for op in function.body.ops if (name := nn.symbol_defined_by(op))}
    values = _values_of(whole, [*inputs, *computed.values()]) | dict(zip(function.args, [*arrays, Dice().throw()]))
    sizes = signature.bind(arrays) | {name: int(values[value]) for name, value in computed.items()}
    given = dims.symbols_of(*(dim for x in inputs.values() for dim in x.shape))
    definitions = {name: definition for name, definition in definitions.items() if name not in given}
    feeds, ports = {}, []
    for i, (value, placeholder) in enumerate(inputs.items()):
        feeds[name := names.get(value, f"value {i}")] = values[value]
        ports.append((name, placeholder))
    # The dimensions stay open, since a fault may lie in the code for them, and each needs an input to give its size.
    for name, size in sizes.items():
        if name not in definitions and not any(dims.symbol(name) in placeholder.shape for _, placeholder in ports):
            feeds[f"size of {name}"] = np.zeros(size, dtypes.U8)
            ports.append((f"size of {name}", nn.Placeholder(Type((dims.symbol(name),), dtypes.U8))))
    results = [(f"result {i}", x) for i, x in enumerate(outputs)]
    return Case(nn.build_module(ports, results, signature.guards, definitions=list(definitions.values())), feeds)


def _values_of(whole: Case, wanted: Iterable[SSAValue]) -> dict[SSAValue, Array]:
    """Runs the reference, and keeps the arrays of those wanted values that an op computes."""
    results = {value for value in wanted if isinstance(value, OpResult)}
    values: dict[SSAValue, Array] = {}

    def keep(op: nn.Op, arrays: list[Array]) -> None:
        values.update(
            (result, np.array(array, order="C")) for result, array in zip(op.results, arrays) if result in results
        )

    if results:
        reference.evaluate(whole.module, whole.feeds, keep)
    return values
