"""Attention, as the dialect's composite, and the rotary embedding of its queries and keys."""

from functools import reduce

import numpy as np
from onnx import TensorProto

from nnopt.core import dtypes
from nnopt.core.dtypes import DType
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, heads, sizes
from nnopt.frontends.common.computed import scalar_of
from nnopt.frontends.onnx.registry import Naturals, Node, UseFunctionBody, op, require_together


def _bias(mask: Expr | None, allowed: list[Expr], keys: Dim, dtype: DType) -> Expr:
    """What is added to the scores. A mask that is shorter than `keys` hides those that it does not reach."""
    bias = nn.constant(0, dtype)
    if mask is not None:
        missing = 0 if sizes.same(mask.shape[-1], keys) else keys - mask.shape[-1]
        if mask.dtype == dtypes.BOOL:
            allowed = [*allowed, forms.pad_axis(mask, mask.rank - 1, 0, missing, False)]
        else:
            bias = forms.pad_axis(forms.cast(mask, dtype), mask.rank - 1, 0, missing, -np.inf)
    return nn.select(reduce(nn.bit_and, allowed), bias, -np.inf) if allowed else bias


def _tamed(x: Expr, counts: Expr) -> Expr:
    """Keys or values, with three axes or four, of which each row of the batch uses only the first `counts`."""
    return heads.tamed(x, nn.less_equal(forms.along(counts, 0, x.rank), forms.positions(x.shape[-2], 0, 2)))


@op("Attention", ignores=("qk_matmul_output_mode",))
def attention(
    node: Node,
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    key_counts: Expr | None = None,
    *,
    is_causal: int,
    softcap: float,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Expr, ...]:
    require_together(past_key=past_key, past_value=past_value)
    if key_counts is not None:
        nn.check(past_key is None, "it cannot have both a past and nonpad_kv_seqlen")
        fits = nn.equal(nn.clamp(key_counts, 0, scalar_of(key.shape[-2])), key_counts)
        node.computed.require(fits, "nonpad_kv_seqlen must lie between 0 and the number of keys")
        key, value = _tamed(key, key_counts), _tamed(value, key_counts)
    if softcap or node.wants(3) or softmax_precision == TensorProto.DOUBLE or query.dtype != value.dtype:
        raise UseFunctionBody({1: key, 2: value})
    nn.check(query.rank == 4 or (q_num_heads and kv_num_heads), "inputs with three axes need the numbers of heads")
    q, k, v = (heads.split(x, n or 0) for x, n in ((query, q_num_heads), (key, kv_num_heads), (value, kv_num_heads)))
    queries, depth = q.shape[2:]
    position = forms.positions(queries, 0, 2)
    if past_key is not None and past_value is not None:
        k, v, position = nn.concat([past_key, k], 2), nn.concat([past_value, v], 2), position + past_key.shape[2]
    keys, allowed = nn.iota(k.shape[2]), []
    if key_counts is not None:
        counts = forms.along(key_counts, 0, 4)
        position = position + (counts - queries)
        allowed.append(nn.less(keys, counts))
    if is_causal or right_window_size >= 0:
        allowed.append(nn.less_equal(keys, position if is_causal else position + right_window_size))
    if left_window_size >= 0:
        allowed.append(nn.less_equal(position - left_window_size, keys))
    mask = mask if mask is None or mask.rank else nn.broadcast(mask, k.shape[2:3])
    broadcasts = mask is not None and node.opset < 24 and sizes.same(mask.shape[-1], 1)
    bias = _bias(mask, allowed, 1 if broadcasts else k.shape[2], q.dtype)
    y = heads.attended(q, k, v, bias, heads.usual_scale(depth) if scale is None else scale)
    if mask is not None or key_counts is not None or left_window_size >= 0:
        y = nn.select(nn.equal(nn.reduce_max(bias, [bias.rank - 1]), -np.inf), 0, y)
    return y if query.rank == 4 else heads.merged(y), k, v


@op("RotaryEmbedding", ignores=("interleaved",))
def rotary_embedding(
    x: Expr, cos: Expr, sin: Expr, positions: Naturals | None = None, *, rotary_embedding_dim: int, num_heads: int = 0
) -> Expr:
    """ONNX's definition would cut a cache that is too wide and wrap a negative position. Neither is valid."""
    turned = rotary_embedding_dim or (x.shape[3] if x.rank == 4 else heads.unmerged(x, num_heads).shape[3])
    for table in cos, sin:
        require_equal(table.shape[-1], turned // 2, "a cache has {0} angles for {1} pairs")
    raise UseFunctionBody
