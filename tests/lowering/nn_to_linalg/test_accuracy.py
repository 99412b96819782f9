"""Long sums keep the promises of docs/numerics.md with and without their schedules.

The terms are equal, so their roundings never cancel. One float32 total would be off by about a hundredth.
"""

import numpy as np
import pytest
from lowering.harness import USUAL, module_of, tensor

from nnopt.dialects import nn
from nnopt.pipeline.compiler import Options, compile_module
from nnopt.runtime.executable import Executable

TERM, LONG = np.float32(0.1), 1_000_003
SUM, PRODUCT = 3e-6, 1e-4


def ones(*shape):
    return np.ones(shape, np.float32) * np.arange(1, shape[-1] + 1, dtype=np.float32)


CASES = {
    "a row": ((3, LONG), lambda x: nn.reduce_sum(x, [1]), LONG, SUM),
    "a row in float32 blocks": ((3, 30_011), lambda x: nn.reduce_sum(x, [1]), 30_011, SUM),
    "columns": ((LONG, 3), lambda x: nn.reduce_sum(x, [0]), LONG, SUM),
    "columns in float32 blocks": ((2039, 19), lambda x: nn.reduce_sum(x, [0]), 2039, SUM),
    "an open row": ((3, "n"), lambda x: nn.reduce_sum(x, [1]), LONG, SUM),
    "a product with weights": ((3, 100_003), lambda x: nn.matmul(x, ones(100_003, 17)), 100_003 * ones(17), PRODUCT),
    "a dot product": ((1, LONG), lambda x: nn.matmul(x, ones(LONG, 1)), LONG, PRODUCT),
    "an open product": ((2, "n"), lambda x: nn.einsum(x, x, "ik,jk->ij"), LONG * float(TERM), PRODUCT),
    "a convolution": (
        (1, 20_011, 3, 4),
        lambda x: nn.conv(x, ones(9, 20_011, 3, 3), [1, 1], [1, 1], [0, 0], [0, 0]),
        20_011 * 18,
        PRODUCT,
    ),
}


def result_of(shape, function, plain):
    module, _ = module_of(function(tensor(*shape)))
    executable = Executable.from_program(compile_module(module, Options(USUAL, plain=plain)))
    return executable.run([np.full([LONG if size == "n" else size for size in shape], TERM)])[0].astype(np.float64)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("plain", [False, True], ids=["scheduled", "plain"])
def test_equal_terms(plain, name):
    shape, function, multiple, tolerance = CASES[name]
    np.testing.assert_allclose(result_of(shape, function, plain) / multiple, float(TERM), rtol=tolerance)


@pytest.mark.parametrize("plain", [False, True], ids=["scheduled", "plain"])
def test_the_weights_of_a_long_softmax_add_up_to_one(plain):
    def softmax(x):
        return nn.softmax(nn.select(nn.less(nn.iota(LONG), 1), 1, x), [0])

    np.testing.assert_allclose(result_of([LONG], softmax, plain).sum(), 1, rtol=SUM)
