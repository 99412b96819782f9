"""One captured graph, compiled for the weights that it is called with."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch

from nnopt import api
from nnopt.aten.program import Boundary, TracedProgram
from nnopt.aten.symbols import SYMBOLIC, formula_of
from nnopt.aten.tensors import array_of, memory_order, tensor_of
from nnopt.core.dice import loaded_dice
from nnopt.dialects import nn
from nnopt.pytorch.watching import Watch
from nnopt.runtime.model import Model

MOST_CHANGES = 2
"""A weight that has changed more often than this becomes an input."""
MOST_VARIANTS = 16
"""Dynamo gives one graph to all modules of one kind. Past this many, those that differ share a model."""


class _Variant(NamedTuple):
    """A model that was compiled for one set of weights and one number of threads."""

    watches: dict[int, Watch]
    """A watch on each argument that the model holds as a constant, by position."""
    model: Model
    threads: int
    fed: list[tuple[int, str, Sequence[int] | None]]
    """For each input of the model: the argument's position, the input's name, and the order of its axes."""


def _order(traced: Any) -> Sequence[int] | None:
    """The order of a tensor's axes in memory, or None for the usual one. It crosses in that order, with no copy."""
    order = memory_order(traced) if isinstance(traced, torch.Tensor) else []
    return order if list(order) != sorted(order) else None


def _is_table(node: torch.fx.Node) -> bool:
    """Whether only embeddings read this weight. It then stays an input, since a copy would be no faster."""
    return all(user.target is torch.ops.aten.embedding.default for user in node.users)


def _stale_weights(variant: _Variant, arguments: list[Any]) -> list[int]:
    """The positions of the variant's weights that are gone or have changed.

    A variant that shares no tensor with the call serves another module, so it is compared with its own tensors.
    """
    own = {i: watch.tensor() for i, watch in variant.watches.items()}
    is_same_module = any(tensor is arguments[i] for i, tensor in own.items())
    return [
        i for i, x in own.items() if x is None or not variant.watches[i].holds(arguments[i] if is_same_module else x)
    ]


class CompiledGraph:
    """What PyTorch calls in the place of a graph.

    PyTorch passes the weights as arguments of each call, but they compile better as constants. So each call looks for a
    variant whose weights are still the ones given, and compiles another if there is none.
    """

    _boxed_call = True
    """PyTorch then passes its arguments in one list."""

    def __init__(self, graph: torch.fx.GraphModule, weights: set[int], options: Mapping[str, Any]) -> None:
        self._graph, self._options = graph, options
        self._nodes = graph.graph.find_nodes(op="placeholder")
        traced = [node.meta.get("val") for node in self._nodes]
        is_fixed = [isinstance(x, torch.Tensor) and not any(isinstance(n, SYMBOLIC) for n in x.shape) for x in traced]
        self._weights = {i for i in weights if is_fixed[i] and self._nodes[i].users and not _is_table(self._nodes[i])}
        shapes = [x.shape for x in traced if isinstance(x, torch.Tensor)]
        sizes = {formula_of(size) for shape in shapes for size in shape}
        self._numbers = {i for i, x in enumerate(traced) if isinstance(x, SYMBOLIC) and formula_of(x) not in sizes}
        """The numbers that must be fed, because no tensor has them as a size."""
        self._tensors = {i for i, x in enumerate(traced) if isinstance(x, torch.Tensor)}
        results = [x.meta.get("val") if isinstance(x, torch.fx.Node) else x for x in graph.graph.output_node().args[0]]  # type: ignore[union-attr]
        self._outputs = [
            Boundary(f"output{i}", _order(x)) if isinstance(x, (torch.Tensor, *SYMBOLIC)) else None
            for i, x in enumerate(results)
        ]
        self._finishers = list(map(_finisher, results, self._outputs))
        self._draws = any(
            torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and "attention" not in node.name
            for node in graph.graph.nodes
        )
        self._variants: list[_Variant] = []
        self._changes = Counter[int]()
        self._lock = threading.Lock()

    def __call__(self, arguments: list[Any]) -> list[Any]:
        if not any(self._outputs):
            return [finish(iter(())) for finish in self._finishers]
        variant, feeds = self._variant(arguments), {}
        for index, name, order in variant.fed:
            x = arguments[index]
            feeds[name] = np.array(x) if index in self._numbers else array_of(x if order is None else x.permute(*order))
        with loaded_dice(int(torch.randint(2**62, ()))) if self._draws else nullcontext():  # so manual_seed works
            results = iter(variant.model.run(feeds))
        return [finish(results) for finish in self._finishers]

    def _variant(self, arguments: list[Any]) -> _Variant:
        threads = self._options.get("threads") or torch.get_num_threads()
        for variant in self._variants:
            if variant.threads == threads and all(
                watch.is_untouched(arguments[i]) for i, watch in variant.watches.items()
            ):
                return variant
        with self._lock:
            usable = [variant for variant in self._variants if variant.threads == threads]
            found = next((v for v in usable if all(watch.holds(arguments[i]) for i, watch in v.watches.items())), None)
            if found is None:
                self._forget_outdated(arguments)
                self._variants = [found := self._compiled(arguments, threads), *self._variants]
            return found

    def _forget_outdated(self, arguments: list[Any]) -> None:
        """Drop the variants whose weights are stale, and make inputs of the weights that change or differ too often."""
        kept = []
        for variant in self._variants:
            stale = _stale_weights(variant, arguments)
            self._changes.update(stale)
            if not stale:
                kept.append(variant)
        self._variants = kept
        self._weights -= {index for index, count in self._changes.items() if count > MOST_CHANGES}
        if len(kept) >= MOST_VARIANTS:
            self._weights -= {
                i for variant in kept for i, watch in variant.watches.items() if watch.tensor() is not arguments[i]
            }

    def _compiled(self, arguments: list[Any], threads: int) -> _Variant:
        watches = {index: Watch(arguments[index]) for index in sorted(self._weights)}
        fed = sorted(self._numbers | self._tensors - self._weights)
        boundaries = {i: Boundary(self._nodes[i].name, _order(self._nodes[i].meta["val"])) for i in fed}
        inputs = [array_of(x) if i in watches else boundaries.get(i) for i, x in enumerate(arguments)]
        program = TracedProgram(self._graph, inputs, self._outputs, {})
        model = api.compile(program, **{**self._options, "threads": threads})
        return _Variant(watches, model, threads, [(i, *boundary) for i, boundary in boundaries.items()])


def _finisher(traced: Any, boundary: Boundary | None) -> Callable[[Any], Any]:
    """A function that makes one of the graph's results, taking what it needs from an iterator of the model's."""
    if boundary is None:
        return lambda results: traced
    if not isinstance(traced, torch.Tensor):
        return lambda results: next(results).item()
    dtype, back = traced.dtype, nn.inverse(boundary.order or ())
    return lambda results: tensor_of(next(results), dtype).permute(back) if back else tensor_of(next(results), dtype)
