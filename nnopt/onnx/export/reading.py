"""Importing a model in order to write it back.

A node becomes `nn` ops only if that assumes nothing about open sizes, and if they can be written back as well as it
was. Any other node is carried through the optimizer as an `nn.opaque`. Its operands are the node's inputs that are not
omitted, then the values that its subgraphs capture; its payload is the node, in base64.
"""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, inliner
from xdsl.dialects.builtin import ModuleOp

import nnopt.onnx.importer.ops  # noqa: F401 (registers the ops)
from nnopt.core import dtypes
from nnopt.core.errors import Error
from nnopt.core.limits import MAX_RANK
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import Guard, collecting_guards
from nnopt.core.shapes.signature import NeedsExample
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.errors import Unsupported
from nnopt.onnx.export.graph import Graph, Inexpressible, NewNode
from nnopt.onnx.format.files import read_model
from nnopt.onnx.format.tensors import TensorReader, dtype_coded
from nnopt.onnx.importer import sizes, structure
from nnopt.onnx.importer.inputs import Inputs, declared_shape
from nnopt.onnx.importer.known import Known
from nnopt.onnx.importer.registry import Value
from nnopt.onnx.importer.schemas import qualified
from nnopt.onnx.importer.walker import Lost, Scope, Walker

UNTYPED = Type((1,) * MAX_RANK, dtypes.U8)
"""Stands for a type that is not known. Only opaque ops ever see a value that has it."""
STORED = "(initializer)"
"""The kind of an opaque op that stands for an initializer, named by its payload, whose dtype `nn` does not have."""

_QUANTIZING = {"DequantizeLinear", "QuantizeLinear"}
"""Engines look for these, even on constants, to choose their integer kernels."""
_NOT_BROADCASTING = {"BatchNormalization", "Concat", "Conv", "Reshape", "Split", "Squeeze"}
_SIZES_TRIED = range(1, 1025)


@dataclass(frozen=True)
class Original:
    """What a module is written back into."""

    proto: ModelProto
    reader: TensorReader
    opset: int
    undecided: tuple[str, ...]
    """The nodes that are carried because what they do depends on open sizes."""


def read_for_export(
    source: Path | bytes | ModelProto, shapes: Mapping[str, Sequence[int]]
) -> tuple[ModuleOp, Original]:
    try:
        return _read(source, shapes)
    except Error as error:
        raise Error(f"{source}: {error}" if isinstance(source, Path) else str(error)) from None


def _read(source: Path | bytes | ModelProto, shapes: Mapping[str, Sequence[int]]) -> tuple[ModuleOp, Original]:
    file = read_model(source, whole_nodes=True)
    model, reader = file.proto, TensorReader(file)
    structure.check_size(model.graph, structure.functions_of(model))
    if model.functions:
        model = inliner.inline_local_functions(model)
    if not model.graph.output:
        raise Error("the graph has no outputs")
    declared = Inputs(model.graph, shapes, None)
    inputs = {name: nn.Placeholder(declared.types.get(name, UNTYPED)) for name in declared.names}
    scope = Scope(structure.opsets_of(model), values=dict(inputs))
    walker = _CarryingWalker(model, reader, inputs, scope.opsets.get("", 0))
    with sizes.never_guessing():
        values = walker.graph(model.graph, scope)
    outputs = [(info.name, walker.tensor(info.name, value)) for info, value in zip(model.graph.output, values)]
    original = Original(model, reader, walker.opset, tuple(walker.undecided))
    return nn.build_module(list(inputs.items()), outputs), original


