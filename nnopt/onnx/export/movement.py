"""Ops that move elements, and those that make them from sizes."""

import numpy as np

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.export.graph import Graph, Inexpressible, int64s, writes
from nnopt.onnx.export.normalization import REDUCTIONS, reduced_axes
from nnopt.onnx.export.sizes import vector
from nnopt.onnx.limits import SMALL_CONSTANT

_END = 2**63 - 1


def with_axes(graph: Graph, kind: str, type: Type, x: Expr, axes: list[int]) -> Expr:
    if graph.opset >= 13:
        return graph.node(kind, type, x, int64s(axes))
    return graph.node(kind, type, x, axes=axes)


def _unit_axes(long: Shape, short: Shape) -> list[int] | None:
    """The axes of size 1 that `long` has beyond `short`, if they are all the difference."""
    extra: list[int] = []
    for axis, dim in enumerate(long):
        if short[axis - len(extra) :][:1] != (dim,):
            extra.append(axis)
    return extra if len(long) - len(extra) == len(short) and all(long[axis] == 1 for axis in extra) else None


@writes("reshape")
def reshape(graph: Graph, operator: nn.Reshape, type: Type, x: Expr) -> Expr:
    if (inner := graph.fusible(x, "Reshape", "Squeeze", "Unsqueeze")) is not None:
        return nn.reshape(inner.operands[0], type.shape)
    if x.shape == type.shape:
        return x
    if (shorter := _dropping_its_axes(graph, x, type)) is not None:
        return shorter
    if not type.is_static and (axes := _unit_axes(x.shape, type.shape)):
        return with_axes(graph, "Squeeze", type, x, axes)
    if not type.is_static and (axes := _unit_axes(type.shape, x.shape)):
        return with_axes(graph, "Unsqueeze", type, x, axes)
    if type.size == 0:
        return nn.broadcast(nn.constant(0, type.dtype), type.shape)
    # 0 copies the operand's dimension and -1 takes what is left, which mostly spares computing a shape.
    spelt = [
        0 if not isinstance(dim, int) and x.shape[i : i + 1] == (dim,) else dim for i, dim in enumerate(type.shape)
    ]
    unsure = [i for i, dim in enumerate(spelt) if not isinstance(dim, int)]
    if len(unsure) == 1 and all(dims.is_at_least(dim, 1) for dim in nn.with_dim(type.shape, unsure[0])):
        spelt[unsure.pop()] = -1
    if unsure and graph.opset >= 14:
        return graph.node("Reshape", type, x, vector(graph, type.shape), allowzero=1)
    if not all(dims.is_at_least(spelt[i], 1) for i in unsure):
        raise Inexpressible("before opset 14, Reshape cannot take a size that may be 0")
    return graph.node("Reshape", type, x, vector(graph, spelt))


def _dropping_its_axes(graph: Graph, x: Expr, type: Type) -> Expr | None:
    """The reshape of `x` to `type` as one node, if it only drops the unit axes that a reduction or a slice left."""
    if (node := graph.fusible(x, *REDUCTIONS.values())) is not None and node.attributes["keepdims"]:
        kept = tuple(dim for axis, dim in enumerate(x.shape) if axis not in reduced_axes(node))
        if kept == type.shape:
            return graph.node(node.kind, type, *node.operands, **{**node.attributes, "keepdims": 0})
    if (node := graph.fusible(x, "Slice")) is not None and len(node.operands) > 1:
        starts, _, axes = (operand.array for operand in node.operands[1:4])
        if starts is None or axes is None or axes.size != 1:
            return None
        if x.shape[axis := int(axes[0])] == 1 and nn.with_dim(x.shape, axis) == type.shape:
            return nn.gather(node.operands[0], nn.constant(starts[0]), axis)
    return None


