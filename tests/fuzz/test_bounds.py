"""The bounds are narrow where a result is well-conditioned, and wide only where it is not."""

import numpy as np
import pytest
from fuzz.bounds import analyse
from lowering.harness import module_of, random, tensor

from nnopt.dialects import nn


def bound(result, *arrays):
    return analyse(module_of(result)[0], [np.asarray(array, np.float32) for array in arrays], winograd=False)[0][0]


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: nn.matmul(x, random(40, 9)),
        lambda x: nn.layer_norm(x, [1], 1e-5),
        lambda x: nn.softmax(x, [1]),
        nn.gelu,
    ],
)
def test_an_error_of_the_contracts_size_is_excluded_everywhere(layer):
    ball = bound(layer(tensor(5, 40)), random(5, 40))
    assert ball.excludes(ball.value + np.float32(1e-4) * np.abs(ball.value).max()).all()
    assert not ball.excludes(np.nextafter(ball.value, np.float32(0))).any()


def test_cancellation_widens_only_the_elements_that_suffer_it():
    big = np.float32([1e6, 0])
    ball = bound(tensor(2) + big - big, [0.01, 0.01])
    assert ball.excludes(np.float32([0.02, 0.02])).tolist() == [False, True]


def test_a_step_is_open_only_at_its_edge():
    ball = bound(nn.cast(nn.floor(tensor(2) * 10), np.dtype(np.int32)), [0.3, 0.35])
    assert ball.excludes(np.int32([2, 2])).tolist() == [False, True]


def test_nan_and_infinity_must_come_out_as_they_are():
    ball = bound(nn.relu(tensor(4) * 2), [np.nan, np.inf, -np.inf, 1])
    assert not ball.excludes(np.float32([np.nan, np.inf, 0, 2])).any()
    assert ball.excludes(np.float32([0, 3e38, np.nan, np.nan])).all()


def test_moved_data_must_be_exact():
    ball = bound(nn.transpose(tensor(2, 3), [1, 0]), random(2, 3))
    assert ball.excludes(np.nextafter(ball.value, np.float32(0))).all()


def test_a_nan_between_two_layers_must_come_out():
    hidden = nn.matmul(tensor(1, 2), np.float32([[1, 1], [1, 2]]))
    assert bound(nn.matmul(hidden, np.float32([[2], [-1]])), [[np.inf, 1]]).excludes(np.float32([[np.inf]])).all()
