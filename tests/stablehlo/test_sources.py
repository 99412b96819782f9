"""JAX's objects as sources: their arguments, their symbolic sizes, and what they share with every other source."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from stablehlo.comparing import assert_agrees, floats, run

import nnopt


def exported(function, *shapes, constraints=()):
    scope = jax.export.SymbolicScope(constraints)
    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), np.float32) for shape in shapes]
    return jax.export.export(jax.jit(function))(*specs)


@pytest.mark.parametrize("hand_over", [lambda f: f.lower, jax.export.export], ids=["lowered", "exported"])
def test_every_leaf_is_an_input_even_one_that_is_not_used(hand_over):
    def layer(weights, x):
        return {"y": x @ weights["w"], "same": x}

    weights, x = {"w": floats(3, 2), "spare": floats(3, 2, seed=1)}, floats(4, 3)
    model = nnopt.compile(hand_over(jax.jit(layer))(weights, x), threads=1)
    assert [port.name for port in model.inputs] == ["arg0", "weights['w']", "x"]
    assert [port.name for port in model.outputs] == ["result['same']", "result['y']"]
    assert_agrees(run(pickle.loads(pickle.dumps(model)), weights, x), layer(weights, x))


def test_outputs_can_be_chosen_and_shapes_pinned():
    source = exported(lambda x: (x + 1, x.sum(0)), "n, 3")
    model = nnopt.compile(source, outputs=["result[1]"], shapes={"x": [2, 3]}, threads=1)
    assert model.inputs[0].shape == (2, 3)
    np.testing.assert_allclose(model(floats(2, 3)), floats(2, 3).sum(0), rtol=1e-6)


def with_open_sizes(x, y):
    image = lax.conv(x[None, None], floats(2, 1, 3, 3), (2, 2), "SAME")
    return (
        (image, lax.reduce_window(x, -jnp.inf, lax.max, (3, 2), (2, 1), "SAME"), jnp.pad(x, x.shape[0])),
        (x[::-1], x[-1], x[:, ::2], x.ravel(), jnp.concatenate([x, y[None]]), x.mean(0), jnp.cumsum(x, 0)),
        (
            jnp.arange(x.shape[0]) % 3,
            x.argmax(0),
            jnp.sort(x, 0),
            lax.top_k(y, y.shape[0] - 1),
            x.at[x.argmin(0)].add(1),
        ),
        (lax.scan(lambda total, row: (total + row, total), y, x, reverse=True), jnp.tril(x)),
        lax.dynamic_slice(x, (y.argmax(), 0), (x.shape[0] - 1, x.shape[1])),
    )


def test_one_module_serves_all_symbolic_sizes():
    source = exported(with_open_sizes, "m, n", "n", constraints=["m >= 3", "n >= 3"])
    for module in nnopt.load(source), nnopt.load(source.mlir_module().encode()):
        for m, n in (3, 6), (6, 5):
            feeds = {"x": floats(m, n), "y": floats(n)}
            assert_agrees(nnopt.evaluate(module, feeds), jax.jit(with_open_sizes)(*feeds.values()))


def test_a_size_that_must_be_a_number_takes_a_version():
    model = nnopt.compile(exported(lax.cummax, "n"), threads=1)
    for n in 3, 6:
        np.testing.assert_array_equal(model(floats(n)), np.maximum.accumulate(floats(n)))


def test_a_call_must_meet_the_constraints():
    model = nnopt.compile(exported(lambda x: x.reshape(2, -1), "2 * n", constraints=["n >= 2"]), threads=1)
    np.testing.assert_array_equal(model(floats(6)), floats(6).reshape(2, 3))
    for size, message in (5, "Division had remainder 1"), (2, "constraint n >= 2"):
        with pytest.raises(nnopt.Error, match=message):
            model(floats(size))


def test_64_bits():
    def wide(x, i):
        unsigned = i.astype(jnp.uint64)
        special = lax.erf_inv(x / 4), lax.erfc(x * 5), lax.lgamma(x * 9), lax.digamma(x * 9), lax.bessel_i1e(x * 20)
        return special, lax.mulhi(i, i[::-1]), lax.mulhi(unsigned, unsigned), x.at[i].add(1), lax.clz(i), lax.cbrt(x)

    x, i = floats(9).astype(np.float64), np.int64([3, -2, 2**63 - 1, -(2**63), 2**40 + 1])
    with jax.enable_x64():
        assert_agrees(nnopt.evaluate(jax.jit(wide).lower(x, i), {"x": x, "i": i}), jax.jit(wide)(x, i), 1e-12)


def test_all_that_is_not_supported_is_in_one_error():
    def exotic(x):
        looped = lax.fori_loop(0, 2, lambda _, a: jnp.linalg.cholesky(a), x)
        return jnp.fft.fft(x).real, jax.scipy.special.zeta(looped, x), x.at[x.argmax(0)].power(2.0)

    with pytest.raises(nnopt.Error) as error:
        nnopt.load(jax.jit(exotic).lower(floats(3, 3)))
    for part in "stablehlo.fft", "potrf", "chlo.zeta", "complex<f32>":
        assert part in str(error.value)


def test_what_cannot_be_read_says_how_to_hand_it_over():
    with pytest.raises(nnopt.Error, match=r"jax.jit\(f\).lower\(x\)"):
        nnopt.compile(jax.jit(jnp.sin))
    with pytest.raises(nnopt.Error, match="for the CPU alone"):
        nnopt.compile(jax.export.export(jax.jit(jnp.sin), platforms=["cpu", "tpu"])(floats(2)))