@writes("transpose")
def transpose(graph: Graph, operator: nn.Transpose, type: Type, x: Expr) -> Expr:
    perm = list(operator.perm)
    if (inner := graph.fusible(x, "Transpose")) is not None:
        x, perm = inner.operands[0], [inner.attributes["perm"][axis] for axis in perm]
    moved = [axis for axis in perm if x.shape[axis] != 1]
    if perm == sorted(perm) or (moved == sorted(moved) and type.is_static):
        return nn.reshape(x, type.shape)
    return graph.node("Transpose", type, x, perm=perm)


@writes("broadcast")
def broadcast(graph: Graph, operator: nn.Broadcast, type: Type, x: Expr) -> Expr:
    if x.shape == type.shape:
        return x
    own = (1,) * (type.rank - x.rank) + x.shape
    return graph.node("Expand", type, x, vector(graph, [1 if a == b else b for a, b in zip(own, type.shape)]))


def _position(index: Dim, size: Dim) -> Dim:
    """A bound of a slice, counted from the end of the axis where that turns a formula into a number."""
    if isinstance(back := index - size, int) and not isinstance(index, int):
        return back if back < 0 else _END
    return index


@writes("slice")
def slice_(graph: Graph, operator: nn.Slice, type: Type, x: Expr) -> Expr:
    axis, start, size, step = operator.axis, operator.start, operator.size, operator.step
    end = start + (size - 1) * step + 1 if step > 0 else start + size * step
    if size == 0:
        start, end, step = 0, 0, 1
    elif step < 0 and dims.is_at_least(-1, end):
        end = -_END
    elif not dims.is_at_least(end, 0):
        raise Inexpressible("the end of this slice may be negative, which ONNX would count from the other end")
    start, end = _position(start, x.shape[axis]), _position(end, x.shape[axis])
    if graph.opset < 10:
        if step != 1 or not dims.is_static((start, end)):
            raise Inexpressible("before opset 10, Slice has neither steps nor computed bounds")
        return graph.node("Slice", type, x, starts=[start], ends=[end], axes=[axis])
    columns: list[list[Dim]] = [[start], [end], [axis], [step]]
    if (inner := graph.fusible(x, "Slice")) is not None:
        earlier = [operand.array.tolist() for operand in inner.operands[1:] if operand.array is not None]
        if len(earlier) == len(columns) and axis not in earlier[2]:
            x, columns = inner.operands[0], [old + new for old, new in zip(earlier, columns)]
    return graph.node("Slice", type, x, *(vector(graph, column) for column in columns))


@writes("concat")
def concat(graph: Graph, operator: nn.Concat, type: Type, *parts: Expr) -> Expr:
    return graph.node("Concat", type, *parts, axis=operator.axis)


@writes("pad")
def pad(graph: Graph, operator: nn.Pad, type: Type, x: Expr, value: Expr) -> Expr:
    amounts = operator.low + operator.high
    if graph.opset >= 11:
        return graph.node("Pad", type, x, vector(graph, amounts), value)
    if (array := value.array) is None or not dims.is_static(amounts) or type.dtype == dtypes.F64:
        raise Inexpressible("before opset 11, Pad takes only float32 constants")
    return graph.node("Pad", type, x, pads=amounts, value=float(array))


@writes("gather")
def gather(graph: Graph, operator: nn.Gather, type: Type, data: Expr, indices: Expr) -> Expr:
    indices = indices if indices.dtype == dtypes.I32 else nn.cast(indices, dtypes.I64)
    return graph.node("Gather", type, data, indices, axis=operator.axis)


@writes("dim")
def dim(graph: Graph, operator: nn.DimValue, type: Type) -> Expr:
    return nn.cast(nn.reshape(vector(graph, [operator.value]), []), type.dtype)


@writes("iota")
def iota(graph: Graph, operator: nn.Iota, type: Type) -> Expr:
    if isinstance(operator.size, int) and (8 * operator.size <= SMALL_CONSTANT or graph.opset < 11):
        return nn.constant(np.arange(operator.size, dtype=type.dtype))
    return graph.node("Range", type, *(nn.dim_value(value, type.dtype) for value in (0, operator.size, 1)))
