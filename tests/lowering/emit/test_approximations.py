"""The error of the vectorized functions, over the whole range of their type."""

import math

import numpy as np
import pytest
from lowering.harness import module_of, tensor

import nnopt
from nnopt.dialects import nn

EVERYWHERE = np.concatenate(
    [
        np.arange(0, 2**32, 20011).astype(np.uint32).view(np.float32),
        np.linspace(-105, 90, 200_001, dtype=np.float32),
        np.linspace(-4, 4, 100_001, dtype=np.float32),
        np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 88.72283, 88.72284, 1e-45], np.float32),
    ]
)


@pytest.mark.parametrize(
    ("function", "exact", "ulps"),
    [
        (nn.exp, np.exp, 2),
        (nn.expm1, np.expm1, 5),
        (nn.log, np.log, 2),
        (nn.log1p, np.log1p, 4),
        (nn.tanh, np.tanh, 7),
        (nn.erf, np.vectorize(math.erf), 7),
        (nn.atan, np.arctan, 3),
        (nn.sin, np.sin, 1),
        (nn.cos, np.cos, 1),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_error_in_units_of_the_last_place(function, exact, ulps):
    got = nnopt.compile(module_of(function(tensor(len(EVERYWHERE))))[0], cache=False)(EVERYWHERE)
    with np.errstate(all="ignore"):
        wide = exact(EVERYWHERE.astype(np.float64))
        rounded = wide.astype(np.float32)
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~is_finite], rounded[~is_finite])
    assert (np.abs(got[is_finite] - wide[is_finite]) / np.spacing(np.abs(rounded[is_finite]))).max() <= ulps
    is_odd_at_zero = (EVERYWHERE == 0) & (rounded == 0)
    np.testing.assert_array_equal(np.signbit(got[is_odd_at_zero]), np.signbit(rounded[is_odd_at_zero]))


@pytest.mark.parametrize(("function", "exact", "ulps"), [(nn.exp, math.exp, 2), (nn.tanh, math.tanh, 4)])
def test_error_in_float64(function, exact, ulps):
    bits = np.random.default_rng(0).integers(0, 2**64, 50_000, np.uint64).view(np.float64)
    x = np.concatenate([bits, np.linspace(-750, 709.78, 50_001), np.linspace(-20, 20, 50_001), [-0.0, -np.inf]])
    x = x[x <= 709.78]
    model = nnopt.compile(module_of(function(tensor("n", dtype=np.float64)))[0], cache=False)
    got, expected = model(x), np.vectorize(exact)(x)
    assert (np.abs(got - expected) / np.spacing(np.abs(expected))).max() <= ulps
    np.testing.assert_array_equal(np.signbit(got), np.signbit(expected))
    top = np.inf if function is nn.exp else 1
    np.testing.assert_array_equal(model(np.array([709.79, 1e300, np.inf, np.nan])), [top, top, top, np.nan])


def test_power_of_every_pair_of_special_and_ordinary_values():
    special = [0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e-45, 1e30, -1e30, 2**24 - 1, np.inf, -np.inf, np.nan]
    values = np.concatenate([special, np.random.default_rng(0).normal(size=200) * 9]).astype(np.float32)
    module, _ = module_of(nn.power(tensor(len(values), 1), tensor(len(values))))
    got = nnopt.compile(module, cache=False)(values[:, None], values)
    with np.errstate(all="ignore"):
        expected = np.power(values[:, None].astype(np.float64), values).astype(np.float32)
    np.testing.assert_allclose(got, expected, rtol=2e-7, atol=2e-45)
    np.testing.assert_array_equal(np.signbit(got[expected == 0]), np.signbit(expected[expected == 0]))


def test_gelu_saturates_exactly():
    x = np.array([-3e38, -1e6, -20, 10, 1e6, 3e38], np.float32)
    got = nnopt.compile(module_of(nn.gelu(tensor(6)))[0], cache=False)(x)
    np.testing.assert_array_equal(got, np.maximum(x, 0))


def test_gelu_is_accurate_in_its_tail():
    got = nnopt.compile(module_of(nn.gelu(tensor(len(EVERYWHERE))))[0], cache=False)(EVERYWHERE)
    with np.errstate(all="ignore"):
        wide = EVERYWHERE.astype(np.float64)
        expected = wide * np.vectorize(math.erfc)(-wide / math.sqrt(2)) / 2
    np.testing.assert_allclose(got, expected, rtol=5e-7, atol=2e-7)
    is_tail = (wide > -5) & (wide < -1e-30)
    np.testing.assert_allclose(got[is_tail], expected[is_tail], rtol=4e-4)


@pytest.mark.parametrize("function", [nn.sigmoid, nn.silu, nn.gelu_tanh], ids=lambda function: function.name)
def test_the_logistic_functions_overflow_where_their_formulas_do(function):
    module, _ = module_of(function(tensor(len(EVERYWHERE))))
    got, (expected,) = nnopt.compile(module, cache=False)(EVERYWHERE), nnopt.evaluate(module, {"x0": EVERYWHERE})
    if function is nn.gelu_tanh:  # far down its tail, e^x magnifies the rounding of the cubic
        np.testing.assert_allclose(got, expected, rtol=7e-7, atol=1e-7)
    else:
        np.testing.assert_allclose(got, expected, rtol=7e-7, atol=3e-45)
