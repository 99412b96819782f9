"""GroupQueryAttention: causal attention that keeps a cache, in which each row of the batch has its own length."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, I8, I64, U8, DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_at_least, require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.importer.computed import scalar_of
from nnopt.onnx.importer.ops import forms, heads
from nnopt.onnx.importer.ops.contrib.attention import angles_at
from nnopt.onnx.importer.ops.contrib.blocks import unpacked
from nnopt.onnx.importer.ops.narrow import widened
from nnopt.onnx.importer.ops.quantization import quantized
from nnopt.onnx.importer.registry import ORT, Node, op


@dataclass(frozen=True)
class _Lengths:
    """For each row of the batch, as `[batch, 1]`."""

    before: Expr
    """The tokens that were cached before this step."""
    written: Expr
    """Those that the cache holds afterwards, with any padding of a first prompt."""
    after: Expr
    """The same without padding."""


def _lengths(node: Node, last: Expr, valid: Expr | None, steps: Dim, total: Dim, cached: Dim) -> _Lengths:
    """A step that is as long as the total is a first prompt, whose rows may be padded on the right."""

    def work_out() -> _Lengths:
        after = nn.reshape(nn.cast(last, I64), (last.type.size, 1)) + 1
        count = scalar_of(steps) if valid is None else nn.reshape(nn.cast(valid, I64), after.shape)
        before = after - count
        if valid is None:
            before = nn.select(nn.equal(count, scalar_of(total)), 0, before)
        fits = nn.bit_and(nn.less_equal(after, scalar_of(total)), nn.less_equal(before, scalar_of(cached)))
        is_sound = nn.bit_and(fits, nn.less_equal(0, nn.minimum(nn.minimum(before, after), count)))
        node.computed.require(is_sound, "the lengths in seqlens_k do not fit the past, the new tokens and the total")
        return _Lengths(before, before + count, after)

    return node.computed.remembered(("lengths", last, valid, steps, total, cached), work_out)


def _rows_of(table: Expr, positions: Expr) -> Expr:
    """`[batch, heads, positions[batch, :], depth]`."""
    batch, count, length, _ = table.shape
    starts = nn.reshape(nn.iota(batch * count) * length, (batch, count, 1))
    return nn.gather(forms.merge_axes(table, 0, 3), starts + forms.unsqueeze(positions, 1), 0)


def _zeros_after(*parts: Expr) -> Expr:
    return nn.concat([*parts, forms.full(nn.with_dim(parts[0].shape, 2, 1), 0, parts[0].dtype)], 2)


def _appended(node: Node, past: Expr, new: Expr, lengths: _Lengths, total: Dim) -> Expr:
    """Each row's new tokens follow its own past, and zeros follow those.

    What all rows keep is a prefix of the result, so that a stream need write only the rest: usually, just `new`.
    """
    cached, steps = past.shape[2], new.shape[2]
    length = dims.maximum(total, cached)

    def plan() -> tuple[Dim, Expr]:
        least = nn.minimum(forms.scalar(nn.reduce_min(lengths.before, [0, 1])), scalar_of(cached))
        kept = node.computed.size(least)
        places, rest = nn.iota(length - kept), cached - kept
        into_new = places + kept - lengths.before
        source = nn.select(nn.less(places + kept, lengths.written), into_new + rest, scalar_of(rest + steps))
        return kept, nn.select(nn.less(into_new, 0), places, source)

    kept, sources = node.computed.remembered(("appended", lengths, cached, length), plan)
    table = _zeros_after(nn.sliced(past, 2, kept, cached - kept), new)
    return nn.concat([nn.sliced(past, 2, 0, kept), _rows_of(table, sources)], 2)


def _first_seen(node: Node, lengths: _Lengths, window: int, total: Dim) -> Dim:
    """The keys before every row's window are not read at all."""

    def define() -> Dim:
        earliest = forms.scalar(nn.reduce_min(lengths.before, [0, 1]))
        return node.computed.size(nn.clamp(earliest - (window - 1), 0, scalar_of(total)))

    return node.computed.remembered(("first seen", lengths, window, total), define) if window > 0 else 0


