"""Reductions, norms, softmax and attention.

Where the opset has no op for one, it is spelt as PyTorch's exporter spells it, since that is what engines recognise.
"""

from collections.abc import Callable

import numpy as np

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.export.graph import Graph, Inexpressible, NewNode, int64s, is_all, writes

REDUCTIONS = {f"reduce_{name}": f"Reduce{name.capitalize()}" for name in ("sum", "prod", "max", "min", "mean")}


def _reduce(graph: Graph, kind: str, x: Expr, over: tuple[int, ...]) -> Expr:
    if not over:  # which ONNX would take for all axes
        return x
    type = Type(tuple(1 if axis in over else dim for axis, dim in enumerate(x.shape)), x.dtype)
    axes = [axis - x.rank if graph.opset >= 11 else axis for axis in over]
    if graph.opset >= (13 if kind == "ReduceSum" else 18):
        return graph.node(kind, type, x, int64s(axes), keepdims=1)
    return graph.node(kind, type, x, axes=axes, keepdims=1)


def reduced_axes(node: NewNode) -> list[int]:
    axes = node.attributes.get("axes") or node.operands[1].array
    assert axes is not None
    return [int(axis) % node.operands[0].rank for axis in axes]


@writes(*REDUCTIONS)
def reduction(graph: Graph, operator: nn.AlongAxes, type: Type, x: Expr) -> Expr:
    is_spatial = x.rank >= 4 and operator.over == tuple(range(2, x.rank)) and type.dtype == dtypes.F32
    if is_spatial and isinstance(operator, nn.ReduceMean):
        return graph.node("GlobalAveragePool", type, x)
    return _reduce(graph, REDUCTIONS[operator.name], x, operator.over)


@writes("cumulative")
def cumulative(graph: Graph, operator: nn.Cumulative, type: Type, x: Expr) -> Expr:
    kind = "CumSum" if operator.combine == "add" else "CumProd"
    return graph.node(kind, type, x, nn.constant(operator.axis, dtypes.I64))


def _refuse_half(type: Type) -> None:
    if dtypes.is_half(type.dtype):
        raise Inexpressible("spelt out in 16 bits, it would round at every step")


@writes("batch_norm")
def batch_norm(graph: Graph, operator: nn.BatchNorm, type: Type, *operands: Expr) -> Expr:
    if type.dtype == dtypes.F64 and float(np.float32(operator.epsilon)) != operator.epsilon:  # as an attribute is
        return operator.expand(*operands)
    return graph.node("BatchNormalization", type, *operands, epsilon=operator.epsilon)


@writes("layer_norm", "rms_norm")
def norm(graph: Graph, operator: nn.LayerNorm | nn.RmsNorm, type: Type, x: Expr) -> Expr:
    over, is_centred = operator.over, isinstance(operator, nn.LayerNorm)
    kind, first = "LayerNormalization" if is_centred else "RMSNormalization", x.rank - len(over)
    is_last = over and over[0] == first and dims.is_static(x.shape[first:])
    if is_last and graph.has(kind, x) and type.dtype != dtypes.F64:  # these ops compute in float32
        ones = nn.constant(np.ones(dims.static(x.shape[first:]), x.dtype))
        return graph.node(kind, type, x, ones, axis=first, epsilon=operator.epsilon)
    _refuse_half(type)
    if is_centred:
        x = graph.write(nn.from_first(x, over))
        x = graph.write(x - _reduce(graph, "ReduceMean", x, over))
    return x / nn.sqrt(_reduce(graph, "ReduceMean", x**2, over) + operator.epsilon)


def _on_last_axes(x: Expr, over: tuple[int, ...], function: Callable[[Expr], Expr]) -> Expr:
    perm = [*(axis for axis in range(x.rank) if axis not in over), *over]
    return nn.transpose(function(nn.transpose(x, perm)), nn.inverse(perm))


@writes("softmax", "log_softmax")
def softmax(graph: Graph, operator: nn.Softmax | nn.LogSoftmax, type: Type, x: Expr) -> Expr:
    """Before opset 13, ONNX's op spans all the axes from `axis` on. Since then it spans only one."""
    over, kind = operator.over, "Softmax" if isinstance(operator, nn.Softmax) else "LogSoftmax"
    if graph.opset >= 13 and len(over) == 1:
        return graph.node(kind, type, x, axis=over[0])
    if graph.opset < 13 and over:
        return _on_last_axes(x, over, lambda y: graph.node(kind, y.type, y, axis=y.rank - len(over)))
    return operator.expand(x)


@writes("attention")
def attention(graph: Graph, operator: nn.Attention, type: Type, q: Expr, k: Expr, v: Expr, mask: Expr) -> Expr:
    _refuse_half(type)
    if operator.hides:
        return operator.expand(q, k, v, mask)
    scores = operator.scores(q, k)
    weights = nn.softmax(scores if is_all(mask, 0) else scores + mask, [q.rank - 1])
    return nn.matmul(nn.select(nn.is_nan(weights), 0, weights) if operator.zero_nan else weights, v)
