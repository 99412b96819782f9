"""From the graph that Dynamo captures to a function that runs it.

PyTorch first makes a functional graph of ATen ops. `in_place` restores the writes to large inputs, `partition` cuts the
graph at those and at the ops that nnopt lacks, and each of the `pieces` between them is compiled at its first call.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.source import is_from_unspecialized_param_buffer_source
from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from nnopt.core.effects import Effects, gathering_effects, report_effects
from nnopt.core.errors import Error
from nnopt.core.system.forks import import_whole
from nnopt.frontends.aten.dispatcher import keeping_ops_whole
from nnopt.frontends.aten.tensors import require_plain
from nnopt.pipeline.caching import CachedNote
from nnopt.pytorch.in_place import write_in_place
from nnopt.pytorch.options import Options
from nnopt.pytorch.overlap import eagerly, reason_for_eager, unless_overlapping
from nnopt.pytorch.partition import Runnable, partitioned, sizes_in
from nnopt.pytorch.pieces import IS_FROZEN, Piece
from nnopt.pytorch.views import traced


def backend(
    captured: GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Runnable:
    """Compile a graph for Dynamo. A `mode` only tunes Inductor, and is ignored."""
    chosen = Options.of(options or {})
    for tensor in (x for x in examples if isinstance(x, torch.Tensor)):
        require_plain(tensor)
    results = (node.meta.get("example_value") for node in captured.graph.output_node().all_input_nodes)
    if torch.is_grad_enabled() and any(getattr(result, "requires_grad", False) for result in results):
        _refuse_gradients()
    # Dynamo would otherwise keep a graph after `weight.data = other` has changed the weight's shape or dtype.
    torch._dynamo.config.skip_tensor_guards_with_matching_dict_tags = False
    compiler = _Compiler(chosen, _weights_of(captured, examples) if chosen.freeze else set())
    capture = aot_autograd(
        inference_compiler=compiler.compile,
        fw_compiler=_refuse_gradients,
        decompositions=_decompositions(chosen.cache),
        keep_inference_input_mutations=True,
    )
    with keeping_ops_whole():
        compiled = capture(captured, examples)
    if compiler.reason_for_eager:
        return eagerly(captured, compiler.reason_for_eager)
    return unless_overlapping(compiled, captured, examples, compiler.changed) if compiler.changed else compiled


def _refuse_gradients(*captured: Any) -> None:
    raise Error(
        "this graph needs gradients, and nnopt is for inference; call it under torch.no_grad() or inference_mode()"
    )


def _weights_of(captured: GraphModule, examples: Sequence[Any]) -> set[int]:
    """The positions of the parameters and buffers. A cache that merely has a static address is neither."""

    def is_weight(node: Node, example: Any) -> bool:
        source = getattr(node, "_dynamo_source", None)
        is_of_a_module = source is not None and is_from_unspecialized_param_buffer_source(source)
        return is_of_a_module or isinstance(example, torch.nn.Parameter)

    pairs = zip(captured.graph.find_nodes(op="placeholder"), examples)
    return {position for position, pair in enumerate(pairs) if is_weight(*pair)}


@cache
def _decompositions(use_cache: bool) -> dict[Any, Any]:
    """The importer decides which ops stay whole. The cache keeps their names, so a warm start can do without it."""
    note = CachedNote("(the ops that PyTorch must keep whole)", torch.__version__)
    table = torch.export.default_decompositions().materialize()
    whole = note.read() if use_cache else None
    if whole is None:
        ours = import_whole("nnopt.frontends.aten.decompositions").decompositions()
        whole = [str(target) for target in table if target not in ours]
        if use_cache:
            note.write(whole)
    return {target: function for target, function in table.items() if str(target) not in whole}


class _Compiler:
    """Takes the functional graph from PyTorch, and remembers what it showed about the inputs of Dynamo's."""

    def __init__(self, options: Options, weights: set[int]) -> None:
        self._options, self._weights = options, weights
        self.changed: set[int] = set()
        """The positions of the inputs that the program writes to."""
        self.reason_for_eager: str | None = None

    def compile(self, graph: GraphModule, examples: Sequence[Any]) -> Runnable:
        facts: Any = TracingContext.get().fw_metadata
        inputs = graph.graph.find_nodes(op="placeholder")
        positions = {node: _position_of(node) for node in inputs}
        mutated = [each.mutates_data or each.mutates_metadata for each in facts.input_info]
        self.changed = {position for position, is_mutated in enumerate(mutated) if is_mutated}
        changed = {node for node in inputs if positions[node] in self.changed}
        self.reason_for_eager = reason_for_eager(graph.graph, changed)
        for node in inputs:
            is_fixed = isinstance(traced(node), torch.Tensor) and not sizes_in(traced(node))
            node.meta[IS_FROZEN] = is_fixed and positions[node] in self._weights and node not in changed
        write_in_place(graph.graph)
        options = self._options
        run = partitioned(graph, {}, lambda piece: Piece(piece, options))
        if options.settings.lossy:
            run = _judged_whole(run)

        def boxed(arguments: list[Any]) -> Any:
            return list(run(*arguments))

        boxed._boxed_call = True  # type: ignore[attr-defined]
        return boxed


def _judged_whole(run: Runnable) -> Runnable:
    """Pieces compile when they are first called. A setting is warned of once, if it changed none of them."""
    effects: Effects = {}

    def judged(*arguments: Any) -> Any:
        is_first = not effects
        with gathering_effects(effects):
            results = run(*arguments)
        if is_first:
            report_effects(effects, "one of this program's graphs")
        return results

    return judged


def _position_of(node: Node) -> int | None:
    """Which input of Dynamo's graph this one is, or is a part of. A token that PyTorch has added is none."""
    origin: Any = node.meta.get("desc")
    while hasattr(origin, "base"):
        origin = origin.base
    return origin.idx if isinstance(origin, PlainAOTInput) else None
