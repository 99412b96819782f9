"""The caches of keys and values that GroupQueryAttention keeps, as `[batch, heads, positions, depth]`.

Each row of the batch has its own length. A cache either grows with each step, or slides along at a fixed size.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from nnopt.core import dtypes
from nnopt.core.dtypes import F32, I8, I64, U8, DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_at_least, require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, heads
from nnopt.frontends.common.computed import scalar_of
from nnopt.frontends.onnx.ops.contrib.blocks import unpacked
from nnopt.frontends.onnx.ops.narrow import widened
from nnopt.frontends.onnx.ops.quantization import quantized
from nnopt.frontends.onnx.registry import Node


@dataclass(frozen=True)
class Lengths:
    """The numbers of tokens in each row of the batch, each as `[batch, 1]`."""

    before: Expr
    """The tokens that were cached before this step."""
    written: Expr
    """The tokens that the cache holds afterwards, with any padding of a first prompt."""
    after: Expr
    """The tokens that the cache holds afterwards, without padding."""

    def all_cached(self) -> Lengths:
        """The lengths of a cache that holds this step's tokens already."""
        return Lengths(self.after, self.after, self.after)


def lengths_of(node: Node, last: Expr, valid: Expr | None, steps: Dim, total: Dim, cached: Dim) -> Lengths:
    """The lengths for one step, checked at run time. `last` is the position of each row's last token.

    A step that is as long as the total is a first prompt, whose rows may be padded on the right.
    """

    def work_out() -> Lengths:
        after = nn.reshape(nn.cast(last, I64), (last.type.size, 1)) + 1
        count = scalar_of(steps) if valid is None else nn.reshape(nn.cast(valid, I64), after.shape)
        before = after - count
        if valid is None:
            before = nn.select(nn.equal(count, scalar_of(total)), 0, before)
        fits = nn.bit_and(nn.less_equal(after, scalar_of(total)), nn.less_equal(before, scalar_of(cached)))
        is_sound = nn.bit_and(fits, nn.less_equal(0, nn.minimum(nn.minimum(before, after), count)))
        node.computed.require(is_sound, "the lengths in seqlens_k do not fit the past, the new tokens and the total")
        return Lengths(before, before + count, after)

    return node.computed.remembered(("lengths", last, valid, steps, total, cached), work_out)


def rows_at(table: Expr, positions: Expr) -> Expr:
    """The rows of a cache at `positions`, which has a list of them for each row of the batch."""
    batch, count, length, _ = table.shape
    starts = nn.reshape(nn.iota(batch * count) * length, (batch, count, 1))
    return nn.gather(forms.merge_axes(table, 0, 3), starts + forms.unsqueeze(positions, 1), 0)


def _zeros_after(*parts: Expr) -> Expr:
    return nn.concat([*parts, forms.full(nn.with_dim(parts[0].shape, 2, 1), 0, parts[0].dtype)], 2)


