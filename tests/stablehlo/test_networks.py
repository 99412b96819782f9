"""Whole networks agree with `jax.jit`, and their layers get the kernels that they would get from ONNX."""

import runpy
from collections import Counter
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from stablehlo.comparing import assert_agrees, evaluated, floats, ops_in, run

import nnopt

NETWORKS = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "jax_networks.py")["NETWORKS"]
SMALL = {"residual": (35, 3), "transformer": (9, 24, 4, 2), "recurrent": (7, 20, 2)}
LAYERS = ("conv", "max_pool", "layer_norm", "attention", "gelu", "softmax", "scan", "while", "scatter", "sigmoid")


@pytest.mark.parametrize("name", SMALL)
def test_a_network_has_the_layers_that_it_has_from_onnx(name):
    function, weights, x, onnx = NETWORKS[name](*SMALL[name])
    lowered = jax.jit(partial(function, weights)).lower(x)
    ours, theirs = (Counter(op for op in ops_in(source) if op in LAYERS) for source in (lowered, onnx))
    assert ours == theirs
    nnopt.Optimizer.declutter().optimize(module := nnopt.load(lowered))
    assert_agrees(evaluated(module, x), lowered.compile()(x), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sizes"), [("residual", "b, h, w, _"), ("transformer", "b, n, _"), ("recurrent", "n, b, _")]
)
def test_one_version_serves_all_sizes_with_the_weights_as_arguments(name, sizes):
    function, weights, x, _ = NETWORKS[name](*SMALL[name])
    constraints = ["h >= 33", "w >= 33"] if name == "residual" else []
    shape = jax.export.symbolic_shape(sizes, constraints=constraints, like=x.shape)
    model = nnopt.compile(
        jax.export.export(jax.jit(function))(weights, jax.ShapeDtypeStruct(shape, x.dtype)), threads=1
    )
    for given in x, floats(*(size + 3 for size in x.shape[:-1]), x.shape[-1]):
        assert_agrees(run(model, weights, given), jax.jit(function)(weights, given), 1e-4)
    assert model.versions == 1


def norm_as_in_flax(x):
    mean = x.mean(-1)
    variance = jnp.maximum(0, lax.square(x).mean(-1) - lax.square(mean))
    return (x - mean[..., None]) * (lax.rsqrt(variance[..., None] + 1e-6) * floats(6))


def attention_as_in_flax(x):
    shares = jax.nn.softmax(jnp.einsum("...qhd,...khd->...hqk", x / 6**0.5, -x))
    return jnp.einsum("...hqk,...khd->...qhd", shares, abs(x))


SPELLINGS = [
    ("layer_norm", norm_as_in_flax),
    ("layer_norm", lambda x: (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)),
    ("rms_norm", lambda x: x * (lax.rsqrt((x**2).mean(-1, keepdims=True) + 1e-6) * floats(6))),
    ("softmax", partial(jax.nn.softmax, axis=1)),
    ("log_softmax", jax.nn.log_softmax),
    ("gelu", partial(jax.nn.gelu, approximate=False)),
    ("gelu_tanh", jax.nn.gelu),
    ("silu", jax.nn.silu),
    ("attention", attention_as_in_flax),
    ("attention", lambda x: jax.nn.softmax(x @ abs(x).swapaxes(-1, -2) / 3 + floats(4, 4)) @ x),
    ("attention", lambda x: jax.nn.dot_product_attention(x, -x, abs(x))),
    ("attention", lambda x: jax.nn.dot_product_attention(x, -x[:, :3, :2], x[:, 2:, 2:], floats(1, 4, 5, 3))),
]


@pytest.mark.parametrize(("op", "function"), SPELLINGS, ids=[op for op, _ in SPELLINGS])
def test_a_layer_is_recognised(op, function):
    x, jitted = floats(3, 5, 4, 6), jax.jit(function)
    open_x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 5, 4, 6"), x.dtype)
    for source in jitted.lower(x), jax.export.export(jitted)(open_x):
        found = ops_in(module := nnopt.load(source))
        assert found.count(op) == 1 and not {"reduce_sum", "reduce_mean", "reduce_max", "exp", "tanh"} & set(found)
        nnopt.Optimizer.declutter().optimize(module)
        assert_agrees(evaluated(module, x), jitted(x), 1e-4)
