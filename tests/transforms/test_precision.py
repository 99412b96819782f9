"""With precision="int8" dense layers multiply bytes, and a lossy setting that changes nothing says so."""

import pickle
import warnings

import numpy as np
import pytest
from lowering.harness import USUAL, assert_close, module_of, narrow_weights, random, tensor
from targets.stand_ins import stand_in

import nnopt
from nnopt import reference
from nnopt.core.dtypes import F16, F32, I8, I16, U8, dtype_spelled
from nnopt.core.target import PRESETS
from nnopt.dialects import nn
from nnopt.pipeline.compiler import Options, compile_module, lower
from nnopt.runtime.executable import Executable
from nnopt.transforms.codegen.rounded_rows import MOST_TERMS, codes_for

INT8 = nnopt.Settings(precision="int8")
K, N = 258, 131
W = random(K, N) * np.exp(random(N))

pytestmark = pytest.mark.filterwarnings("error:the setting")


def compiled(results, target=USUAL):
    module, _ = module_of(results)
    program = compile_module(module, Options(target, INT8, fenced=True))
    executable = Executable.from_program(program, fenced=True)
    return lambda *arrays: executable.run(list(arrays))[0]


def ops_after_codegen(results, settings=INT8):
    module, _ = module_of(results)
    lower(module, "kernels", Options(PRESETS["avx512-vnni"], settings))
    return [op.operator for op in module.walk() if isinstance(op, nn.Op)]


def integer_products(results):
    return sum(isinstance(op, nn.Einsum) and op.widen for op in ops_after_codegen(results))


def distances(got, expected, axis):
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    return np.linalg.norm(got - expected, axis=axis) / np.linalg.norm(expected, axis=axis)


@pytest.fixture(scope="module")
def layer():
    return compiled(tensor("n", K) @ W)


def test_the_codes_follow_from_the_ways_of_the_machine():
    found = {name: codes_for(PRESETS[name]) for name in ("avx2", "avx512-vnni", "neon-dot", "x86-64")}
    expected = {"avx2": (U8, 64), "avx512-vnni": (U8, 127), "neon-dot": (I8, 127), "x86-64": (I16, 127)}
    assert {name: (form.data, form.largest_weight) for name, form in found.items()} == expected
    assert codes_for(PRESETS["neon"]) is None


@pytest.mark.parametrize("name", [name for name, target in PRESETS.items() if codes_for(target)])
def test_each_row_and_each_output_is_near_on_every_target(name):
    x = random(37, K) * np.float32(10.0 ** np.arange(-18, 19))[:, None]
    x[3], x[4] = np.abs(x[3]), -np.abs(x[4])
    got, expected = compiled(tensor(37, K) @ W, stand_in(name, 3))(x), np.float64(x) @ W
    sizes = np.outer(np.linalg.norm(np.float64(x), axis=1), np.linalg.norm(W, axis=0))
    got, expected = got / sizes, expected / sizes  # so that small rows and small outputs count as much as large ones
    assert 1e-3 < distances(got, expected, 1).min() < distances(got, expected, 1).max() < 0.03
    assert distances(got, expected, 0).max() < 0.03


def test_a_row_gives_the_same_bits_in_any_batch(layer):
    x = random(19, K)
    x[7] *= 1e9
    np.testing.assert_array_equal(np.concatenate([layer(x[:1]), layer(x[1:3]), layer(x[3:])]), layer(x))
    assert layer(x[:0]).shape == (0, N)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_row_and_no_other(layer, odd):
    clean = random(9, K)
    x = clean.copy()
    x[2, 0] = x[5, K - 1] = x[8] = odd
    got, others = layer(x), [0, 1, 3, 4, 6, 7]
    assert np.isnan(got[[2, 5, 8]]).all()
    np.testing.assert_array_equal(got[others], layer(clean)[others])


def test_rows_of_zeros_of_equal_values_and_of_huge_values():
    w, x = random(K, N) / 64, np.zeros((4, K), F32)
    w[:, 5] = 0
    x[1], x[2], x[3, :2] = 3, -3, [3e38, -3e38]
    got = compiled(tensor(4, K) @ w)(x)
    assert not got[0].any()
    assert not got[:, 5].any()
    assert distances(got[1:], np.float64(x[1:]) @ w, 1).max() < 0.03


@pytest.mark.parametrize(
    ("equation", "shape", "weights", "dtype"),
    [
        ("bkm,nk->bnm", (2, K, 5), (N, K), F32),
        ("hdn,bhmd->bmn", (2, 6, 5, 43), (6, 43, N), F32),
        ("k,kn->n", (K,), (K, N), F32),
        ("mk,kn->mn", (5, K), (K, N), F16),
        ("mk,kn->mn", (5, K), (K, N), dtype_spelled("bf16")),
    ],
)
def test_a_layer_may_have_any_layout_and_any_narrow_float(equation, shape, weights, dtype):
    x, w = random(*shape, dtype=dtype), random(*weights, dtype=dtype)
    order = slice(None, None, -1 if equation.startswith("hdn") else 1)
    got = compiled(nn.einsum(*[tensor(*shape, dtype=dtype), nn.constant(w)][order], equation))(x)
    assert got.dtype == dtype
    assert 5e-3 < distances(got, np.einsum(equation, *[x.astype(F32), w.astype(F32)][order]), None) < 0.03


