"""Scalar functions, and the scales and biases that ONNX's larger ops take as operands."""

import math

import numpy as np
from onnx import helper

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, Function
from nnopt.onnx.export.graph import Graph, NewNode, is_all, writes

_SAME_NAME = "sub div pow neg abs floor ceil round sqrt exp log erf sin cos tan asin acos atan sinh cosh tanh asinh"
_KINDS = {
    **{name: name.capitalize() for name in f"{_SAME_NAME} acosh atanh sigmoid softplus".split()},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "is_nan": "IsNaN", "select": "Where"},
}
_NORMS = ("LayerNormalization", "RMSNormalization")


@writes(*_KINDS)
def plain(graph: Graph, function: nn.Operator, type: Type, *operands: Expr) -> Expr:
    if function is nn.div and dtypes.is_float(type.dtype) and is_all(operands[0], 1) and operands[1].type == type:
        return graph.node("Reciprocal", type, operands[1])
    return graph.node(_KINDS[function.name], type, *operands)


@writes("and", "or", "xor", "not")
def logic(graph: Graph, function: Function, type: Type, *operands: Expr) -> Expr:
    kind = function.name.capitalize()
    return graph.node(kind if type.dtype == dtypes.BOOL else f"Bitwise{kind}", type, *operands)


@writes("rem")
def remainder(graph: Graph, function: Function, type: Type, a: Expr, b: Expr) -> Expr:
    return graph.node("Mod", type, a, b, fmod=0 if type.dtype.kind == "u" else 1)


@writes("cast")
def cast(graph: Graph, cast: nn.Cast, type: Type, x: Expr) -> Expr:
    return x if x.type == type else graph.node("Cast", type, x, to=helper.np_dtype_to_tensor_dtype(type.dtype))


@writes("min", "max")
def extreme(graph: Graph, function: Function, type: Type, a: Expr, b: Expr) -> Expr:
    kind = function.name.capitalize()
    if dtypes.is_float(type.dtype) and graph.opset < 8:  # before opset 8, Min and Max do not broadcast
        a, b = nn.broadcast(a, type.shape), nn.broadcast(b, type.shape)
    if dtypes.is_float(type.dtype) or graph.has(kind, a, b):
        return graph.node(kind, type, a, b)
    if function is nn.minimum:
        return nn.select(nn.less(a, b), a, b)
    return nn.select(nn.less(a, b), b, a)


@writes("relu")
def relu(graph: Graph, function: Function, type: Type, x: Expr) -> Expr:
    """Few engines have Relu for every integer type."""
    return graph.node("Relu", type, x) if dtypes.is_float(type.dtype) else nn.maximum(x, 0)


@writes("clamp")
def clamp(graph: Graph, function: Function, type: Type, x: Expr, low: Expr, high: Expr) -> Expr:
    if x.type == type and low.type.size == high.type.size == 1 and graph.has("Clip", x):
        if graph.opset >= 11:
            return graph.node("Clip", type, x, nn.reshape(low, []), nn.reshape(high, []))
        least, most = low.array, high.array
        if least is not None and most is not None and type.dtype != dtypes.F64:
            return graph.node("Clip", type, x, min=float(least.item()), max=float(most.item()))
    return nn.minimum(nn.maximum(x, low), high)


@writes("leaky_relu", "elu")
def rectifier(graph: Graph, function: Function, type: Type, x: Expr, alpha: Expr) -> Expr:
    """The attribute `alpha` is a float32, and few engines have these ops for other types."""
    array = alpha.array
    if x.type == type and type.dtype in (dtypes.F16, dtypes.F32):
        if array is not None and array.size == 1:
            return graph.node("Elu" if function is nn.elu else "LeakyRelu", type, x, alpha=float(array.item()))
        if function is nn.leaky_relu:
            return graph.node("PRelu", type, x, alpha)
    expansion = nn.expand(function, [x, alpha])
    assert expansion is not None
    return expansion


@writes("silu")
def silu(graph: Graph, function: Function, type: Type, x: Expr) -> Expr:
    return x * nn.sigmoid(x)


