"""Matrix products, convolutions and attention against the reference, on ragged shapes."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from lowering.harness import USUAL, check, kinds, module_of, random, tensor
from targets.stand_ins import stand_in

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.target import PRESETS
from nnopt.dialects import nn
from nnopt.pipeline.compiler import Options, compile_module

examples = settings(max_examples=20, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
targets = st.sampled_from([stand_in(name, 3) for name in PRESETS])


@examples
@given(st.integers(1, 70), st.integers(1, 150), st.integers(1, 150), st.booleans(), targets)
def test_matmul_with_an_epilogue(m, n, k, is_constant, target):
    w = nn.constant(random(k, n)) if is_constant else tensor(k, n)
    program = check(nn.gelu(nn.matmul(tensor(m, k), w) + random(n)) + tensor(m, n), target=target)
    assert len(program.launches) == 1


@pytest.mark.parametrize(
    "equation",
    ["mk,nk->mn", "km,kn->nm", "bmk,bkn->bmn", "bmk,khd->bhmd", "bmk,khd->bmhd", "mk,k->m", "k,k->", "m,n->mn",
     "bm,bm->bm", "kk,kn->n", "mk,n->mn", "bhmk,hkn->bmhn"],
)  # fmt: skip
@pytest.mark.parametrize("is_constant", [False, True])
def test_einsum(equation, is_constant):
    sizes = {"b": 2, "m": 29, "n": 21, "k": 35, "h": 3, "d": 10}
    left, right = ([sizes[letter] for letter in term] for term in equation.split("->")[0].split(","))
    check(nn.einsum(tensor(*left), random(*right) if is_constant else tensor(*right), equation))


@pytest.mark.parametrize("is_constant", [False, True])
def test_matmul_with_open_sizes(is_constant):
    y = nn.matmul(tensor("b", "m", 40), random(40, 75) if is_constant else tensor("b", 40, "n"))
    check(nn.relu(y), *({"b": b, "m": m, "n": n} for b, m, n in [(1, 1, 1), (2, 7, 9), (3, 50, 43)]))


@pytest.mark.parametrize("rows", [131, "m"])
def test_matmul_larger_than_the_cache(rows):
    y = nn.matmul(tensor(rows, 1501), random(1501, 203))
    check(nn.relu(y), {"m": 77}, target=replace(USUAL, l2_bytes=64 * 1024))


@pytest.mark.parametrize("rows", [1, "m"])
def test_a_single_row_against_large_weights(rows):
    y = nn.matmul(tensor(rows, 302), random(302, 203)) + random(203)
    check(y, *({"m": m} for m in (1, 2, 5, 70)), target=replace(USUAL, l2_bytes=128 * 1024))


def test_convolution_larger_than_the_cache():
    y = nn.conv(tensor(1, 150, 15, 17), random(70, 150, 3, 3), [2, 2], [1, 1], [1, 1], [1, 1])
    check(y, target=replace(USUAL, l2_bytes=64 * 1024))


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.int8, np.int32, np.uint64])
def test_matmul_in_other_types(dtype):
    check(nn.matmul(tensor(9, 20, dtype=dtype), random(20, 19, dtype=dtype)))


@examples
@given(st.integers(1, 20), st.integers(1, 50), st.integers(1, 50), st.booleans(), targets)
def test_widening_matmul_is_exact(m, n, k, is_constant, target):
    x, w = tensor(m, k, dtype=np.int16), random(k, n, dtype=np.int16) * np.int16(300)
    right = nn.constant(w) if is_constant else tensor(k, n, dtype=np.int16)
    check(
        nn.matmul(x, right, widen=True),
        given={x: random(m, k, dtype=np.int16) * np.int16(300), right: w},
        target=target,
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("is_written_in_bytes", [False, True])
@pytest.mark.parametrize("preset", ["avx2", "avx512", "avx512-vnni", "neon-dot"])
def test_the_largest_bytes_never_saturate(dtype, is_written_in_bytes, preset):
    """The layers have one shape, but those whose weights need all 8 bits cannot share a kernel with the others."""
    q, zero = tensor("rows", 40, dtype=dtype), tensor(dtype=dtype)
    x = q if is_written_in_bytes else nn.cast(q, np.dtype("i2")) - nn.cast(zero, np.dtype("i2"))
    weights = [np.full((40, 19), n, np.int8 if is_written_in_bytes else np.int16) for n in (64, -64, 65, -128, 127)]
    limits = np.iinfo(dtype)
    given = {q: np.repeat(np.array([[limits.max], [limits.min], [3]], dtype), 40, 1), zero: np.array(7, dtype)}
    layers = [nn.einsum(x, w, "mk,kn->mn", widen=True) for w in weights]
    program = check(layers, {"rows": 3}, given=given, target=stand_in(preset, 3))
    if not is_written_in_bytes:
        assert any(weight.shape[1:2] == (40 // 4,) for weight in program.weights), "no layer has four terms to a word"


@st.composite
def convolutions(draw):
    rank = draw(st.integers(1, 3))

    def each(low, high):
        return draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    taps, dilations = each(1, 3), each(1, 2)
    sizes = [(t - 1) * d + more for t, d, more in zip(taps, dilations, each(1, 24 // rank))]
    groups, depth, filters = draw(
        st.sampled_from([(1, 3, 20), (1, 17, 5), (19, 1, 1), (6, 1, 2), (3, 4, 9), (5, 3, 4), (3, 7, 7), (1, 1, 1)])
    )
    shape = (groups * filters, depth, *taps)
    w = nn.constant(random(*shape)) if draw(st.booleans()) else tensor(*shape)
    x = tensor(draw(st.integers(1, 2)), groups * depth, *sizes)
    return nn.conv(x, w, each(1, 3), dilations, each(0, 2), each(0, 2), groups)


@settings(examples, max_examples=40)
@given(convolutions(), st.booleans(), targets)
def test_convolution(y, optimize, target):
    check(nn.relu(y), optimize=optimize, target=target)


@pytest.mark.parametrize(("groups", "depth", "filters"), [(3, 5, 16), (5, 24, 24), (2, 7, 48)])
@pytest.mark.parametrize("width", [13, "n"])
def test_groups_of_whole_tiles(groups, depth, filters, width):
    x, w = tensor(2, groups * depth, 11, width), random(groups * filters, depth, 3, 3)
    check(nn.reduce_max(nn.conv(x, w, [1, 2], [1, 1], [1, 1], [1, 1], groups), [2]), {"n": 13}, {"n": 2})


def winograd(x, filters, tile, low=(1, 1), high=(1, 1)):
    conv = nn.Conv((1, 1), (1, 1), low, high, channels_last=True, winograd=tile)
    return nn.apply(conv, x, random(filters, x.shape[-1], 3, 3))


@settings(examples, max_examples=12)
@given(st.sampled_from([2, 4]), st.integers(1, 2), st.integers(2, 40), st.integers(3, 40), st.integers(1, 40),
       st.integers(1, 70), targets)  # fmt: skip
def test_winograd(tile, batch, height, width, channels, filters, target):
    y = winograd(tensor(batch, height, width, channels), filters, tile, (1, 0), (2, 1))
    total = y + tensor(*y.shape)
    assert "winograd" in kinds(check([total, nn.relu(total)], target=target))


def test_winograd_in_blocks_with_open_sizes():
    y = winograd(tensor("n", "h", "w", 128), 48, 4)
    check(nn.relu(y), {"n": 1, "h": 1, "w": 1}, {"n": 2, "h": 19, "w": 30})


def test_a_network_with_open_sizes():
    x = nn.relu(nn.conv(tensor("n", 3, "h", "w"), random(24, 3, 5, 5), [2, 2], [1, 1], [2, 2], [2, 2]))
    x = nn.max_pool(x, [1, 1, 3, 3], [1, 1, 2, 2], [1] * 4, [0, 0, 1, 1], [0, 0, 1, 1])
    y = nn.conv(x, random(24, 1, 3, 3), [1, 1], [1, 1], [1, 1], [1, 1], 24)
    y = nn.conv(y, random(24, 24, 1, 1), [1, 1], [1, 1], [0, 0], [0, 0]) + x
    check([y, nn.reduce_mean(y, [2, 3])], {"n": 1, "h": 1, "w": 2}, {"n": 2, "h": 37, "w": 50})


@settings(examples, max_examples=12)
@given(st.integers(1, 70), st.sampled_from([1, 7, 50, 400, 777]), st.integers(1, 20), st.integers(1, 20),
       st.sampled_from(["none", "keys", "full"]), targets)  # fmt: skip
def test_attention(queries, keys, depth, outputs, masked, target):
    mask = {"none": 0, "keys": tensor(2, 1, 1, keys), "full": tensor(queries, keys)}[masked]
    q = nn.transpose(tensor(2, queries, 3, depth), [0, 2, 1, 3])
    y = nn.attention(q, tensor(2, 1, keys, depth), tensor(2, 3, keys, outputs), mask, 0.3)
    assert kinds(check(nn.transpose(y, [0, 2, 1, 3]), target=target)) == ["attention"]


def test_attention_with_open_sizes():
    y = nn.attention(tensor("b", "q", 8), tensor("b", "k", 8), tensor("b", "k", 9), tensor("q", "k"), 0.5)
    check(y, {"b": 1, "q": 1, "k": 1}, {"b": 3, "q": 35, "k": 1000})


@pytest.mark.parametrize("zero_nan", [False, True])
@pytest.mark.parametrize("poisoned", [False, True])
def test_attention_on_rows_that_are_not_finite(zero_nan, poisoned):
    mask, v = tensor(6, 900), tensor(900, 5)
    values, rows = random(900, 5), random(6, 900)
    rows[0], rows[1, :600], rows[2, 3], rows[3, 800], rows[4] = -np.inf, -np.inf, np.nan, np.inf, -3e38
    values[7, 2] = np.nan if poisoned else 0
    check(nn.attention(tensor(6, 4), tensor(900, 4), v, mask, 0.5, zero_nan), given={mask: rows, v: values})


def scratch_bytes(y, target=USUAL):
    return dims.evaluate(compile_module(module_of(y)[0], Options(target)).arena_bytes, {"rows": 1})


def test_a_layer_finishes_its_own_outputs_before_the_next_one_starts():
    def arena_bytes(layers):
        x, kept = tensor(40, 64), []
        for _ in range(layers):
            x = nn.tanh(nn.matmul(x, nn.constant(random(64, 64))))
            kept.append(nn.reduce_sum(x, [1]))
        last = nn.reduce_max(nn.matmul(x, nn.constant(random(64, 64))), [0])
        return compile_module(module_of([last, *kept])[0], Options(USUAL)).arena_bytes

    assert arena_bytes(12) == arena_bytes(3)


@pytest.mark.parametrize("equation", ["mk,nk->mn", "mk,kn->mn"])
@pytest.mark.parametrize("rows", [77, "rows"])
@pytest.mark.parametrize("preset", ["avx2", "avx512"])
def test_weights_that_are_an_input_are_packed_one_panel_at_a_time(equation, rows, preset):
    w = tensor(1001, 203) if "nk" in equation else tensor(203, 1001)
    y = nn.relu(nn.einsum(tensor(rows, 203), w, equation) + tensor(1001))
    check(y, *({"rows": count} for count in (1, 5, 77)), target=stand_in(preset, 3))
    assert scratch_bytes(y, stand_in(preset, 3)) < w.type.nbytes / 2


def test_so_are_filters_that_are_an_input():
    w = tensor(200, 61, 3, 3)
    check(nn.conv(tensor(1, 61, 9, 8), w, [1, 2], [1, 1], [1, 1], [1, 0]), target=stand_in("avx2", 2))


def test_heads_that_cut_across_the_panels_keep_their_places():
    y = nn.einsum(tensor(70, 200), tensor(600, 200), "mk,nk->mn")
    check(nn.transpose(nn.reshape(y, [70, 15, 40]), [1, 0, 2]) * 2)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("rows", [1, 70, "rows"])
def test_weights_of_16_bits_that_are_an_input_get_no_wide_copy(dtype, rows):
    x, w = (tensor(size, 203, dtype=dtypes.dtype_spelled(dtype)) for size in (rows, 2001))
    check(y := nn.einsum(x, w, "mk,nk->mn"), {"rows": 1}, {"rows": 70})
    assert scratch_bytes(y) < w.type.nbytes / 2


def test_weights_are_stored_only_in_their_packed_form():
    program = check(nn.matmul(tensor(30, 64), random(64, 96)))
    assert [weight.nbytes for weight in program.weights] == [64 * 96 * 4]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_attention_for_few_queries_and_for_many_from_one_compile(dtype):
    q, k, v = (tensor("b", 2, *shape, dtype=dtype) for shape in [(5, "q", 20), (1, "k", 20), (1, "k", 37)])
    sizes = [{"b": 2, "q": queries, "k": keys} for queries in (0, 1, 6, 7) for keys in (0, 1, 389)]
    check(nn.attention(q, k, v, tensor("b", 1, 1, "q", "k", dtype=dtype), 0.3), *sizes)


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("poison", [None, "key", "value", "row"])
def test_skipping_what_a_window_hides_changes_nothing(hidden, poison):
    """Not even for a NaN or a huge key that is hidden, or for a query that sees nothing."""
    k, v, mask = tensor(2, "k", 8), tensor(2, "k", 5), tensor("q", "k")
    lag = np.arange(70)[:, None] + 700 - np.arange(800)
    given = {
        k: random(2, 800, 8),
        v: random(2, 800, 5),
        mask: np.float32(np.where((lag >= 0) & (lag < 300), 0, hidden)),
    }
    if poison:
        operand, index, value = {"key": (k, (0, 3), np.inf), "value": (v, (1, 799), np.nan), "row": (mask, 40, hidden)}[
            poison
        ]
        given[operand][index] = value
    check(nn.attention(tensor(2, "q", 8), k, v, mask, 0.3), {"q": 70, "k": 800}, given=given)
