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
    is_view: bool = False
    """Whether the op computes nothing, in which case it mostly runs no code."""


@dataclass(frozen=True)
class Flow:
    nodes: list[Vertex]
    edges: list[tuple[int, int]]


def title_of(op: nn.Op) -> str:
    if not isinstance(op.operator, nn.Kernel):
        return op.operator.name
    inner = [each.operator for each in op.regions[0].ops if isinstance(each, nn.Op) and each.operands]
    computing = [operator for operator in inner if not isinstance(operator, nn.VIEWS)]
    return " + ".join(operator.name for operator in computing or inner) or op.operator.name


def flow_of(function: FuncOp, sizes: Mapping[str, int] | None = None) -> Flow:
    """The graph of a function. Types show the given `sizes` in place of their symbols."""

    def types_of(values: Iterable[SSAValue]) -> tuple[str, ...]:
        return tuple(str(nn.type_of(value).bound(sizes or {})) for value in values)

    signature, block = nn.signature_of(function), function.body.block
    nodes = [Vertex("input", port.name, types_of([value])) for port, value in zip(signature.arguments, block.args)]
    edges: list[tuple[int, int]] = []
    numbers: dict[SSAValue, int] = {argument: i for i, argument in enumerate(block.args)}
    returned = nn.yielded(block)
    for op in block.ops:
        if isinstance(op, nn.Op) and (not isinstance(op.operator, nn.Constant) or op.results[0] in returned):
            edges += dict.fromkeys((numbers[operand], len(nodes)) for operand in op.operands if operand in numbers)
            constants = types_of(operand for operand in op.operands if operand not in numbers)
            numbers.update(dict.fromkeys(op.results, len(nodes)))
            is_view = isinstance(op.operator, nn.VIEWS)
            nodes.append(Vertex("op", title_of(op), types_of(op.results), constants, nn.source_nodes_of(op), is_view))
    for port, value in zip(signature.outputs, returned):
        edges.append((numbers[value], len(nodes)))
        nodes.append(Vertex("output", port.name, types_of([value])))
    return Flow(nodes, edges)
