"""From a module to an ONNX file: names, initializers, and the nodes that were carried along."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import BinaryIO

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from nnopt.core.dtypes import Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import collecting_guards
from nnopt.core.shapes.types import Type
from nnopt.core.system.files import atomic_output
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.export.graph import Graph, Inexpressible, NewNode
from nnopt.onnx.export.reading import STORED, UNTYPED, Original
from nnopt.onnx.importer import structure

LARGEST_FILE = 2**31 - 1
"""Protobuf's limit."""
_SMALLEST_EXTERNAL = 1024
_EXTERNAL_ALIGNMENT = 4096
_FREE_INITIALIZERS = 4
"""The first IR version in which an initializer need not be an input too."""


def is_expressible(roots: Iterable[Expr], module: ModuleOp, original: Original) -> bool:
    """Whether these expressions, over values of the module, could be written."""
    graph = Graph(original.opset, [nn.Value(argument) for argument in nn.entry_of(module).args])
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


def _written(module: ModuleOp, opset: int) -> tuple[list[Expr], list[Expr]]:
    """The inputs and the outputs, with nodes between them."""
    block = nn.entry_of(module).body.block
    inputs: list[Expr] = [nn.Placeholder(nn.type_of(argument)) for argument in block.args]
    values: dict[SSAValue, Expr] = dict(zip(block.args, inputs))
    graph = Graph(opset, inputs)
    for op in nn.ops_of(block):
        graph.source_node, operands = next(reversed(nn.source_nodes_of(op)), ""), [values[x] for x in op.operands]
        if isinstance(op.operator, nn.Opaque):
            carried = _Carried(op.operator, operands)
            values.update((result, nn.Result(carried, i)) for i, result in enumerate(op.results))
        elif op.regions:
            raise Inexpressible(f"{op.name} cannot be written in ONNX")
        else:
            (result,) = op.results
            values[result] = graph.apply(op.operator, nn.type_of(result), operands)
            if result.has_more_than_one_use():
                graph.shared.add(values[result])
    return inputs, [values[value] for value in nn.yielded(block)]


