"""Random ops: what they draw, and when they draw the same."""

import numpy as np
import pytest
from onnx_models import parse

import nnopt

COUNT = 200_000
X = np.zeros(COUNT, np.float32)


def compiled(body, outputs="y", **options):
    return nnopt.compile(parse(f"g (float[n] x) => ({outputs}) {{ {body} }}", 22), **options)


def assert_mean(values, mean, deviation):
    """Within six standard errors, which fails by chance once in 500 million times."""
    assert abs(values.mean(dtype=float) - mean) < 6 * deviation / np.sqrt(values.size)


@pytest.mark.parametrize(("code", "dtype"), [(1, np.float32), (11, np.float64), (10, np.float16)])
def test_distributions(code, dtype):
    uniform = compiled(f"y = RandomUniformLike<dtype = {code}, low = -1.0, high = 3.0>(x)")(X)
    assert uniform.dtype == dtype and uniform.min() >= -1 and uniform.max() < 3
    assert_mean(uniform, 1, 4 / np.sqrt(12))
    assert_mean(uniform < 0, 0.25, 0.44)
    normal = compiled(f"y = RandomNormalLike<dtype = {code}, mean = 2.0, scale = 3.0>(x)")(X)
    unit = (normal.astype(float) - 2) / 3
    assert normal.dtype == dtype
    for values, mean, deviation in (unit, 0, 1), (unit**2, 1, 2**0.5), (unit**4, 3, 96**0.5):
        assert_mean(values, mean, deviation)
    assert_mean(unit[1:] * unit[:-1], 0, 1)


def test_choices():
    chances = np.resize(np.float32([0, 0.3, 1]), 3 * COUNT)
    never, sometimes, always = compiled("y = Bernoulli(x)")(chances).reshape(-1, 3).T
    assert not never.any() and always.all()
    assert_mean(sometimes, 0.3, 0.46)
    body = f"a = Constant<value_ints = [0]>()  r = Unsqueeze(x, a)  y = Multinomial<sample_size = {COUNT}>(r)"
    classes = compiled(body)(np.float32([np.log(2), -np.inf, np.log(6)]))
    assert classes.shape == (1, COUNT) and set(np.unique(classes)) == {0, 2}
    assert_mean(classes == 2, 0.75, 0.44)


def test_each_call_and_each_model_draws_afresh():
    first, second = (compiled("y = RandomNormal<shape = [64]>()") for _ in range(2))
    assert len({model(X[:1]).tobytes() for model in (first, first, second, second)}) == 4


def test_a_seed_repeats_the_sequence_of_calls_on_any_threads():
    models = [compiled("y = RandomNormalLike<seed = 3.0>(x)", threads=threads) for threads in (1, 3)]
    one, other = ([model(X).tobytes() for _ in range(3)] for model in models)
    assert one == other and len(set(one)) == 3


def test_draws_are_neither_merged_nor_duplicated():
    body = "a = RandomUniformLike(x)  b = RandomUniformLike(x)  y = Sub(a, b)  c = Neg(a)  d = Add(a, c)  e = Abs(a)"
    y, c, d, e = compiled(body, "y, c, d, e")(X)
    assert_mean(y**2, 1 / 6, 0.2)
    assert not d.any() and np.array_equal(-c, e)


def test_each_step_of_a_loop_draws_afresh():
    body = """y = Scan(x) <num_scan_inputs = 1,
        body = b (float e) => (float r) { r = RandomUniformLike<seed = 1.0>(e) }>"""
    assert len(np.unique(compiled(body)(X[:50]))) == 50


def test_the_reference_draws_what_the_code_draws():
    model = parse("g (float[n] x) => (y) { y = RandomUniformLike<seed = 7.0>(x) }")
    np.testing.assert_array_equal(nnopt.evaluate(model, {"x": X[:99]})[0], nnopt.compile(model)(X[:99]))
