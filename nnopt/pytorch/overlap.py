"""The calls for which PyTorch's functional graph is not the program that the user wrote.

That graph takes each input for a tensor of its own, at the offset that it had when it was traced, and Dynamo checks
neither. It also forgets the gaps in a tensor that is written to. Few programs can tell, and for those the graph that
Dynamo captured is run as it stands.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._functorch._aot_autograd.descriptors import SyntheticBaseAOTInput, ViewBaseAOTInput
from torch.fx import Graph, GraphModule, Node

from nnopt.frontends.aten.tensors import formula_of, is_dense, memory_order
from nnopt.pytorch.measuring import note_left
from nnopt.pytorch.partition import Runnable
from nnopt.pytorch.views import READ_MEMORY, aten, is_view, traced

_WHOLE = "a whole graph"
_SHARED = "it changes an input that shares memory with another"
_STRIDED = "it uses as_strided on a changed input, or on a changed tensor with gaps"
_GAPS = "it makes a tensor with gaps in its memory"


def reason_for_eager(graph: Graph, changed: set[Node]) -> str | None:
    """Why the functional graph cannot be trusted with the layout of memory, if that is so."""
    inputs = graph.find_nodes(op="placeholder")
    if any(isinstance(node.meta.get("desc"), SyntheticBaseAOTInput | ViewBaseAOTInput) for node in inputs):
        return _SHARED
    # The graph may have another layout than eager mode for these tensors, and for all that is made of them.
    doubtful = set(changed)
    for node in graph.nodes:
        if node.op == "call_function" and not is_view(node) and _has_gaps(traced(node)):
            if node.target is aten.empty_strided.default:
                return _GAPS
            doubtful.add(node)
        if node.args and isinstance(node.args[0], Node) and node.args[0] in doubtful:
            if node.target in READ_MEMORY:
                return _STRIDED
            doubtful.add(node)
    return None


def _has_gaps(value: Any) -> bool:
    is_plain = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_plain and not (is_dense(value, memory_order(value)) and formula_of(value.storage_offset()) == 0)


def eagerly(captured: GraphModule, reason: str) -> Runnable:
    def run(*arguments: Any) -> Any:
        note_left({_WHOLE: reason})
        return captured(*arguments)

    return run


def unless_overlapping(
    compiled: Runnable, captured: GraphModule, examples: Sequence[Any], changed: set[int]
) -> Runnable:
    """Run `compiled`, but `captured` in a call where an input at one of the `changed` positions overlaps another."""
    positions = [i for i, x in enumerate(examples) if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    is_changed = np.array([i in changed for i in positions])
    values = [node.meta.get("example_value") for node in captured.graph.find_nodes(op="placeholder")]
    is_open = [getattr(value, "_has_symbolic_sizes_strides", True) for value in values]
    spans = np.array([0 if is_open[i] else _span(examples[i]) for i in positions], np.int64)
    open_ones = [(at, i) for at, i in enumerate(positions) if is_open[i]]
    fallback = eagerly(captured, _SHARED)

    def run(*arguments: Any) -> Any:
        starts = np.array(list(map(torch.Tensor.data_ptr, map(arguments.__getitem__, positions))), np.int64)
        ends = starts + spans
        for at, index in open_ones:
            ends[at] += _span(arguments[index])
        return (fallback if _overlaps(starts, ends, is_changed) else compiled)(*arguments)

    return run


def _span(tensor: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return (last + 1) * tensor.itemsize if tensor.numel() else 0


def _overlaps(starts: Any, ends: Any, is_changed: Any) -> bool:
    """Once sorted, a range overlaps another if it begins before an earlier one ends, or ends after the next begins."""
    order = np.argsort(starts)
    starts, ends, is_changed = starts[order], ends[order], is_changed[order]
    meets_earlier = starts[1:] < np.maximum.accumulate(ends)[:-1]
    meets_next = ends[:-1] > starts[1:]
    return bool((meets_earlier & is_changed[1:]).any() or (meets_next & is_changed[:-1]).any())
