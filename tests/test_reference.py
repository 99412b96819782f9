"""Corners of the NumPy evaluation."""

import numpy as np

from nnopt.dialects import nn


def test_einsum_multiplies_before_it_sums():
    a, b = np.float32([[1, -2, 3]]), np.float32([np.inf])
    assert np.isnan(nn.evaluate_operator(nn.Einsum("ab,a->"), [a, b]))
