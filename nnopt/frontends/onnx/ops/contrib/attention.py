"""The attention ops that ONNX Runtime's transformer optimizer writes, and its rotary embedding."""

from __future__ import annotations

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, I64
from nnopt.core.errors import Unsupported
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, heads, sizes
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.onnx.ops.contrib.dynamic import matmul_integer_to_float
from nnopt.frontends.onnx.registry import ORT, Naturals, Node, op, require_together

_NO_SHARED_BUFFER = "The past and the present cannot share a buffer."


def _visible(mask: Expr, batch: Dim, queries: Dim, keys: Dim) -> Expr:
    """Which keys each query may see, by any of the forms that ONNX Runtime's masks take.

    A vector holds the end of each row's keys, and if it is twice as long, then also their starts.
    """
    if mask.rank == 4:  # one square for all lengths
        mask = nn.sliced(nn.sliced(mask, 2, keys - queries, queries), 3, 0, keys)
    if mask.rank > 1:
        return nn.less(0, nn.reshaped(mask, (mask.shape[0], 1, mask.shape[-2] if mask.rank > 2 else 1, mask.shape[-1])))

    def bound(first: Dim) -> Expr:
        return forms.along(forms.cast(nn.sliced(mask, 0, first, batch), I64), 0, 4)

    visible = nn.less(nn.iota(keys), bound(0))
    if sizes.same(mask.shape[0], batch) or not sizes.same(mask.shape[0], 2 * batch):
        return visible
    return nn.bit_and(visible, nn.less_equal(bound(batch), nn.iota(keys)))


def _is_past(queries: Dim, keys: Dim, cached: Dim) -> Expr:
    """Which keys each query of one-way attention sees: the cached ones, and the new ones up to its own position.

    Where there are more new keys than queries, ONNX Runtime shows the last query all of them.
    """
    own = forms.positions(queries, 0, 2)
    is_past = nn.less_equal(nn.iota(keys), own + cached)
    return is_past if keys == cached + queries else nn.bit_or(is_past, nn.less_equal(queries - 1, own))


def _added_to_scores(
    q: Expr, k: Expr, cached: Dim, mask: Expr | None, bias: Expr | None, is_causal: int, hiding: float
) -> Expr:
    """The mask and the bias as one addend. The first `cached` keys are those of earlier steps.

    A masked key only gets `hiding`, so a row that sees none still has weights.
    """
    (batch, _, queries, _), keys = q.shape, k.shape[2]
    added = nn.constant(0, q.dtype)
    if mask is not None:
        added = nn.select(_visible(mask, batch, queries, keys), added, hiding)
    if is_causal:
        added = nn.select(_is_past(queries, keys, cached), added, float(dtypes.float_info(q.dtype).min))
    return added if bias is None else added + bias


