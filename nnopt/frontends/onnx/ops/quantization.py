"""Quantized tensors and their products, which are summed exactly, in int32."""

from collections.abc import Sequence

from onnx import TensorProto

from nnopt.core import dtypes
from nnopt.core.dtypes import DType
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.forms import Dims
from nnopt.frontends.onnx.ops.narrow import is_narrow_integer, narrowed, range_of, widened
from nnopt.frontends.onnx.registry import op
from nnopt.onnx.format.tensors import dtype_coded


def centered(x: Expr, zero_point: Expr | None) -> Expr:
    """`x` less its zero point, in a type that holds every difference."""
    x, zero_point = widened(x), forms.optional(widened, zero_point)
    wide = {1: dtypes.I16, 2: dtypes.I32}.get(x.dtype.itemsize, dtypes.I64) if dtypes.is_integer(x.dtype) else x.dtype
    return forms.cast(x, wide) if zero_point is None else forms.cast(x, wide) - forms.cast(zero_point, wide)


def quantized(x: Expr, zero_point: Expr | None, dtype: DType, saturate: bool = True) -> Expr:
    """Quantize values that are already divided by their scale. Those that are out of range saturate."""
    nn.check(dtypes.is_integer(dtype) or dtypes.is_narrow(dtype), f"it cannot quantize to {dtype.name}")
    x, is_whole = forms.cast(x, dtypes.working(x.dtype)), dtypes.is_integer(dtype) or is_narrow_integer(dtype)
    x = nn.round_even(x) if is_whole else x
    x = x if zero_point is None else x + forms.cast(widened(zero_point), x.dtype)
    if is_narrow_integer(dtype):
        x = nn.clamp(x, *range_of(dtype))
    return narrowed(x, dtype, saturate=saturate) if dtypes.is_narrow(dtype) else nn.cast(x, dtype)


def spread(parameter: Expr, shape: Dims, axis: int, block_size: int = 0) -> Expr:
    """A scale or a zero point, per tensor, per axis or per block, made to broadcast to `shape`."""
    if parameter.type.size == 1:
        return forms.scalar(parameter)
    axis = forms.axis_in(axis, len(shape))
    if not block_size:
        parameter = forms.along(parameter, axis, len(shape)) if parameter.rank == 1 else parameter
        nn.check(parameter.rank <= len(shape), "a scale or a zero point has more axes than the data")
        return parameter
    blocks = parameter.shape[axis]
    repeated = nn.broadcast(
        forms.unsqueeze(parameter, axis + 1), nn.with_dim(parameter.shape, axis, blocks, block_size)
    )
    return nn.sliced(forms.merge_axes(repeated, axis, axis + 2), axis, 0, shape[axis])


@op("QuantizeLinear")
def quantize_linear(
    x: Expr,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Expr:
    dtype = dtype_coded(output_dtype or TensorProto.UINT8) if zero_point is None else zero_point.dtype
    scale = widened(scale)
    usual = scale.dtype if dtypes.is_float(scale.dtype) else dtypes.F64
    real = dtype_coded(precision) if precision else usual
    ratio = forms.cast(x, real) / forms.cast(spread(scale, x.shape, axis, block_size), real)
    zero = None if zero_point is None else spread(widened(zero_point), x.shape, axis, block_size)
    return quantized(ratio, zero, dtype, bool(saturate))


@op("DequantizeLinear")
def dequantize_linear(
    x: Expr,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    scale = widened(scale)
    dtype = dtype_coded(output_dtype) if output_dtype else scale.dtype
    integers = centered(x, None if zero_point is None else spread(widened(zero_point), x.shape, axis, block_size))
    scale = forms.cast(spread(scale, x.shape, axis, block_size), dtypes.working(dtype))
    return forms.cast(forms.cast(integers, scale.dtype) * scale, dtype)


@op("MatMulInteger")
def matmul_integer(a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None) -> Expr:
    a = centered(a, forms.optional(spread, a_zero, a.shape, -2))
    return nn.matmul(a, centered(b, forms.optional(spread, b_zero, b.shape, -1)), widen=a.dtype == dtypes.I16)


def requantized(total: Expr, scales: Sequence[Expr], zero_point: Expr) -> Expr:
    """Quantize the integer sums of a product. `scales` are those of both operands and of the result."""
    a, b, y = (forms.cast(scale, dtypes.F32) for scale in scales)
    return quantized(forms.cast(total, dtypes.F32) * (a * b / y), zero_point, zero_point.dtype)


@op("QLinearMatMul")
def q_linear_matmul(
    a: Expr, a_scale: Expr, a_zero: Expr, b: Expr, b_scale: Expr, b_zero: Expr, y_scale: Expr, y_zero: Expr
) -> Expr:
    if 1 in (a.rank, b.rank):  # as matrices, so that scales for each row or column meet their axis
        left, right = (x if x.rank > 1 else forms.unsqueeze(x, axis) for axis, x in enumerate((a, b)))
        y = q_linear_matmul(left, a_scale, a_zero, right, b_scale, b_zero, y_scale, y_zero)
        return forms.squeeze(y, [axis for axis, x in enumerate((a, b), y.rank - 2) if x.rank == 1])
    total = matmul_integer(a, b, a_zero, b_zero)
    scales = [spread(a_scale, a.shape, -2), spread(b_scale, b.shape, -1), spread(y_scale, total.shape, -2)]
    return requantized(total, scales, spread(y_zero, total.shape, -2))
