"""Products and lookups on narrow weights, in every stored form and for every number of rows."""

from dataclasses import replace

import numpy as np
import pytest
from lowering.harness import USUAL, check, module_of, narrow_weights, random, tensor
from targets.stand_ins import stand_in

import nnopt
from nnopt.dialects import nn

BOOK = tuple(random(16).tolist())
FORMS = {
    "4 bits": (nn.NarrowMatMul(4, 32), 8),
    "zeros": (nn.NarrowMatMul(4, 64), np.uint8),
    "float zeros": (nn.NarrowMatMul(4, 16), np.float32),
    "2 bits": (nn.NarrowMatMul(2, 48), 1),
    "long 2 bits": (nn.NarrowMatMul(2, 128), 2),
    "8 bits": (nn.NarrowMatMul(8, 32), 128),
    "book": (nn.NarrowMatMul(4, 64, BOOK), 0),
    "halves": (nn.NarrowMatMul(16, 96), 0),
}
ROWS = [{"b": b, "n": n} for b, n in [(1, 1), (3, 1), (1, 4), (2, 13), (0, 2)]]


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("columns", [77, 512])
def test_exact_products_and_lookups(name, columns):
    product, zero = FORMS[name]
    weights = narrow_weights(product, columns, 96, zero)
    rows = nn.NarrowGather(product.bits, product.block, product.book)(tensor("n", dtype=np.int8) / 2, *weights)
    check([nn.relu(product(tensor("b", "n", 96), *weights) + random(columns)), rows], *ROWS)


@pytest.mark.parametrize("target", [USUAL, stand_in("x86-64", 2)], ids=["avx2", "x86-64"])
@pytest.mark.parametrize("name", ["4 bits", "zeros", "float zeros", "2 bits", "long 2 bits"])
def test_rows_that_bytes_hold_are_exact_in_integers(name, target):
    """Each run has a largest magnitude of 127, and one is at the extreme that would overflow 16 bits first."""
    product, zero = FORMS[name]
    weights = narrow_weights(product, 77, 96, zero)
    for rows in 1, 9:
        values = random(rows, 96, dtype=np.int8).astype(np.float32)
        values[:, ::16], values[0, :32] = -127, 127
        x = tensor(rows, 96)
        check(replace(product, coarse=True)(x, *weights), given={x: values / 64}, target=target)


def test_rounding_the_rows_costs_what_eight_bits_do_and_keeps_what_is_not_finite():
    exact = nn.NarrowMatMul(4, 32)
    x, weights = tensor("n", 256), narrow_weights(exact, 80, 256, 8)
    model = nnopt.compile(module_of([exact(x, *weights), replace(exact, coarse=True)(x, *weights)])[0])
    values = random(7, 256)
    values[1], values[2, 5], values[3, 40], values[4] = 0, np.nan, np.inf, values[4] * 1e-30
    right, rounded = model(values)
    assert not rounded[1].any() and np.isnan(rounded[2]).all() and not np.isfinite(rounded[3]).any()
    for row in 0, 4, 5, 6:
        assert 1e-4 < np.abs(rounded[row] - right[row]).max() / np.abs(right[row]).max() < 2e-2


@pytest.mark.parametrize("rows", [1, 8])
def test_a_huge_element_that_meets_a_weight_of_zero_leaves_no_trace(rows):
    product, codes = nn.NarrowMatMul(4, 32), random(64, 32, dtype=np.uint8) % 16
    codes[:, 3], values = 5, random(rows, 32)
    values[:, 3], x = 1e9, tensor(rows, 32)
    check(product(x, *map(nn.constant, (product.packed(codes), random(64, 1), np.float32(5)))), given={x: values})


def test_codes_and_scales_may_be_inputs():
    operands = tensor("n", 64), tensor(21, 8, dtype=np.int32), tensor(21, 2), tensor()
    check(nn.NarrowMatMul(4, 32)(*operands), {"n": 1}, {"n": 7})


def test_an_index_out_of_range_is_an_error():
    lookup = nn.NarrowGather(4, 32)
    model = nnopt.compile(module_of(lookup(tensor(2, dtype=np.int64), *narrow_weights(lookup, 70, 32, 8)))[0])
    with pytest.raises(nnopt.Error, match="index 70 is out of range"):
        model([0, 70])
