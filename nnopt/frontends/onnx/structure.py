"""The structure of a graph, apart from what its nodes compute: their order, their nesting and their number."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorProto,
)

from nnopt.core.errors import Error
from nnopt.core.limits import MAX_NESTING, MAX_OPS, LimitError

FunctionKey = tuple[str, str, str]


def domain_of(part: NodeProto | FunctionProto | OperatorSetIdProto) -> str:
    return "" if part.domain == "ai.onnx" else part.domain


def opsets_of(owner: ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


def key_of(function: FunctionProto) -> FunctionKey:
    return domain_of(function), function.name, function.overload


def functions_of(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {key_of(function): function for function in model.functions}


def initializers_of(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    return {**{t.name: t for t in graph.initializer}, **{t.values.name: t for t in graph.sparse_initializer}}


def callee(node: NodeProto) -> FunctionKey:
    return domain_of(node), node.op_type, node.overload


def name_of(node: NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), node.op_type))


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.g
        elif attribute.type == AttributeProto.GRAPHS:
            yield from attribute.graphs


def nodes_in(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes and those of their subgraphs, at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nodes_in(graph.node)


def graphs_in(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    """The subgraphs of these nodes, at any depth."""
    for node in nodes_in(nodes):
        yield from subgraphs(node)


def defined_in(graph: GraphProto) -> set[str]:
    """The names of the graph's own values: its inputs, its initializers and the outputs of its nodes."""
    parts = (*graph.input, *graph.initializer, *(tensor.values for tensor in graph.sparse_initializer))
    return {*(part.name for part in parts), *(name for node in graph.node for name in node.output)}


def captured_names(node: NodeProto) -> list[str]:
    """The values of enclosing graphs that the node's subgraphs use, in order of first use."""
    return list(dict.fromkeys(name for graph in subgraphs(node) for name in _captured_by(graph)))


def _captured_by(graph: GraphProto) -> list[str]:
    own = {"", *defined_in(graph)}
    used = [name for inner in graph.node for name in (*inner.input, *captured_names(inner))]
    return [name for name in (*used, *(output.name for output in graph.output)) if name not in own]


def read_only_if_true(graph: GraphProto) -> set[str]:
    """The values that nothing reads but the first branch of an If."""
    branches = [each.g for node in graph.node for each in node.attribute if each.name == "then_branch"]
    names = {name for branch in branches for name in _captured_by(branch)}
    if not names:
        return names
    for node in graph.node:
        others = (name for each in node.attribute if each.name != "then_branch" for name in _captured_by(each.g))
        names.difference_update(node.input, others)
    return names


def needed_in_order(
    nodes: Sequence[NodeProto], outputs: Iterable[str], given: Container[str], own: Container[str]
) -> list[NodeProto]:
    """The nodes that the outputs depend on, each after those it depends on, whatever their order in the file.

    `given` holds the names that need no node, and `own` those of them that no node may define again.
    """
    nodes = list(nodes)
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, index) != index or name in own:
                raise Error(f"the value {name!r} is defined twice")
    order: list[NodeProto] = []
    done: set[int] = set()
    path: dict[int, None] = {}
    pending = [iter(outputs)]
    while pending:
        if (wanted := next(pending[-1], None)) is None:
            pending.pop()
            if path:
                done.add(index := path.popitem()[0])
                order.append(nodes[index])
        elif (producer := producers.get(wanted)) is None:
            if wanted not in given:
                user = f"node {name_of(nodes[next(reversed(path))])!r} uses" if path else "the graph returns"
                raise Error(f"{user} the value {wanted!r}, which is not defined")
        elif producer in path:
            cycle = [name_of(nodes[i]) for i in list(path)[list(path).index(producer) :]][::-1]
            raise Error(f"the graph has a cycle: {' -> '.join([*cycle[:8], '...' if cycle[8:] else cycle[0]])}")
        elif producer not in done:
            path[producer] = None
            pending.append(filter(None, [*nodes[producer].input, *captured_names(nodes[producer])]))
    return order


def checked_size(graph: GraphProto, functions: Mapping[FunctionKey, FunctionProto]) -> int:
    """Count the nodes, with functions written out, and raise LimitError if they are too many or nest too deep.

    A few functions that each call the next twice make a small file and an endless model.
    """
    counts: dict[tuple[FunctionKey, int], int] = {}

    def count(nodes: Sequence[NodeProto], depth: int) -> int:
        if depth > MAX_NESTING:
            raise LimitError(f"subgraphs and functions nest deeper than the limit of {MAX_NESTING}")
        total = len(nodes)
        for node in nodes:
            if total > MAX_OPS:
                break
            total += sum(count(inner.node, depth + 1) for inner in subgraphs(node))
            if functions and (key := callee(node)) in functions:
                if (key, depth) not in counts:
                    counts[key, depth] = count(functions[key].node, depth + 1)
                total += counts[key, depth]
        if total > MAX_OPS:
            raise LimitError(f"the model has more nodes than the limit of {MAX_OPS}")
        return total

    return count(graph.node, 0)
