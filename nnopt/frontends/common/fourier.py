"""The discrete Fourier transform, factored into small matrix products in float64."""

import math
from collections.abc import Callable
from typing import NamedTuple

from nnopt.core import dtypes
from nnopt.core.errors import Error
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_at_least
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.schedule.algorithms import LARGEST_RADIX, LONGEST_DENSE_TRANSFORM


class Complex(NamedTuple):
    real: Expr
    imaginary: Expr | None = None
    """None stands for an imaginary part of 0."""

    @property
    def parts(self) -> tuple[Expr, Expr]:
        return self.real, forms.given_or(self.imaginary, forms.full(self.real.shape, 0, self.real.dtype))

    def map(self, function: Callable[[Expr], Expr]) -> "Complex":
        return Complex(function(self.real), forms.optional(function, self.imaginary))

    def times(self, other: "Complex", product: Callable[[Expr, Expr], Expr] = nn.mul) -> "Complex":
        (a, b), (c, d) = self, other.parts
        if b is None:
            return Complex(product(a, c), product(a, d))
        return Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))


def dft(x: Expr, axis: int, length: Dim | None = None, *, inverse: bool = False, onesided: bool = False) -> Expr:
    """Transform along an axis, which is first cut or padded to `length`. An inverse transform divides by the length.

    The last axis holds the real part, and perhaps the imaginary one. With `onesided`, the spectrum is only the half
    that a real signal needs, so the inverse transform gives only a real part.
    """
    if length is None:
        length = 2 * (x.shape[axis] - 1) if onesided and inverse else x.shape[axis]
    y = _of_pairs(forms.move_axis(x, axis, x.rank - 2), length, inverse, onesided)
    return forms.cast(forms.move_axis(y, x.rank - 2, axis), x.dtype)


def _of_pairs(x: Expr, length: Dim, inverse: bool, onesided: bool) -> Expr:
    """Transform along the axis before the last. The result is in float64."""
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
    real, imaginary = transform(signal, 1 if inverse else -1).parts
    y = forms.stack([real] if onesided and inverse else [real, imaginary], 2)
    y = y / length if inverse else nn.sliced(y, 1, 0, half if onesided else length)
    return nn.reshaped(y, (*x.shape[:-2], *y.shape[1:]))


def transform(x: Complex, sign: int) -> Complex:
    """Transform each row of a matrix, without scaling. The sign of the exponent is -1 forwards and 1 backwards."""
    length = x.real.shape[1]
    if isinstance(length, int) and length > LARGEST_RADIX:
        radices = [radix for radix in range(2, LARGEST_RADIX + 1) if length % radix == 0]
        if radices:
            return _in_two_steps(x, sign, min(radices, key=lambda radix: abs(math.log(radix * radix / length))))
    if sizes.at_least(LONGEST_DENSE_TRANSFORM, length):
        return x.times(_table(length, length, length, sign), nn.matmul)
    return _by_convolution(x, sign)


def _turns(steps: Expr, whole: Dim, sign: int) -> Complex:
    """`exp(sign * 2 pi i * steps / whole)`. The remainder keeps the angle exact for any length.

    Half a turn has a sine of exactly 0, so that the last frequency of a real signal is real, and has no stray phase.
    """
    angle = nn.cast(nn.rem(steps, whole), dtypes.F64) * (sign * 2 * math.pi) / whole
    return Complex(nn.cos(angle), nn.select(nn.equal(nn.rem(steps * 2, whole), 0), 0, nn.sin(angle)))


def _table(rows: Dim, columns: Dim, whole: Dim, sign: int) -> Complex:
    return _turns(forms.positions(rows, 0, 2) * nn.iota(columns), whole, sign)


def _in_two_steps(x: Complex, sign: int, radix: int) -> Complex:
    """Cooley and Tukey's algorithm: as a matrix of `radix` rows, the signal is transformed down and then across."""
    count, length = x.real.shape
    rest = length // radix
    x = x.map(lambda part: nn.reshape(part, (count, radix, rest)))
    x = x.times(_table(radix, radix, radix, sign), lambda a, b: nn.einsum(a, b, "nab,ak->nkb"))
    x = x.times(_table(radix, rest, length, sign)).map(lambda part: nn.reshape(part, (count * radix, rest)))
    x = transform(x, sign).map(lambda part: nn.transpose(nn.reshape(part, (count, radix, rest)), [0, 2, 1]))
    return x.map(lambda part: nn.reshape(part, (count, length)))


def _by_convolution(x: Complex, sign: int) -> Complex:
    """Bluestein's algorithm, for a length that is open or has no small factor. One version serves an octave.

    Since `2jk = j^2 + k^2 - (k - j)^2`, the transform is a convolution with a chirp, done at a power of two.
    """
    length = x.real.shape[1]
    size = next(2**bits for bits in range(2, 64) if sizes.at_least(2**bits, 2 * length, likely=2**bits >= 8192))
    chirp = _turns(nn.square(nn.iota(length)), 2 * length, sign)
    around = forms.unsqueeze(nn.minimum(nn.iota(size), size - nn.iota(size)), 0)
    spectrum = transform(x.times(chirp).map(lambda part: forms.pad_axis(part, 1, 0, size - length)), -1)
    convolved = transform(spectrum.times(transform(_turns(nn.square(around), 2 * length, -sign), -1)), 1)
    return convolved.map(lambda part: nn.sliced(part, 1, 0, length) / size).times(chirp)
