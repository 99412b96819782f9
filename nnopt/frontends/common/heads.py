"""The parts that all attention ops share. Heads are `[batch, heads, positions, depth]`."""

from __future__ import annotations

import math

from nnopt.core import dtypes
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, sizes


def unmerged(x: Expr, heads: int) -> Expr:
    """`[batch, positions, heads * depth]` as `[batch, positions, heads, depth]`."""
    nn.check(heads > 0, "the number of heads must be positive")
    batch, length, width = x.shape
    return nn.reshape(x, (batch, length, heads, width // heads))


def swapped(x: Expr) -> Expr:
    return nn.transpose(x, [0, 2, 1, 3])


def split(x: Expr, heads: int) -> Expr:
    """`[batch, positions, heads * depth]` as heads. An operand with four axes is split already."""
    return x if x.rank == 4 else swapped(unmerged(x, heads))


def merged(x: Expr) -> Expr:
    return forms.merge_axes(swapped(x), 2, 4)


def usual_scale(depth: Dim) -> float:
    return 1 / math.sqrt(sizes.number(depth))


def _grouped(x: Expr, heads: Dim, key_heads: Dim) -> Expr:
    """The query heads that share a key head get an axis of their own, along which the keys broadcast."""
    if heads == key_heads or x.rank < 3:
        return x
    shared = 1 if x.shape[-3] == 1 else key_heads
    return nn.reshape(x, (*x.shape[:-3], shared, x.shape[-3] // shared, *x.shape[-2:]))


def tamed(x: Expr, is_unused: Expr) -> Expr:
    """Keys or values, with 0 for whatever in the unused slots would get through a mask.

    A mask is added to the scores, and a weight of 0 multiplies its value, so neither hides a NaN or an overflow.
    Ordinary numbers stay, since an op may also return its keys or its scores.
    """
    is_ordinary = nn.less(nn.absolute(x), math.sqrt(dtypes.float_info(x.dtype).max))
    return nn.select(nn.bit_or(is_ordinary, nn.bit_not(is_unused)), x, 0)


def attended(q: Expr, k: Expr, v: Expr, bias: Expr, scale: float, hides: bool = False) -> Expr:
    """Attention in which several query heads may share a key head. `hides` is as for `nn.Attention`."""
    operands = [_grouped(x, q.shape[1], k.shape[1]) for x in (q, k, v, bias)]
    return nn.reshaped(nn.Apply(nn.Attention(float(scale), hides=hides), operands), (*q.shape[:3], v.shape[3]))


def product(a: Expr, b: Expr) -> Expr:
    """Multiply each query head of `a` by its key head of `b`, for attention that is written out."""
    left, right = (_grouped(x, a.shape[1], b.shape[1]) for x in (a, b))
    return nn.reshaped(nn.matmul(left, right), (*a.shape[:3], b.shape[3]))


def scores(q: Expr, k: Expr, scale: float) -> Expr:
    return product(q, nn.transpose(k, [0, 1, 3, 2])) * scale


def rotated(x: Expr, cos: Expr, sin: Expr, interleaved: bool) -> Expr:
    """Turn pairs of elements of the last axis, as many as there are angles. A pair is adjacent, or half apart."""
    last, pairs = x.rank - 1, cos.shape[-1]
    turning = nn.sliced(x, last, 0, 2 * pairs)
    if interleaved:
        turning, pair_axis = nn.reshape(turning, (*x.shape[:-1], pairs, 2)), last + 1
        cos, sin = (forms.unsqueeze(angle, angle.rank) for angle in (cos, sin))
    else:
        turning, pair_axis = nn.reshape(turning, (*x.shape[:-1], 2, pairs)), last
        cos, sin = (forms.unsqueeze(angle, angle.rank - 1) for angle in (cos, sin))
    signs = forms.along(nn.constant([-1, 1], x.dtype), pair_axis, turning.rank)
    turned = forms.merge_axes(turning * cos + forms.flip(turning, pair_axis) * (sin * signs), last, last + 2)
    rest = x.shape[last] - 2 * pairs
    return turned if rest == 0 else nn.concat([turned, nn.sliced(x, last, 2 * pairs, rest)], last)
