"""GroupQueryAttention: causal attention that keeps a cache, in which each row of the batch has its own length."""

from __future__ import annotations

import numpy as np

from nnopt.core.dtypes import F32
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, heads, sizes
from nnopt.frontends.common.computed import scalar_of
from nnopt.frontends.onnx.ops.contrib import caches
from nnopt.frontends.onnx.ops.contrib.attention import angles_at
from nnopt.frontends.onnx.registry import ORT, Node, op, require_together


def _softmax(scores: Expr, sink: Expr | None) -> Expr:
    """A sink is one more score for each head, whose weight goes to no value."""
    if sink is None:
        return nn.softmax(scores, [3])
    column = nn.stretched(forms.along(forms.cast(sink, F32), 1, 4), (*scores.shape[:3], 1))
    return nn.sliced(nn.softmax(nn.concat([scores, column], 3), [3]), 3, 0, scores.shape[3])


def _unpacked(packed: Expr, query_heads: int, key_heads: int) -> tuple[Expr, Expr, Expr]:
    """The query, the key and the value, which follow each other along the last axis of one tensor."""
    depth = packed.shape[2] // (query_heads + 2 * key_heads)
    key, value = (nn.sliced(packed, 2, (query_heads + i * key_heads) * depth, key_heads * depth) for i in (0, 1))
    return nn.sliced(packed, 2, 0, query_heads * depth), key, value


def _counted_in_first_prompt(position_ids: Expr, steps: Dim, total: Dim) -> Expr:
    """The positions of the new tokens. In a first prompt only the first id is read, and all rows count on from it."""
    counted = forms.item(forms.merge_axes(position_ids, 0, 2), 0, 0) + nn.iota(steps)
    return nn.select(nn.equal(scalar_of(steps), scalar_of(total)), counted, position_ids)


def _borrows_cache(steps: Dim, new_keys: Dim) -> bool:
    """Whether the node brings no keys, as in a layer that attends over the cache that an earlier one has filled."""
    if new_keys != 0 and sizes.same(new_keys, steps):
        return False
    require_equal(new_keys, 0, "there are {0} new keys, but it needs one for each query, or none")
    return True


def _allowed(keys: Expr, own: Expr, after: Expr, causal: int, window: int) -> Expr:
    """Which keys each query sees, by the positions of both. Padding is seen by none, not even by itself."""
    last = nn.maximum(after - 1, 0)
    allowed = nn.less_equal(keys, nn.minimum(own, last) if causal else last)
    return nn.bit_and(allowed, nn.less(nn.maximum(own - window, -1), keys)) if window > 0 else allowed


