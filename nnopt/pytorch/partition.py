"""Cuts a graph into *pieces* for nnopt, and an outer graph for PyTorch that calls them between its own ops.

A view never crosses the edge of a piece. Its root does, and whichever side needs the view takes it again. So results
that share memory in eager mode share it here, with the same strides and offsets. Constants and the arithmetic of sizes
are likewise repeated where they are needed, and all three are called *light*.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from nnopt.core.errors import Unsupported
from nnopt.frontends.aten.tensors import SYMBOLIC, dtype_of, formula_of, require_plain
from nnopt.pytorch.in_place import after_write
from nnopt.pytorch.measuring import note_left
from nnopt.pytorch.views import READ_MEMORY, first_operand, is_view, is_write, root_of, traced

Runnable = Callable[..., Any]
"""It takes a graph's inputs by position, and gives the sequence of its results."""

_ROUTINE = ""
"""The reason for leaving a node to PyTorch that is not worth telling, since nothing is computed in it."""
_WITH_EFFECTS = torch.ops.higher_order.with_effects
"""It wraps an op that prints or raises. Its first operand is a token, which is traced as a tensor but is none."""


def partitioned(
    graph: GraphModule, refused: Mapping[Node, str], piece_for: Callable[[GraphModule], Runnable]
) -> Runnable:
    """A function that runs the graph. PyTorch runs the `refused` nodes, each of which comes with the reason."""
    cut = _Cut(graph, refused)
    forward = cut.outer_graph(piece_for).forward
    told = {name_of(node): reason for node, reason in cut.left.items() if reason != _ROUTINE}

    def run(*arguments: Any) -> Any:
        note_left(told)
        return forward(*arguments)

    return run if told else forward


def name_of(node: Node) -> str:
    return str(node.args[1] if node.target is _WITH_EFFECTS else node.target).removesuffix(".default")


def leaves_of(value: Any) -> list[Any]:
    """The tensors and numbers in a traced value."""
    return [leaf for each in value for leaf in leaves_of(each)] if isinstance(value, list | tuple) else [value]


def sizes_in(value: Any) -> list[Any]:
    """The formulas of a traced number, or of the open sizes of a traced tensor."""
    numbers = value.shape if isinstance(value, torch.Tensor) else [value]
    return [formula_of(number) for number in numbers if isinstance(number, SYMBOLIC)]


def _is_formula(node: Node) -> bool:
    """Whether it gives a number that follows from sizes and other numbers, and from no tensor's data."""
    if not isinstance(traced(node), (*SYMBOLIC, int, float)) or node.meta.get("unbacked_bindings"):
        return False
    takes_tensors = any(isinstance(leaf, torch.Tensor) for x in node.all_input_nodes for leaf in leaves_of(traced(x)))
    return not takes_tensors or name_of(node).startswith("aten.sym_")


def _foreign_tensor(node: Node) -> str | None:
    """Why one of the tensors that the node takes or gives can be in no model, if that is so."""
    try:
        for leaf in leaves_of([traced(each) for each in (node, *node.all_input_nodes)]):
            if isinstance(leaf, torch.Tensor):
                require_plain(leaf)
                dtype_of(leaf.dtype)
    except Unsupported as error:
        return str(error)
    return None


