"""Unusual meetings of ops, types and sizes, of the kind that random graphs find."""

import numpy as np
import pytest
from lowering.harness import check, kinds, module_of, random, tensor

import nnopt
from nnopt.core import dtypes
from nnopt.dialects import nn
from nnopt.reference import evaluate


def test_an_empty_axis_stays_empty_in_a_padded_pool():
    x = tensor(3, 0)
    check(nn.concat([nn.sum_pool(x, [1, 2], [1, 1], [1, 1], [0, 1], [0, 1]), tensor(3, 1)], 1))
    check(nn.max_pool(x, [1, 2], [1, 1], [1, 1], [0, 1], [0, 1]))


@pytest.mark.parametrize(("dtype", "result"), [(dtypes.I64, dtypes.I64), (dtypes.F32, dtypes.F64)])
def test_a_narrow_product_with_wide_elements(dtype, result):
    check(nn.cast(nn.matmul(tensor(7, 9, dtype=dtype), random(9, 3, dtype=dtype)), result))


def test_a_reshape_that_splits_the_tiles_of_attention():
    y = nn.attention(tensor(100, 4), tensor(9, 4), tensor(9, 6), 0, 0.5)
    check(nn.reshape(y, [4, 25, 6]) - tensor(25, 6))


def test_a_reshape_that_splits_the_tiles_of_winograd():
    y = nn.conv(tensor(1, 32, 21, 20), random(72, 32, 3, 3), [1, 1], [1, 1], [1, 1], [1, 1])
    program = check(nn.reshape(y, [1, 8, 9, 7, 3, 20]) - tensor(7, 3, 20))
    assert "winograd" in kinds(program)


def test_a_scatter_of_one_slice_that_is_large_enough_for_threads():
    check(nn.scatter(tensor(2, 90_000), nn.constant(-1, dtypes.I64), tensor(90_000), 0, "min"))


def test_long_chains_of_views_and_of_places():
    row = grown = tensor(1, 3)
    cut = tensor(700, 3)
    for _ in range(400):
        grown = nn.concat([grown, row], 0)
        cut = nn.reshape(
            nn.slice_axis(nn.reshape(cut, [cut.type.size]), 0, 3, cut.type.size - 3), [cut.shape[0] - 1, 3]
        )
    check([grown, cut], optimize=False)


def test_huge_weights_keep_a_convolution_direct():
    w = random(19, 24, 3, 3)
    w[5, 0, 1, 1] = 3e38
    x = tensor(1, 24, 14, 11)
    module, _ = module_of(nn.conv(x, w, [1, 1], [1, 1], [1, 1], [1, 1]))
    feeds = {"x0": np.clip(random(*x.shape), -1, 1)}
    np.testing.assert_allclose(nnopt.compile(module, cache=False).run(feeds)[0], evaluate(module, feeds)[0], 1e-4, 1e-4)


def test_a_reshape_that_changes_the_number_of_empty_rows_beside_a_product():
    check(nn.reshape(nn.matmul(tensor(2, 5), tensor(5, 0)), [1, 2, 5, 0]))
    check(nn.matmul(nn.reshape(tensor(2, 3, 0), [5, 0]), tensor(0, 4)))


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("padding", [0, 3])
def test_a_pool_with_a_large_window_does_not_drift(padding, optimize):
    x, edges = tensor(1, 8, 300, 300), [0, 0, padding, padding]
    module, _ = module_of(nn.sum_pool(x, [1, 1, 200, 200], [1, 1, 50, 50], [1] * 4, edges, edges))
    levels = random(1, 8, 1, 1)
    feeds = {"x0": np.broadcast_to(levels, x.shape)}
    sides = np.array([200 - padding, 200, 200])
    expected = levels.astype(np.float64) * np.outer(sides, sides)
    np.testing.assert_allclose(evaluate(module, feeds)[0], expected, 2e-7)
    compiled = nnopt.compile(module, settings=nnopt.Settings(optimize=optimize), cache=False)
    np.testing.assert_allclose(compiled.run(feeds)[0], expected, 2e-7)


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("mk,nk->mn", (5, 3_000_000), (5, 3_000_000)),
        ("mk,nk->mn", (5, "k"), (5, "k")),
        ("mk,mk->m", (1, 30_000_000), (1, 30_000_000)),
        ("mk,mk->m", (2, "k"), (2, "k")),
        ("mk,kn->mn", (30, 100_003), (100_003, 19)),
        ("mk,kn->mn", (25, 700_001), (700_001, 16)),
        ("mjk,kjn->mn", (3, 700, 900), (900, 700, 9)),
        ("mjk,mjk->m", (2, 200_000, "j"), (2, 200_000, "j")),
    ],
)
def test_a_long_product_of_equal_terms_does_not_drift(equation, left, right):
    a, b = tensor(*left), tensor(*right)
    for sizes in [{"k": 1_000_003, "j": 5}, {"k": 3, "j": 1}][: 1 + (not a.type.is_static)]:
        given = {x: np.full(x.type.bound(sizes).shape, value, np.float32) for x, value in ((a, 0.7), (b, 1.1))}
        check(nn.einsum(a, b, equation), sizes, given=given, tolerance=5e-5)


def test_blocks_of_a_sum_take_each_term_once_and_keep_infinity():
    a, b = tensor(7, "k"), tensor("k", 21)
    check(nn.matmul(a, b), *({"k": k} for k in (1, 2047, 2048, 2049, 4097, 9000)))
    x = tensor(1100, 13)
    check(
        nn.reduce_sum(x, [0]),
        given={x: np.where(np.eye(1100, 13) * np.arange(13) > 9, np.inf, random(1100, 13)).astype(np.float32)},
    )


@pytest.mark.parametrize(
    ("shape", "over"), [((101, 3, 3, 49, 3), [0, 2]), ((17, 9, 9, 4), [0, 1, 2]), ((3, 30_000), [1])]
)
def test_some_hundred_equal_terms_do_not_drift(shape, over):
    x, ones, zeros = tensor(*shape), [1] * len(shape), [0] * len(shape)
    window = [size if axis in over else 1 for axis, size in enumerate(shape)]
    for value in 0.56031424, 1.0114676:
        for total in nn.reduce_sum(x, over), nn.sum_pool(x, window, ones, ones, zeros, zeros):
            check(total, given={x: np.full(shape, value, np.float32)}, tolerance=2e-6)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_pad_that_adds_nothing_of_a_value_from_data(shape):
    check(nn.pad(tensor(*shape), tensor(), [0] * len(shape), [0] * len(shape)), optimize=False)


@pytest.mark.parametrize(("name", "grows"), [("(past + 1)", True), ("(held 0)", False)])
def test_an_output_grows_in_place_unless_a_dimension_has_the_very_name_of_its_room(name, grows):
    program = check(nn.concat([tensor(2, name), -tensor(2, "n")], 1), {name: 5, "n": 3})
    assert bool(program.signature.in_place) == grows


@pytest.mark.parametrize("dtype", [dtypes.F32, dtypes.F64])
def test_weights_without_elements_are_packed(dtype):
    check(nn.einsum(tensor(17, 1, 0, 0, dtype=dtype), random(0, 2, 17, 1, dtype=dtype), "abcc,czab->az"))
