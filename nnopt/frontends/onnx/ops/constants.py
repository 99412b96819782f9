"""Ops that make a tensor from attributes or from shapes."""

import math
from collections.abc import Sequence

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.computed import scalar_of
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.common.known import tensor_of
from nnopt.frontends.common.shape_arithmetic import Ratio, exact_ratio
from nnopt.frontends.onnx.registry import Floats, Node, op
from nnopt.frontends.onnx.values import Labels, Strings, Value, tensors_in
from nnopt.onnx.format.tensors import dtype_coded


@op("Constant")
def constant(
    *,
    value: Array | Labels | None = None,
    sparse_value: Array | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Value:
    given = [x for x in (value, sparse_value) if x is not None]
    given += [np.array(x, dtypes.I64) for x in (value_int, value_ints) if x is not None]
    given += [np.array(x, dtypes.F32) for x in (value_float, value_floats) if x is not None]
    given += [Labels.of([value_string], ())] if value_string is not None else []
    given += [Labels.of(value_strings)] if value_strings is not None else []
    nn.check(len(given) == 1, "it needs exactly one value")
    return given[0] if isinstance(given[0], Labels) else nn.constant(given[0])


def _measured(x: Value) -> Expr:
    nn.check(isinstance(x, Expr | Labels | Strings), "only a tensor has a shape")
    return tensors_in(x)[0]


@op("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Expr:
    kept = _measured(x).shape[start:end]
    return tensor_of(kept, (len(kept),))


@op("Size")
def size_of(x: Value) -> Expr:
    return tensor_of([_measured(x).type.size], ())


@op("ConstantOfShape")
def constant_of_shape(shape: Dims, *, value: Array | None = None) -> Expr:
    value = np.zeros((), dtypes.F32) if value is None else value.reshape(())
    return nn.stretched(nn.constant(value), shape)


@op("EyeLike")
def eye_like(x: Expr, *, k: int, dtype: int | None = None) -> Expr:
    rows, columns = x.shape
    on_diagonal = nn.equal(forms.positions(rows, 0, 2) + k, nn.iota(columns))
    return forms.cast(on_diagonal, x.dtype if dtype is None else dtype_coded(dtype))


def _count(span: Dim, step: int) -> Dim:
    count = dims.ceil_div(span if step > 0 else -span, abs(step))
    if sizes.is_computed(count):
        return dims.maximum(count, 0)
    return count if sizes.at_least(count, 0) else 0


def _known_count(node: Node, start: Expr, limit: Expr, delta: Expr) -> Dim | None:
    values = [node.known.decided(x) for x in (start, limit, delta)]
    first, last, step = (None if value is None else value.item() for value in values)
    if first is None or last is None or not isinstance(step, int | float):
        return None
    nn.check(step != 0, "the step is 0")
    if dtypes.is_integer(start.dtype):
        return _count(last - first, int(step))
    if not isinstance(first, Ratio) and not isinstance(last, Ratio):
        return max(math.ceil((last - first) / step), 0)
    if (span := node.known.decided((limit - start) / delta)) is None or (ratio := exact_ratio(span.item())) is None:
        return None
    return _count(ratio.numerator, ratio.denominator)


def _computed_count(node: Node, start: Expr, limit: Expr, delta: Expr) -> Dim:
    if dtypes.is_integer(start.dtype) and node.known.is_all(start, 0) and node.known.is_all(delta, 1):
        (end,) = node.computed.entries(limit)
        return node.computed.size(nn.relu(scalar_of(end, limit.dtype)))
    wide = dtypes.I64 if dtypes.is_integer(start.dtype) else dtypes.F64
    span, step = forms.cast(limit, wide) - forms.cast(start, wide), forms.cast(delta, wide)
    if wide == dtypes.I64:
        count = (span + step - nn.clamp(step, -1, 1)) / step
    else:
        count = nn.select(nn.is_nan(span / step), 0, nn.ceil(span / step))
    return node.computed.size(nn.select(nn.equal(step, 0), -1, forms.cast(nn.relu(count), dtypes.I64)), "the step is 0")


@op("Range", ignores=("stash_type",), widens=True)
def arange(node: Node, start: Expr, limit: Expr, delta: Expr) -> Expr:
    start, limit, delta = map(forms.scalar, (start, limit, delta))
    if (count := _known_count(node, start, limit, delta)) is None:
        count = _computed_count(node, start, limit, delta)
    steps = forms.cast(nn.iota(count), start.dtype)
    steps = steps if node.known.is_all(delta, 1) else steps * delta
    return steps if node.known.is_all(start, 0) else steps + start


@op("OneHot")
def one_hot(node: Node, indices: Expr, depth: Dim, values: Expr, *, axis: int) -> Expr:
    axis = forms.axis_in(axis, indices.rank + 1)
    wanted = forms.unsqueeze(forms.cast(indices, dtypes.I64), axis)
    if node.opset >= 11:
        wanted = nn.select(nn.less(wanted, 0), wanted + depth, wanted)
    is_hot = nn.equal(wanted, forms.positions(depth, axis, wanted.rank))
    return nn.select(is_hot, forms.item(values, 0, 1), forms.item(values, 0, 0))
