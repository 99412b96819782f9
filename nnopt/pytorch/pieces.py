"""A piece of a graph: compiled at its first call, and cut again if the import refuses some of its nodes."""

import weakref
from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch.fx import GraphModule, Node

from nnopt import api
from nnopt.core.errors import Error, Unsupported
from nnopt.frontends.aten.program import TracedProgram
from nnopt.frontends.aten.spelling import Spelling
from nnopt.frontends.aten.tensors import SYMBOLIC, Boundary, array_of, formula_of, memory_order
from nnopt.frontends.common.refusals import Refused
from nnopt.pipeline.caching import CachedNote
from nnopt.pytorch.calling import Caller, Crossing, lies_in_order
from nnopt.pytorch.options import Options
from nnopt.pytorch.partition import Runnable, leaves_of, partitioned, sizes_in
from nnopt.pytorch.views import aten, traced
from nnopt.runtime.model import Model

IS_FROZEN = "nnopt_is_frozen"
"""The key that marks, in a placeholder's `meta`, a weight that may be compiled in."""

_MOST_CALLERS = 256
"""Each set of shapes has a caller. Past this many they are dropped, and made again as they are needed."""

_shared: weakref.WeakValueDictionary[Hashable, Model] = weakref.WeakValueDictionary()
"""The models that are in use, so that equal pieces, such as the layers of a network, are compiled once."""
_refusals: dict[str, dict[str, str]] = {}
"""For the digest of each program that was refused: the names of the nodes at fault, with the reasons."""

_kind_of = attrgetter("dtype", "shape", "is_cpu")


class _Variants:
    """The models of a piece for one set of frozen weights, and their callers."""

    def __init__(self) -> None:
        self.models: dict[Hashable, tuple[Model, str]] = {}
        """A key is the number of threads and the orders of the inputs' axes. A model has its program's digest."""
        self.callers: dict[Hashable, Caller] = {}


class Piece:
    """What PyTorch calls in the place of a graph that has only plain tensors, and no views among its results."""

    def __init__(self, graph: GraphModule, options: Options) -> None:
        self.__name__ = "piece"  # the outer graph's code calls it by a name
        self._graph, self._options = graph, options
        self._nodes = nodes = graph.graph.find_nodes(op="placeholder")
        self._frozen = [i for i, node in enumerate(nodes) if _is_constant(node, options)]
        tensors = [i for i, node in enumerate(nodes) if isinstance(traced(node), torch.Tensor)]
        self._tensors = sorted(set(tensors) - set(self._frozen))
        self._numbers = _numbers_to_feed(graph)
        self._sizes = [i for i, boundary in self._numbers.items() if boundary.is_size]
        results: Any = graph.graph.output_node().args[0]
        self._outputs = [_crossing(f"output{i}", traced(node), traced(node)) for i, node in enumerate(results)]
        self._variants: dict[Hashable, _Variants] = {}
        self._parts: Runnable | None = None
        """Once some of its nodes have been refused, this runs the smaller pieces around them."""
        self._digest = ""
        """The digest of the program that was last looked up, under which a refusal is remembered."""

    def __call__(self, *arguments: Any) -> Any:
        if self._parts is None:
            try:
                return self._run(arguments)
            except Unsupported as error:
                reasons = _refusals.get(self._digest) or self._note_refusal(error)
            self._parts, self._variants = self._cut(reasons), {}
        return self._parts(*arguments)

    def _run(self, arguments: Sequence[Any]) -> list[Any]:
        """This is the path of every call, so all that it does for each tensor is done by `map`."""
        variants = self._variants_for(arguments)
        threads = self._options.threads or torch.get_num_threads()
        tensors = list(map(arguments.__getitem__, self._tensors))
        sizes = map(arguments.__getitem__, self._sizes)
        key = (threads, *sizes, *map(_kind_of, tensors), *map(torch.Tensor.stride, tensors))
        fed = [*tensors, *map(arguments.__getitem__, self._numbers)]
        if (caller := variants.callers.get(key)) is None:
            if len(variants.callers) >= _MOST_CALLERS:
                variants.callers.clear()
            inputs = self._inputs_for(arguments)
            model = self._model(variants, inputs, arguments, threads)
            caller = variants.callers[key] = Caller(model, list(inputs.values()), self._outputs, fed)
        return caller(fed)

    def _variants_for(self, arguments: Sequence[Any]) -> _Variants:
        """Dynamo gives one graph to all modules of a kind, so frozen weights are told apart by where they lie.

        The models go when the memory of one of their weights does, before any other tensor can take its place.
        """
        weights = list(map(arguments.__getitem__, self._frozen))
        storages = list(map(torch.Tensor.untyped_storage, weights))
        key = (*map(id, storages), *map(torch.Tensor.data_ptr, weights))
        if (variants := self._variants.get(key)) is None:
            variants = self._variants.setdefault(key, _Variants())
            for storage in storages:
                weakref.finalize(storage, _forget, weakref.ref(self), key).atexit = False
        return variants

    def _inputs_for(self, arguments: Sequence[Any]) -> dict[int, Crossing]:
        """The model's inputs by their positions among the arguments."""
        inputs = {}
        for index in self._tensors:
            value, given = traced(self._nodes[index]), arguments[index]
            if (given.dtype, given.ndim, given.is_cpu) != (value.dtype, value.ndim, True):
                raise Error(f"a graph that was traced for {value.dtype} on the CPU got {given.dtype} on {given.device}")
            is_better = not lies_in_order(given, memory_order(value)) and lies_in_order(given, memory_order(given))
            inputs[index] = _crossing(self._nodes[index].name, value, given if is_better else value)
        return inputs | {i: Crossing(boundary, traced(self._nodes[i])) for i, boundary in self._numbers.items()}

    def _model(self, variants: _Variants, inputs: dict[int, Crossing], arguments: Sequence[Any], threads: int) -> Model:
        key = threads, *(each.boundary for each in inputs.values())
        if key not in variants.models:
            given: list[Any] = [None] * len(arguments)
            for index, each in inputs.items():
                given[index] = each.boundary
            for index in self._frozen:
                given[index] = array_of(arguments[index], is_borrowed=True)
            program = TracedProgram(self._graph, given, [each.boundary for each in self._outputs], {})
            self._digest = program.digest
            variants.models[key] = self._compiled(program, threads), program.digest
        model, self._digest = variants.models[key]
        return model

    def _compiled(self, program: TracedProgram, threads: int) -> Model:
        options = self._options
        if options.cache and program.digest not in _refusals:
            noted = _note_on(program.digest).read()
            if noted:
                _refusals[program.digest] = noted
        if program.digest in _refusals:
            raise Unsupported("this program has been refused before")
        key = program.digest, threads, options.settings, options.cache
        is_shared = not self._frozen and not options.passes
        if is_shared and (model := _shared.get(key)):
            return model
        model = api.compile(
            program, threads=threads, settings=options.settings, passes=options.passes, cache=options.cache
        )
        return _shared.setdefault(key, model) if is_shared else model

    def _note_refusal(self, error: Unsupported) -> dict[str, str]:
        """Remembers and gives the reason for each node that PyTorch must run. An error that blames none blames all."""
        names = [node.name for node in self._graph.graph.nodes if node.op == "call_function"]
        blamed = {each.name: each.reason for each in error.refusals} if isinstance(error, Refused) else {}
        reasons = {name: blamed[name] for name in names if name in blamed} or dict.fromkeys(names, str(error))
        _refusals[self._digest] = reasons
        if self._options.cache:
            _note_on(self._digest).write(reasons)
        return reasons

    def _cut(self, reasons: dict[str, str]) -> Runnable:
        """The import stops at the first node that it refuses for its arguments, so its like are left with it."""
        spelling = Spelling()
        kinds = {node: spelling.node(node) for node in self._graph.graph.nodes if node.op == "call_function"}
        blamed = {kind: reasons[node.name] for node, kind in kinds.items() if node.name in reasons}
        refused = {node: blamed[kind] for node, kind in kinds.items() if kind in blamed}
        return partitioned(self._graph, refused, lambda graph: Piece(graph, self._options))