def _self_attention(
    projected: Expr,
    widths: Ints,
    mask: Expr | None,
    past: Expr | None,
    bias: Expr | None,
    num_heads: int,
    unidirectional: int,
    hiding: float,
    scale: float,
) -> tuple[Expr, ...]:
    parts: list[Dim] = list(widths) or [projected.shape[2] // 3] * 3
    nn.check(len(parts) == 3 and sum(parts) == projected.shape[2], "the weights do not hold a query, a key and a value")
    q, k, v = (heads.split(nn.sliced(projected, 2, sum(parts[:i]), parts[i]), num_heads) for i in range(3))
    if past is not None:
        k, v = (nn.concat([forms.item(past, 0, i), new], 2) for i, new in enumerate((k, v)))
    if mask is not None and mask.shape[1:] == (1,):  # it treats all keys alike, so ONNX Runtime ignores it
        mask = None
    added = _added_to_scores(q, k, k.shape[2] - q.shape[2], mask, bias, unidirectional, hiding)
    y = heads.merged(heads.attended(q, k, v, added, scale or heads.usual_scale(q.shape[3])))
    return (y, forms.stack([k, v], 0)) if k.shape == v.shape else (y,)


def _refuse(**is_used: object) -> None:
    """Refuse the node if it uses any of these options, which are named as in the op's schema."""
    for name, used in is_used.items():
        if used:
            raise Unsupported(f"{name} is not supported")


@op(f"{ORT}.Attention", widens=True, note=f"{_NO_SHARED_BUFFER} `do_rotary` is refused.")
def attention(
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    past: Expr | None = None,
    attention_bias: Expr | None = None,
    past_sequence_length: Expr | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Expr, ...]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = nn.matmul(x, weights) if bias is None else nn.matmul(x, weights) + bias
    return _self_attention(
        projected, qkv_hidden_sizes, mask, past, attention_bias, num_heads, unidirectional, mask_filter_value, scale
    )


@op(f"{ORT}.QAttention", widens=True, note=f"{_NO_SHARED_BUFFER} `do_rotary` is refused.")
def quantized_attention(
    x: Expr,
    weights: Expr,
    bias: Expr,
    x_scale: Expr,
    weight_scale: Expr,
    mask: Expr | None = None,
    x_zero: Expr | None = None,
    weight_zero: Expr | None = None,
    past: Expr | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Expr, ...]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(projected, (), mask, past, None, num_heads, unidirectional, mask_filter_value, scale)


@op(f"{ORT}.MultiHeadAttention", widens=True, note=_NO_SHARED_BUFFER)
def multi_head_attention(
    node: Node,
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    bias: Expr | None = None,
    mask: Expr | None = None,
    attention_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    past_sequence_length: Expr | None = None,
    cache_indirection: Expr | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
) -> tuple[Expr, ...]:
    """Keys and values that come split into heads are an encoder's, which have their bias already and no past."""
    _refuse(past_sequence_length=past_sequence_length is not None, cache_indirection=cache_indirection is not None)
    require_together(past_key=past_key, past_value=past_value)
    parts = [x for x in (query, key, value) if x is not None]
    if (packed := parts[-1]).rank == 5:
        parts[-1:] = [forms.merge_axes(forms.item(packed, 3, i), 2, 4) for i in range(sizes.number(packed.shape[3]))]
    nn.check(len(parts) == 3, "it needs a query, a key and a value")
    if bias is not None:
        width = parts[0].shape[2]
        parts = [x + nn.sliced(bias, 0, i * width, x.shape[2]) if x.rank == 3 else x for i, x in enumerate(parts)]
    q, k, v = (heads.split(x, num_heads) for x in parts)
    cached: Dim = 0
    if past_key is not None and past_value is not None and parts[1].rank == 3:
        k, v, cached = nn.concat([past_key, k], 2), nn.concat([past_value, v], 2), past_key.shape[2]
    scale = scale or heads.usual_scale(q.shape[3])
    added = _added_to_scores(q, k, cached, mask, attention_bias, unidirectional, mask_filter_value)
    y = heads.merged(heads.attended(q, k, v, added, scale))
    return (y, k, v, heads.scores(q, k, scale) + added) if node.wants(3) else (y, k, v)


@op(f"{ORT}.RotaryEmbedding", widens=True)
def rotary_embedding(
    x: Expr,
    positions: Naturals,
    cos: Expr,
    sin: Expr,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Expr:
    """One position alone is that of the first token. `scale` and `is_packed_batching` change nothing."""
    if x.rank == 3:
        split = heads.unmerged(x, num_heads or sizes.number(x.shape[2] // (2 * cos.shape[1])))
    else:
        split = heads.swapped(x)
    if positions.rank < 2:
        positions = forms.scalar(positions) + nn.iota(split.shape[1])
    pairs = (rotary_embedding_dim or split.shape[3]) // 2
    angles = angles_at(positions, *(_angle_table(table, pairs, split.shape[3]) for table in (cos, sin)))
    turned = heads.rotated(split, *angles, bool(interleaved))
    return nn.reshape(turned, x.shape) if x.rank == 3 else heads.swapped(turned)


def _angle_table(cache: Expr, pairs: Dim, depth: Dim) -> Expr:
    """A cache as `[positions, pairs]`. It may have room for whole heads, but its rows are still `pairs` apart."""
    rows, width = cache.shape
    if sizes.same(width, pairs):
        return cache
    require_equal(width, depth // 2, "a cache has {0} angles for heads of {1} pairs")
    return nn.reshape(nn.sliced(forms.merge_axes(cache, 0, 2), 0, 0, rows * pairs), (rows, pairs))


def angles_at(positions: Expr, cos: Expr, sin: Expr) -> tuple[Expr, Expr]:
    """The cosines and sines at these positions, shaped to broadcast over `[batch, positions, heads, pairs]`."""
    rows = forms.unsqueeze(positions, positions.rank)
    cosines, sines = (forms.cast(nn.gather(table, rows, 0), F32) for table in (cos, sin))
    return cosines, sines
