"""What a newcomer writes with the builders either works, or is refused with its cause."""

import numpy as np
import pytest

import nnopt
from nnopt.core.shapes import dims
from nnopt.dialects import nn

X = np.int32([[0, -1, 2], [1, 1, 0]])
TABLE = np.float32([5, -6, 7])


def restarted(x):
    return nn.loop_over(lambda carried, rows: ([0], carried), [np.float32(7)], [x])[1]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x * 2.0, X * 2),
        (lambda x: x * np.float32([1, 2, 3]), X * np.int32([1, 2, 3])),
        (lambda x: nn.cast(x, np.float32), X.astype(np.float32)),
        (lambda x: nn.bitcast(x, "uint32"), X.view(np.uint32)),
        (lambda x: nn.gather(x, -1, 0), X[-1]),
        (lambda x: nn.gather(TABLE, x, 0), TABLE[X]),
        (lambda x: (x > 0) & ~(x > 1) | (x < 0), abs(X) == 1),
        (lambda x: 1 & x, X & 1),
        (restarted, np.float32([7, 0])),
    ],
)
def test_what_is_taken(function, expected):
    (got,) = nnopt.evaluate(nnopt.build(function, x=("int32", ["n", 3])), {"x": X})
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x * 0.5, r"0\.5 is no value of int32"),
        (lambda x: x < np.float32(0.5), r"0\.5 is no value of int32"),
        (lambda x: x + np.array([1, np.inf, 2.5]), "inf is no value of int32"),
        (lambda x: x[0], "cannot be indexed or unpacked"),
        (lambda x: nn.cast(x, "single float"), "expected a dtype that nnopt has"),
        (lambda x: nn.concat([x, X], 0), "nn.concat: it takes expressions, not ndarray"),
        (lambda x: nn.reduce_sum(x, 1), "nn.reduce_sum: over must be a list of integers, not 1"),
        (lambda x: nn.cumulative(x, [1]), r"axis must be an integer, not \[1\]"),
        (lambda x: nn.reshape(x, [1.5, 2]), r"shape must be a list of integers or open dimensions, not \[1\.5, 2\]"),
    ],
)
def test_a_mistake_is_named(function, message):
    with pytest.raises(nnopt.Error, match=message):
        nnopt.build(function, x=("int32", ["n", 3]))


def test_a_result_may_use_a_size_that_an_earlier_one_defines():
    def graph(x):
        count = nn.define(nn.reshape(nn.reduce_sum(nn.absolute(x), [0]), ()), "count")
        return count, nn.iota(dims.symbol("count"))

    count, positions = nnopt.evaluate(nnopt.build(graph, x=("int64", [2])), {"x": [1, -2]})
    assert count == 3 and positions.tolist() == [0, 1, 2]
