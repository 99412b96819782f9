"""Fourier transforms, as products with a table in float64, and mel filters."""

import math

from nnopt.core import dtypes
from nnopt.core.errors import Error
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.errors import Unsupported
from nnopt.onnx.format.tensors import dtype_coded
from nnopt.onnx.importer import sizes
from nnopt.onnx.importer.ops import forms
from nnopt.onnx.importer.registry import op

_LONGEST = 8192
_NOTE = f"up to {_LONGEST} points, in quadratic time"


def _transform(x: Expr, length: Dim, inverse: int, onesided: int) -> Expr:
    """Along the axis before the last, which holds the real part and perhaps the imaginary one."""
    if (parts := sizes.number(x.shape[-1])) not in (1, 2):
        raise Error("the last axis must have the size 1 or 2")
    if not sizes.at_least(_LONGEST, length):
        raise Unsupported(f"transforms of more than {_LONGEST} points are not supported")
    axis, half = x.rank - 2, length // 2 + 1
    taken, given = (half if onesided and inverse else length), (half if onesided and not inverse else length)
    taken = taken if sizes.at_least(x.shape[axis], taken) else x.shape[axis]
    source = forms.positions(taken, 0, 2)
    angle = nn.cast(nn.rem(source * nn.iota(given), length), dtypes.F64) * (2 * math.pi) / length
    cos, sin = nn.cos(angle), nn.sin(angle if inverse else -angle)
    table = forms.stack([forms.stack([cos, sin], 2), forms.stack([-sin, cos], 2)][:parts], 1)
    if onesided and inverse:  # each frequency stands for its mirror image too, unless it is its own
        has_twin = nn.less(0, nn.rem(forms.along(source, 0, 4) * 2, length))
        table = nn.sliced(table, 3, 0, 1) * (nn.cast(has_twin, dtypes.F64) + 1)
    rows = forms.merge_axes(forms.cast(nn.sliced(x, axis, 0, taken), dtypes.F64), axis, axis + 2)
    y = nn.matmul(rows, nn.reshape(table, (rows.shape[-1], given * table.shape[3])))
    return nn.reshape(y / length if inverse else y, (*x.shape[:axis], *table.shape[2:]))


@op("DFT", note=_NOTE)
def dft(x: Expr, length: Dim | None = None, axis: int = -2, *, inverse: int, onesided: int) -> Expr:
    axis = forms.axis_in(axis, x.rank)
    nn.check(axis < x.rank - 1, "the last axis holds the parts of a complex number")
    if length is None:
        length = 2 * (x.shape[axis] - 1) if onesided and inverse else x.shape[axis]
    y = _transform(forms.move_axis(x, axis, x.rank - 2), length, inverse, onesided)
    return forms.cast(forms.move_axis(y, x.rank - 2, axis), x.dtype)


@op("STFT", note=_NOTE)
def stft(x: Expr, step: int, window: Expr | None = None, length: Dim | None = None, *, onesided: int) -> Expr:
    x = forms.unsqueeze(x, 2) if x.rank == 2 else x
    if length is None:
        length = x.shape[1] if window is None else window.shape[0]
    starts = forms.positions((x.shape[1] - length) // step + 1, 0, 2) * step
    frames = forms.cast(nn.gather(x, starts + nn.iota(length), 1), dtypes.F64)
    if window is not None:
        frames = frames * forms.along(forms.cast(window, dtypes.F64), 0, 2)
    return forms.cast(_transform(frames, length, 0, onesided), x.dtype)


@op("MelWeightMatrix")
def mel_weight_matrix(
    bands: Dim, length: Dim, rate: Expr, lowest: Expr, highest: Expr, *, output_datatype: int
) -> Expr:
    rate, lowest, highest = (forms.cast(forms.scalar(x), dtypes.F64) for x in (rate, lowest, highest))
    low, high = nn.log1p(lowest / 700), nn.log1p(highest / 700)  # mels, but for a factor that cancels
    mels = nn.cast(nn.iota(bands + 2), dtypes.F64) * ((high - low) / (bands + 2)) + low
    edges = nn.floor(nn.expm1(mels) * 700 * (length + 1) / rate)
    left, peak, right = (nn.sliced(edges, 0, i, bands) for i in range(3))
    at = nn.cast(forms.positions(length // 2 + 1, 0, 2), dtypes.F64)
    slope = nn.select(nn.less(at, peak), (at - left) / (peak - left), (right - at) / (right - peak))
    return forms.cast(nn.select(nn.equal(at, peak), 1, nn.relu(slope)), dtype_coded(output_datatype))
