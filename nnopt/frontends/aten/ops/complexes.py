"""The ops that take complex numbers as well as real ones, and Fourier transforms."""

import math
from typing import Any

from nnopt.core.dtypes import F64
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.ops.pointwise import factor, promoted
from nnopt.frontends.aten.ops.special import length, safe_scale
from nnopt.frontends.aten.registry import Call, Complex, op
from nnopt.frontends.common import forms
from nnopt.frontends.common.angles import atan2
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.common.fourier import dft

op("view_as_complex", takes_complex=True)(Complex.of)
op("view_as_real", takes_complex=True)(lambda x: x.pairs)
op("_conj _conj_physical", takes_complex=True)(lambda x: Complex(x.real, -x.imaginary))
op("polar", takes_complex=True)(lambda size, angle: Complex(size * nn.cos(angle), size * nn.sin(angle)))


@op("complex", takes_complex=True)
def from_parts(call: Call, real: Expr, imaginary: Expr) -> Complex:
    return Complex(nn.stretched(real, call.shape), nn.stretched(imaginary, call.shape))


@op("abs", takes_complex=True)
def absolute(x: Expr | Complex) -> Expr:
    return abs(x) if isinstance(x, Expr) else length(*x)


@op("angle", takes_complex=True)
def angle(call: Call, x: Expr | Complex) -> Expr:
    if isinstance(x, Complex):
        return atan2(x.imaginary, x.real)
    (x,) = promoted(call, x)
    return nn.select(x < 0, math.pi, nn.select(nn.is_nan(x), x, 0))


def _parts(call: Call, x: Any) -> list[Any]:
    """The real and the imaginary part, in the type that the op computes in. A real number's second is None."""
    if isinstance(x, complex):
        return promoted(call, x.real, x.imag)
    return promoted(call, *x) if isinstance(x, Complex) else promoted(call, x, None)


def _second_parts(call: Call, x: Any) -> list[Any]:
    return _parts(call, x) if isinstance(x, Complex | complex) else [factor(call, x), None]


def _product(a: Expr, b: Expr | None, c: Expr, d: Expr | None) -> Expr | Complex:
    """The product of `a + bi` and `c + di`, where a real factor has None for its imaginary part."""
    if b is None:
        return a * c if d is None else Complex(a * c, a * d)
    return Complex(a * c, b * c) if d is None else Complex(a * c - b * d, a * d + b * c)


@op("mul.Tensor mul.Scalar", takes_complex=True)
def multiply(call: Call, x: Any, y: Any) -> Expr | Complex:
    return _product(*_parts(call, x), *_second_parts(call, y))


@op("div.Tensor div.Scalar true_divide.Tensor", takes_complex=True)
def divide(call: Call, x: Any, y: Any) -> Expr | Complex:
    (a, b), (c, d) = _parts(call, x), _second_parts(call, y)
    if d is None:
        return a / c if b is None else Complex(a / c, b / c)
    c, d = forms.cast(c, F64), forms.cast(d, F64)
    scale = safe_scale(c, d)
    c, d = c * scale, d * scale
    square = c * c + d * d
    return _product(forms.cast(a, F64), forms.optional(forms.cast, b, F64), c / square * scale, -d / square * scale)


def _scaled(pairs: Expr, lengths: list[dims.Dim], normalization: int, is_inverse: bool) -> Expr:
    """Scale a transform as PyTorch asks: 0 leaves it, 1 divides by the root of its length, and 2 by the length.

    An inverse transform has divided by the length already, which is allowed for here.
    """
    power = 1 - normalization / 2 if is_inverse else -normalization / 2
    return pairs * nn.dim_value(dims.product(lengths), pairs.dtype) ** power if power else pairs


def _along(pairs: Expr, axes: Ints, is_inverse: bool) -> Expr:
    for axis in axes:
        pairs = dft(pairs, axis, inverse=is_inverse)
    return pairs


@op("_fft_r2c", takes_complex=True)
def real_to_complex(x: Expr, axes: Ints, normalization: int, onesided: bool) -> Complex:
    pairs = _along(dft(forms.unsqueeze(x, x.rank), axes[-1], onesided=onesided), axes[:-1], False)
    return Complex.of(_scaled(pairs, [x.shape[axis] for axis in axes], normalization, False))


@op("_fft_c2c", takes_complex=True)
def complex_to_complex(x: Complex, axes: Ints, normalization: int, forward: bool) -> Complex:
    lengths = [x.real.shape[axis] for axis in axes]
    return Complex.of(_scaled(_along(x.pairs, axes, not forward), lengths, normalization, not forward))


@op("_fft_c2r", takes_complex=True)
def complex_to_real(call: Call, x: Complex, axes: Ints, normalization: int, size: dims.Dim) -> Expr:
    y = dft(_along(x.pairs, axes[:-1], True), axes[-1], size, inverse=True, onesided=True)
    return nn.reshaped(_scaled(y, [call.shape[axis] for axis in axes], normalization, True), call.shape)