def _forget(piece: "weakref.ref[Piece]", key: Hashable) -> None:
    if alive := piece():
        alive._variants.pop(key, None)


def _note_on(digest: str) -> CachedNote:
    return CachedNote("(the ops that a graph leaves to PyTorch)", digest)


def _is_constant(node: Node, options: Options) -> bool:
    """A table that only embeddings read stays an input, unless it is to be narrowed, since a copy is no faster."""
    is_table = all(user.target is aten.embedding.default for user in node.users)
    return node.meta.get(IS_FROZEN, False) and not (is_table and options.settings.weights is None)


def _crossing(name: str, value: Any, layout: Any) -> Crossing:
    """A tensor crosses with its axes in the order that they have in the memory of `layout`, and so needs no copy."""
    order = tuple(memory_order(layout)) if isinstance(layout, torch.Tensor) else ()
    return Crossing(Boundary(name, None if list(order) == sorted(order) else order), value)


def _numbers_to_feed(graph: GraphModule) -> dict[int, Boundary]:
    """The inputs that are numbers and that no input tensor has as a size, by position."""

    def sizes(nodes: Any) -> set[Any]:
        tensors = (leaf for node in nodes for leaf in leaves_of(traced(node)) if isinstance(leaf, torch.Tensor))
        return {size for tensor in tensors for size in sizes_in(tensor)}

    nodes = graph.graph.find_nodes(op="placeholder")
    given, in_shapes = sizes(nodes), {symbol for size in sizes(graph.graph.nodes) for symbol in size.free_symbols}
    numbers = {}
    for index, node in enumerate(nodes):
        number = traced(node)
        if isinstance(number, SYMBOLIC) and formula_of(number) not in given:
            formula = formula_of(number)
            is_size = formula in in_shapes and bool(number.node.shape_env.bound_sympy(formula).lower >= 0)
            numbers[index] = Boundary(node.name, is_size=is_size)
    return numbers
