"""A function as a plain graph of labelled nodes, for drawing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from nnopt.dialects import nn


@dataclass(frozen=True)
class Vertex:
    role: Literal["input", "op", "output"]
    title: str
    """The name of an input or an output, or of an op, or of the ops in a kernel."""
    types: tuple[str, ...]
    constants: tuple[str, ...] = ()
    """The types of its constant operands, which as nodes would bury the flow of data."""
    sources: tuple[str, ...] = ()
    """With those of the ops inside it, if it is a branch or a loop."""


@dataclass(frozen=True)
class Flow:
    nodes: list[Vertex]
    edges: list[tuple[int, int]]


def title_of(op: nn.Op) -> str:
    if not isinstance(op.operator, nn.Kernel):
        return op.operator.name
    inner = [each.operator for each in op.regions[0].walk() if isinstance(each, nn.Op) and each.operands]
    computing = [operator for operator in inner if not isinstance(operator, nn.VIEWS)]
    return " + ".join(operator.name for operator in computing or inner) or op.operator.name


def drawn_ops(function: FuncOp) -> list[nn.Op]:
    """The ops that are nodes of a function's graph, in the same order. A constant is one only if it is an output."""
    block = function.body.block
    returned = nn.yielded(block)
    return [op for op in nn.ops_of(block) if not isinstance(op.operator, nn.Constant) or op.results[0] in returned]


def _sources_of(op: nn.Op) -> tuple[str, ...]:
    inside = [] if isinstance(op.operator, nn.Kernel) else [each for each in op.walk() if each.operands]
    return nn.source_nodes_of(op, *(each for each in inside if isinstance(each, nn.Op)))


def flow_of(function: FuncOp, sizes: Mapping[str, int] | None = None) -> Flow:
    """The graph of a function. Types show the given `sizes` in place of their symbols."""

    def types_of(values: Iterable[SSAValue]) -> tuple[str, ...]:
        return tuple(str(nn.type_of(value).bound(sizes or {})) for value in values)

    signature, block = nn.signature_of(function), function.body.block
    nodes = [Vertex("input", port.name, types_of([value])) for port, value in zip(signature.arguments, block.args)]
    edges: list[tuple[int, int]] = []
    numbers: dict[SSAValue, int] = {argument: i for i, argument in enumerate(block.args)}
    for op in drawn_ops(function):
        edges += dict.fromkeys((numbers[operand], len(nodes)) for operand in op.operands if operand in numbers)
        constants = types_of(operand for operand in op.operands if operand not in numbers)
        numbers.update(dict.fromkeys(op.results, len(nodes)))
        nodes.append(Vertex("op", title_of(op), types_of(op.results), constants, _sources_of(op)))
    for port, value in zip(signature.outputs, nn.yielded(block)):
        edges.append((numbers[value], len(nodes)))
        nodes.append(Vertex("output", port.name, types_of([value])))
    return Flow(nodes, edges)
