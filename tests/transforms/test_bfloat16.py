"""`precision="bfloat16"` rounds the operands of wide layers, and nothing else."""

import numpy as np
import pytest
from lowering.harness import assert_close, kinds, module_of, random, tensor
from targets.stand_ins import stand_in

import nnopt
from nnopt.core.dtypes import F32, dtype_spelled
from nnopt.core.target import PRESETS
from nnopt.dialects import nn
from nnopt.pipeline.compiler import Options, compile_module
from nnopt.runtime.executable import Executable

BF16 = dtype_spelled("bf16")
ASKED = nnopt.Settings(precision="bfloat16")


def run(y, *arrays, preset="avx512-bf16", settings=ASKED, plain=False):
    program = compile_module(module_of(y)[0], Options(stand_in(preset, 3), settings, plain=plain))
    return Executable.from_program(program).run(arrays)[0]


def rounded(array):
    return array.astype(BF16).astype(np.float64)


@pytest.mark.parametrize("rows", [1, 37, "rows"])
def test_a_dense_layer_rounds_its_operands_and_sums_in_float32(rows):
    x, w, bias = random(1 if rows == 1 else 37, 46), random(46, 75), random(75)
    y = nn.relu(nn.matmul(tensor(rows, 46), w) + bias)
    assert_close(run(y, x), np.maximum(rounded(x) @ rounded(w) + bias, 0).astype(F32))


def test_so_does_a_direct_convolution():
    x, w = random(1, 18, 9, 11), random(21, 18, 3, 3)

    def convolved(w):
        return nn.conv(tensor(*x.shape), w, [2, 1], [1, 1], [1, 0], [1, 1])

    (expected,) = nnopt.evaluate(module_of(convolved(rounded(w).astype(F32)))[0], {"x0": rounded(x).astype(F32)})
    assert_close(run(convolved(w), x), expected)


def test_a_layer_of_bfloat16_takes_the_same_instruction():
    x, w = random(9, 64, dtype=BF16), random(64, 80, dtype=BF16)
    y = nn.matmul(tensor(9, 64, dtype=BF16), w)
    for preset, instruction in ("avx512-bf16", "avx512bf16.dpbf16ps"), ("amx", "tdpbf16ps"):
        assert instruction in compile_module(module_of(y)[0], Options(PRESETS[preset])).llvm_ir
        assert_close(run(y, x, preset=preset, settings=nnopt.Settings()), (rounded(x) @ rounded(w)).astype(BF16))


@pytest.mark.parametrize("scale", [2.0**-130, 2.0**120])
def test_but_not_where_a_denormal_number_could_matter(scale):
    x, w = (
        (random(9, 64).astype(np.float64) / scale / 2**10).astype(BF16),
        (random(64, 80).astype(np.float64) * scale).astype(BF16),
    )
    y = run(nn.matmul(tensor(9, 64, dtype=BF16), w), x, settings=nnopt.Settings())
    assert y.any()
    assert_close(y, (rounded(x) @ rounded(w)).astype(BF16))


def test_a_matrix_engine_takes_the_convolutions_of_winograd_too():
    y = nn.conv(tensor(1, 64, 28, 28), random(64, 64, 3, 3), [1, 1], [1, 1], [1, 1], [1, 1])
    programs = [compile_module(module_of(y)[0], Options(PRESETS["amx"], s)) for s in (ASKED, nnopt.Settings())]
    assert ["winograd" in kinds(program) for program in programs] == [False, True]


def test_nothing_is_rounded_unasked_or_on_a_cpu_without_the_instruction():
    x, w = random(9, 64), random(64, 80)
    y = nn.matmul(tensor(9, 64), w)
    assert_close(run(y, x, settings=nnopt.Settings()), x @ w)
    with pytest.warns(UserWarning, match="changes nothing"):
        assert_close(run(y, x, preset="avx2"), x @ w)


def test_a_difference_stays_exact():
    w = np.eye(32, 16, dtype=F32) - np.eye(32, 16, -1, dtype=F32)
    x = 1e6 + np.arange(64, dtype=F32).reshape(2, 32)
    with pytest.warns(UserWarning, match="changes nothing"):
        np.testing.assert_array_equal(run(nn.matmul(tensor(2, 32), w), x), -np.ones((2, 16)))


def test_a_nan_or_an_infinity_stays_in_its_row():
    x, w = random(9, 64), random(64, 80)
    x[2, 5], x[6, 0] = np.nan, np.inf
    y = run(nn.matmul(tensor(9, 64), w), x)
    assert np.isnan(y[2]).all() and np.isinf(y[6]).all() and np.isfinite(np.delete(y, [2, 6], 0)).all()


@pytest.mark.parametrize("plain", [False, True])
def test_a_long_sum_of_equal_products_does_not_drift(plain):
    x, w = np.full((2, 200_000), 0.7, F32), np.broadcast_to(np.abs(random(8)), (200_000, 8)).copy()
    y = nn.matmul(tensor(2, 200_000, dtype=BF16), w.astype(BF16), widen=True)
    np.testing.assert_allclose(
        run(y, x.astype(BF16), settings=nnopt.Settings(), plain=plain), rounded(x) @ rounded(w), 1e-4
    )


def test_rules_round_nothing_further_in_a_product_that_widens():
    x, w, scale = random(9, 64, dtype=BF16), random(64, 80, dtype=BF16), random(80)
    data = tensor(9, 64, dtype=BF16)
    y = nn.matmul(data, w, widen=True) * scale + nn.matmul(data, w[::-1], widen=True) / 7
    assert_close(run(y, x, settings=nnopt.Settings()), nnopt.evaluate(module_of(y)[0], {"x0": x})[0])
