"""ONNX nodes as expressions, and the registry that says how each `nn` op is written in them.

A writer is a short function of an op and its operands. It answers with nodes, or with simpler `nn` ops, which are
written in turn. To fuse, it looks at the node that gives an operand and makes a larger one; what is then left without a
user never reaches the file.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto, defs, helper

from nnopt.core.dtypes import I64, DType
from nnopt.core.errors import Error
from nnopt.core.shapes.dims import Dim, symbol_name
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common.known import Matching
from nnopt.onnx.limits import SMALL_CONSTANT


class Inexpressible(Error):
    """An op that this opset has no good way to say."""


class NewNode(Expr):
    """An ONNX node with one result."""

    def __init__(self, kind: str, operands: Sequence[Expr], type: Type, attributes: Mapping[str, Any]) -> None:
        self.kind, self.operands, self.types, self.attributes = kind, tuple(operands), (type,), attributes
        self.source_node = ""


Writer = TypeVar("Writer", bound=Callable[..., Expr])
_WRITERS: dict[str, Callable[..., Expr]] = {}


def writes(*names: str) -> Callable[[Writer], Writer]:
    """Register `function(graph, operator, result type, *operands)` for these ops."""

    def register(function: Writer) -> Writer:
        _WRITERS.update(dict.fromkeys(names, function))
        return function

    return register


def is_all(x: Expr, number: float) -> bool:
    return x.array is not None and bool(np.all(x.array == number))


def int64s(values: Sequence[Dim]) -> Expr:
    return nn.constant(np.array(values, I64))


@cache
def _has(kind: str, opset: int, operands: tuple[DType, ...], result: DType | None = None) -> bool:
    if not defs.has(kind, opset):
        return False
    schema = defs.get_schema(kind, opset)
    formals = list(schema.inputs)
    formals += formals[-1:] * len(operands)  # the last may be variadic
    pairs = [*zip(formals, operands), *([] if result is None else [(schema.outputs[0], result)])]
    names = (TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower() for _, dtype in pairs)
    return all(f"tensor({name})" in formal.types for (formal, _), name in zip(pairs, names))


def _is_written(x: Expr) -> bool:
    """Whether it is a node, an input, or a result of a node that is carried along."""
    if isinstance(x, nn.Result):
        return isinstance(x.operands[0].operator, nn.Opaque)
    return not isinstance(x, nn.Apply)


class Graph:
    """Turns `nn` expressions into nodes. Equal nodes are made once."""

    def __init__(self, opset: int, inputs: Iterable[Expr] = (), *, keeps_dense_layers: bool = False) -> None:
        self.opset = opset
        self.keeps_dense_layers = keeps_dense_layers
        """Whether weights become one matrix on the right, as quantizing needs, even if data must be transposed."""
        self.sizes: dict[str, tuple[Expr, int]] = {}
        """For each symbol, a tensor and an axis that has that size."""
        for x in inputs:
            self.measure(x)
        self.shared: set[Expr] = set()
        """The values with several users, which a fusion would have to compute again."""
        self.source_node = ""
        """The source node that new nodes are named after."""
        self._made: dict[Hashable, Expr] = {}

    def measure(self, x: Expr) -> bool:
        """Let `x` give the size of those of its symbols that no tensor gives yet, and tell whether there were any."""
        named = {name: axis for axis, dim in enumerate(x.shape) if (name := symbol_name(dim))}
        new = {name: (x, axis) for name, axis in named.items() if name not in self.sizes}
        self.sizes.update(new)
        return bool(new)

    def empty_copy(self) -> "Graph":
        """A graph without nodes that takes its sizes from the same tensors, which count as written."""
        other = Graph(self.opset)
        other.sizes = self.sizes
        return other

    def is_free_to_copy(self, x: Expr) -> bool:
        """Whether it is a constant that can be written in another shape without the file's holding it twice."""
        return x.array is not None and (x not in self.shared or x.array.nbytes <= SMALL_CONSTANT)

    def has(self, kind: str, *operands: Expr) -> bool:
        """Whether the opset has this op for operands of these dtypes."""
        return _has(kind, self.opset, tuple(operand.dtype for operand in operands))

    def node(self, kind: str, type: Type, *operands: Expr, **attributes: Any) -> NewNode:
        """The node with these operands, which are written first. Raises Inexpressible if the opset has no such op."""
        operands = tuple(map(self.write, operands))
        if not _has(kind, self.opset, tuple(operand.dtype for operand in operands), type.dtype):
            raise Inexpressible(f"opset {self.opset} has no {kind} for {', '.join(x.dtype.name for x in operands)}")
        node = NewNode(kind, operands, type, attributes)
        node.source_node = self.source_node
        found = self._made.setdefault((kind, operands, type, repr(attributes)), node)
        assert isinstance(found, NewNode)
        return found

    def fusible(self, x: Expr, *kinds: str) -> NewNode | None:
        """`x`, if it is a node of one of these kinds that has no other user."""
        return x if isinstance(x, NewNode) and x.kind in kinds and x not in self.shared else None

    def write(self, root: Expr, leaves: Mapping[Expr, Expr] | None = None) -> Expr:
        """The same value, made of nodes and constants. `leaves` gives parts of it that are written already."""
        return self.write_all([root], leaves)[0]

    def write_all(self, roots: Sequence[Expr], leaves: Mapping[Expr, Expr] | None = None) -> list[Expr]:
        written = dict(leaves or {})
        several: dict[Expr, list[Expr]] = {}
        for expr in nn.post_order(roots, Matching(lambda expr: expr in written or _is_written(expr))):
            if isinstance(expr, nn.Result):
                owner = expr.operands[0]
                written[expr] = several[owner][expr.index] if owner in several else written[owner]
                continue
            assert isinstance(expr, nn.Apply)
            operands = [written.get(x, x) for x in expr.operands]
            if expr.operator.is_users and expr.operator.is_composite:
                several[expr] = self.write_all(expr.operator.checked_expansion(operands))
                written[expr] = several[expr][0]
            else:
                written[expr] = self.apply(expr.operator, expr.type, operands)
        return [written.get(root, root) for root in roots]

    def apply(self, operator: nn.Operator, type: Type, operands: Sequence[Expr]) -> Expr:
        """Write one op, by its registered writer or else by its expansion."""
        if isinstance(operator, nn.Constant):
            return self._made.setdefault(operator.value, nn.Apply(operator, []))
        is_view = isinstance(operator, nn.Reshape | nn.Transpose) and type.is_static
        if is_view and self.is_free_to_copy(operands[0]) and (array := operands[0].array) is not None:
            return self.write(nn.constant(operator.evaluate(array)))
        if (writer := _WRITERS.get(operator.name)) is not None:
            try:
                return self.write(writer(self, operator, type, *operands))
            except Inexpressible:
                # The opset may be able to say two ops, and yet not the one that a writer fuses them into.
                unshared = {x for x in operands if isinstance(x, NewNode)} - self.shared
                if not unshared:
                    raise
                self.shared |= unshared
                return self.write(writer(self, operator, type, *operands))
        expansion = nn.expand(operator, operands) if operator.is_users else operator.expand(*operands)
        if expansion is None:
            raise Inexpressible(f"nn.{operator.name} cannot be written in ONNX")
        return self.write(expansion)
