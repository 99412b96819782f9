"""Kernels with open sizes hold several ways, and each is run on both sides of the size at which it takes over."""

from dataclasses import replace

import numpy as np
import pytest
from lowering.harness import USUAL, check, kinds, module_of, random, tensor
from targets.stand_ins import stand_in

import nnopt
from nnopt.dialects import nn
from nnopt.schedule.thin_products import UNPACKED_ROWS

SHAPES = ["avx2", "avx512", "x86-64"]
"""The last has no masks."""
targets = pytest.mark.parametrize("target", [stand_in(name, 3) for name in SHAPES], ids=SHAPES)


def sizes(names, *rows):
    return [dict(zip(names, row)) for row in rows]


@targets
@pytest.mark.parametrize("equation", ["mk,kn->mn", "mk,nk->mn", "km,kn->mn", "mk,nk->nm"])
def test_a_product_of_two_inputs(equation, target):
    left, right = (tensor(*term) for term in equation.split("->")[0].split(","))
    y = nn.einsum(left, right, equation)
    few, most = UNPACKED_ROWS
    rows = [(m, 53, 1031) for m in (1, few, few + 1, 17, most, most + 1)]
    columns = [(71, 99, n) for n in (1, 2, 5, 7, 15, 17)]
    short = [(5, 3, 3), (70, 23, 2), (0, 4, 4), (4, 0, 4), (4, 4, 0)]
    check(nn.relu(y + tensor(y.shape[1])), *sizes("mkn", *rows, *columns, *short), target=target)


@targets
def test_open_rows_against_weights_that_fit_the_cache(target):
    y = nn.tanh(nn.matmul(tensor("m", 101), random(101, 77)) + tensor("m", 77))
    check(y, *({"m": m} for m in range(5)), target=target)


@pytest.mark.parametrize("terms", [4096, 4097, 250_001])
def test_equal_terms_in_a_long_product_of_few_rows(terms):
    x, u = tensor("m", "k"), tensor("k", "n")
    given = {x: np.full((2, terms), 0.1, np.float32), u: np.full((terms, 19), 0.7, np.float32)}
    check(nn.matmul(x, u), {"m": 2, "k": terms, "n": 19}, given=given, tolerance=1e-4)


@targets
@pytest.mark.parametrize("filters", [1, 3, 10])
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_convolution_with_few_filters(filters, is_constant, target):
    shape = (filters, 37, 3, 3)
    y = nn.conv(
        tensor(1, 37, "h", 11), random(*shape) if is_constant else tensor(*shape), [2, 1], [1, 1], [1, 1], [1, 1]
    )
    check(nn.tanh(y), {"h": 1}, {"h": 12}, target=target)


@pytest.mark.parametrize("threads", [1, 3, 64])
def test_winograd_on_images_that_turn_out_thin(threads):
    y = nn.conv(tensor("b", 24, "h", "w"), random(40, 24, 3, 3), [1, 1], [1, 1], [1, 1], [1, 1])
    shapes = sizes("bhw", (1, 1, 45), (2, 31, 1), (3, 1, 1), (1, 2, 9), (1, 30, 21), (0, 1, 4))
    assert "winograd" in kinds(check(nn.relu(y), *shapes, target=replace(USUAL, threads=threads)))


@pytest.mark.parametrize("side", [7, 14, 30])
def test_winograd_for_many_threads(side):
    y = nn.conv(tensor(1, 64, side, side), random(80, 64, 3, 3), [1, 1], [1, 1], [1, 1], [1, 1])
    assert "winograd" in kinds(check(y, target=replace(USUAL, threads=64)))


@pytest.mark.parametrize(
    ("low", "high", "stride", "dilation"), [(1, 1, 1, 1), (6, 6, 1, 6), (3, 0, 2, 1), (0, 8, 3, 4)]
)
@pytest.mark.parametrize("height", [1, 2, 5])
def test_taps_that_meet_only_padding(height, low, high, stride, dilation):
    check(nn.conv(tensor(1, 3, height, 6), random(5, 3, 3, 2), [stride, 1], [dilation, 1], [low, 1], [high, 0]))


@targets
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_of_every_length_around_a_vector(axis, target):
    x = tensor("m", "n")
    results = [nn.softmax(x, [axis]), nn.log_softmax(x, [axis]), nn.reduce_max(x, [axis]), nn.reduce_sum(x, [axis])]
    lengths = [*range(1, 10), 15, 16, 17, 33, 67]
    check(results, *sizes("mn", *((37, n) for n in lengths), (1, 9001), (3001, 2)), target=target)


def test_the_lanes_past_the_end_check_no_index_of_their_own():
    table, indices = tensor(5), tensor("n", dtype=np.int64)
    for count in 1, 7, 9:
        check(nn.exp(nn.gather(table, indices - 100, 0)), {"n": count}, given={indices: np.arange(count) % 5 + 100})


def test_a_softmax_is_right_down_to_the_subnormal_numbers():
    logits = np.concatenate([[0], np.linspace(-110, -80, 301), [-1e30, -np.inf]]).astype(np.float32)
    got = nnopt.compile(module_of(nn.softmax(tensor("n"), [0]))[0], cache=False)(logits)
    np.testing.assert_allclose(got, np.exp(logits.astype(np.float64)), rtol=3e-7, atol=1e-45)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.uint32])
def test_integer_quotients_at_the_limits(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = np.array([low, low + 1, high - 1, high, high // 3, 0, 1, 2, 3, 7, max(low, -1), max(low, -7)], dtype)
    x, y = tensor(12, 1, dtype=dtype), tensor(12, dtype=dtype)
    check([nn.div(x, y), nn.rem(x, y)], given={x: values[:, None], y: values})


@pytest.mark.parametrize("columns", [3, "n"])
def test_rows_that_are_gathered_only_to_be_picked_from(columns):
    rows = nn.gather(tensor("h", "w"), nn.constant(np.array([4, 0, 2, 2])), 0) * 2
    places = tensor(columns, dtype=np.int64)
    y = nn.gather(rows, places, 1) - nn.gather(rows, places + 1, 1)
    program = check(y, {"h": 5, "w": 40, "n": 3}, given={places: np.array([38, 0, 7])})
    assert kinds(program).count("gather") == 1


def test_long_attention_whose_heads_lie_side_by_side():
    q, k, v = (nn.transpose(tensor(length, 2, 24), [1, 0, 2]) for length in (513, 301, 301))
    check(nn.attention(q, k, v, 0, 0.2), target=replace(USUAL, l2_bytes=64 * 1024))