class _CarryingWalker(Walker):
    def __init__(self, model: ModelProto, reader: TensorReader, inputs: Mapping[str, Expr], opset: int) -> None:
        super().__init__(reader, {}, Known({expr: name for name, expr in inputs.items()}, None))
        self.opset, self.undecided = opset, list[str]()
        self._inputs = list(inputs.values())
        self._symbols = dims.symbols_of(*(dim for x in self._inputs for dim in x.shape))
        self._annotations = {info.name: info for info in (*model.graph.value_info, *model.graph.output)}
        self._initializers = {tensor.name for tensor in model.graph.initializer}
        self._stored: dict[str, Expr] = {}

    def look_up(self, name: str, scope: Scope) -> Value | Lost | None:
        try:
            return super().look_up(name, scope)
        except Unsupported:
            if name not in self._initializers:
                raise
            return self.tensor(name, None)

    def tensor(self, name: str, value: object) -> Expr:
        if isinstance(value, Expr):
            return value
        if name not in self._initializers:
            raise Error(f"the sparse tensor {name!r} has an element type that is not supported")
        return self._stored.setdefault(name, nn.Apply(nn.Opaque(STORED, name, (UNTYPED,)), []))

    def visit(self, node: NodeProto, scope: Scope) -> Sequence[Value | Lost]:
        if scope.depth:
            return super().visit(node, scope)
        names = [*filter(None, node.input), *structure.captured_names(node)]
        operands = [self.tensor(name, self.look_up(name, scope)) for name in names]
        results = None if any(x.type == UNTYPED for x in operands) else self._imported(node, scope, operands)
        if results is None:
            types = [self._annotated(self._annotations.get(name)) for name in node.output]
        elif self._is_worth_keeping(node, operands, [x for x, name in zip(results, node.output) if name]):
            return results
        else:
            types = [x.type for x in results] + [UNTYPED] * (len(node.output) - len(results))
        payload = base64.b64encode(node.SerializeToString()).decode()
        kind = qualified(structure.domain_of(node), node.op_type)
        carried = nn.Apply(nn.Opaque(kind, payload, tuple(types)), operands)
        carried.source_nodes = (scope.name_of(node),)
        return carried.results

    def _imported(self, node: NodeProto, scope: Scope, operands: list[Expr]) -> list[Expr] | None:
        """None if even the types of its results are in doubt."""
        try:
            with collecting_guards() as guards:
                values = super().visit(node, scope)
        except Unsupported:
            return None
        except NeedsExample:
            self.undecided.append(scope.name_of(node))
            return None
        results = [value for value in values if isinstance(value, Expr)]
        if node.op_type not in _NOT_BROADCASTING and any(_could_broadcast(g, operands + results) for g in guards):
            self.undecided.append(scope.name_of(node))
            return None
        return results if len(results) == len(values) else None

    def _is_worth_keeping(self, node: NodeProto, operands: list[Expr], results: list[Expr]) -> bool:
        """Whether the ops go back to one node, or are constants or shape arithmetic, which folding removes."""
        made = [x.operator for x in nn.post_order(results, set(operands)) if isinstance(x, nn.Apply)]
        if node.op_type in _QUANTIZING or any(isinstance(operator, nn.Structured) for operator in made):
            return False
        leaves: dict[Expr, Expr] = {x: nn.Placeholder(x.type) for x in operands if self.known.varies(x)}
        data = set(leaves.values())
        leaves |= {x: self._folded(x) for x in operands if x not in leaves}
        graph = Graph(self.opset, self._inputs)
        try:
            with collecting_guards():
                written = [graph.write(x, leaves) for x in results]
        except Inexpressible:
            return False
        count = 0
        for expr in nn.post_order(written):
            if isinstance(expr, NewNode) and not (expr.type.is_static and data.isdisjoint(expr.operands)):
                data.add(expr)
                count += 1
        return count <= 1

    def _folded(self, x: Expr) -> Expr:
        value = self.known.certain(x)
        return nn.constant(value) if value is not None and value.dtype != np.object_ else nn.Placeholder(x.type)

    def _annotated(self, info: ValueInfoProto | None) -> Type:
        shape = None if info is None else declared_shape(info)
        if info is None or shape is None or not all(isinstance(dim, int) or dim in self._symbols for dim in shape):
            return UNTYPED
        try:
            dtype = dtype_coded(info.type.tensor_type.elem_type)
        except Error:
            return UNTYPED
        return Type(tuple(dim if isinstance(dim, int) else dims.symbol(dim) for dim in shape), dtype)


def _could_broadcast(guard: Guard, tensors: Iterable[Expr]) -> bool:
    """Whether ONNX might accept sizes that break the guard, because one of two unequal dimensions is 1.

    Any other guard is something that the original node requires too.
    """
    symbols = dims.symbols_of(guard.value)
    if guard.relation != "==" or len(symbols) != 1:
        return guard.relation == "=="
    involved = {dim for x in tensors for dim in x.shape if dims.symbols_of(dim) == symbols}
    tried = (dict.fromkeys(symbols, size) for size in _SIZES_TRIED)
    return any(not guard.holds(size) and any(dims.evaluate(dim, size) == 1 for dim in involved) for size in tried)
