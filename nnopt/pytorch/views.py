"""Which values of a graph share memory. The *root* of a view is the value that owns the memory."""

import operator
from collections.abc import Container, Iterator
from typing import Any

import torch
from torch.fx import Node

aten = torch.ops.aten

READ_MEMORY = (aten.as_strided.default, aten.as_strided_scatter.default)
"""These ops see their operand's memory, with its strides and its offset, and not only its values."""


def traced(node: Node) -> Any:
    """The node's value as PyTorch traced it. A tensor has a type and a layout then, but no data."""
    return node.meta.get("val")


def first_operand(node: Node) -> Node:
    operand = node.args[0]
    assert isinstance(operand, Node)
    return operand


def is_view(node: Node) -> bool:
    """Whether its result, or each of its results, lies in the memory of its first operand."""
    if node.target is operator.getitem:
        return is_view(first_operand(node))
    return node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False)


def is_write(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def root_of(node: Node, stops: Container[Node] = ()) -> Node:
    """The search ends early at a view that is among the `stops`."""
    while is_view(node) and node not in stops:
        node = first_operand(node)
    return node


def readers_of(node: Node) -> Iterator[Node]:
    """The nodes that use this value or a view of it, but for those that only make such views."""
    waiting = [node]
    while waiting:
        value = waiting.pop()
        for user in value.users:
            if is_view(user) and first_operand(user) is value:
                waiting.append(user)
            else:
                yield user
