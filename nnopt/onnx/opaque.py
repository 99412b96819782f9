"""Importing for export: a node that cannot be compiled is carried along as it is.

The operands of its `nn.opaque` are the node's inputs that are not omitted, then `structure.captured_names(node)`, and
there is a result for each entry of the node's outputs. A result whose type the file does not give in full has the type
`UNTYPED`, and the nodes that use it are carried along too.
"""

import base64
from collections.abc import Mapping, Sequence

from onnx import FunctionProto, GraphProto, NodeProto, ValueInfoProto

from nnopt.core import dims, dtypes
from nnopt.core.errors import Error, NeedsExample
from nnopt.core.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx import structure
from nnopt.onnx.errors import Unsupported
from nnopt.onnx.graph import Lost, Scope, Walker
from nnopt.onnx.inputs import declared_shape
from nnopt.onnx.known import Known
from nnopt.onnx.registry import Value
from nnopt.onnx.schemas import qualified
from nnopt.onnx.tensors import TensorReader, dtype_coded

UNTYPED = Type((dims.symbol("untyped"),), dtypes.U8)


class CarryingWalker(Walker):
    def __init__(
        self,
        reader: TensorReader,
        functions: Mapping[structure.FunctionKey, FunctionProto],
        known: Known,
        graph: GraphProto,
        symbols: frozenset[str],
    ) -> None:
        super().__init__(reader, functions, known)
        self._annotations = {info.name: info for info in (*graph.value_info, *graph.output)}
        self._symbols = symbols

    def visit(self, node: NodeProto, scope: Scope) -> Sequence[Value | Lost]:
        if scope.depth:
            return super().visit(node, scope)
        values = [self.look_up(name, scope) for name in (*filter(None, node.input), *structure.captured_names(node))]
        operands = [value for value in values if isinstance(value, Expr)]
        if not any(operand.type == UNTYPED for operand in operands):
            try:
                results = super().visit(node, scope)
                if all(isinstance(result, Expr) for result, name in zip(results, node.output) if name):
                    return results
            except (Unsupported, NeedsExample):
                pass
        if len(operands) < len(values):
            raise Unsupported("it uses a constant of a type that cannot be carried through the optimizer")
        types = tuple(self._type(self._annotations.get(name)) for name in node.output)
        payload = base64.b64encode(node.SerializeToString()).decode()
        carried = nn.Apply(nn.Opaque(qualified(structure.domain_of(node), node.op_type), payload, types), operands)
        carried.sources = (scope.name_of(node),)
        return carried.results

    def _type(self, info: ValueInfoProto | None) -> Type:
        shape = None if info is None else declared_shape(info)
        if info is None or shape is None or not all(isinstance(dim, int) or dim in self._symbols for dim in shape):
            return UNTYPED
        try:
            dtype = dtype_coded(info.type.tensor_type.elem_type)
        except Error:
            return UNTYPED
        return Type(tuple(dim if isinstance(dim, int) else dims.symbol(dim) for dim in shape), dtype)
