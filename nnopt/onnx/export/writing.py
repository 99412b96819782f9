"""From a module to an ONNX model: names, initializers, and the nodes that were carried along."""

import base64
from collections.abc import Iterable, Mapping
from copy import deepcopy

from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from nnopt.core.dtypes import Array
from nnopt.core.shapes.guards import collecting_guards
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.onnx import structure
from nnopt.onnx.export.carried import UNTYPED
from nnopt.onnx.export.graph import Graph, Inexpressible, NewNode
from nnopt.onnx.export.reading import FREE_INITIALIZERS, STORED, Original
from nnopt.onnx.export.saving import Draft
from nnopt.onnx.format.tensors import type_proto
from nnopt.onnx.limits import EXPORT_GROWTH, EXPORT_MARGIN


def is_expressible(roots: Iterable[Expr], module: ModuleOp, original: Original) -> bool:
    """Whether these expressions, over values of the module, could be written."""
    block = nn.entry_of(module).body.block
    measured = nn.yielded(block)[: -len(original.proto.graph.output)]
    graph = Graph(original.opset, map(nn.Value, [*block.args, *measured]))
    try:
        with collecting_guards():
            for root in roots:
                values = {x: nn.constant_of(x.value) for x in nn.post_order([root]) if isinstance(x, nn.Value)}
                graph.write(root, {x: nn.constant(array) for x, array in values.items() if array is not None})
    except Inexpressible:
        return False
    return True


class _Carried(nn.Apply):
    operator: nn.Opaque


def _written(module: ModuleOp, opset: int, keeps_dense_layers: bool) -> tuple[list[Expr], list[Expr]]:
    """Gives the module's inputs and outputs, as expressions in which every op has become ONNX nodes or is carried."""
    block = nn.entry_of(module).body.block
    inputs: list[Expr] = [nn.Placeholder(nn.type_of(argument)) for argument in block.args]
    values: dict[SSAValue, Expr] = dict(zip(block.args, inputs))
    graph = Graph(opset, inputs, keeps_dense_layers=keeps_dense_layers)
    for op in nn.ops_of(block):
        graph.source_node, operands = next(reversed(nn.source_nodes_of(op)), ""), [values[x] for x in op.operands]
        if isinstance(op.operator, nn.Opaque):
            carried = _Carried(op.operator, operands)
            values.update((result, nn.Result(carried, i)) for i, result in enumerate(op.results))
            for result in op.results:
                graph.measure(values[result])
        elif op.regions:
            raise Inexpressible(f"{op.name} cannot be written in ONNX")
        elif len(op.results) > 1:
            values.update(zip(op.results, graph.write_all(op.operator.checked_expansion(operands))))
        else:
            values[op.results[0]] = graph.apply(op.operator, nn.type_of(op.results[0]), operands)
        graph.shared.update(values[result] for result in op.results if result.has_more_than_one_use())
    return inputs, [values[value] for value in nn.yielded(block)]


def _names_inside(nodes: Iterable[NodeProto]) -> set[str]:
    """Gives the names that the subgraphs of these nodes define, at any depth."""
    return {name for graph in structure.graphs_in(nodes) for name in structure.defined_in(graph)}


def _rename_captures(node: NodeProto, names: Mapping[str, str]) -> None:
    for graph in structure.subgraphs(node):
        own = structure.defined_in(graph)
        visible = {old: new for old, new in names.items() if old not in own}
        for inner in graph.node:
            inner.input[:] = [visible.get(name, name) for name in inner.input]
            _rename_captures(inner, visible)
        for output in graph.output:
            output.name = visible.get(output.name, output.name)


def _emptied(source: ModelProto) -> ModelProto:
    """Copies a model with its outputs and its descriptions, but without its inputs, nodes and weights."""
    model = ModelProto()
    model.CopyFrom(source)
    model.ir_version = max(model.ir_version, FREE_INITIALIZERS)
    model.ClearField("training_info")
    for part in "node", "initializer", "sparse_initializer", "input", "value_info", "quantization_annotation":
        model.graph.ClearField(part)
    return model