def _graphs_in(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    for node in nodes:
        for graph in structure.subgraphs(node):
            yield graph
            yield from _graphs_in(graph.node)


def _defined_in(graph: GraphProto) -> set[str]:
    parts = (*graph.input, *graph.initializer, *(tensor.values for tensor in graph.sparse_initializer))
    return {*(part.name for part in parts), *(name for node in graph.node for name in node.output)}


def _rename_captures(node: NodeProto, names: Mapping[str, str]) -> None:
    for graph in structure.subgraphs(node):
        own = _defined_in(graph)
        visible = {old: new for old, new in names.items() if old not in own}
        for inner in graph.node:
            inner.input[:] = [visible.get(name, name) for name in inner.input]
            _rename_captures(inner, visible)
        for output in graph.output:
            output.name = visible.get(output.name, output.name)


def _info(name: str, type: Type) -> ValueInfoProto:
    shape = [dim if isinstance(dim, int) else dims.symbol_name(dim) for dim in type.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(type.dtype), shape)


class Export:
    """A module as an ONNX model, with all that the original said beside its nodes. Weights are copied in last."""

    def __init__(self, module: ModuleOp, original: Original) -> None:
        self._original, old = original, original.proto.graph
        self._model = ModelProto()
        self._model.CopyFrom(original.proto)
        self._model.ir_version = max(self._model.ir_version, _FREE_INITIALIZERS)
        self._model.ClearField("training_info")
        self._graph = self._model.graph
        for part in "node", "initializer", "sparse_initializer", "input", "value_info", "quantization_annotation":
            self._graph.ClearField(part)
        self._weights: dict[str, Array | TensorProto] = {}
        self._taken = {"", *(info.name for info in (*old.input, *old.output))}.union(
            *map(_defined_in, _graphs_in(old.node))
        )
        self._counts: dict[str, int] = {}

        with collecting_guards():
            inputs, outputs = _written(module, original.opset)
        self._names = dict(zip(inputs, (port.name for port in nn.signature_of(nn.entry_of(module)).inputs)))
        declared = {info.name: info for info in old.input}
        self._graph.input.extend(declared[name] for name in self._names.values())
        for info, x in zip((*self._graph.input, *self._graph.output), inputs + outputs):
            if x.type != UNTYPED and x.type.is_static:
                info.type.CopyFrom(_info(info.name, x.type).type)
        for info, x in zip(old.output, outputs):
            self._names.setdefault(x, info.name)
        self._add_nodes(nn.post_order(outputs))
        for name, x in {info.name: x for info, x in zip(old.output, outputs)}.items():
            if self._names[x] != name:
                self._graph.node.append(helper.make_node("Identity", [self._names[x]], [name], self._fresh(name)))

    @property
    def nodes(self) -> Iterable[NodeProto]:
        return self._graph.node

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def _name(self, x: Expr, stem: str) -> str:
        if x not in self._names:
            self._names[x] = self._fresh(stem)
        return self._names[x]

    def _add_nodes(self, order: list[Expr]) -> None:
        used = {(x.operands[0], x.index): x for x in order if isinstance(x, nn.Result)}
        for x in order:
            if isinstance(x, NewNode):
                name = self._fresh(x.source_node or x.kind)
                inputs = [self._name(operand, f"{name}_constant") for operand in x.operands]
                outputs = [self._name(x, f"{name}_output")]
                self._graph.node.append(helper.make_node(x.kind, inputs, outputs, name, **x.attributes))
            elif isinstance(x, _Carried) and x.operator.kind == STORED:
                name = self._name(used[x, 0], x.operator.payload)
                self._weights[name] = next(
                    t for t in self._original.proto.graph.initializer if t.name == x.operator.payload
                )
            elif isinstance(x, _Carried):
                self._add_carried(x, [used.get((x, i)) for i in range(len(x.operator.types))])
        self._weights |= {self._names[x]: array for x in order if (array := x.array) is not None}

    def _add_carried(self, carried: _Carried, results: list[nn.Result | None]) -> None:
        node = NodeProto.FromString(base64.b64decode(carried.operator.payload))
        node.name = node.name and self._fresh(node.name)
        old = [*filter(None, node.input), *structure.captured_names(node)]
        names = {name: self._name(x, name) for name, x in zip(old, carried.operands, strict=True)}
        node.input[:] = [name and names[name] for name in node.input]
        _rename_captures(node, names)
        node.output[:] = [n and (self._name(x, n) if x else self._fresh(n)) for n, x in zip(node.output, results)]
        self._graph.node.append(node)
        if structure.domain_of(node):  # so that tools can infer types past an op that they do not know
            outputs = {info.name for info in self._graph.output}
            typed = zip(node.output, carried.operator.types)
            self._graph.value_info.extend(_info(n, t) for n, t in typed if n and t != UNTYPED and n not in outputs)

    def _inner_tensors(self) -> list[TensorProto]:
        graphs = list(_graphs_in(self._graph.node))
        attributes = [a for graph in (self._graph, *graphs) for node in graph.node for a in node.attribute]
        return [*(t for graph in graphs for t in graph.initializer), *(a.t for a in attributes if a.HasField("t"))]

    def save(self, path: Path, largest: int = LARGEST_FILE) -> list[Path]:
        """The files written. Past `largest` bytes, the weights go to a file beside the model."""
        inner = self._inner_tensors()
        size = self._model.ByteSize() + sum(map(_size_of, (*inner, *self._weights.values())))
        size += sum(len(name) + 128 for name in self._weights)
        paths = [path, path.with_name(f"{path.name}.data")] if size > largest else [path]
        with ExitStack() as stack:
            main, *external = (stack.enter_context(atomic_output(file)) for file in paths)

            def place(tensor: TensorProto) -> TensorProto:
                if tensor.external_data:  # it still refers to the original's files
                    tensor.CopyFrom(numpy_helper.from_array(self._original.reader.read(tensor), tensor.name))
                if external and len(tensor.raw_data) >= _SMALLEST_EXTERNAL:
                    _move_out(tensor, external[0], paths[1].name)
                return tensor

            for tensor in inner:
                place(tensor)
            # One at a time and apart from the model, since a message keeps the memory of whatever it once held.
            for name, weight in self._weights.items():
                tensor = deepcopy(weight) if isinstance(weight, TensorProto) else numpy_helper.from_array(weight)
                tensor.name = name
                self._graph.initializer.append(place(tensor))
            main.write(self._model.SerializeToString())
        return paths


def _size_of(weight: Array | TensorProto) -> int:
    if not isinstance(weight, TensorProto):
        return weight.nbytes
    itemsize = helper.tensor_dtype_to_np_dtype(weight.data_type).itemsize
    return max(weight.ByteSize(), dims.evaluate(dims.product(weight.dims), {}) * itemsize)


def _move_out(tensor: TensorProto, stream: BinaryIO, location: str) -> None:
    stream.write(bytes(-stream.tell() % _EXTERNAL_ALIGNMENT))
    entries = {"location": location, "offset": stream.tell(), "length": stream.write(tensor.raw_data)}
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
