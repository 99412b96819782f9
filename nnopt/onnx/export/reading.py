"""Importing a model in order to write it back.

An exported file has no guards, so nothing is assumed. Every open dimension of an input is a symbol of its own, whatever
the file calls it, and may be 0. A node becomes `nn` ops only if they hold for all such sizes, and if they can be
written back as well as it was. Any other node is carried through the optimizer as an `nn.opaque`. Its operands are the
node's inputs that are not omitted, then the values that its subgraphs capture; its payload is the node, in base64.

A size of a carried node's result that is not known becomes a new symbol, so that what follows can still be optimized.
Such a result is an extra output of the module, ahead of the model's own, since its size may be needed when it is not.
"""

import base64
import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto, SparseTensorProto
from xdsl.dialects.builtin import ModuleOp

import nnopt.frontends.onnx.ops  # noqa: F401 (registers the ops)
from nnopt.core import dtypes
from nnopt.core.errors import Error, Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import Guard, collecting_guards
from nnopt.core.shapes.signature import NeedsExample
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import sizes
from nnopt.frontends.common.known import Known
from nnopt.frontends.onnx import structure
from nnopt.frontends.onnx.inputs import Inputs
from nnopt.frontends.onnx.schemas import qualified
from nnopt.frontends.onnx.values import Value
from nnopt.frontends.onnx.walker import Lost, Scope, Walker
from nnopt.onnx.export.carried import UNTYPED, inferred_types
from nnopt.onnx.export.functions import inlined
from nnopt.onnx.export.graph import Graph, Inexpressible, NewNode
from nnopt.onnx.format.bundle import Bundle, naming_file
from nnopt.onnx.format.files import read_model
from nnopt.onnx.format.tensors import TensorReader, dtype_coded
from nnopt.onnx.limits import SMALL_CONSTANT

STORED = "(initializer)"
"""The kind of an opaque op that stands for an initializer that is sparse or of a dtype that `nn` lacks, by its name."""

FREE_INITIALIZERS = 4
"""The first IR version in which an initializer need not be an input too."""

_QUANTIZING = {"DequantizeLinear", "QuantizeLinear"}
"""Engines look for these, even on constants, to choose their integer kernels."""
_NOT_BROADCASTING = {"BatchNormalization", "Concat", "Conv", "Reshape", "Split", "Squeeze"}
"""These ops never stretch a size of 1, so a guard that two of their sizes are equal assumes nothing."""
_NEEDING_ROOM = {"ArgMax", "ArgMin", "Conv", "Split"}
"""These ops require the same least sizes as the `nn` ops that they become, so such a guard assumes nothing."""
_SMOOTH = {"Add", "Concat", "Expand", "Gather", "MatMul", "Mul", "Reshape", "Slice", "Squeeze", "Sub", "Where"}
"""The ops that open sizes often leave undecided, and whose operands may still be rounded differently."""
_SIZES_TRIED = range(1, 1025)
"""The values of a symbol that are tried, to see whether a size of 1 could broadcast where a guard is broken."""


@dataclass(frozen=True)
class Original:
    """What the export needs to know of the model that a module was read from."""

    proto: ModelProto
    reader: TensorReader
    opset: int
    undecided: tuple[str, ...]
    """The nodes that are carried because what they do depends on open sizes."""
    source: ModelProto
    """The model as it was read, whereas `proto` has its functions written out."""
    nbytes: int
    """The size of the model's files together."""


def read_for_export(source: Bundle | ModelProto, shapes: Mapping[str, Sequence[int]]) -> tuple[ModuleOp, Original]:
    with naming_file(source):
        return _read(source, shapes)


def _read(source: Bundle | ModelProto, shapes: Mapping[str, Sequence[int]]) -> tuple[ModuleOp, Original]:
    file = read_model(source, whole_nodes=True)
    model, reader = file.proto, TensorReader(file)
    structure.checked_size(model.graph, structure.functions_of(model))
    model = inlined(model) if model.functions else model
    if not model.graph.output:
        raise Error("the graph has no outputs")
    walker = _CarryingWalker(model, reader, _inputs_of(model, shapes))
    with sizes.attempting(sizes.Attempt(may_guess=False)):
        values = walker.graph(model.graph, Scope(structure.opsets_of(model), values=dict(walker.inputs)))
    outputs = [(info.name, walker.tensor(info.name, value)) for info, value in zip(model.graph.output, values)]
    measured = [(f"(measured {number})", x) for number, x in enumerate(walker.measured)]
    nbytes = sum(each.size for each in file.bundle.files) or file.proto.ByteSize()
    original = Original(model, reader, walker.opset, tuple(walker.undecided), file.proto, nbytes)
    return nn.build_module(list(walker.inputs.items()), [*measured, *outputs]), original


def _inputs_of(model: ModelProto, shapes: Mapping[str, Sequence[int]]) -> Inputs:
    """An input with a default stays an input, so nothing is folded into it.

    The oldest files had to list every weight as an input, and no engine takes those for more than constants.
    """
    defaults = structure.initializers_of(model.graph) if model.ir_version >= FREE_INITIALIZERS else {}
    inputs = Inputs(model.graph, shapes, None, dict.fromkeys(defaults, 1))
    if not shapes:
        return inputs
    for name, type in inputs.types.items():
        default_shape = defaults[name].dims if name in defaults else ()
        if any(isinstance(dim, int) and dim != size for dim, size in zip(type.shape, default_shape)):
            raise Error(f"input {name!r} is pinned to {list(type.shape)}, but its default has {default_shape}")
    return inputs


