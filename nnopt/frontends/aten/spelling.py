"""A traced graph as plain data that is the same in every process, for the cache's key."""

import hashlib
from operator import attrgetter
from typing import Any

import numpy as np
import sympy
import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from nnopt.core.dtypes import Array
from nnopt.frontends.aten.tensors import SYMBOLIC, formula_of


def attribute_of(node: Node) -> Any:
    """What a `get_attr` node stands for: a constant tensor, or the graph of a branch."""
    return attrgetter(str(node.target))(node.graph.owning_module)


def spelled_array(array: Array) -> tuple[Any, ...]:
    """It is hashed in the order of its memory, which spares a copy of a weight that is transposed."""
    order = np.argsort(array.strides, kind="stable")[::-1].tolist()
    data = np.ascontiguousarray(array.transpose(order)).reshape(-1).view(np.uint8)
    return array.dtype.name, array.shape, order, hashlib.sha256(data.data).hexdigest()


class Spelling:
    """Numbers PyTorch's symbols as it meets them, since their own names say where in a program they came from."""

    def __init__(self) -> None:
        self._symbols: dict[Any, Any] = {}

    def graph(self, graph: GraphModule) -> list[Any]:
        return [(node.name, self.node(node), node.args, node.kwargs) for node in graph.graph.nodes]

    def node(self, node: Node) -> str:
        """All about a node but its name and where its operands come from."""
        if node.op == "get_attr":
            return repr(self._attribute(attribute_of(node)))
        arguments = map_arg((node.args, node.kwargs), lambda operand: self._traced(operand.meta.get("val")))
        target = getattr(node.target, "__qualname__", None), str(node.target).partition(" at 0x")[0]
        return repr((node.op, target, arguments, self._traced(node.meta.get("val"))))

    def formula(self, formula: Any) -> str:
        for symbol in sorted(formula.free_symbols - self._symbols.keys(), key=str):
            self._symbols[symbol] = sympy.Symbol(f"s{len(self._symbols)}", **symbol.assumptions0)
        return str(formula.xreplace(self._symbols))

    def _traced(self, value: Any) -> Any:
        if isinstance(value, SYMBOLIC):
            return type(value).__name__, self.formula(formula_of(value))
        if isinstance(value, list | tuple):
            return [self._traced(each) for each in value]
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            return value.dtype, self._traced([value.shape, value.stride(), value.storage_offset()])
        return value if isinstance(value, int | float | None) else type(value).__name__

    def _attribute(self, thing: Any) -> Any:
        if isinstance(thing, GraphModule):
            return self.graph(thing)
        if isinstance(thing, torch.Tensor):
            data = thing.detach().resolve_conj().resolve_neg().flatten().clone(memory_format=torch.contiguous_format)
            return self._traced(thing), spelled_array(data.view(torch.uint8).numpy())
        return type(thing).__name__
