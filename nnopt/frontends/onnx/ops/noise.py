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
from nnopt.frontends.onnx import sizes
from nnopt.frontends.onnx.ops import forms
from nnopt.frontends.onnx.registry import Dims, Ints, Node, op
from nnopt.onnx.format.tensors import dtype_coded

_WORD = np.dtype(np.uint64)
_GOLDEN = 0x9E3779B97F4A7C15


def _scrambled(x: Expr) -> Expr:
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = nn.bit_xor(x, nn.shift_right(x, shift)) * factor
    return nn.bit_xor(x, nn.shift_right(x, 31))


def _nth(key: Expr, number: Expr) -> Expr:
    return _scrambled(key + forms.cast(number, _WORD) * _GOLDEN)


def _words(node: Node, shape: Dims, seed: float | None) -> Expr:
    """64 random bits for each element. Each draw of each node has a stream of its own, in each step of a loop."""
    if not sizes.may_guess():
        raise Unsupported("it draws random numbers")
    name = f"{node.name} {node.outputs[0]}"
    node.known.draws_made[name] += 1
    stream = zlib.crc32(f"{name} {node.known.draws_made[name]}".encode(errors="replace"))
    entropy, call = (forms.item(node.known.draws, 0, i) for i in range(2))
    key = _nth(entropy if seed is None else nn.constant(np.float64(seed).view(_WORD)), nn.constant(stream, _WORD))
    for number in (call, *(each.step for each in node.known.enclosure.outwards() if each.step is not None)):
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


def _uniform(node: Node, shape: Dims, dtype: DType, low: float, high: float, seed: float | None) -> Expr:
    """Uniform numbers from `low` up to but never including `high`, to which the last values might be rounded."""
    unit = _fraction(_words(node, shape, seed), dtypes.working(_floats(dtype)))
    values = forms.cast((1 - unit) * low + unit * high if low else unit * high, dtype)
    last = np.nextafter(*np.array([high, low], dtype))
    return nn.clamp(values, *sorted([np.array(low, dtype), last], key=float))


def _normal(node: Node, shape: Dims, dtype: DType, mean: float, scale: float, seed: float | None) -> Expr:
    """Normal numbers, by Box and Muller's transform. In float32, one word is enough for both of its fractions."""
    real, words = dtypes.working(_floats(dtype)), _words(node, shape, seed)
    turn = _fraction(words, F32, skip=32) if real == F32 else _fraction(_words(node, shape, seed), F64)
    radius = nn.sqrt(nn.log1p(-_fraction(words, real)) * -2)
    return forms.cast(radius * nn.cos(turn * (2 * math.pi)) * scale + mean, dtype)


def _like(x: Expr, dtype: int | None) -> DType:
    return x.dtype if dtype is None else dtype_coded(dtype)


@op("RandomUniform")
def random_uniform(node: Node, *, shape: Ints, dtype: int, low: float, high: float, seed: float | None = None) -> Expr:
    return _uniform(node, shape, dtype_coded(dtype), low, high, seed)


@op("RandomUniformLike")
def random_uniform_like(
    node: Node, x: Expr, *, low: float, high: float, dtype: int | None = None, seed: float | None = None
) -> Expr:
    return _uniform(node, x.shape, _like(x, dtype), low, high, seed)


@op("RandomNormal")
def random_normal(node: Node, *, shape: Ints, dtype: int, mean: float, scale: float, seed: float | None = None) -> Expr:
    return _normal(node, shape, dtype_coded(dtype), mean, scale, seed)


@op("RandomNormalLike")
def random_normal_like(
    node: Node, x: Expr, *, mean: float, scale: float, dtype: int | None = None, seed: float | None = None
) -> Expr:
    return _normal(node, x.shape, _like(x, dtype), mean, scale, seed)


def _happens(node: Node, shape: Dims, chance: Expr, seed: float | None) -> Expr:
    return nn.less(_fraction(_words(node, shape, seed), F64), forms.cast(chance, F64))


@op("Bernoulli")
def bernoulli(node: Node, x: Expr, *, dtype: int | None = None, seed: float | None = None) -> Expr:
    """Its input is the chance of a 1, as the prose says. ONNX's function body has it the other way round."""
    return forms.cast(_happens(node, x.shape, x, seed), _like(x, dtype))


@op("Multinomial")
def multinomial(node: Node, logits: Expr, *, dtype: int, sample_size: int, seed: float | None = None) -> Expr:
    """As in ONNX Runtime, a class whose logit is not finite is never drawn."""
    nn.check(logits.rank == 2, "it needs a matrix")
    nn.check(dtype_coded(dtype) in (I32, I64), "its result must be int32 or int64")
    (rows, classes), wide = logits.shape, forms.cast(logits, F64)
    wide = nn.select(nn.less(nn.absolute(wide), np.inf), wide, -np.inf)
    totals = nn.cumulative(nn.exp(wide - nn.reduce_max(wide, [1])), 1)
    points = _fraction(_words(node, (rows, sample_size), seed), F64) * nn.sliced(totals, 1, classes - 1, 1)
    is_passed = nn.less_equal(forms.unsqueeze(totals, 1), forms.unsqueeze(points, 2))
    return forms.squeeze(nn.reduce_sum(nn.cast(is_passed, dtype_coded(dtype)), [2]), [2])


@op("Dropout")
def dropout(
    node: Node, x: Expr, ratio: Expr | None = None, training_mode: Expr | None = None, *, seed: int | None = None
) -> tuple[Expr, Expr]:
    if training_mode is None or node.known.is_all(training_mode, False):
        return x, forms.full(x.shape, 1, dtypes.BOOL if node.opset >= 10 else x.dtype)
    dropped = nn.constant(0.5) if ratio is None else forms.cast(forms.scalar(ratio), F64)
    dropped = nn.select(forms.scalar(training_mode), dropped, 0)
    node.computed.require(nn.bit_and(nn.less_equal(0, dropped), nn.less(dropped, 1)), "the ratio must lie in [0, 1)")
    is_kept, real = nn.bit_not(_happens(node, x.shape, dropped, seed)), dtypes.working(x.dtype)
    scaled = forms.cast(x, real) * nn.cast(is_kept, real) * forms.cast(1 / (1 - dropped), real)
    return forms.cast(scaled, x.dtype), is_kept