class _CarryingWalker(Walker):
    """A walker that carries a node along as an opaque op wherever importing it would assume or lose something."""

    def __init__(self, model: ModelProto, reader: TensorReader, declared: Inputs) -> None:
        self._numbers = itertools.count()
        types = {name: type for name, type in declared.types.items() if name not in declared.strings}
        self.inputs: dict[str, Expr] = {name: self._input(types.get(name)) for name in declared.names}
        known = Known({expr: name for name, expr in self.inputs.items()}, None)
        super().__init__(reader, {}, known, structure.checked_size(model.graph, structure.functions_of(model)))
        self.opset, self.undecided = structure.opsets_of(model).get("", 0), list[str]()
        self.measured: list[Expr] = []
        """The results of carried nodes that brought in a symbol."""
        self._sources = Graph(self.opset, list(self.inputs.values()))
        self._initializers = structure.initializers_of(model.graph)
        self._stored: dict[str, Expr] = {}

    def _fresh(self) -> Dim:
        return dims.symbol(f"size{next(self._numbers)}")

    def _input(self, type: Type | None) -> Expr:
        if type is None:
            return nn.Placeholder(UNTYPED)
        return nn.Placeholder(Type(tuple(d if isinstance(d, int) else self._fresh() for d in type.shape), type.dtype))

    def look_up(self, name: str, scope: Scope) -> Value | Lost | None:
        if not scope.depth and name not in self.inputs and isinstance(self._initializers.get(name), SparseTensorProto):
            return self.tensor(name, None)
        try:
            value = super().look_up(name, scope)
            is_narrow = isinstance(value, Expr) and value.array is not None and dtypes.is_narrow(value.dtype)
            return self.tensor(name, None) if is_narrow and not scope.depth else value
        except Unsupported:
            if name not in self._initializers:
                raise
            return self.tensor(name, None)

    def tensor(self, name: str, value: object) -> Expr:
        if isinstance(value, Expr):
            return value
        type = UNTYPED
        if isinstance(tensor := self._initializers[name], SparseTensorProto):
            with suppress(Error):
                type = Type(tuple(tensor.dims), dtype_coded(tensor.values.data_type))
        return self._stored.setdefault(name, nn.Apply(nn.Opaque(STORED, name, (type,)), []))

    def visit(self, node: NodeProto, scope: Scope) -> Sequence[Value | Lost]:
        if scope.depth:
            return super().visit(node, scope)
        names = [*filter(None, node.input), *structure.captured_names(node)]
        operands = [self.tensor(name, self.look_up(name, scope)) for name in names]
        results = None if any(x.type == UNTYPED for x in operands) else self._imported(node, scope, operands)
        if results is None:
            types = inferred_types(node, self.opset, dict(zip(names, operands)), self.known, self._fresh)
        elif self._is_worth_keeping(node, operands, [x for x, name in zip(results, node.output) if name]):
            return results
        else:
            types = [x.type for x in results] + [UNTYPED] * (len(node.output) - len(results))
        payload = base64.b64encode(node.SerializeToString()).decode()
        kind = qualified(structure.domain_of(node), node.op_type)
        carried = nn.Apply(nn.Opaque(kind, payload, tuple(types), kind in _SMOOTH), operands)
        carried.source_nodes, results = (scope.name_of(node),), carried.results
        self.measured += [x for x, name in zip(results, node.output) if name and self._sources.measure(x)]
        return results

    def _imported(self, node: NodeProto, scope: Scope, operands: list[Expr]) -> list[Expr] | None:
        """The node's results as `nn` expressions, or None if even their types are in doubt."""
        try:
            with collecting_guards() as guards:
                values = super().visit(node, scope)
        except Unsupported:
            return None
        except NeedsExample:
            self.undecided.append(scope.name_of(node))
            return None
        results = [value for value in values if isinstance(value, Expr)]
        if not all(_is_required_by(node, guard, operands + results) for guard in guards):
            self.undecided.append(scope.name_of(node))
            return None
        return results if len(results) == len(values) and not any(dtypes.is_narrow(x.dtype) for x in results) else None

    def _is_worth_keeping(self, node: NodeProto, operands: list[Expr], results: list[Expr]) -> bool:
        """Whether the ops go back to one node, or are constants or shape arithmetic, which folding removes."""
        made = nn.post_order(results, set(operands))
        if (
            node.op_type in _QUANTIZING
            or structure.domain_of(node)
            or any(isinstance(x.operator, nn.Structured) for x in made)
        ):
            return False
        is_plain_constant = node.op_type == "Constant" and not node.attribute[0].HasField("sparse_tensor")
        if not is_plain_constant and sum(x.array.nbytes for x in made if x.array is not None) > SMALL_CONSTANT:
            return False
        leaves: dict[Expr, Expr] = {x: nn.Placeholder(x.type) for x in operands if self.known.varies(x)}
        data = set(leaves.values())
        leaves |= {x: self._folded(x) for x in operands if x not in leaves}
        graph = self._sources.empty_copy()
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


def _is_required_by(node: NodeProto, guard: Guard, tensors: Iterable[Expr]) -> bool:
    """Whether ONNX too refuses the sizes that break the guard. It takes unequal ones if a 1 broadcasts."""
    if guard.relation == ">=":
        return node.op_type in _NEEDING_ROOM or node.op_type.endswith("Pool")
    if node.op_type in _NOT_BROADCASTING:
        return True
    if len(symbols := dims.symbols_of(guard.value)) != 1:
        return False
    involved = {dim for x in tensors for dim in x.shape if dims.symbols_of(dim) == symbols}
    tried = (dict.fromkeys(symbols, size) for size in _SIZES_TRIED)
    return all(guard.holds(size) or all(dims.evaluate(dim, size) != 1 for dim in involved) for size in tried)
