"""Matrix products, convolution and pooling. Einsum is slow in most engines, so it goes back to MatMul and Gemm."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.export.graph import Graph, Inexpressible, NewNode, writes


def _refuse_widening(operator: nn.MatMul | nn.Einsum) -> None:
    if operator.widen:
        raise Inexpressible("ONNX has no product of int16 that sums in int32")


@writes("matmul")
def matmul(graph: Graph, operator: nn.MatMul, type: Type, a: Expr, b: Expr) -> Expr:
    """A product of float matrices of which one is transposed becomes a Gemm, which saves the Transpose."""
    _refuse_widening(operator)
    flips = [int(isinstance(x, NewNode) and x.kind == "Transpose") for x in (a, b)]
    if not (any(flips) and a.rank == b.rank == 2 and dtypes.is_float(type.dtype) and graph.opset >= 11):
        return graph.node("MatMul", type, a, b)
    a, b = (x.operands[0] if flip else x for x, flip in zip((a, b), flips))
    return graph.node("Gemm", type, a, b, transA=flips[0], transB=flips[1])


@writes("expert_matmul")
def expert_matmul(graph: Graph, operator: nn.ExpertMatMul, type: Type, *operands: Expr) -> Expr:
    return operator.in_plain_ops(*operands)


def _arranged(x: Expr, letters: str, groups: Sequence[str]) -> Expr:
    """`x`, whose axes are `letters`, transposed and reshaped to have one axis for each group of letters."""
    order = [letters.index(letter) for group in groups for letter in group]
    shape = [dims.product(x.shape[letters.index(letter)] for letter in group) for group in groups]
    return nn.reshape(nn.transpose(x, order), shape)


def _among(letters: Iterable[str], *terms: str, without: str = "") -> str:
    """Those of the letters that occur in all the terms and not in `without`, in their order."""
    return "".join(c for c in letters if all(c in term for term in terms) and c not in without)


def _as_matmul(graph: Graph, a: Expr, left: str, b: Expr, right: str, result: str) -> Iterator[tuple[int, Expr]]:
    """The ways to put `a` on the left, each with the number of transposes of data that it takes."""
    is_a_fixed, is_b_fixed = graph.is_free_to_copy(a), graph.is_free_to_copy(b)  # and so free to take any order
    batch = _among(result, left, right)
    inner = _among(right if is_a_fixed else left, left, right, without=result)
    rows = _among(result if is_a_fixed else left, left, without=right)
    columns = _among(result if is_b_fixed else right, right, without=left)
    # MatMul broadcasts over the leading axes of either operand, and takes a vector on either side.
    if batch:
        ways = [([*batch, rows, inner], [*batch, inner, columns], batch + rows + columns)]
    else:
        ways = [([*rows, inner], [inner, *filter(None, [columns])], rows + columns)]
        if len(columns) > 1:
            lead, last = columns[:-1], columns[-1]
            ways.append(([*filter(None, [rows]), inner], [*lead, inner, last], lead + rows + last))
    sizes = dict(zip(left + right, a.shape + b.shape))
    for a_groups, b_groups, letters in ways:
        product = nn.matmul(_arranged(a, left, a_groups), _arranged(b, right, b_groups))
        y = nn.transpose(nn.reshape(product, [sizes[c] for c in letters]), [letters.index(c) for c in result])
        moves = [left != "".join(a_groups) and not is_a_fixed, right != "".join(b_groups) and not is_b_fixed]
        yield sum(moves) + (letters != result), y


@writes("einsum")
def einsum(graph: Graph, operator: nn.Einsum, type: Type, a: Expr, b: Expr) -> Expr:
    left, right, result = operator.terms
    _refuse_widening(operator)
    if any(len(set(term)) < len(term) for term in (left, right)) or not set(left) ^ set(right) <= set(result):
        return graph.node("Einsum", type, a, b, equation=operator.equation)
    if graph.keeps_dense_layers and graph.is_free_to_copy(b):
        return next(_as_matmul(graph, a, left, b, right, result))[1]
    if graph.keeps_dense_layers and graph.is_free_to_copy(a):
        return next(_as_matmul(graph, b, right, a, left, result))[1]
    choices = [*_as_matmul(graph, a, left, b, right, result), *_as_matmul(graph, b, right, a, left, result)]
    return min(choices, key=lambda choice: choice[0])[1]


def _geometry(operator: nn.Windowed, window: Sequence[Dim], first: int = 0) -> dict[str, Any]:
    pads = operator.low[first:] + operator.high[first:]
    if not dims.is_static((*pads, *window)):
        raise Inexpressible("ONNX's windows and their padding are fixed")
    dilations = {"dilations": operator.dilations[first:]} if max(operator.dilations) > 1 else {}
    return {"kernel_shape": window[first:], "strides": operator.strides[first:], "pads": pads, **dilations}


@writes("conv")
def conv(graph: Graph, operator: nn.Conv, type: Type, x: Expr, w: Expr) -> Expr:
    if operator.channels_last:
        raise Inexpressible("ONNX's convolution has its channels first")
    if 0 in type.shape[2:]:  # ONNX would give a strided axis that is empty a size of 1
        return nn.broadcast(nn.constant(0, type.dtype), type.shape)
    return graph.node("Conv", type, x, w, group=operator.groups, **_geometry(operator, w.shape[2:]))


@writes("max_pool")
def max_pool(graph: Graph, operator: nn.MaxPool, type: Type, x: Expr) -> Expr:
    if x.rank < 3 or not {0, 1} <= operator.axes(type, x.type).keys():
        raise Inexpressible("ONNX pools only the axes after the first two")
    if 0 in x.shape[2:]:
        raise Inexpressible("an empty axis need not stay empty in ONNX's pool")
    attributes = _geometry(operator, operator.window, first=2)
    is_dilated_too_early = "dilations" in attributes and graph.opset < 10
    if is_dilated_too_early or any(pad >= taps for pad, taps in zip(attributes["pads"], operator.window[2:] * 2)):
        raise Inexpressible("engines refuse a pool with this window")
    return graph.node("MaxPool", type, x, **attributes)
