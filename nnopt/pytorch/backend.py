"""From the graph that Dynamo captures to a functional one in ATen, and the checks on what it may need."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

from nnopt.aten.decompositions import decompositions
from nnopt.aten.dispatcher import keeping_ops_whole
from nnopt.aten.tensors import require_plain
from nnopt.aten.walker import refuse_unknown_ops
from nnopt.core.errors import Error
from nnopt.pytorch.graphs import CompiledGraph

_OPTIONS = ("threads", "settings", "passes")


def backend(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile a graph for Dynamo. The `options` are some of `nnopt.compile`'s; a `mode` only tunes Inductor."""
    if unknown := [name for name in options or () if name not in _OPTIONS]:
        raise Error(f"there is no option {unknown[0]!r}, but only {list(_OPTIONS)}")
    for tensor in (x for x in examples if isinstance(x, torch.Tensor)):
        require_plain(tensor)
    results = (node.meta.get("example_value") for node in graph.graph.output_node().all_input_nodes)
    if torch.is_grad_enabled() and any(getattr(result, "requires_grad", False) for result in results):
        _refuse_gradients()
    capture = aot_autograd(
        inference_compiler=partial(_compile, options or {}),
        fw_compiler=_refuse_gradients,
        decompositions=decompositions().materialize(),
        keep_inference_input_mutations=False,
    )
    with keeping_ops_whole():
        return capture(graph, examples)


def _refuse_gradients(*captured: Any) -> None:
    raise Error(
        "this graph needs gradients, and nnopt is for inference; call it under torch.no_grad() or inference_mode()"
    )


def _compile(options: Mapping[str, Any], graph: torch.fx.GraphModule, examples: Sequence[Any]) -> CompiledGraph:
    """PyTorch's wrapper writes back what the graph changes, and rebuilds the outputs that are views of others."""
    refuse_unknown_ops(graph)
    facts: Any = TracingContext.get().fw_metadata
    changed = {index for index, each in enumerate(facts.input_info) if each.mutates_data or each.mutates_metadata}
    return CompiledGraph(graph, set(facts.static_input_indices) - changed, options)