def _first_resident(count: Expr, capacity: Dim, window: int) -> Expr:
    """The position in row 0 of a cache that drops all it can whenever it is full."""
    dropped = capacity - window + 1
    return (nn.maximum(count - capacity, 0) + (dropped - 1)) / dropped * dropped


def _slid(past: Expr, new: Expr, lengths: _Lengths, window: int) -> tuple[Expr, Expr, Expr]:
    """For a cache of a fixed size: all that the step can see, the position of each of those, and the next cache."""
    capacity, steps = past.shape[2], new.shape[2]
    require_at_least(capacity, window, "a cache of {0} cannot hold a window of {1}")
    old, following = (_first_resident(n, capacity, window) + nn.iota(capacity) for n in (lengths.before, lengths.after))
    positions = nn.concat([nn.select(nn.less(old, lengths.before), old, -1), lengths.before + nn.iota(steps)], 1)
    in_past, in_new = following - nn.sliced(old, 1, 0, 1), following - lengths.before + capacity
    source = nn.select(nn.less(following, lengths.before), in_past, in_new)
    source = nn.select(nn.less(following, lengths.after), source, scalar_of(capacity + steps))
    return nn.concat([past, new], 2), positions, _rows_of(_zeros_after(past, new), source)


@dataclass(frozen=True)
class _Storage:
    """How a cache holds its floats."""

    dtype: DType
    scale: Expr | None
    bits: int

    def _steps(self, x: Expr) -> Expr:
        assert self.scale is not None
        return nn.reshape(self.scale, () if self.scale.type.size == 1 else (x.shape[1], 1, x.shape[3]))

    def encoded(self, x: Expr) -> Expr:
        if self.scale is None:
            return forms.cast(x, self.dtype)
        if self.bits != 4:
            return quantized(x / self._steps(x), None, self.dtype)
        codes = nn.cast(nn.clamp(nn.round_even(x / self._steps(x)), -8, 7) + 8, U8)
        low, high = (nn.sliced(codes, 3, first, x.shape[3] // 2, 2) for first in range(2))
        return nn.bit_or(low, nn.shift_left(high, 4))

    def decoded(self, x: Expr) -> Expr:
        x = nn.cast(unpacked(x, 4), I8) - 8 if self.bits == 4 else widened(x)
        return forms.cast(x, F32) * self._steps(x)


def _softmax(scores: Expr, sink: Expr | None) -> Expr:
    """A sink is one more score for each head, whose weight goes to no value."""
    if sink is None:
        return nn.softmax(scores, [3])
    column = nn.stretched(forms.along(forms.cast(sink, F32), 1, 4), (*scores.shape[:3], 1))
    return nn.sliced(nn.softmax(nn.concat([scores, column], 3), [3]), 3, 0, scores.shape[3])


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
    if key is None or value is None:
        depth = query.shape[2] // (num_heads + 2 * kv_num_heads)
        key, value = (nn.sliced(query, 2, (num_heads + i * kv_num_heads) * depth, kv_num_heads * depth) for i in (0, 1))
        query = nn.sliced(query, 2, 0, num_heads * depth)
    q = heads.unmerged(forms.cast(query, F32), num_heads)
    k, v = (heads.unmerged(forms.cast(x, F32), kv_num_heads) for x in (key, value))
    if q_norm_weight is not None and k_norm_weight is not None:
        q = nn.rms_norm(q, [3], q_norm_epsilon or qk_norm_epsilon) * forms.cast(q_norm_weight, F32)
        k = nn.rms_norm(k, [3], k_norm_epsilon or qk_norm_epsilon) * forms.cast(k_norm_weight, F32)

    batch, steps, cached = q.shape[0], q.shape[1], 0 if past_key is None else past_key.shape[2]
    require_equal(seqlens_k.type.size, batch, "seqlens_k has {0} lengths for a batch of {1}")
    lengths = _lengths(node, seqlens_k, query_seqlens, steps, total, total if sliding_window_cache else cached)
    own = lengths.before + nn.iota(steps)
    if do_rotary:
        nn.check(cos is not None and sin is not None, "do_rotary needs cos_cache and sin_cache")
        assert cos is not None and sin is not None
        if position_ids is not None:  # a first prompt counts on from the first
            counted = forms.item(forms.merge_axes(position_ids, 0, 2), 0, 0) + nn.iota(steps)
            is_first = nn.equal(scalar_of(steps), scalar_of(total))
            position_ids = position_ids if query_seqlens is not None else nn.select(is_first, counted, position_ids)
        angles = angles_at(forms.given_or(position_ids, own), cos, sin, cos.shape[1])
        q, k = (heads.rotated(x, *angles, bool(rotary_interleaved)) for x in (q, k))

    first = 0 if sliding_window_cache or qk_output else _first_seen(node, lengths, local_window_size, total)
    presents, seen, positions = [], [], nn.iota(total - first) + first if first != 0 else nn.iota(total)
    for new, past, steps_of_cache, kind in (k, past_key, k_scale, k_quant_type), (v, past_value, v_scale, v_quant_type):
        nn.check(kind == "NONE" or steps_of_cache is not None, "a quantized cache needs its scale")
        dtype = (
            past.dtype if past is not None else query.dtype if kind == "NONE" else U8 if kv_cache_bit_width == 4 else I8
        )
        nn.check(kind != "NONE" or dtypes.is_float(dtype), "a cache of integers needs its quantization type")
        storage = _Storage(dtype, None if kind == "NONE" else steps_of_cache, kv_cache_bit_width)
        new = storage.encoded(heads.swapped(new))
        past = nn.sliced(new, 2, 0, 0) if past is None else _shaped_like(past, new)
        if sliding_window_cache:
            nn.check(local_window_size > 0, "sliding_window_cache needs a local_window_size")
            visible, positions, present = _slid(past, new, lengths, local_window_size)
        else:
            present = _appended(node, past, new, lengths, total)
            visible = nn.sliced(present, 2, first, total - first)
        presents.append(present)
        seen.append(visible if storage.scale is None else storage.decoded(visible))

    keys = nn.reshaped(positions, (positions.shape[0], 1, 1, positions.shape[1])) if positions.rank > 1 else positions
    own = nn.reshape(own, (batch, 1, steps, 1))
    allowed = nn.less_equal(keys, own) if causal else nn.less(keys, forms.along(lengths.after, 0, 4))
    if local_window_size > 0:
        allowed = nn.bit_and(allowed, nn.less(nn.maximum(own - local_window_size, -1), keys))
    bias = (
        nn.constant(0, F32) if attention_bias is None else _columns(forms.cast(attention_bias, F32), positions, first)
    )
    q, scale = heads.swapped(q), scale or heads.usual_scale(q.shape[3])
    sink = nn.constant([0], F32) if head_sink is None and smooth_softmax == 1 else head_sink
    if not (softcap > 0 or sink is not None or qk_output):
        real = seen[0].dtype if seen[0].dtype == seen[1].dtype else F32  # a cache of 16-bit floats is read as it is
        q, k, v, bias = (forms.cast(x, real) for x in (q, *seen, bias))
        y = heads.attended(q, k, v, nn.select(allowed, bias, -np.inf), scale)
        return forms.cast(heads.merged(y), query.dtype), *presents
    seen = [forms.cast(x, F32) for x in seen]
    scores = heads.scores(q, seen[0], scale)
    scores = (nn.tanh(scores / softcap) * softcap if softcap > 0 else scores) + bias
    weights = _softmax(nn.select(allowed, scores, -np.inf), sink)
    y, shown = heads.merged(heads.product(weights, seen[1])), nn.select(allowed, scores, 0)
    return forms.cast(y, query.dtype), *presents, forms.cast(weights if qk_output == 2 else shown, query.dtype)


def _shaped_like(past: Expr, new: Expr) -> Expr:
    for axis in (0, 1, 3):
        require_equal(past.shape[axis], new.shape[axis], "the past has a dimension of {0} where {1} is needed")
    return nn.reshaped(past, nn.with_dim(new.shape, 2, past.shape[2]))


def _columns(bias: Expr, positions: Expr, first: Dim) -> Expr:
    if positions.rank == 1:
        return nn.sliced(bias, 3, first, positions.shape[0])
    by_key = nn.transpose(nn.stretched(bias, (positions.shape[0], *bias.shape[1:])), [0, 1, 3, 2])
    return nn.transpose(_rows_of(by_key, nn.clamp(positions, 0, bias.shape[3] - 1)), [0, 1, 3, 2])
