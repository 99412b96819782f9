"""Ops that make a tensor from attributes or from shapes."""

import math

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.errors import Unsupported
from nnopt.onnx.format.tensors import computable, dtype_coded
from nnopt.onnx.importer import sizes
from nnopt.onnx.importer.known import tensor_of
from nnopt.onnx.importer.ops import forms
from nnopt.onnx.importer.registry import Dims, Floats, Ints, Node, Stored, op
from nnopt.onnx.importer.shape_arithmetic import Ratio, exact_ratio


@op("Constant", note="not of strings")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_string: object = None,
    value_strings: object = None,
) -> Stored:
    if value_string is not None or value_strings is not None:
        raise Unsupported("strings are not supported")
    given = [x for x in (value, sparse_value) if x is not None]
    given += [np.array(x, dtypes.I64) for x in (value_int, value_ints) if x is not None]
    given += [np.array(x, dtypes.F32) for x in (value_float, value_floats) if x is not None]
    nn.check(len(given) == 1, "it needs exactly one value")
    return nn.constant(given[0]) if dtypes.is_supported(given[0].dtype) else given[0]


@op("Shape")
def shape_of(x: Expr, *, start: int = 0, end: int | None = None) -> Expr:
    kept = x.shape[start:end]
    return tensor_of(kept, (len(kept),))


@op("Size")
def size_of(x: Expr) -> Expr:
    return tensor_of([x.type.size], ())


@op("ConstantOfShape")
def constant_of_shape(shape: Dims, *, value: Array | None = None) -> Expr:
    value = np.zeros((), dtypes.F32) if value is None else value.reshape(())
    return nn.stretched(nn.constant(value, computable(value.dtype)), shape)


@op("EyeLike")
def eye_like(x: Expr, *, k: int, dtype: int | None = None) -> Expr:
    rows, columns = x.shape
    on_diagonal = nn.equal(forms.positions(rows, 0, 2) + k, nn.iota(columns))
    return forms.cast(on_diagonal, x.dtype if dtype is None else dtype_coded(dtype))


def _count(span: Dim, step: int) -> Dim:
    count = dims.ceil_div(span if step > 0 else -span, abs(step))
    return count if sizes.at_least(count, 0) else 0


@op("Range", ignores=("stash_type",), widens=True, note="its inputs must be known")
def arange(node: Node, start: Expr, limit: Expr, delta: Expr) -> Expr:
    start, limit, delta = map(forms.scalar, (start, limit, delta))
    step = node.known.numbers(delta).item()
    nn.check(step != 0, "the step is 0")
    first, last = node.known.value(start).item(), node.known.value(limit).item()
    if dtypes.is_integer(start.dtype):
        count = _count(last - first, step)
    elif isinstance(first, Ratio) or isinstance(last, Ratio):
        span = exact_ratio(node.known.value((limit - start) / delta).item())
        if span is None:
            raise sizes.need_numbers(*(x.numerator for x in (first, last) if isinstance(x, Ratio)))
        count = _count(span.numerator, span.denominator)
    else:
        count = max(math.ceil((last - first) / step), 0)
    steps = forms.cast(nn.iota(count), start.dtype)
    steps = steps if step == 1 else steps * delta
    return steps if first == 0 else steps + start


@op("OneHot")
def one_hot(node: Node, indices: Expr, depth: Dim, values: Expr, *, axis: int) -> Expr:
    axis = forms.axis_in(axis, indices.rank + 1)
    wanted = forms.unsqueeze(forms.cast(indices, dtypes.I64), axis)
    if node.opset >= 11:
        wanted = nn.select(nn.less(wanted, 0), wanted + depth, wanted)
    is_hot = nn.equal(wanted, forms.positions(depth, axis, wanted.rank))
    return nn.select(is_hot, forms.item(values, 0, 1), forms.item(values, 0, 0))