def appended(node: Node, past: Expr, new: Expr, lengths: Lengths, total: Dim) -> Expr:
    """The next cache, in which each row's new tokens follow its own past, and zeros follow those.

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

    kept, sources = node.computed.remembered(("appended", lengths, cached, steps, length), plan)
    table = _zeros_after(nn.sliced(past, 2, kept, cached - kept), new)
    return nn.concat([nn.sliced(past, 2, 0, kept), rows_at(table, sources)], 2)


def attended_by_rows(
    attention: nn.RowAttention,
    q: Expr,
    k: Expr,
    v: Expr,
    past_key: Expr,
    past_value: Expr,
    lengths: Lengths,
    total: Dim,
) -> tuple[Expr, Expr, Expr]:
    """Attention as heads, and both next caches, for `[batch, steps, heads, depth]`. Each row's past is its one page."""
    (batch, steps, count, _), key_heads = q.shape, k.shape[2]
    before = nn.reshape(lengths.before, (batch,))
    operands, pasts, presents = [q], [], []
    for new, past in (k, past_key), (v, past_value):
        new = storage_of(past, F32, "NONE", None, 0).encoded(new)
        past = shaped_like(past, heads.swapped(new))
        operands.append(forms.cast(new, F32))
        pasts.append(forms.unsqueeze(past, 2))
        presents.append(nn.AppendRows(dims.maximum(total, past.shape[2]))(past, heads.swapped(new), before))
    grouped = (nn.reshape(x, (batch * steps, key_heads, x.shape[2] // key_heads, x.shape[3])) for x in operands)
    # Only a first prompt has padding. A row that is nothing else sees its first key, as ONNX Runtime has it.
    is_real = nn.less(lengths.before + nn.iota(steps), nn.maximum(lengths.after, 1))
    mask = nn.reshape(nn.select(is_real, nn.constant(0, F32), -math.inf), (batch, 1, 1, 1, steps))
    counts = nn.stretched(scalar_of(steps), (batch,))
    positions = nn.reshape(nn.stretched(nn.iota(steps), (batch, steps)), (batch * steps,))
    table = nn.reshape(nn.iota(batch), (batch, 1))
    y = attention(*(nn.transpose(x, [1, 2, 0, 3]) for x in grouped), mask, counts, positions, *pasts, table, before)
    y = nn.reshape(nn.transpose(y, [2, 0, 1, 3]), (batch, steps, count, y.shape[3]))
    return heads.swapped(y), presents[0], presents[1]


def first_seen(node: Node, lengths: Lengths, window: int, total: Dim) -> Dim:
    """The first position that any row's window reaches. The keys before it are not read at all."""

    def define() -> Dim:
        earliest = forms.scalar(nn.reduce_min(lengths.before, [0, 1]))
        return node.computed.size(nn.clamp(earliest - (window - 1), 0, scalar_of(total)))

    return node.computed.remembered(("first seen", lengths, window, total), define) if window > 0 else 0


def _first_resident(count: Expr, capacity: Dim, window: int) -> Expr:
    """The position in row 0 of a cache that drops all it can whenever it is full."""
    dropped = capacity - window + 1
    return (nn.maximum(count - capacity, 0) + (dropped - 1)) / dropped * dropped


def slid(past: Expr, new: Expr, lengths: Lengths, window: int) -> tuple[Expr, Expr, Expr]:
    """For a cache of a fixed size: all that the step can see, the position of each of those, and the next cache."""
    capacity, steps = past.shape[2], new.shape[2]
    require_at_least(capacity, window, "a cache of {0} cannot hold a window of {1}")
    old, following = (_first_resident(n, capacity, window) + nn.iota(capacity) for n in (lengths.before, lengths.after))
    positions = nn.concat([nn.select(nn.less(old, lengths.before), old, -1), lengths.before + nn.iota(steps)], 1)
    in_past, in_new = following - nn.sliced(old, 1, 0, 1), following - lengths.before + capacity
    source = nn.select(nn.less(following, lengths.before), in_past, in_new)
    source = nn.select(nn.less(following, lengths.after), source, scalar_of(capacity + steps))
    return nn.concat([past, new], 2), positions, rows_at(_zeros_after(past, new), source)


@dataclass(frozen=True)
class Storage:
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


def storage_of(past: Expr | None, floats: DType, quant_type: str, scale: Expr | None, bits: int) -> Storage:
    """How a cache is stored: in the type of its past, or else in `floats` or in the bytes that quantizing asks for."""
    is_quantized = quant_type != "NONE"
    nn.check(not is_quantized or scale is not None, "a quantized cache needs its scale")
    if past is not None:
        dtype = past.dtype
    elif is_quantized:
        dtype = U8 if bits == 4 else I8
    else:
        dtype = floats
    nn.check(is_quantized or dtypes.is_float(dtype), "a cache of integers needs its quantization type")
    return Storage(dtype, scale if is_quantized else None, bits)


def shaped_like(past: Expr, new: Expr) -> Expr:
    for axis in (0, 1, 3):
        require_equal(past.shape[axis], new.shape[axis], "the past has a dimension of {0} where {1} is needed")
    return nn.reshaped(past, nn.with_dim(new.shape, 2, past.shape[2]))
