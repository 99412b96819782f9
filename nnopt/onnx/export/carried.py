"""The types of the nodes that are carried along. Only ONNX's own inference is asked, never the file's annotations."""

from collections.abc import Callable, Mapping, Sequence

from onnx import NodeProto, TensorProto, TypeProto, defs, helper, numpy_helper, shape_inference

from nnopt.core import dtypes
from nnopt.core.errors import Error
from nnopt.core.limits import MAX_RANK
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn import Expr
from nnopt.frontends.common.known import Known
from nnopt.frontends.onnx import structure
from nnopt.onnx.format.tensors import dtype_coded, type_proto

UNTYPED = Type((1,) * MAX_RANK, dtypes.U8)
"""Stands for a type that is not known. Only opaque ops ever see a value that has it."""

_LONGEST_PARAMETER = 2 * MAX_RANK


def inferred_types(
    node: NodeProto, opset: int, operands: Mapping[str, Expr], known: Known, fresh: Callable[[], Dim]
) -> list[Type]:
    """The type of each of the node's outputs. A size that inference cannot give becomes a `fresh` symbol."""
    is_typed = all(x.type != UNTYPED for x in operands.values()) and not any(structure.subgraphs(node))
    if not is_typed or structure.domain_of(node) or not defs.has(node.op_type, opset):
        return [UNTYPED] * len(node.output)
    spelled = {str(dim): dim for x in operands.values() for dim in x.shape if not isinstance(dim, int)}
    short = {name: x for name, x in operands.items() if dims.is_at_least(_LONGEST_PARAMETER, x.type.size)}
    values = {name: value for name, x in short.items() if (value := known.certain(x)) is not None}
    data = {name: numpy_helper.from_array(value) for name, value in values.items() if value.dtype != object}
    found = _infer(node, opset, {name: type_proto(x.type) for name, x in operands.items()}, data)

    def type_of(name: str) -> Type:
        if name not in found or not (tensor := found[name].tensor_type).HasField("shape"):
            return UNTYPED
        shape: list[Dim | None] = [
            dim.dim_value if dim.HasField("dim_value") else spelled.get(dim.dim_param) for dim in tensor.shape.dim
        ]
        if node.op_type == "Reshape" and node.input[1] in values:  # inference needs the whole shape as numbers
            given: Sequence[Dim] = values[node.input[1]].tolist()
            shape = [wanted if dims.is_at_least(wanted, 1) else dim for wanted, dim in zip(given, shape)]
        try:
            return Type(tuple(fresh() if dim is None else dim for dim in shape), dtype_coded(tensor.elem_type))
        except Error:
            return UNTYPED

    return list(map(type_of, node.output))


def _infer(
    node: NodeProto, opset: int, types: dict[str, TypeProto], data: dict[str, TensorProto]
) -> dict[str, TypeProto]:
    schema, opsets = defs.get_schema(node.op_type, opset), [helper.make_opsetid("", opset)]
    try:
        return shape_inference.infer_node_outputs(schema, node, {"": TypeProto(), **types}, data, None, opsets)
    except Exception:  # the bindings raise a class of their own for each kind of check
        return {}
