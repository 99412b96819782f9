"""Fourier transforms and mel filters."""

from nnopt.core import dtypes
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, fourier
from nnopt.frontends.onnx.registry import op
from nnopt.onnx.format.tensors import dtype_coded


@op("DFT")
def dft(x: Expr, length: Dim | None = None, axis: int = -2, *, inverse: int, onesided: int) -> Expr:
    axis = forms.axis_in(axis, x.rank)
    nn.check(axis < x.rank - 1, "the last axis holds the parts of a complex number")
    return fourier.dft(x, axis, length, inverse=bool(inverse), onesided=bool(onesided))


@op("STFT")
def stft(x: Expr, step: int, window: Expr | None = None, length: Dim | None = None, *, onesided: int) -> Expr:
    x = forms.unsqueeze(x, 2) if x.rank == 2 else x
    if length is None:
        length = x.shape[1] if window is None else window.shape[0]
    starts = forms.positions((x.shape[1] - length) // step + 1, 0, 2) * step
    frames = forms.cast(nn.gather(x, starts + nn.iota(length), 1), dtypes.F64)
    if window is not None:
        frames = frames * forms.along(forms.cast(window, dtypes.F64), 0, 2)
    return forms.cast(fourier.dft(frames, frames.rank - 2, length, onesided=bool(onesided)), x.dtype)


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
