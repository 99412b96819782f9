"""Weights of a few bits, with a scale for each block. Each is an expression that decodes the bytes of the file."""

from __future__ import annotations

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, I64, U8
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.onnx.ops.narrow import widened
from nnopt.frontends.onnx.ops.quantization import spread
from nnopt.frontends.onnx.registry import ORT, Naturals, op

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]
_CODE_BOOKS = np.array([[*_FP4, *-_FP4], _NF4], F32)
"""What the 4-bit codes of bitsandbytes stand for: a small float, or a quantile of the normal distribution."""


def unpacked(x: Expr, bits: int, *, high_first: bool = False) -> Expr:
    """Splits each byte into fields that are `bits` wide, which follow each other along the last axis."""
    nn.check(x.dtype == U8 and bits in (2, 4, 8), "it needs bytes that hold fields of 2, 4 or 8 bits")
    if bits == 8:
        return x
    shifts = np.arange(0, 8, bits, dtype=U8)
    fields = nn.shift_right(forms.unsqueeze(x, x.rank), shifts[::-1].copy() if high_first else shifts)
    return forms.merge_axes(nn.bit_and(fields, 2**bits - 1), x.rank - 1, x.rank + 1)


def _first(x: Expr, count: Dim) -> Expr:
    return nn.sliced(x, x.rank - 1, 0, count)


def _times_transposed(x: Expr, weights: Expr, *, coarse: bool = False) -> Expr:
    rows = nn.LETTERS[2 : x.rank + 1]
    return nn.Einsum(f"{rows}a,ba->{rows}b", coarse=coarse)(x, weights)


@op(f"{ORT}.MatMulNBits", widens=True)
def matmul_n_bits(
    x: Expr,
    packed: Expr,
    scales: Expr,
    zero_points: Expr | None = None,
    groups: Naturals | None = None,
    bias: Expr | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Expr:
    """`groups` gives each row of the weights its block. Empty weights stand for zeros."""
    if weight_prepacked:
        raise Unsupported("its weights are packed for a GPU")
    if any(sizes.same(size, 0) for size in packed.shape):
        y = forms.full((*x.shape[:-1], N), 0, x.dtype)
        return y if bias is None else y + bias
    blocks = dims.ceil_div(K, block_size)
    codes = nn.cast(unpacked(nn.reshaped(packed, (N, blocks * block_size * bits // 8)), bits), F32)
    zeros = nn.constant(2 ** (bits - 1), F32)
    if zero_points is not None:
        zeros = nn.reshaped(zero_points, (N, zero_points.type.size // N))
        zeros = zeros if dtypes.is_float(zeros.dtype) else nn.cast(_first(unpacked(zeros, bits), blocks), F32)

    def by_row(parameter: Expr) -> Expr:
        if not parameter.rank:
            return parameter
        parameter = nn.reshaped(parameter, (N, blocks))
        return (
            spread(parameter, (N, K), 1, block_size) if groups is None else nn.gather(parameter, _first(groups, K), 1)
        )

    y = _times_transposed(x, (_first(codes, K) - by_row(zeros)) * by_row(scales), coarse=accuracy_level == 4)
    return y if bias is None else y + bias


@op(f"{ORT}.MatMulBnb4", widens=True)
def matmul_bnb4(
    x: Expr,
    packed: Expr,
    largest: Expr,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Expr:
    """Its blocks run through the whole matrix, from one row into the next."""
    nn.check(quant_type in (0, 1), "quant_type must be 0 or 1")
    codes = _first(unpacked(forms.merge_axes(packed, 0, packed.rank), 4, high_first=True), N * K)
    values = nn.gather(nn.constant(_CODE_BOOKS[quant_type]), nn.reshape(codes, (N, K)), 0)
    scales = spread(forms.merge_axes(largest, 0, largest.rank), [N * K], 0, block_size)
    weights = values * (nn.reshape(scales, (N, K)) if scales.rank else scales)
    return _times_transposed(x, weights) if transB else nn.matmul(x, weights)


@op(f"{ORT}.GatherBlockQuantized")
def gather_block_quantized(
    data: Expr,
    indices: Expr,
    scales: Expr,
    zero_points: Expr | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Expr:
    """An index out of range gives zeros."""
    axis, blocked = (forms.axis_in(each, data.rank) for each in (gather_axis, quantize_axis))
    zeros = nn.constant(2 ** (bits - 1) if data.dtype == U8 else 0, F32)
    codes = unpacked(data, bits) if data.dtype == U8 else widened(data)
    block_size = block_size or sizes.number(codes.shape[blocked])
    if zero_points is not None:
        zeros = _first(unpacked(zero_points, bits), scales.shape[-1]) if data.dtype == U8 else widened(zero_points)
        zeros = spread(nn.cast(zeros, F32), codes.shape, blocked, block_size)
    table = (forms.cast(codes, F32) - zeros) * spread(forms.cast(scales, F32), codes.shape, blocked, block_size)
    indices, size = forms.cast(indices, I64), table.shape[axis]
    is_inside = nn.bit_and(nn.less_equal(-size, indices), nn.less(indices, size))
    rows = nn.gather(table, nn.select(is_inside, indices, 0), axis)
    is_inside = nn.reshaped(is_inside, (*indices.shape, *[1] * (table.rank - axis - 1)))
    return forms.cast(nn.select(is_inside, rows, 0), scales.dtype)
