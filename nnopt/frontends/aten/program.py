"""A traced graph with its weights. It imports no compiler, so the cache can answer first."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error, Unsupported
from nnopt.core.system.forks import cached_property, import_whole
from nnopt.frontends.aten.spelling import Spelling, spelled_array
from nnopt.frontends.aten.tensors import SYMBOLIC, Boundary, array_of, require_plain


@dataclass(frozen=True)
class TracedProgram:
    """A source that is imported again for a call that breaks what was assumed."""

    graph: torch.fx.GraphModule
    inputs: Sequence[Boundary | Array | None]
    """One entry for each placeholder. An array is a constant, and None is a number that the tensors' sizes give."""
    outputs: Sequence[Boundary | None]
    """One entry for each result, which is None if the model need not give it."""
    ranges: Mapping[Any, Any]
    """The sizes for which the graph holds, by formula."""

    @cached_property
    def digest(self) -> str:
        """A hash of all that the import depends on. Layers of one shape share it if their weights are inputs."""
        spelling = Spelling()
        graph = spelling.graph(self.graph)
        inputs = [x if isinstance(x, Boundary | None) else spelled_array(x) for x in self.inputs]
        ranges = [(spelling.formula(formula), str(bounds)) for formula, bounds in self.ranges.items()]
        whole = torch.__version__, torch.get_default_dtype(), graph, inputs, list(self.outputs), ranges
        return hashlib.sha256(repr(whole).encode()).hexdigest()


def exported(program: torch.export.ExportedProgram) -> TracedProgram:
    """An exported program as a source. It copies the weights, so the model does not change when the network does."""
    program = program.run_decompositions(import_whole("nnopt.frontends.aten.decompositions").decompositions())
    signature, weights = program.graph_signature, {**program.state_dict, **program.constants}
    if changed := [each.target for each in signature.output_specs if each.kind != OutputKind.USER_OUTPUT]:
        raise Error(f"the program changes '{changed[0]}' in place, which a model cannot; use torch.compile for it")

    def given(spec: Any, node: torch.fx.Node) -> Boundary | Array | None:
        if spec.kind == InputKind.USER_INPUT:
            return Boundary(spec.arg.name) if isinstance(node.meta.get("val"), (torch.Tensor, *SYMBOLIC)) else None
        if not isinstance(weight := weights.get(spec.target), torch.Tensor):
            raise Unsupported(f"the input {spec.arg.name} is no tensor")
        require_plain(weight)
        return array_of(weight).copy()

    inputs = list(map(given, signature.input_specs, program.graph.find_nodes(op="placeholder")))
    results = program.graph.output_node().args[0]
    outputs = [None if result is None else Boundary(f"output{i}") for i, result in enumerate(results)]
    return TracedProgram(program.graph_module, inputs, outputs, program.range_constraints)
