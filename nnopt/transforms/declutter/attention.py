"""Recognition of scaled dot-product attention, with its scale and its mask."""

from typing import NamedTuple

from nnopt.core import dtypes
from nnopt.core.shapes.dims import Shape
from nnopt.dialects import nn
from nnopt.dialects.nn import Axes, Expr, broadcast, is_nan, matmul, reshape, reshaped, select, softmax, transposed
from nnopt.rewrite import ASSUMES_FINITE, ROUNDING, View, either, named, one_of, rule, scalar, shorthand, variables

x, c, q, k, v, mask, keep, over, grouped, heads, _ = variables("x c q k v mask keep over grouped heads _")
a, b, how, scale, weights, zeroed = variables("a b how scale weights zeroed")
first, second = one_of("first", nn.Einsum), one_of("second", nn.Einsum)
attention = one_of("attention", nn.Attention)

scaled = View("scaled", x)


def _moderate(factor: float, x: Expr) -> float | None:
    """The factor, unless it is too large or too small to merge.

    The scales of q, of k and of the scores become one, so any three must have a normal product.
    """
    if not dtypes.is_float(x.dtype):
        return None
    least = float(dtypes.float_info(dtypes.working(x.dtype)).smallest_normal) ** (1 / 3)
    return factor if least <= abs(factor) <= 1 / least else None


@scaled.case(x * scalar(c))
def _multiplied(x: Expr, c: float) -> float | None:
    return _moderate(float(c), x)


@scaled.case(x / scalar(c))
def _divided(x: Expr, c: float) -> float | None:
    return _moderate(1 / float(c), x) if c else None


@scaled.case(x)
def _unscaled() -> float:
    return 1.0


class Weighting(NamedTuple):
    """How scores become weights."""

    scale: float
    mask: nn.Operand
    zero_nan: bool

    def attend(self, q: Expr, k: Expr, v: Expr, scale: float) -> Expr:
        return nn.attention(q, k, v, self.mask, self.scale * scale, self.zero_nan)


weighted = View("weighted", x)
_PLAIN = named(weights, softmax(either(scaled(x, scale) + mask, scaled(x, scale)), over))


@weighted.case(either(named(zeroed, select(is_nan(weights), 0, _PLAIN)), _PLAIN))
def _weighting(
    x: Expr, weights: Expr, over: Axes, scale: float, mask: nn.Operand = 0, zeroed: Expr | None = None
) -> Weighting | None:
    """The softmax must run over the keys alone, and the mask add no axis to the scores.

    PyTorch's exporter replaces NaN by 0 afterwards, for the rows that are masked throughout.
    """
    return Weighting(scale, mask, zeroed is not None) if over == (x.rank - 1,) and weights.shape == x.shape else None


def has_matrices(q: Expr, k: Expr, v: Expr) -> bool:
    return q.rank == k.rank == v.rank >= 2


@rule(matmul(weighted(matmul(scaled(q, a), scaled(k, b)), how), v), when=has_matrices, numerics=ROUNDING)
def recognize_attention(q: Expr, k: Expr, v: Expr, a: float, b: float, how: Weighting) -> Expr:
    return how.attend(q, transposed(k, [*range(k.rank - 2), k.rank - 1, k.rank - 2]), v, a * b)


class Layouts(NamedTuple):
    """The transposes that bring q, k and v to attention's layout, and its result to that of the second einsum."""

    q: Axes
    k: Axes
    v: Axes
    result: Axes


def _layouts(first: nn.Einsum, second: nn.Einsum) -> Layouts | None:
    """Gives None unless the first product sums over one letter, and the second over the last axis of the scores."""
    q, k, scores = first.terms
    weights, v, result = second.terms
    depth = "".join(set(q) - set(scores))
    width = "".join(set(v) - set(weights))
    if len(scores) < 2 or len(depth) != 1 or len(width) != 1 or len(set(weights)) < len(weights):
        return None
    have_and_want = [
        (q, scores[:-1] + depth),
        (k, scores[:-2] + scores[-1] + depth),
        (v, weights[:-2] + weights[-1] + width),
        (weights[:-1] + width, result),
    ]
    if any(sorted(have) != sorted(want) for have, want in have_and_want):
        return None
    return Layouts(*(tuple(map(have.index, want)) for have, want in have_and_want))


def contracts_like_attention(first: nn.Einsum, second: nn.Einsum) -> bool:
    return _layouts(first, second) is not None


@rule(second(weighted(first(scaled(q, a), scaled(k, b)), how), v), when=contracts_like_attention, numerics=ROUNDING)
def recognize_einsum_attention(
    first: nn.Einsum, second: nn.Einsum, q: Expr, k: Expr, v: Expr, a: float, b: float, how: Weighting
) -> Expr:
    to = _layouts(first, second)
    assert to is not None
    return transposed(how.attend(transposed(q, to.q), transposed(k, to.k), transposed(v, to.v), a * b), to.result)


def is_masking(c: float) -> bool:
    """The constant is so far below any ordinary score that adding a score to it changes nothing."""
    return float(c) <= -1e30


@rule(
    softmax(either(select(keep, x, scalar(c)), select(mask, scalar(c), x)), over),
    when=is_masking,
    numerics=ASSUMES_FINITE,
)
def mask_by_adding(x: Expr, c: float, over: Axes, keep: Expr | None = None, mask: Expr | None = None) -> Expr:
    zero, low = nn.constant(0, x.dtype), nn.constant(c, x.dtype)
    added = select(mask, low, zero) if mask is not None else select(True if keep is None else keep, zero, low)
    return softmax(x + added, over)


def has_axes(mask: Expr) -> bool:
    return mask.rank > 0


@rule(attention(q, k, v, named(mask, scalar(c))), when=has_axes)
def shrink_uniform_mask(attention: nn.Attention, q: Expr, k: Expr, v: Expr, c: float) -> Expr:
    return attention(q, k, v, c)


@rule(attention(q, k, v, broadcast(mask, _)), shared=True)
def absorb_mask_broadcast(attention: nn.Attention, q: Expr, k: Expr, v: Expr, mask: Expr) -> Expr:
    return attention(q, k, v, mask)


@shorthand
def repeated(x: Expr) -> Expr:
    return reshape(broadcast(x, grouped), heads)


def repeats_each_head(q: Expr, k: Expr, v: Expr, mask: Expr, grouped: Shape, heads: Shape) -> bool:
    """Grouped-query attention: `[..., G, 1, Lk, D]` is spread over the queries' `G * R` heads, which share a mask."""
    if len(grouped) != q.rank + 1 or q.rank < 3 or mask.shape[-3:-2] not in ((), (1,)):
        return False
    merged = (*grouped[:-4], grouped[-4] * grouped[-3], *grouped[-2:])
    return k.shape == v.shape == nn.with_dim(grouped, q.rank - 2, 1) and heads == merged and heads[:-2] == q.shape[:-2]


@rule(attention(q, repeated(k), repeated(v), mask), when=repeats_each_head)
def group_queries(attention: nn.Attention, q: Expr, k: Expr, v: Expr, mask: Expr, grouped: Shape) -> Expr:
    mask = reshaped(mask, (*mask.shape[:-2], 1, *mask.shape[-2:])) if mask.rank > 2 else mask
    return reshaped(attention(reshaped(q, (*grouped[:-2], *q.shape[-2:])), k, v, mask), q.shape)


ATTENTION_RULES = [
    recognize_attention,
    recognize_einsum_attention,
    mask_by_adding,
    shrink_uniform_mask,
    absorb_mask_broadcast,
    group_queries,
]
