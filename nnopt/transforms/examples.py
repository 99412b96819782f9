"""Graphs on which the analyses fire, and those rules that the prover's own small graphs do not reach."""

from dataclasses import replace

import numpy as np

from nnopt.core.dtypes import BOOL, F16, F32, I8, I16, U8, Array, DType
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.transforms.codegen import (
    bfloats,
    byte_products,
    codes,
    fuse,
    layout,
    merge_products,
    rounded_rows,
    scans,
    select,
    weights,
    windows,
)
from nnopt.transforms.declutter import (
    attention,
    clamps,
    constants,
    duplicates,
    hoisting,
    logic,
    narrowing,
    powers,
    products,
    quantized,
    recognize,
    scaled_weights,
    slices,
    transposes,
    turned_attention,
)
from nnopt.transforms.padding import rules as padding


def _numbers(*shape: int, dtype: DType = F32) -> Array:
    spread = 1 if dtype.kind == "f" else 4
    return (np.random.default_rng(shape).normal(size=shape) * spread).clip(-8, 7).astype(dtype)


def _convolved(x: Expr, w: nn.Operand, margin: int = 0) -> Expr:
    return nn.conv(x, w, [1, 1], [1, 1], [margin] * 2, [margin] * 2)


def _dequantized(q: Expr, zero: int, scale: Array) -> Expr:
    return nn.cast(nn.cast(q, I16) - nn.cast(nn.constant(zero, q.dtype), I16), F32) * scale


@quantized.sum_in_integers.example(x=(U8, ["m", 3]), w=(I8, [3, 2]))
def _product_of_bytes(x: Expr, w: Expr) -> Expr:
    return _dequantized(x, 128, np.array(0.5, F32)) @ _dequantized(w, 0, _numbers(2))


@codes.centre_in_float.example(q=(I8, ["n", 7]))
def _centred(q: Expr) -> Expr:
    return nn.cast(nn.cast(q, I16) - 17, F32)


@codes.pool_codes.example(q=(I8, ["n", 7]))
def _pooled(q: Expr) -> Expr:
    return nn.max_pool(_centred(q) * 0.3, [1, 3], [1, 2], [1, 1], [0, 1], [0, 1])


@quantized.drop_requantization.example(q=(U8, [256]))
def _quantized_again(q: Expr) -> Expr:
    scale = nn.constant(0.05, F32)
    return nn.cast(nn.round_even(nn.cast(nn.cast(q, I16) - 128, F32) * scale / scale) + 128, U8)


@constants.take_known_branch.example(x=(F32, ["n"]))
def _known_branches(x: Expr) -> list[Expr]:
    def branch(condition: bool) -> Expr:
        regions = [nn.build_region([y := nn.Placeholder(x.type)], [f(y)]) for f in (nn.exp, nn.neg)]
        return nn.Apply(nn.If(), [nn.constant(condition), x], regions)

    return [branch(True), branch(False)]


@hoisting.hoist_invariants.example(x=(F32, [5, 3]), y=(F32, [3]))
def _invariant_decay(x: Expr, y: Expr) -> list[Expr]:
    return nn.loop_over(lambda state, rows: ([state[0] * nn.tanh(y) + rows[0]], []), [y], [x])[0]


