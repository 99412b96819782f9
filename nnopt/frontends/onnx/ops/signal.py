"""Fourier transforms and mel filters."""

from nnopt.core import dtypes
from nnopt.core.errors import Error
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_at_least
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.onnx import sizes
from nnopt.frontends.onnx.ops import forms
from nnopt.frontends.onnx.ops.fourier import Complex, transform
from nnopt.frontends.onnx.registry import op
from nnopt.onnx.format.tensors import dtype_coded


def _transform(x: Expr, length: Dim, inverse: int, onesided: int) -> Expr:
    """Transform along the axis before the last. The last holds the real part, and perhaps the imaginary one."""
    if (parts := sizes.number(x.shape[-1])) not in (1, 2):
        raise Error("the last axis must have the size 1 or 2")
    require_at_least(length, 1, "a transform needs at least one point, not {0}")
    half, rows = length // 2 + 1, forms.merge_axes(forms.cast(x, dtypes.F64), 0, x.rank - 2)
    taken = sizes.at_most(rows.shape[1], half if onesided and inverse else length)
    rows = forms.pad_axis(nn.sliced(rows, 1, 0, taken), 1, 0, length - taken)
    signal = Complex(forms.item(rows, 2, 0), forms.item(rows, 2, 1) if parts == 2 else None)
    if onesided and inverse:  # each frequency stands for its mirror image too, unless it is its own
        count = nn.cast(nn.less(0, nn.rem(nn.iota(length) * 2, length)), dtypes.F64) + 1
        signal = signal.map(lambda part: part * count)
    y = forms.stack(transform(signal, 1 if inverse else -1).parts[: 1 if onesided and inverse else 2], 2)
    y = y / length if inverse else nn.sliced(y, 1, 0, half if onesided else length)
    return nn.reshaped(y, (*x.shape[:-2], *y.shape[1:]))


@op("DFT")
def dft(x: Expr, length: Dim | None = None, axis: int = -2, *, inverse: int, onesided: int) -> Expr:
    axis = forms.axis_in(axis, x.rank)
    nn.check(axis < x.rank - 1, "the last axis holds the parts of a complex number")
    if length is None:
        length = 2 * (x.shape[axis] - 1) if onesided and inverse else x.shape[axis]
    y = _transform(forms.move_axis(x, axis, x.rank - 2), length, inverse, onesided)
    return forms.cast(forms.move_axis(y, x.rank - 2, axis), x.dtype)


@op("STFT")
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