def test_layers_in_series_all_multiply_bytes_and_those_with_one_input_share_its_codes():
    x = tensor("n", K)
    y = (nn.relu(x @ W) * nn.tanh(x @ random(K, N, seed=1))) @ nn.cast(nn.constant(random(N, K, dtype=F16)), F32)
    assert integer_products(y) == 3
    assert ops_after_codegen(y).count(nn.Cast(U8)) == 2


def test_the_number_of_terms_may_be_open():
    x = random(3, K)
    assert 5e-3 < distances(compiled(tensor("n", "k") @ W)(x), x @ W, None) < 0.03


def test_a_layer_in_a_branch_multiplies_bytes():
    regions = [nn.build_region([y := tensor(3, K)], [f(y @ W)]) for f in (nn.relu, nn.tanh)]
    assert integer_products(nn.Apply(nn.If(), [tensor(dtype=np.bool_), tensor(3, K)], regions)) == 2


def with_first_output(column):
    w = W.copy()
    w[:, 0] = 0
    w[: len(column), 0] = column
    return w


STAY_IN_FLOAT = {
    "small": lambda: tensor(500, 96) @ random(96, 96),
    "few outputs": lambda: tensor(3, 4096) @ random(4096, 10),
    "a sum that might overflow": lambda: tensor(1, MOST_TERMS + 1) @ random(MOST_TERMS + 1, 64),
    "no constant": lambda: tensor(3, K) @ tensor(K, N),
    "float64": lambda: tensor(3, K, dtype=np.float64) @ np.float64(W),
    "sensitive": lambda: nn.floor(tensor(3, K) @ W),
    "hand-written": lambda: tensor(3, K) @ with_first_output([-1, 1]),
    "hand-written halves": lambda: tensor(3, K) @ nn.cast(nn.constant(with_first_output([-1, 1]), F16), F32),
    "an infinite weight": lambda: tensor(3, K) @ with_first_output([np.inf]),
}


@pytest.mark.parametrize("case", STAY_IN_FLOAT)
def test_what_stays_in_float_is_warned_of(case):
    with pytest.warns(UserWarning, match='the setting precision="int8" changes nothing in this model'):
        assert integer_products(STAY_IN_FLOAT[case]()) == 0


def test_codes_of_four_bits_meet_bytes_too():
    product, x = nn.NarrowMatMul(4, 32), random(6, 256)
    y = product(tensor(6, 256), *narrow_weights(product, 80, 256, 8))
    (expected,), run = reference.evaluate(module_of(y)[0], {"x0": x}), compiled(y)
    clean = run(x)
    assert 1e-3 < distances(clean, expected, None) < 0.02
    x[0, 3], x[1, 200], x[2, 255] = np.nan, np.inf, -np.inf
    assert not np.isfinite(run(x)[:3]).any()
    np.testing.assert_array_equal(run(x)[3:], clean[3:])


@pytest.mark.parametrize("setting", [{"precision": "int8"}, {"precision": "bfloat16"}, {"weights": "bfloat16"}])
def test_the_warning_comes_from_the_cache_too_and_points_at_the_caller(setting, tmp_path):
    ((name, value),), path = setting.items(), tmp_path / "small.mlir"
    nnopt.save(module_of(nn.tanh(tensor(3, 4)))[0], path)
    for function in (nnopt.compile, nnopt.compile, nnopt.optimize):
        with pytest.warns(UserWarning, match=f'{name}="{value}" changes nothing') as caught:
            function(path, settings=nnopt.Settings(**setting), **{"cache": True} if function is nnopt.compile else {})
        assert [each.filename for each in caught] == [__file__]


def test_a_pickle_keeps_the_precision():
    module, x = module_of(tensor(3, K) @ W)[0], random(3, K)
    with warnings.catch_warnings(action="ignore"):  # this host may be one that gains nothing
        model = nnopt.compile(module, settings=INT8)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(x), model(x))
    assert_close(model(x), x @ W, 0.03)


def test_a_precision_that_is_unknown_or_forbidden_is_an_error():
    with pytest.raises(nnopt.Error, match=r"precision must be None or one of \['bfloat16', 'int8'\]; got 'int4'"):
        nnopt.Settings(precision="int4")
    with pytest.raises(nnopt.Error, match="which exact_activations forbids"):
        nnopt.Settings(precision="int8", exact_activations=True)