@writes("hard_swish")
def hard_swish(graph: Graph, function: Function, type: Type, x: Expr) -> Expr:
    if type.dtype == dtypes.F64:  # the attributes below are only float32
        return x * nn.clamp(x / 6 + 0.5, 0, 1)
    if graph.has("HardSwish", x):
        return graph.node("HardSwish", type, x)
    return x * graph.node("HardSigmoid", type, x, alpha=1 / 6, beta=0.5)


@writes("gelu", "gelu_tanh")
def gelu(graph: Graph, function: Function, type: Type, x: Expr) -> Expr:
    """Before opset 20 it is spelled as PyTorch's exporter does it, since engines recognise that spelling."""
    if graph.has("Gelu", x):
        return graph.node("Gelu", type, x, approximate="none" if function is nn.gelu else "tanh")
    if function is nn.gelu:
        return x * (nn.erf(x / math.sqrt(2)) + 1) * 0.5
    return x * 0.5 * (nn.tanh((x + x**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1)


def _along(c: Expr, type: Type, first: int, last: int) -> Expr | None:
    """Gives the constant `c` in the shape of the axes `first` to `last`, or None if it varies along another axis."""
    array, shape = c.array, type.shape[first : last + 1]
    if array is None or not dims.is_static(shape):
        return None
    sizes = (1,) * (type.rank - array.ndim) + array.shape
    if array.size != math.prod(sizes[first : last + 1]):
        return None
    return nn.constant(np.broadcast_to(array.reshape(sizes[first : last + 1]), dims.static(shape)))


def _across_norm(c: Expr, norm: NewNode) -> Expr | None:
    return _along(c, norm.type, norm.attributes["axis"], norm.rank - 1)


@writes("mul")
def multiply(graph: Graph, function: Function, type: Type, a: Expr, b: Expr) -> Expr:
    for x, c in (a, b), (b, a):
        norm = graph.fusible(x, *_NORMS)
        if norm is None or norm.type != type or len(norm.operands) != 2:
            continue
        if is_all(norm.operands[1], 1) and (scale := _across_norm(c, norm)) is not None:
            return graph.node(norm.kind, type, norm.operands[0], scale, **norm.attributes)
    return graph.node("Mul", type, a, b)


@writes("add")
def add(graph: Graph, function: Function, type: Type, a: Expr, b: Expr) -> Expr:
    for x, c in (a, b), (b, a):
        node = graph.fusible(x, "Conv", "MatMul", "Gemm", "LayerNormalization", "Mul")
        if node is None or node.type != type or len(node.operands) != 2:
            continue
        if (fused := _with_bias(graph, node, c)) is not None:
            return fused
    return graph.node("Add", type, a, b)


def _with_bias(graph: Graph, node: NewNode, c: Expr) -> Expr | None:
    match node.kind:
        case "Mul":
            return _batch_norm(graph, node, c)
        case "MatMul":
            is_gemm = all(x.rank == 2 for x in node.operands) and dtypes.is_float(node.dtype)
            return graph.node("Gemm", node.type, *node.operands, c) if is_gemm else None
        case "Conv":
            bias = _along(c, node.type, 1, 1)
        case "Gemm":
            bias = c
        case _:
            bias = _across_norm(c, node)
    return None if bias is None else graph.node(node.kind, node.type, *node.operands, bias, **node.attributes)


def _batch_norm(graph: Graph, product: NewNode, c: Expr) -> Expr | None:
    """Writes `product + c` as a BatchNormalization, if it applies a scale and a bias per channel.

    Those that end a norm which is spelt out are left alone, since engines look for that whole.
    """
    (x, factor), type = product.operands, product.type
    if type.rank < 2 or type.dtype != dtypes.F32 or x.type != type or graph.fusible(x, "Div") is not None:
        return None
    scale, bias = _along(factor, type, 1, 1), _along(c, type, 1, 1)
    if scale is None or bias is None or factor.type.size == c.type.size == 1:
        return None
    mean, variance = (nn.constant(np.full(dims.static(scale.shape), value, type.dtype)) for value in (0, 1))
    return graph.node("BatchNormalization", type, x, scale, bias, mean, variance, epsilon=0.0)
