"""Which weights count as written by hand, and which as trained."""

import ml_dtypes
import numpy as np
import pytest
from lowering.harness import module_of, tensor

from nnopt.dialects import nn
from nnopt.rewrite.filters import Filter, filter_of


def trained(*shape):
    return np.random.default_rng(0).normal(0, 0.05, shape).astype(np.float32)


def verdict(rows, dtype=np.float32):
    found = Filter(np.array(rows, dtype, ndmin=2), (1,))
    return found.is_hand_written, found.subtracts


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "row",
    [
        [-1, 1],
        [1000, -1000],
        np.array([-3, 0, 3, -10, 0, 10, -3, 0, 3]) / 32,
        np.array([1, -8, 0, 8, -1]) / 12,
        [0.5**0.5, -(0.5**0.5)],
        [1, -1, 0.37, -0.11],
        [1, -1] * 200,
        [0] * 500 + [1, -2, 1],
    ],
)
def test_a_difference_is_found_among_trained_outputs(row, dtype):
    rows = trained(5, len(row)).astype(dtype)
    rows[3] = row
    assert verdict(rows, dtype) == (True, True)


@pytest.mark.parametrize(
    "row", [[0, 1, 0], [1, -0.5], [86400, 3600, 60, 1], np.array([77, 150, 29]) / 256, [0.25] * 300]
)
def test_an_exact_sum_is_no_difference(row):
    assert verdict(row) == (True, False)


@pytest.mark.parametrize("stored", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("terms", [144, 2304])
def test_trained_weights_in_any_precision(stored, terms):
    assert verdict(trained(256, terms).astype(stored)) == (False, False)


def test_pruned_weights_dead_channels_and_small_filters_are_trained():
    w = trained(512, 9)
    w[np.abs(w) < 0.03], w[1], w[2] = 0, 0, np.resize([1e-45, -1e-45, 0], 9)
    assert verdict(w) == (False, False)


def test_long_outputs_that_sum_to_zero_count_unless_they_are_the_exception():
    codes = np.rint(trained(2048, 144) * 800)
    assert (codes.sum(1) == 0).any() and verdict(codes * 0.0013) == (False, False)
    assert verdict(np.tile([-1 / 3, 1 / 3], (8, 72))) == (True, True)


def test_weights_drawn_on_a_grid_are_trained():
    """Such are PyTorch's initial weights, of which far more are round than of normal ones."""
    grid = np.random.default_rng(0).integers(-(2**23), 2**23, (2048, 1152)) / 2**28
    assert verdict(grid) == (False, False)


MIXED = np.float32([[-0.3, 0.71], [0.3, 0.13]])
"""Its first column is a difference, and none of its rows is."""


@pytest.mark.parametrize(
    ("product", "expected"),
    [
        (lambda x: nn.matmul(x, MIXED), True),
        (lambda x: nn.matmul(nn.constant(MIXED), x), False),
        (lambda x: nn.matmul(nn.constant(MIXED.T), x), True),
        (lambda x: nn.matmul(x, MIXED[:, 0]), True),
        (lambda x: nn.matmul(x, nn.broadcast(nn.constant(MIXED), (3, 2, 2))), True),
        (lambda x: nn.einsum(x, MIXED, "mk,nk->mn"), False),
        (lambda x: nn.einsum(x, MIXED, "mk,kn->mn"), True),
    ],
)
def test_an_output_is_what_the_product_sums(product, expected):
    module, _ = module_of(product(tensor(2, 2)))
    (result,) = nn.yielded(nn.entry_of(module).body.block)
    assert filter_of(result).is_hand_written == expected