@op(f"{ORT}.GroupQueryAttention")
def group_query_attention(
    node: Node,
    query: Expr,
    key: Expr | None,
    value: Expr | None,
    past_key: Expr | None,
    past_value: Expr | None,
    seqlens_k: Expr,
    total: Dim,
    cos: Expr | None = None,
    sin: Expr | None = None,
    position_ids: Expr | None = None,
    attention_bias: Expr | None = None,
    head_sink: Expr | None = None,
    k_scale: Expr | None = None,
    v_scale: Expr | None = None,
    q_norm_weight: Expr | None = None,
    k_norm_weight: Expr | None = None,
    query_seqlens: Expr | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    scale: float = 0.0,
    softcap: float = 0.0,
    smooth_softmax: int = -1,
    local_window_size: int = -1,
    sliding_window_cache: int = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> tuple[Expr, ...]:
    nn.check(kv_num_heads > 0 and num_heads % kv_num_heads == 0, "num_heads must be a multiple of kv_num_heads")
    require_together(key=key, value=value)
    require_together(past_key=past_key, past_value=past_value)
    require_together(q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    if key is None or value is None:
        query, key, value = _unpacked(query, num_heads, kv_num_heads)
    q = heads.unmerged(forms.cast(query, F32), num_heads)
    k, v = (heads.unmerged(forms.cast(x, F32), kv_num_heads) for x in (key, value))
    if q_norm_weight is not None and k_norm_weight is not None:
        q = nn.rms_norm(q, [3], q_norm_epsilon or qk_norm_epsilon) * forms.cast(q_norm_weight, F32)
        k = nn.rms_norm(k, [3], k_norm_epsilon or qk_norm_epsilon) * forms.cast(k_norm_weight, F32)

    batch, steps = q.shape[:2]
    cached = 0 if past_key is None else past_key.shape[2]
    require_equal(seqlens_k.type.size, batch, "seqlens_k has {0} lengths for a batch of {1}")
    lengths = caches.lengths_of(node, seqlens_k, query_seqlens, steps, total, total if sliding_window_cache else cached)
    own = lengths.before + nn.iota(steps)  # the position of each new token
    borrows = _borrows_cache(steps, k.shape[1])
    if borrows:
        nn.check(not sliding_window_cache and query_seqlens is None, "with these options it needs new keys")
        holds_all = nn.less_equal(scalar_of(total), scalar_of(cached))
        node.computed.require(holds_all, "without new keys, the past must hold the total length")
    if do_rotary:
        nn.check(cos is not None and sin is not None, "do_rotary needs cos_cache and sin_cache")
        assert cos is not None and sin is not None
        if position_ids is not None:
            if query_seqlens is None:
                position_ids = _counted_in_first_prompt(position_ids, steps, total)
            node.computed.require_not_negative(position_ids, "position_ids")
        angles = angles_at(forms.given_or(position_ids, own), cos, sin)
        q = heads.rotated(q, *angles, bool(rotary_interleaved))
        k = k if borrows else heads.rotated(k, *angles, bool(rotary_interleaved))
    if not borrows:
        is_padding = nn.reshape(nn.less_equal(lengths.after, own), (batch, steps, 1, 1))
        k, v = heads.tamed(k, is_padding), heads.tamed(v, is_padding)

    def finished(y: Expr) -> Expr:
        """A query of padding, whose window holds nothing but padding, gets zeros."""
        if local_window_size > 0:
            oldest = nn.reshape(own - (local_window_size - 1), (batch, 1, steps, 1))
            y = nn.select(nn.less(oldest, forms.along(lengths.after, 0, 4)), y, 0)
        return forms.cast(heads.merged(y), query.dtype)

    scale = scale or heads.usual_scale(q.shape[3])
    sink = nn.constant([0], F32) if head_sink is None and smooth_softmax == 1 else head_sink

    # The usual case reads each row's past where it lies, so that a stream copies nothing however its rows differ.
    has_extras = any(x is not None for x in (attention_bias, sink, query_seqlens)) or qk_output or sliding_window_cache
    is_plain_cache = k_quant_type == v_quant_type == "NONE" and all(name in node.final for name in node.outputs[1:3])
    if past_key is not None and past_value is not None and is_plain_cache and not (has_extras or borrows):
        window = local_window_size if 0 < local_window_size < 2**31 else 0
        attention = nn.RowAttention(float(scale), hides=True, causal=bool(causal), window=window, cap=max(softcap, 0.0))
        y, key_cache, value_cache = caches.attended_by_rows(attention, q, k, v, past_key, past_value, lengths, total)
        return finished(y), key_cache, value_cache

    # Any other case makes the next caches first, and attends over the part of them that a query may see.
    first = 0 if sliding_window_cache or qk_output else caches.first_seen(node, lengths, local_window_size, total)
    positions = nn.iota(total - first) + first if first != 0 else nn.iota(total)
    presents, seen = [], []
    for new, past, cache_scale, kind in (k, past_key, k_scale, k_quant_type), (v, past_value, v_scale, v_quant_type):
        storage = caches.storage_of(past, query.dtype, kind, cache_scale, kv_cache_bit_width)
        new = storage.encoded(heads.swapped(new))
        past = nn.sliced(new, 2, 0, 0) if past is None else caches.shaped_like(past, new)
        if sliding_window_cache:
            nn.check(local_window_size > 0, "sliding_window_cache needs a local_window_size")
            visible, positions, present = caches.slid(past, new, lengths, local_window_size)
        else:
            present = caches.appended(node, past, new, lengths.all_cached() if borrows else lengths, total)
            visible = nn.sliced(present, 2, first, total - first)
        presents.append(present)
        seen.append(visible if storage.scale is None else storage.decoded(visible))

    keys = nn.reshaped(positions, (positions.shape[0], 1, 1, positions.shape[1])) if positions.rank > 1 else positions
    queries, after = nn.reshape(own, (batch, 1, steps, 1)), forms.along(lengths.after, 0, 4)
    allowed = _allowed(keys, queries, after, causal, local_window_size)
    if sliding_window_cache:
        seen = [heads.tamed(x, nn.reshape(nn.less(positions, 0), (batch, 1, x.shape[2], 1))) for x in seen]

    bias = nn.constant(0, F32)
    if attention_bias is not None:
        bias = _columns(forms.cast(attention_bias, F32), positions, first)
    q = heads.swapped(q)
    if not (softcap > 0 or sink is not None or qk_output):
        real = seen[0].dtype if seen[0].dtype == seen[1].dtype else F32  # a cache of 16-bit floats is read as it is
        q, k, v, bias = (forms.cast(x, real) for x in (q, *seen, bias))
        return finished(heads.attended(q, k, v, nn.select(allowed, bias, -np.inf), scale, hides=True)), *presents

    # `nn.attention` has no cap and no sink, and does not give its scores, so these cases are written out.
    seen = [forms.cast(x, F32) for x in seen]
    scores = heads.scores(q, seen[0], scale)
    scores = (nn.tanh(scores / softcap) * softcap if softcap > 0 else scores) + bias
    weights = _softmax(nn.select(allowed, scores, -np.inf), sink)
    shown = nn.select(allowed, weights if qk_output == 2 else scores, 0)
    return finished(heads.product(weights, seen[1])), *presents, forms.cast(shown, query.dtype)


def _columns(bias: Expr, positions: Expr, first: Dim) -> Expr:
    """The columns of the bias that belong to the keys at these positions."""
    if positions.rank == 1:
        return nn.sliced(bias, 3, first, positions.shape[0])
    by_key = nn.transpose(nn.stretched(bias, (positions.shape[0], *bias.shape[1:])), [0, 1, 3, 2])
    return nn.transpose(caches.rows_at(by_key, nn.clamp(positions, 0, bias.shape[3] - 1)), [0, 1, 3, 2])
