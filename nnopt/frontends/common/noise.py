"""Random numbers, as hashes of counters; see `nnopt.core.dice`.

The generator is SplitMix64, by Steele, Lea and Flood: the n-th number of a stream is a scramble of its key plus n times
an odd constant.
"""

import math
import zlib

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, F64, I32, I64, DType
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes
from nnopt.frontends.common.forms import Dims
from nnopt.frontends.common.site import Site

_WORD = np.dtype(np.uint64)
_GOLDEN = 0x9E3779B97F4A7C15


def _scrambled(x: Expr) -> Expr:
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = nn.bit_xor(x, nn.shift_right(x, shift)) * factor
    return nn.bit_xor(x, nn.shift_right(x, 31))


def _nth(key: Expr, number: Expr) -> Expr:
    return _scrambled(key + forms.cast(number, _WORD) * _GOLDEN)


def _words(site: Site, shape: Dims, seed: float | None) -> Expr:
    """64 random bits for each element. Each draw of each node has a stream of its own, in each step of a loop."""
    if not sizes.may_guess():
        raise Unsupported("it draws random numbers")
    name = site.noise_name
    site.known.draws_made[name] += 1
    stream = zlib.crc32(f"{name} {site.known.draws_made[name]}".encode(errors="replace"))
    entropy, call = (forms.item(site.known.draws, 0, i) for i in range(2))
    key = _nth(entropy if seed is None else nn.constant(np.float64(seed).view(_WORD)), nn.constant(stream, _WORD))
    for number in (call, *(each.step for each in site.known.enclosure.outwards() if each.step is not None)):
        key = _nth(key, number)
    return nn.reshape(_nth(key, nn.iota(dims.product(shape))), shape)


def _fraction(words: Expr, dtype: DType, skip: int = 0) -> Expr:
    """A float in [0, 1) from each word, made of as many bits after the first `skip` as the type has digits."""
    digits = dtypes.float_info(dtype).nmant + 1
    bits = nn.shift_right(nn.shift_left(words, skip) if skip else words, 64 - digits)
    return nn.cast(nn.cast(bits, I64 if dtype == F64 else I32), dtypes.working(dtype)) * 2.0**-digits


def _floats(dtype: DType) -> DType:
    nn.check(dtypes.is_float(dtype), f"it cannot draw numbers of the type {dtype.name}")
    return dtype


def fractions(site: Site, shape: Dims, seed: float | None = None) -> Expr:
    """Float64 numbers from 0 up to but not including 1. Without a seed, the stream follows the model's own entropy."""
    return _fraction(_words(site, shape, seed), F64)


def uniform(site: Site, shape: Dims, dtype: DType, low: float, high: float, seed: float | None = None) -> Expr:
    """Uniform numbers from `low` up to but never including `high`, to which the last values might be rounded."""
    unit = _fraction(_words(site, shape, seed), dtypes.working(_floats(dtype)))
    values = forms.cast((1 - unit) * low + unit * high if low else unit * high, dtype)
    last = np.nextafter(*np.array([high, low], dtype))
    return nn.clamp(values, *sorted([np.array(low, dtype), last], key=float))


def normal(site: Site, shape: Dims, dtype: DType, mean: float, scale: float, seed: float | None = None) -> Expr:
    """Normal numbers, by Box and Muller's transform. In float32, one word is enough for both of its fractions."""
    real, words = dtypes.working(_floats(dtype)), _words(site, shape, seed)
    turn = _fraction(words, F32, skip=32) if real == F32 else _fraction(_words(site, shape, seed), F64)
    radius = nn.sqrt(nn.log1p(-_fraction(words, real)) * -2)
    return forms.cast(radius * nn.cos(turn * (2 * math.pi)) * scale + mean, dtype)
