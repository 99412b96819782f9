"""ONNX Runtime's own ops, against its CPU kernels."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx_models import Fed, agree, assert_close, floats, one_node, peer

import nnopt

RNG = np.random.default_rng(0)


def f(*shape):
    return floats(RNG, *shape)


def octets(*shape, dtype=np.uint8, most=256):
    return RNG.integers(0, most, shape).astype(dtype)


def check(op, *inputs, outputs=1, **attributes):
    model, feeds = one_node(op, inputs, domain="com.microsoft", outputs=outputs, **attributes)
    agree(model, feeds)


@pytest.mark.parametrize("zeros", [None, "packed", "float"])
@pytest.mark.parametrize(("bits", "block", "depth"), [(4, 32, 96), (4, 16, 40), (8, 64, 70), (2, 16, 80), (4, 128, 50)])
def test_matmul_n_bits(bits, block, depth, zeros):
    if (zeros, bits) == ("float", 8):
        zeros = "packed"  # ONNX Runtime has no kernel for those
    blocks = -(-depth // block)
    zero_points = {None: None, "packed": octets(11, -(-blocks * bits // 8)), "float": f(11, blocks) + 2}[zeros]
    weights = octets(11, blocks, block * bits // 8), f(11, blocks), zero_points
    check("MatMulNBits", Fed(f(2, 3, depth)), *weights, None, f(11), K=depth, N=11, bits=bits, block_size=block)


def test_matmul_n_bits_with_groups_flat_scales_and_no_weights():
    sizes = {"K": 64, "N": 8, "block_size": 16}
    groups = RNG.permutation(np.arange(64, dtype=np.int32) // 16)
    check("MatMulNBits", Fed(f(3, 64)), octets(8, 4, 8), f(32), f(32), groups, **sizes)
    check("MatMulNBits", Fed(f(64)), Fed(octets(8, 4, 8)), Fed(f(8, 4)), **sizes)
    check("MatMulNBits", Fed(f(3, 64)), octets(0, 4, 8), f(0), None, None, f(8), **sizes)


@pytest.mark.parametrize(("kind", "depth", "block"), [(0, 64, 32), (1, 64, 64), (1, 21, 16), (0, 5, 128)])
def test_matmul_bnb4(kind, depth, block):
    weights = octets((7 * depth + 1) // 2), f(-(-7 * depth // block))
    check("MatMulBnb4", Fed(f(2, 3, depth)), *weights, K=depth, N=7, block_size=block, quant_type=kind)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_block_quantized_from_bytes(bits, has_zeros):
    zeros = octets(9, -(-3 * bits // 8)) if has_zeros else None
    indices = Fed(np.int64([[0, 8, -1], [3, 9, -10]]))
    check("GatherBlockQuantized", octets(9, 6 * bits), indices, f(9, 3), zeros, bits=bits, block_size=16)


@pytest.mark.parametrize(("axis", "blocked"), [(0, 1), (1, 1), (-1, 1), (1, 2)])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn])
def test_gather_block_quantized_from_narrow_types(dtype, axis, blocked):
    blocks = [3, 20, 18]
    blocks[blocked] = 2
    zeros = octets(*blocks, dtype=dtype, most=8) if "int" in dtype.__name__ else None
    data, options = octets(3, 20, 18, dtype=dtype, most=16), {"gather_axis": axis, "quantize_axis": blocked}
    check("GatherBlockQuantized", data, Fed(np.int32([2, -1])), f(*blocks), zeros, block_size=16, **options)


def grouped(lengths, steps, past, total=None, *, packed=False, extra=(), cache=f, outputs=3, **options):
    """Four query heads and two key heads of 16."""
    batch, total = len(lengths), total or past + steps
    new = [Fed(f(batch, steps, 128)), None, None] if packed else [Fed(f(batch, steps, n)) for n in (64, 32, 32)]
    pasts = [None if past is None else Fed(cache(batch, 2, past, 16)) for _ in range(2)]
    tables = [f(40, options.pop("pairs", 8))] * 2 if options.get("do_rotary") else [None, None]
    inputs = [*new, *pasts, Fed(np.int32(lengths) - 1), Fed(np.array(total, np.int32)), *tables, *extra]
    check("GroupQueryAttention", *inputs, outputs=outputs, num_heads=4, kv_num_heads=2, **options)


STEPS = {
    "prompt": ([5, 5], 5, 0),
    "token": ([8, 8], 1, 7),
    "ragged token": ([8, 3, 1], 1, 7),
    "later prompt": ([9], 4, 5),
    "spare room": ([4], 1, 9, 4),
    "prompt without a past": ([5], 5, None, 5),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"packed": True, "do_rotary": 1, "scale": 0.4},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3},
        {"softcap": 1.5, "smooth_softmax": 1},
        {"causal": 0},
    ],
    ids=str,
)
def test_group_query_attention(step, options):
    grouped(*STEPS[step], **options)


@pytest.mark.parametrize("step", ["prompt", "token", "later prompt"])
def test_group_query_attention_with_positions_a_bias_and_sinks(step):
    lengths, steps, past = STEPS[step]
    positions = Fed(RNG.integers(0, 30, (len(lengths), steps)))
    grouped(lengths, steps, past, do_rotary=1, extra=[positions])
    grouped(lengths, steps, past, extra=[None, Fed(f(1, 4, steps, past + steps)), f(4)], softcap=2.0)


@pytest.mark.parametrize("kind", [1, 2])
@pytest.mark.parametrize("step", ["prompt", "ragged token"])
def test_group_query_attention_shows_its_scores(step, kind):
    grouped(*STEPS[step], outputs=4, qk_output=kind)


@pytest.mark.parametrize(("bits", "kind"), list(itertools.product([8, 4], ["PER_TENSOR", "PER_CHANNEL"])))
@pytest.mark.parametrize("step", ["prompt", "token"])
def test_group_query_attention_with_a_quantized_cache(step, bits, kind):
    def cache(*shape):
        return octets(*shape, dtype=np.int8) if bits == 8 else octets(*shape[:3], 8)

    scales = [(abs(f(*((1,) if kind == "PER_TENSOR" else (1, 2, 1, 16)))) + 1) / 4**bits * 64 for _ in range(2)]
    options = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    grouped(*STEPS[step], cache=cache, extra=[None, None, None, *scales], **options)


def test_group_query_attention_refuses_lengths_that_do_not_fit():
    for lengths in [9], [0]:
        with pytest.raises(nnopt.Error, match="seqlens_k do not fit"):
            inputs = [Fed(f(1, 1, 128)), None, None, Fed(f(1, 2, 7, 16)), Fed(f(1, 2, 7, 16))]
            inputs += [Fed(np.int32(lengths) - 1), np.array(8, np.int32)]
            model, feeds = one_node("GroupQueryAttention", inputs, "com.microsoft", 3, num_heads=4, kv_num_heads=2)
            nnopt.compile(model).run(feeds)


@pytest.mark.parametrize(
    ("options", "lengths", "steps", "valid"),
    [
        ({}, [6, 3], 4, [4, 1]),
        ({"sliding_window_cache": 1, "local_window_size": 4}, [30, 3], 1, None),
        ({"sliding_window_cache": 1, "local_window_size": 4}, [21], 11, None),
        ({"sliding_window_cache": 1, "local_window_size": 7}, [12, 30], 4, [2, 4]),
    ],
)
def test_group_query_attention_agrees_wherever_its_results_are_specified(options, lengths, steps, valid):
    batch = len(lengths)
    inputs = [Fed(f(batch, steps, 128)), None, None, Fed(f(batch, 2, 7, 16)), Fed(f(batch, 2, 7, 16))]
    inputs += [Fed(np.int32(lengths) - 1), np.array(max(lengths), np.int32), f(40, 8), f(40, 8), *[None] * 7]
    inputs += [Fed(np.int32(valid))] if valid else []
    options = {**options, "num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    model, feeds = one_node("GroupQueryAttention", inputs, "com.microsoft", 3, **options)
    ours, theirs = nnopt.compile(model).run(feeds), peer(model, feeds)
    for row, (length, count) in enumerate(zip(lengths, valid or [steps] * batch)):
        held = min(length, options.get("local_window_size", length))
        parts = ([y[row, :count], k[row, :, :held], v[row, :, :held]] for y, k, v in (ours, theirs))
        assert_close(*parts, model)


MASKS = {
    "none": None,
    "ends": np.int32([7, 2]),
    "ends and starts": np.int32([7, 5, 1, 2]),
    "keys": np.int32([[1, 0, 1, 1, 0, 1, 1], [0] * 7]),
    "pairs": octets(2, 3, 7, dtype=np.int32, most=2) | np.int32([1, 0, 0, 0, 0, 0, 0]),
}


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", MASKS)
def test_attention(mask, causal):
    inputs = Fed(f(2, 3, 10)), f(10, 24), f(24), Fed(MASKS[mask]), Fed(f(2, 2, 2, 4, 4))
    check("Attention", *inputs, outputs=2, num_heads=2, unidirectional=causal, mask_filter_value=-30.0)


def test_attention_with_unequal_widths_and_a_bias():
    inputs = Fed(f(2, 3, 10)), f(10, 22), f(22), None, None, Fed(f(1, 2, 3, 3))
    check("Attention", *inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 6], scale=0.3)


@pytest.mark.parametrize("columns", [(), (24,)])
def test_quantized_attention(columns):
    scales = np.float32(0.02), abs(f(*columns)) / 100
    inputs = (
        Fed(octets(2, 3, 10)),
        octets(10, 24),
        f(24),
        *scales,
        Fed(np.int32([3, 2])),
        np.uint8(120),
        octets(*columns),
    )
    check("QAttention", *inputs, num_heads=2)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", ["none", "ends", "keys", "pairs"])
def test_multi_head_attention(mask, causal):
    new, past = [Fed(f(2, 3, 8)) for _ in range(3)], [Fed(f(2, 2, 4, 4)) for _ in range(2)]
    inputs = *new, f(24), Fed(MASKS[mask]), Fed(f(2, 1, 3, 7)), *past
    check("MultiHeadAttention", *inputs, outputs=3, num_heads=2, unidirectional=causal, mask_filter_value=-30.0)


def test_multi_head_attention_over_an_encoder():
    check("MultiHeadAttention", Fed(f(2, 3, 8)), Fed(f(2, 5, 8)), Fed(f(2, 5, 6)), f(22), num_heads=2)
    check("MultiHeadAttention", Fed(f(2, 3, 8)), Fed(f(2, 2, 5, 4)), Fed(f(2, 2, 5, 4)), f(24), num_heads=2)
    model, feeds = one_node("MultiHeadAttention", [Fed(f(2, n, 8)) for n in (3, 5, 5)], "com.microsoft", 4, num_heads=2)
    model.graph.output[3].type.tensor_type.elem_type = 1  # which ONNX Runtime cannot infer
    agree(model, feeds)


@pytest.mark.parametrize(
    ("name", "last"),
    [("past_sequence_length", [np.int32([1])]), ("cache_indirection", [None, np.zeros((2, 1, 4), np.int32)])],
)
def test_multi_head_attention_names_the_input_that_it_refuses(name, last):
    new, past = [Fed(f(2, 3, 8)) for _ in range(3)], [Fed(f(2, 2, 4, 4)) for _ in range(2)]
    model, _ = one_node("MultiHeadAttention", [*new, None, None, None, *past, *last], "com.microsoft", 3, num_heads=2)
    with pytest.raises(nnopt.Error, match=f"{name} is not supported"):
        nnopt.load(model)


def test_multi_head_attention_takes_packed_operands():
    parts = f(3, 2, 5, 8)
    packed = np.moveaxis(parts.reshape(3, 2, 5, 2, 4), 0, 3)
    expected = peer(*one_node("MultiHeadAttention", list(map(Fed, parts)), "com.microsoft", num_heads=2))
    for inputs in [Fed(packed)], [Fed(parts[0]), Fed(packed[..., 1:, :])]:
        agree(*one_node("MultiHeadAttention", inputs, "com.microsoft", num_heads=2), oracle=lambda *_: expected)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.int64([4]), RNG.integers(0, 9, (2, 3))], ids=["first", "each"])
@pytest.mark.parametrize(
    ("shape", "pairs", "options"),
    [((2, 3, 16), 4, {}), ((2, 2, 3, 8), 4, {}), ((2, 3, 16), 2, {"num_heads": 2, "rotary_embedding_dim": 4})],
)
def test_rotary_embedding(shape, pairs, options, positions, interleaved):
    check(
        "RotaryEmbedding", Fed(f(*shape)), Fed(positions), f(9, pairs), f(9, pairs), interleaved=interleaved, **options
    )


@pytest.mark.parametrize("skip", [(2, 3, 7), (1, 3, 7), (3, 7)])
def test_skip_norms(skip):
    x, skipped = Fed(f(2, 3, 7)), Fed(f(*skip))
    check("SkipLayerNormalization", x, skipped, f(7), f(7), f(7), outputs=4)
    check("SkipLayerNormalization", x, skipped, f(7), epsilon=0.1)
    check("SkipSimplifiedLayerNormalization", x, skipped, f(7), f(7), outputs=4)


def test_norms_in_the_standard_domain_of_an_old_opset():
    agree(*one_node("SimplifiedLayerNormalization", [Fed(f(2, 3, 7)), f(3, 7)], outputs=2, opset=11, axis=1))
    agree(*one_node("LayerNormalization", [Fed(f(2, 3, 7)), f(7), f(7)], outputs=3, opset=11))


def test_embeddings():
    words, segments, mask = (Fed(octets(2, 3, dtype=np.int32, most=most)) for most in (9, 2, 2))
    check("EmbedLayerNormalization", words, segments, f(9, 6), f(5, 6), f(2, 6), f(6), f(6), mask, outputs=3)
    check("EmbedLayerNormalization", words, None, f(9, 6), f(5, 6), None, f(6), f(6), None, segments, outputs=2)
    tables = [octets(*shape) for shape in [(9, 6), (5, 6), (2, 6), (6,), (6,)]]
    parameters = [*(abs(f()) / 50 for _ in tables), *(octets() for _ in tables)]
    check("QEmbedLayerNormalization", words, segments, *tables, mask, *parameters, outputs=2)


def test_tokens_without_segment_ids_are_in_the_first_segment():
    words, tables = Fed(np.int32([[8, 0, 3]])), (f(9, 6), f(5, 6))
    check("EmbedLayerNormalization", words, None, *tables, f(2, 6), f(6), f(6), outputs=2)
    with pytest.raises(nnopt.Error, match="segment_ids, but no segment_embedding"):
        nnopt.load(one_node("EmbedLayerNormalization", [words, words, *tables, None, f(6), f(6)], "com.microsoft")[0])


def test_a_result_has_the_type_of_the_data_and_not_of_narrower_scales():
    x, codes, scales = Fed(f(3, 32)), octets(8, 2, 8), f(8, 2).astype(np.float16)
    options = {"domain": "com.microsoft", "K": 32, "N": 8, "block_size": 16}
    expected = peer(*one_node("MatMulNBits", [x, codes, scales.astype(np.float32)], **options))
    agree(*one_node("MatMulNBits", [x, codes, scales], **options), compiled=False, oracle=lambda *_: expected)


def test_activations():
    x = Fed(f(3, 9) * 3)
    for op, *bias in ["Gelu"], ["BiasGelu", f(9)], ["FastGelu"], ["FastGelu", f(9)], ["QuickGelu"]:
        check(op, x, *bias)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("Relu", []),
        ("Tanh", []),
        ("Sigmoid", []),
        ("LeakyRelu", [0.2]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_fused_activations(name, parameters):
    given = {"activation_params": parameters} if parameters else {}
    check("FusedConv", Fed(f(2, 4, 5, 5)), f(6, 2, 3, 3), f(6), Fed(f(2, 6, 3, 3)), group=2, activation=name, **given)
    if name != "Clip":
        given = dict(zip(["activation_alpha", "activation_beta"], parameters))
        check("FusedGemm", Fed(f(3, 4)), f(5, 4), f(5), transB=1, alpha=0.5, activation=name, **given)


@pytest.mark.parametrize("flags", list(itertools.product([0, 1], repeat=4)), ids=str)
def test_fused_matmul(flags):
    def shape(rows, columns, is_transposed, has_rows_first):
        rows, columns = (columns, rows) if is_transposed else (rows, columns)
        return (rows, 2, 3, columns) if has_rows_first else (2, 3, rows, columns)

    options = dict(zip(["transA", "transBatchA", "transB", "transBatchB"], flags))
    check("FusedMatMul", Fed(f(*shape(4, 5, *flags[:2]))), Fed(f(*shape(5, 6, *flags[2:]))), alpha=0.5, **options)


@pytest.mark.parametrize("columns", [(), (5,)])
def test_products_that_give_floats(columns):
    weights, scale, zero = octets(8, 5), abs(f(*columns)), octets(*columns)
    check("DynamicQuantizeMatMul", Fed(f(2, 3, 8)), weights, scale, zero, f(5))
    check("DynamicQuantizeMatMul", Fed(np.zeros((3, 8), np.float32)), weights, scale)
    check(
        "MatMulIntegerToFloat", Fed(octets(2, 3, 8)), weights, Fed(np.float32([0.1])), scale, np.uint8([7]), zero, f(5)
    )


@pytest.mark.parametrize(("direction", "columns"), [("forward", ()), ("reverse", (20,)), ("bidirectional", (20,))])
def test_dynamic_quantize_lstm(direction, columns):
    count = 1 + (direction == "bidirectional")
    parameters = [
        x for _ in range(2) for x in (abs(f(count, *columns)) / 200, np.full((count, *columns), 128, np.uint8))
    ]
    states = Fed(f(count, 3, 5)), Fed(f(count, 3, 5))
    inputs = Fed(f(4, 3, 6)), octets(count, 6, 20), octets(count, 5, 20), f(count, 40), None, *states, f(count, 15)
    check("DynamicQuantizeLSTM", *inputs, *parameters, outputs=3, hidden_size=5, direction=direction)


@pytest.mark.parametrize("pad", [0, 1])
@pytest.mark.parametrize("counts_padding", [0, 1])
def test_a_quantized_pool_whose_last_window_overhangs(counts_padding, pad):
    x, scales = Fed(octets(1, 2, 6, 5)), (np.float32(0.1), np.uint8(7), np.float32(0.1371), np.uint8(20))
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [pad] * 4, "ceil_mode": 1}
    check("QLinearAveragePool", x, *scales, count_include_pad=counts_padding, **window)


def test_small_ops():
    for metric in "euclidean", "sqeuclidean":
        check("CDist", Fed(f(4, 7)), f(5, 7), metric=metric)
    check("QuantizeLinear", Fed(f(2, 3)), abs(f(3)) / 900, octets(3, dtype=np.uint16), axis=1)
    check("DequantizeLinear", Fed(octets(2, 3, dtype=np.int16)), f(), octets(dtype=np.int16))
    parts = [x for scale in (0.11, 0.23) for x in (Fed(octets(2, 3)), np.float32(scale), octets())]
    check("QLinearWhere", Fed(f(2, 3) > 0), *parts, np.float32(0.17), octets())
