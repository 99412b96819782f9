"""What operators give in NumPy, which is what the reference and the folding of constants rely on."""

import numpy as np
import pytest

import nnopt
from nnopt.core import dtypes
from nnopt.dialects import nn


@pytest.mark.parametrize("spelling", ["bf16", "f16", "f32", "f64"])
@pytest.mark.parametrize(("descending", "order"), [(False, [3, 5, 7, 2, 0, 6, 1, 4]), (True, [1, 4, 6, 0, 2, 5, 7, 3])])
def test_sorting_takes_nan_for_the_largest_and_keeps_ties_in_order(spelling, descending, order):
    x = np.array([3, np.nan, 1, -2, np.nan, 0, 5, -0.0], dtypes.dtype_spelled(spelling))
    assert nn.evaluate_operator(nn.ArgSort(0, len(x), descending), [x]).tolist() == order


def test_a_power_of_one_half_is_no_root():
    module = nnopt.build(lambda x: x**0.5, x=("float32", [3]))
    (y,) = nnopt.evaluate(module, {"x": np.float32([-np.inf, -0.0, 4])})
    assert y.tobytes() == np.float32([np.inf, 0, 2]).tobytes()


@pytest.mark.parametrize("fields", [1, 2, 4, 8])
def test_many_bytes_are_split_into_their_fields(fields):
    packed = np.random.default_rng(0).integers(0, 256, (37, 41, 1), np.uint8)
    shifts = np.arange(0, 8, 8 // fields, dtype=np.uint8)
    np.testing.assert_array_equal(nn.evaluate_operator(nn.shift_right, [packed, shifts]), packed >> shifts, strict=True)
