"""A function as a plain graph of labelled nodes, for drawing."""

from dataclasses import dataclass
from typing import Literal

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from nnopt.dialects import nn


@dataclass(frozen=True)
class Node:
    role: Literal["input", "op", "output"]
    title: str
    """The name of an input or an output, or of an op, or of the ops in a kernel."""
    types: tuple[str, ...]
    constants: tuple[str, ...] = ()
    """The types of its constant operands, which as nodes would bury the flow of data."""
    sources: tuple[str, ...] = ()


@dataclass(frozen=True)
class Flow:
    nodes: list[Node]
    edges: list[tuple[int, int]]


def title_of(op: nn.Op) -> str:
    if not isinstance(op.operator, nn.Kernel):
        return op.operator.name
    inner = [each for each in op.regions[0].ops if isinstance(each, nn.Op) and each.operands]
    return " + ".join(each.operator.name for each in inner) or op.operator.name


def flow_of(function: FuncOp) -> Flow:
    signature, block = nn.signature_of(function), function.body.block
    nodes = [Node("input", port.name, (str(port.type),)) for port in signature.inputs]
    edges: list[tuple[int, int]] = []
    numbers: dict[SSAValue, int] = {argument: i for i, argument in enumerate(block.args)}
    returned = nn.yielded(block)
    for op in block.ops:
        if isinstance(op, nn.Op) and (not isinstance(op.operator, nn.Constant) or op.results[0] in returned):
            edges += dict.fromkeys((numbers[operand], len(nodes)) for operand in op.operands if operand in numbers)
            constants = tuple(str(nn.type_of(operand)) for operand in op.operands if operand not in numbers)
            numbers.update(dict.fromkeys(op.results, len(nodes)))
            types = tuple(str(nn.type_of(result)) for result in op.results)
            nodes.append(Node("op", title_of(op), types, constants, nn.sources_of(op)))
    for port, value in zip(signature.outputs, returned):
        edges.append((numbers[value], len(nodes)))
        nodes.append(Node("output", port.name, (str(port.type),)))
    return Flow(nodes, edges)