class _Cut:
    """Sorts the nodes of a graph into those that are left to PyTorch, the light ones, and those of the pieces."""

    def __init__(self, graph: GraphModule, refused: Mapping[Node, str]) -> None:
        self._graph = graph
        self.left: dict[Node, str] = {}
        """The nodes that PyTorch runs, with the reasons."""
        self._light: set[Node] = set()
        self._sources: dict[Any, Node] = {}
        """For each of PyTorch's symbols, the first node that has it as its value or as one of its sizes."""
        for node in graph.graph.nodes:
            new = [size for size in sizes_in(traced(node)) if size.is_Symbol and size not in self._sources]
            self._sources |= dict.fromkeys(new, node)
            if node.op == "get_attr":
                self._light.add(node)
            elif node.op == "call_function":
                reason = refused.get(node) or self._reason_to_leave(node, bool(new))
                if reason is not None:
                    self.left[node] = reason
                elif is_view(node) or _is_formula(node):
                    self._light.add(node)

    def _reason_to_leave(self, node: Node, gives_a_symbol: bool) -> str | None:
        if node.target is operator.getitem:
            return _ROUTINE if first_operand(node) in self.left else None
        if node.target is _WITH_EFFECTS:
            return "it has a side effect"
        if _is_formula(node):
            return _ROUTINE if gives_a_symbol else None  # a stride or an offset, which only the real tensor knows
        if is_write(node) or node.target is after_write:
            return _ROUTINE
        if node.target in READ_MEMORY:
            root = root_of(first_operand(node), self.left)
            if root.op == "placeholder" or root in self.left:
                return _ROUTINE if is_view(node) else "it needs the layout that a tensor has in PyTorch's memory"
        return _foreign_tensor(node)

    def _reach(self, nodes: Iterable[Node]) -> set[Node]:
        """These nodes, and all that the light ones among them are made from."""
        found, waiting = set(), list(nodes)
        while waiting:
            node = waiting.pop()
            if node in self._light and node not in found:
                waiting += node.all_input_nodes
            found.add(node)
        return found

    def _steps(self) -> list[Node | set[Node]]:
        """The order of the work, in which a step is a node for PyTorch or the set of a piece's nodes.

        A piece stays open until one of its nodes needs what PyTorch has to compute from the piece itself.
        """
        steps: list[Node | set[Node]] = []
        piece: set[Node] = set()
        waiting: dict[Node, None] = {}  # PyTorch's nodes that must come after the open piece
        pieces: dict[Node, set[Node]] = {}
        for node in self._graph.graph.nodes:
            if node.op != "call_function" or node in self._light:
                continue
            needed = self._reach(node.all_input_nodes)
            if node in self.left:
                if waiting or (piece and is_write(node)) or not needed.isdisjoint(piece):
                    waiting[node] = None
                else:
                    steps.append(node)
            elif node.target is operator.getitem:
                pieces[first_operand(node)].add(node)
                pieces[node] = pieces[first_operand(node)]
            else:
                if not needed.isdisjoint(waiting):
                    steps += [piece, *waiting]
                    piece, waiting = set(), {}
                piece.add(node)
                pieces[node] = piece
        return [step for step in (*steps, piece, *waiting) if step]

    def _contents(self, piece: set[Node]) -> tuple[list[Node], list[Node]]:
        """The inputs of a piece, with the tensors first, and its nodes, with the light ones that it repeats."""
        reached = self._reach(operand for node in piece for operand in node.all_input_nodes)
        inside = piece | (reached & self._light)
        nodes = sorted(inside)
        inputs = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside)
        sizes = [size for node in (*inputs, *nodes) for leaf in leaves_of(traced(node)) for size in sizes_in(leaf)]
        given = {size for node in inputs for size in sizes_in(traced(node))}
        for symbol in dict.fromkeys(each for size in sizes for each in sorted(size.free_symbols, key=str)):
            source = self._sources.get(symbol)
            if symbol not in given and source is not None and source not in inside:
                inputs[source] = None
        return sorted(inputs, key=lambda node: not isinstance(traced(node), torch.Tensor)), nodes

    def outer_graph(self, piece_for: Callable[[GraphModule], Runnable]) -> GraphModule:
        steps, output = self._steps(), self._graph.graph.output_node()
        contents = {number: self._contents(step) for number, step in enumerate(steps) if isinstance(step, set)}
        used = [x for inputs, _ in contents.values() for x in inputs]
        crossing = self._reach([*used, *(x for node in (*self.left, output) for x in node.all_input_nodes)])
        outer = Graph()
        copies = {node: outer.placeholder(node.name) for node in self._graph.graph.find_nodes(op="placeholder")}

        def copy_of(node: Node) -> Node:
            if node not in copies:
                copies[node] = outer.node_copy(node, copy_of)
            return copies[node]

        for number, step in enumerate(steps):
            if isinstance(step, Node):
                copy_of(step)
                continue
            inputs, nodes = contents[number]
            results = [node for node in nodes if node in step and node in crossing]
            graph = self._graph_of(inputs, nodes, results)
            run = piece_for(graph) if results else graph.forward  # with no results it is only assertions
            call = outer.call_function(run, tuple(map(copy_of, inputs)))
            copies |= {node: outer.call_function(operator.getitem, (call, i)) for i, node in enumerate(results)}
        outer.output(map_arg(output.args[0], copy_of))
        return GraphModule(self._graph, outer)

    def _graph_of(self, inputs: list[Node], nodes: list[Node], results: list[Node]) -> GraphModule:
        """A piece by itself. Its nodes get new names, so that the layers of a network give equal graphs."""
        graph, copies = Graph(), {}
        for number, node in enumerate(inputs):
            copies[node] = graph.placeholder(f"input{number}")
        for node in nodes:
            arguments, options = map_arg((node.args, node.kwargs), copies.__getitem__)
            copies[node] = graph.create_node(node.op, node.target, arguments, options)
        for node, copy in copies.items():
            copy.meta = dict(node.meta)
        graph.output(tuple(copies[node] for node in results))
        return GraphModule(self._graph, graph)