class Export:
    """A module, written as an ONNX model, with all that the original said beside its nodes."""

    def __init__(
        self, module: ModuleOp, original: Original, *, is_terse: bool = False, keeps_dense_layers: bool = False
    ) -> None:
        """New nodes and their results are named after their source nodes, unless it `is_terse`."""
        self._original, self._is_terse = original, is_terse
        old = original.proto.graph
        self._initializers = structure.initializers_of(old)
        self._annotations = {info.name: info for info in old.value_info}
        self._model = _emptied(original.proto)
        self._graph = self._model.graph
        self._weights: dict[str, Array | TensorProto] = {}
        self._taken = {"", *(info.name for info in (*old.input, *old.output)), *_names_inside(old.node)}
        self._counts: dict[str, int] = {}

        with collecting_guards():
            inputs, outputs = _written(module, original.opset, keeps_dense_layers)
        outputs = outputs[-len(old.output) :]  # those before them only give sizes
        self._names = dict(zip(inputs, (port.name for port in nn.signature_of(nn.entry_of(module)).inputs)))
        self._declare_ports(inputs, outputs)
        self._add_outputs(outputs)

    def _declare_ports(self, inputs: list[Expr], outputs: list[Expr]) -> None:
        """Declare the inputs and outputs as the original did, but with their shapes wherever those are now fixed."""
        declared = {info.name: info for info in self._original.proto.graph.input}
        self._graph.input.extend(declared[self._names[x]] for x in inputs)
        for info, x in zip((*self._graph.input, *self._graph.output), inputs + outputs):
            if x.type != UNTYPED and x.type.is_static:
                info.type.CopyFrom(type_proto(x.type))
        for info in self._graph.input:
            if info.name in self._initializers:
                self._add_initializer(info.name, info.name)

    def _add_initializer(self, old_name: str, name: str) -> None:
        """Copy an initializer of the original as it is stored there."""
        if isinstance(tensor := self._initializers[old_name], TensorProto):
            self._weights[name] = tensor
        else:
            self._graph.sparse_initializer.append(tensor)
            self._graph.sparse_initializer[-1].values.name = name

    def _add_outputs(self, outputs: list[Expr]) -> None:
        """Add the nodes that compute the outputs. An output whose value has another name already gets an Identity."""
        named = [(info.name, x) for info, x in zip(self._graph.output, outputs)]
        for name, x in named:
            self._names.setdefault(x, name)
        self._add_nodes(nn.post_order(outputs))
        for name, x in dict(named).items():
            if self._names[x] != name:
                self._graph.node.append(helper.make_node("Identity", [self._names[x]], [name], self._fresh(name)))

    @property
    def draft(self) -> Draft:
        return Draft(self._model, self._weights, self._original.reader)

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def _name(self, x: Expr, stem: str) -> str:
        if x not in self._names:
            self._names[x] = self._fresh("v" if self._is_terse else stem)
        return self._names[x]

    def _add_nodes(self, order: list[Expr]) -> None:
        used = {(x.operands[0], x.index): x for x in order if isinstance(x, nn.Result)}
        for x in order:
            if isinstance(x, NewNode):
                name = "" if self._is_terse else self._fresh(x.source_node or x.kind)
                inputs = [self._name(operand, f"{name}_constant") for operand in x.operands]
                outputs = [self._name(x, f"{name}_output")]
                self._graph.node.append(helper.make_node(x.kind, inputs, outputs, name, **x.attributes))
            elif isinstance(x, _Carried) and x.operator.kind == STORED:
                self._add_initializer(x.operator.payload, self._name(used[x, 0], x.operator.payload))
            elif isinstance(x, _Carried):
                self._add_carried(x, [used.get((x, i)) for i in range(len(x.operator.types))])
        self._weights |= {self._names[x]: array for x in order if (array := x.array) is not None}

    def _add_carried(self, carried: _Carried, results: list[nn.Result | None]) -> None:
        node = NodeProto.FromString(base64.b64decode(carried.operator.payload))
        node.name = self._fresh(node.name) if node.name else ""
        captured = structure.captured_names(node)
        old = [*filter(None, node.input), *captured]
        names = {name: self._name(x, name) for name, x in zip(old, carried.operands, strict=True)}
        node.input[:] = [names[name] if name else "" for name in node.input]
        inner = _names_inside([node])
        _rename_captures(
            node, {name: self._alias(new) if new in inner else new for name, new in names.items() if name in captured}
        )
        outputs = list(node.output)
        node.output[:] = [self._output_name(name, result) for name, result in zip(outputs, results)]
        self._graph.node.append(node)
        if structure.domain_of(node):  # other tools cannot infer the types past an op that they do not know
            for name, new in zip(outputs, node.output):
                if name in self._annotations:
                    self._graph.value_info.append(ValueInfoProto(name=new, type=self._annotations[name].type))

    def _output_name(self, old_name: str, result: nn.Result | None) -> str:
        """Names an output of a carried node. One that was left out has no name, and an unused one has no result."""
        if not old_name:
            return ""
        return self._fresh(old_name) if result is None else self._name(result, old_name)

    def _alias(self, name: str) -> str:
        """Makes a second name for a value, for a subgraph that captures it but has a value of that name itself."""
        self._graph.node.append(helper.make_node("Identity", [name], [alias := self._fresh(name)]))
        return alias


def draft_of(module: ModuleOp, original: Original) -> Draft:
    """Gives the module as a model if that is small enough, or else with short names, or else the source as it was."""
    for is_terse in False, True:
        draft = Export(module, original, is_terse=is_terse).draft
        if draft.nbytes <= original.nbytes * (1 + EXPORT_GROWTH) + EXPORT_MARGIN:
            return draft
    model = deepcopy(original.source)
    model.graph.ClearField("initializer")
    declared = {info.name: info for info in draft.model.graph.input}  # with the shapes that were pinned
    for info in model.graph.input:
        info.type.CopyFrom(deepcopy(declared.get(info.name, info).type))
    return Draft(model, {tensor.name: tensor for tensor in original.source.graph.initializer}, original.reader)