@hoisting.hoist_products_of_rows.example(x=(F32, [5, 2, 3]), y=(F32, [2, 4]))
def _recurrent_layer(x: Expr, y: Expr) -> list[Expr]:
    def step(state: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        return [nn.tanh(nn.einsum(rows[0], _numbers(3, 4), "mk,kn->mn") + state[0])], []

    return nn.loop_over(step, [y], [x])[0]


@recognize.recognize_mean.example(x=(F32, ["n", 3, 5]))
def _sum_over_count(x: Expr) -> Expr:
    return nn.reduce_sum(x, [1, 2]) / 15


@recognize.take_peak_after_transpose.example(x=(F32, [2, 3, 4]))
def _softmax_under_vmap(x: Expr) -> Expr:
    peaks = nn.transpose(nn.reshape(nn.reduce_max(x, [2]), [2, 3]), [1, 0])
    return nn.transpose(x, [1, 0, 2]) - nn.reshape(peaks, [3, 2, 1])


@turned_attention.recognize_turned_attention.example(q=(F32, [3, 2, 2]), k=(F32, [2, 2]), v=(F32, [2, 2]))
def _grouped_as_in_jax(q: Expr, k: Expr, v: Expr) -> Expr:
    scores = nn.transpose(nn.einsum(q, k, "qgd,kd->qgk"), [1, 0, 2])
    return nn.einsum(v, nn.softmax(scores, [2]), "kd,gqk->dgq")


@duplicates.share_equal_constants.example(x=(F32, ["n"]))
def _equal_constants(x: Expr) -> list[Expr]:
    return [x * 0.0, x + 0.0, x * -0.0]


@duplicates.merge_equal_ops.example(x=(F32, ["m", "n"]), y=(F32, ["n"]))
def _equal_ops(x: Expr, y: Expr) -> list[Expr]:
    return [(x + y) * (y + x), (x - y) * (y - x), nn.reduce_sum(x, [0]) + nn.reduce_sum(x, [1]) * nn.reduce_sum(x, [1])]


@attention.mask_by_adding.example(x=(F32, [2, 3]), keep=(bool, [3]))
def _masked_scores(x: Expr, keep: Expr) -> list[Expr]:
    return [nn.softmax(nn.select(keep, x, -1e38), [1]), nn.softmax(nn.select(keep, -1e38, x), [1])]


@attention.group_queries.example(q=(F32, ["g", "r", "m", 2]), k=(F32, ["g", 1, "n", 2]), v=(F32, ["g", 1, "n", 2]))
def _grouped_heads(q: Expr, k: Expr, v: Expr) -> Expr:
    def by_head(x: Expr) -> Expr:
        return nn.reshape(x, (q.shape[0] * q.shape[1], *x.shape[2:]))

    keys, values = (by_head(nn.broadcast(x, (*q.shape[:2], *x.shape[2:]))) for x in (k, v))
    return nn.attention(by_head(q), keys, values, 0, 0.5)


@powers.raise_by_root.example(x=(F32, [2]))
def _root(x: Expr) -> Expr:
    return nn.exp(x) ** 1.5


@clamps.drop_idle_bounds.example(x=(F32, [2]))
def _bounded_twice(x: Expr) -> Expr:
    return nn.relu(nn.sigmoid(x))


@scaled_weights.fold_scale_through_views.example(x=(F32, [1, 2, "h", "w"]))
def _scaled_after_upsampling(x: Expr) -> Expr:
    height, width = x.shape[2:]
    phases = nn.reshape(_convolved(x, _numbers(8, 2, 1, 1)), (1, 2, 2, 2, height, width))
    image = nn.reshape(nn.transpose(phases, [0, 1, 4, 2, 5, 3]), (1, 2, 2 * height, 2 * width))
    return nn.slice_axis(image, 3, 1, 2 * width - 1) * _numbers(2, 1, 1)


@slices.split_among_slices.example(x=(F32, ["m", "k"]), w=(F32, ["k", 3]))
def _split_product(x: Expr, w: Expr) -> list[Expr]:
    whole = nn.exp(nn.einsum(x, w, "mk,kn->mn"))
    return [nn.slice_axis(whole, 1, 2, 1), nn.slice_axis(whole, 1, 0, 2)]


@products.sum_over_parts.example(x=(F32, [1, 16]), y=(F32, [1, 17]), w=(F32, [33, 1]))
def _product_of_parts(x: Expr, y: Expr, w: Expr) -> Expr:
    return nn.einsum(nn.concat([x, y], 1), w, "mk,kn->mn")


@transposes.sink_shared_transposes.example(x=(F32, ["a", "b", "c"]))
def _forked_transpose(x: Expr) -> Expr:
    y = nn.transpose(x, [1, 2, 0])
    return nn.exp(y) - nn.reduce_max(y, [1])


@rounded_rows.round_rows_to_bytes.example(x=(F32, [2, 512]))
@narrowing.narrow_weights.example(x=(F32, [2, 512]))
def _large_product(x: Expr) -> Expr:
    return nn.einsum(x, _numbers(512, 64), "mk,kn->mn")


@weights.decode_blocks_in_kernels.example(x=(F32, ["m", 128]))
def _product_with_blocks(x: Expr) -> Expr:
    blocks = nn.cast(nn.constant(_numbers(64, 4, 32, dtype=I8)), F32) * _numbers(64, 4, 1)
    return nn.einsum(x, nn.reshape(blocks, (64, 128)), "mk,nk->mn")


@rounded_rows.round_blocks_to_bytes.example(x=(F32, ["m", 32]))
def _product_with_codes(x: Expr) -> Expr:
    product = nn.NarrowMatMul(4, 32)
    codes = product.packed(_numbers(2, 32, dtype=I8).view(U8) & 15)
    return product(x, nn.constant(codes), _numbers(2, 1), np.float32(8))


@weights.keep_rows_exact.example(x=(F32, ["m", 32]))
def _coarse_product_with_codes(x: Expr) -> Expr:
    exact = _product_with_codes(x)
    return nn.NarrowMatMul(4, 32, coarse=True)(*exact.operands)


@weights.decode_experts_in_kernels.example(x=(F32, ["m", 1, 128]))
def _experts_with_blocks(x: Expr) -> Expr:
    blocks = nn.cast(nn.constant(_numbers(2, 32, 4, 32, dtype=I8)), F32) * _numbers(2, 32, 4, 1)
    chosen = nn.arg_sort(nn.reshape(nn.slice_axis(x, 2, 0, 2), (x.shape[0], 2)), 1, 1)
    return nn.expert_matmul(x, chosen, nn.reshape(blocks, (2, 32, 128)))


@weights.share_tied_halves.example(tokens=(U8, [2]))
def _tied_table(tokens: Expr) -> Expr:
    table = nn.cast(nn.constant(_numbers(4096, 512, dtype=F16)), F32)
    return nn.einsum(nn.gather(table, tokens, 0), table, "mk,nk->mn")


@weights.precompute_weights.example(x=(F32, ["m", 2]))
def _computed_weights(x: Expr) -> Expr:
    return nn.einsum(x, nn.constant(_numbers(2, 2)) * 2, "mk,kn->mn")


@select.use_winograd.example(x=(F32, [1, 16, 16, 32]))
def _plain_3x3(x: Expr) -> Expr:
    return replace(nn.Conv((1, 1), (1, 1), (1, 1), (1, 1)), channels_last=True)(x, _numbers(32, 32, 3, 3))


@windows.drop_taps_in_padding.example(x=(F32, [1, 2, 1, "w"]))
def _one_row(x: Expr) -> Expr:
    return _convolved(x, _numbers(2, 2, 3, 3), 1)


@windows.pool_one_axis_at_a_time.example(x=(F32, ["h", "w"]))
def _wide_windows(x: Expr) -> list[Expr]:
    return [pool(x, [5, 5], [1, 1], [1, 1], [2, 1], [2, 3]) for pool in (nn.max_pool, nn.sum_pool)]


@select.pair_up_channels.example(x=(I16, [1, "w", 3]))
def _odd_channels(x: Expr) -> Expr:
    return nn.Conv((1,), (1,), (1,), (0,), widen=True, channels_last=True)(x, _numbers(2, 3, 2, dtype=I16))


@byte_products.multiply_bytes.example(q=(I8, [1, "w", 4]), zero=(I8, []))
def _layers_of_bytes(q: Expr, zero: Expr) -> list[Expr]:
    x, conv = nn.cast(q, I16), nn.Conv((1,), (1,), (1,), (0,), widen=True, channels_last=True)
    layer = nn.einsum(x - nn.cast(zero, I16), _numbers(4, 8, dtype=I16), "amk,kn->amn", widen=True)
    return [layer, conv(x - 3, _numbers(8, 4, 2, dtype=I16))]


@bfloats.round_to_bfloat16.example(x=(F32, [1, "w", 16]))
@bfloats.multiply_bfloat16.example(x=(bfloats.BF16, [1, "w", 16]))
def _wide_layers(x: Expr) -> list[Expr]:
    conv = nn.Conv((1,), (1,), (1,), (0,), channels_last=True)
    return [nn.einsum(x, _numbers(16, 8).astype(x.dtype), "amk,kn->amn"), conv(x, _numbers(8, 16, 2).astype(x.dtype))]


@select.normalize_groups_by_channel.example(x=(F32, [1, 4, "w"]))
def _group_norm(x: Expr) -> Expr:
    return nn.reshape(nn.layer_norm(nn.reshape(x, (1, 2, 2 * x.shape[2])), [2], 0.25), x.shape)


@select.reduce_in_stages.example(x=(F32, [512, 512]))
def _long_sum(x: Expr) -> Expr:
    return nn.reduce_sum(x, [0, 1])


@merge_products.merge_products.example(x=(F32, ["m", 3]))
def _projections(x: Expr) -> list[Expr]:
    return [nn.reshape(nn.einsum(x, _numbers(3, n), "mk,kn->mn"), (x.shape[0], n, 1)) for n in (2, 3)]


@layout.keep_channels_last.example(x=(F32, ["n", "c", "h", 2]), w=(F32, ["k", "c", 1, 2]))
def _convolution_block(x: Expr, w: Expr) -> Expr:
    y = nn.relu(_convolved(x, w, 1))
    return nn.reshape(nn.reduce_max(y, [2]), (*y.shape[:2], y.shape[3]))


@scans.scan_in_one_kernel.example(x=(F32, [3, "c", 2]))
def _decaying_sums(x: Expr) -> list[Expr]:
    def step(carried: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        state = carried[0] * 0.5 + rows[0]
        return [state], [nn.reduce_sum(state, [1])]

    last, stacks = nn.loop_over(step, [nn.broadcast(nn.constant(0, F32), x.shape[1:])], [x])
    return [*last, *stacks]


@fuse.group_kernels.example(x=(F32, ["m", "k"]), w=(F32, ["n", "k"]), b=(F32, ["n"]))
def _layer(x: Expr, w: Expr, b: Expr) -> Expr:
    return nn.relu(nn.einsum(x, nn.transpose(w, [1, 0]), "mk,kn->mn") + b)


@logic.drop_sign_test_of_positions.example(mask=(BOOL, ["n"]))
def _mask_for_every_query(mask: Expr) -> Expr:
    return nn.bit_and(nn.less_equal(0, nn.reshape(nn.iota(mask.shape[0]), (mask.shape[0], 1))), mask)


@padding.zero_padding.example(x=(F32, ["b", "n", 2]), mask=(BOOL, ["b", "n"]))
@padding.pack_tokens.example(x=(F32, ["b", "n", 2]), mask=(BOOL, ["b", "n"]))
def _encoder(x: Expr, mask: Expr) -> Expr:
    """Its output has zeros for the padding already, so that both rules must leave it as it is."""
    rows, n = mask.shape
    h = nn.einsum(x, _numbers(2, 3), "amk,kn->amn")
    y = nn.attention(h, h, h, nn.select(nn.reshape(mask, (rows, 1, n)), nn.constant(0, F32), -1e9), 0.5)
    return nn.select(nn.reshape(mask, (rows, n, 1)), y, 0)
