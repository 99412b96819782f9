"""Attention, the fused ops behind PyTorch's stock transformer layers, and the products of a mixture of experts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Region

from nnopt.core.dtypes import BOOL, I64
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.guards import collecting_guards
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.casts import converted
from nnopt.frontends.aten.ops.layers import affine, linear
from nnopt.frontends.aten.registry import Call, op, widened
from nnopt.frontends.aten.tensors import memory_order
from nnopt.frontends.common import forms, heads, sizes

_MASK_OF_KEYS = 1
"""The `mask_type` of a mask `[batch, keys]`. Masks of the other types broadcast to the scores as they are."""


@op("scaled_dot_product_attention")
def attention(
    q: Expr,
    k: Expr,
    v: Expr,
    mask: Expr | None,
    dropout: float,
    is_causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Expr:
    """A row that is masked throughout gives zeros. A float32 mask keeps its range beside 16-bit heads."""
    if dropout:
        raise Unsupported("attention with dropout is for training; call eval() on the model")
    if mask is not None and mask.dtype not in (BOOL, q.dtype):
        q, k, v = map(widened, (q, k, v))
    rank = max(q.rank, k.rank, v.rank)
    q, k, v = (nn.reshaped(x, (1,) * (rank - x.rank) + x.shape) for x in (q, k, v))
    bias = zero = nn.constant(0, q.dtype)
    if mask is not None:
        bias = nn.select(mask, zero, -np.inf) if mask.dtype == BOOL else converted(mask, q.dtype)
    if is_causal:
        bias = nn.select(nn.iota(k.shape[-2]) <= forms.positions(q.shape[-2], 0, 2), bias, -np.inf)
    if not isinstance(scale, float | int | None):
        raise sizes.need_numbers(q.shape[-1])
    scale = heads.usual_scale(q.shape[-1]) if scale is None else float(scale)
    is_grouped = rank == 4 and 1 not in (q.shape[1], k.shape[1])
    y = heads.attended(q, k, v, bias, scale) if is_grouped else nn.attention(q, k, v, bias, scale)
    if mask is None or not bias.rank:
        return y
    return nn.select(nn.equal(nn.reduce_max(bias, [bias.rank - 1]), -np.inf), 0, y)


@op("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    q: Expr,
    k: Expr,
    v: Expr,
    dropout: float,
    is_causal: bool,
    attn_mask: Expr | None = None,
    scale: float | None = None,
) -> tuple[Expr]:
    return (attention(q, k, v, attn_mask, dropout, is_causal, scale),)


def _dense(x: Expr, w: Expr, bias: Expr) -> Expr:
    return converted(linear(x, w, bias), x.dtype)


@op("_native_multi_head_attention")
def multi_head_attention(
    q: Expr,
    k: Expr,
    v: Expr,
    width: int,
    head_count: int,
    in_weight: Expr,
    in_bias: Expr,
    out_weight: Expr,
    out_bias: Expr,
    mask: Expr | None,
    needs_weights: bool,
    averages_weights: bool,
    mask_type: int | None,
) -> tuple[Expr, ...]:
    """As in eager mode, any mask entry but 0 hides its key, and a row that is masked throughout gives NaN."""
    width, head_count = sizes.numbers([width, head_count])

    def projected(x: Expr, part: int) -> Expr:
        weight, bias = (nn.sliced(each, 0, part * width, width) for each in (in_weight, in_bias))
        return heads.split(_dense(x, weight, bias), head_count)

    q, k, v = projected(q, 0), projected(k, 1), projected(v, 2)
    bias, scale = nn.constant(0, q.dtype), heads.usual_scale(width // head_count)
    if mask is not None:
        if mask_type == _MASK_OF_KEYS and mask.rank == 2:
            mask = nn.reshape(mask, (mask.shape[0], 1, 1, mask.shape[1]))
        bias = nn.select(converted(mask, BOOL), -np.inf, bias)
    if not needs_weights:
        return (_dense(heads.merged(nn.attention(q, k, v, bias, scale)), out_weight, out_bias),)
    weights = nn.softmax(heads.scores(q, k, scale) + bias, [3])
    y = _dense(heads.merged(weights @ v), out_weight, out_bias)
    return y, forms.squeeze(nn.reduce_mean(weights, [1]), [1]) if averages_weights else weights


@op("_transformer_encoder_layer_fwd")
def encoder_layer(
    x: Expr,
    width: int,
    head_count: int,
    in_weight: Expr,
    in_bias: Expr,
    out_weight: Expr,
    out_bias: Expr,
    uses_gelu: bool,
    norms_first: bool,
    epsilon: float,
    first_scale: Expr,
    first_shift: Expr,
    second_scale: Expr,
    second_shift: Expr,
    up_weight: Expr,
    up_bias: Expr,
    down_weight: Expr,
    down_bias: Expr,
    mask: Expr | None,
    mask_type: int | None,
) -> Expr:
    def attend(y: Expr) -> Expr:
        weights = in_weight, in_bias, out_weight, out_bias
        return multi_head_attention(y, y, y, width, head_count, *weights, mask, False, False, mask_type)[0]

    def feed_forward(y: Expr) -> Expr:
        activation = nn.gelu if uses_gelu else nn.relu
        return _dense(activation(_dense(y, up_weight, up_bias)), down_weight, down_bias)

    def normalized(y: Expr, scale: Expr, shift: Expr) -> Expr:
        return converted(affine(nn.layer_norm(widened(y), [y.rank - 1], epsilon), scale, shift), y.dtype)

    for block, scale, shift in (attend, first_scale, first_shift), (feed_forward, second_scale, second_shift):
        x = x + block(normalized(x, scale, shift)) if norms_first else normalized(x + block(x), scale, shift)
    return x


@op("_grouped_mm transformers.grouped_mm_fallback")
def grouped_product(
    call: Call, x: Expr, w: Expr, ends: Expr | None, bias: Expr | None = None, dtype: Any = None
) -> Expr:
    """Multiply each group of rows by its own expert's matrix. Group i ends before the row `ends[i]`.

    A loop visits the experts that have rows, so the others' weights are not read. Rows after the last group are 0.
    """
    if ends is None or bias is not None or (x.rank, w.rank) != (2, 3):
        raise Unsupported("only a matrix whose rows are in groups, with no bias, is supported")
    ends = nn.clamp(converted(ends, I64), 0, x.shape[0])
    starts = nn.sliced(forms.pad_axis(ends, 0, 1, 0), 0, 0, ends.shape[0])
    has_rows = nn.cast(starts < ends, I64)
    experts = nn.arg_sort(has_rows, 0, ends.shape[0], descending=True)
    steps = call.computed.size(forms.scalar(nn.reduce_sum(has_rows, [0])))
    # The loop takes the weights in the order of their memory, or they would be transposed as a whole before it.
    is_transposed = list(memory_order(call.traced(1))) == [0, 2, 1]
    stored = nn.transpose(w, [0, 2, 1]) if is_transposed else w
    operands = [forms.full((x.shape[0], w.shape[2]), 0, x.dtype), x, stored, experts, starts, ends]
    body = _step_of_one_expert([each.type for each in operands], is_transposed, call.fx.name)
    return nn.Apply(nn.Scan(steps, 1), operands, [body]).results[0]


def _step_of_one_expert(types: Sequence[Type], is_transposed: bool, name: str) -> Region:
    """The loop's body. The expert's number is a size, so that its matrix is a slice, which needs no copy."""
    arguments = [nn.Placeholder(each) for each in (Type((), I64), *types)]
    step, y, x, w, experts, starts, ends = arguments
    with collecting_guards() as guards:
        expert = nn.gather(experts, step, 0)
        start, end = nn.gather(starts, expert, 0), nn.gather(ends, expert, 0)
        definitions = [nn.define(expert, f"{name}_expert"), nn.define(end - start, f"{name}_rows")]
        matrix = forms.item(w, 0, dims.symbol(f"{name}_expert"))
        matrix = nn.transpose(matrix, [1, 0]) if is_transposed else matrix
        rows = nn.iota(dims.symbol(f"{name}_rows")) + start
        filled = nn.scatter(y, rows, nn.gather(x, rows, 0) @ matrix, 0)
    return nn.build_region(arguments, [filled], definitions, guards)
