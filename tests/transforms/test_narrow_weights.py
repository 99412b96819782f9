"""However a file spells narrow weights, they stay narrow, and the results stay exact unless it asks otherwise."""

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import assert_close, floats, parse, peer

import nnopt

RNG = np.random.default_rng(3)
N, K = 192, 320
X = {"x": floats(RNG, 2, 3, K), "i": np.int64([5, -1, 0])}


def octets(*shape, dtype=np.uint8):
    return RNG.integers(0, 256, shape).astype(np.uint8).view(dtype)


def scales(*shape):
    return floats(RNG, *shape) / 16


def model_of(body, **weights):
    model = parse(f"g (float[b, n, {K}] x, int64[m] i) => (y) {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def n_bits(bits, block, zeros=None, level=0):
    blocks, names = -(-K // block), "x, w, s" + ", z" * (zeros is not None)
    weights = {"w": octets(N, blocks, block * bits // 8), "s": scales(N * blocks)}
    if zeros is not None:
        weights["z"] = octets(N * -(-blocks * bits // 8)) if zeros == "packed" else scales(N * blocks) + 7
    attributes = f"K = {K}, N = {N}, bits = {bits}, block_size = {block}, accuracy_level = {level}"
    return model_of(f"y = com.microsoft.MatMulNBits<{attributes}>({names})", **weights)


NIBBLES = (octets(K, N) % 16).astype(ml_dtypes.uint4)
MODELS = {
    "4 bits": (n_bits(4, 32), 5.1),
    "4 bits, zero points": (n_bits(4, 128, "packed"), 4.5),
    "4 bits, float zeros": (n_bits(4, 16, "float"), 8.1),
    "2 bits": (n_bits(2, 64), 2.6),
    "8 bits": (n_bits(8, 32), 9.1),
    "code book": (
        model_of(
            f"y = com.microsoft.MatMulBnb4<K = {K}, N = {N}, block_size = 64, quant_type = 1>(x, w, s)",
            w=octets(N * K // 2),
            s=scales(N * K // 64),
        ),
        4.6,
    ),
    "blocks": (
        model_of(
            "d = DequantizeLinear<axis = 0, block_size = 32>(w, s, z)  y = MatMul(x, d)",
            w=NIBBLES,
            s=scales(K // 32, N),
            z=NIBBLES[: K // 32].copy(),
        ),
        5.3,
    ),
    "channels": (
        model_of("d = DequantizeLinear(w, s)  y = MatMul(x, d)", w=octets(K, N, dtype=np.int8), s=scales(N)),
        8.2,
    ),
    "one scale": (
        model_of("d = DequantizeLinear(w, s, z)  y = MatMul(x, d)", w=octets(K, N), s=np.float32(0.01), z=np.uint8(99)),
        8.1,
    ),
    "float16": (model_of("d = Cast<to = 1>(w)  t = Transpose(d)  y = MatMul(x, t)", w=scales(N, K).astype("f2")), 16.1),
    "bfloat16": (model_of("d = Cast<to = 1>(w)  y = MatMul(x, d)", w=scales(K, N).astype(ml_dtypes.bfloat16)), 16.1),
    "float16 table": (model_of("d = Cast<to = 1>(w)  y = Gather(d, i)", w=scales(N, K).astype("f2")), 16.1),
    "tied table": (
        model_of(
            f"""e = com.microsoft.GatherBlockQuantized<block_size = 32>(w, i, s)  h = Reshape(w, blocks)
            f = Add(x, e)  y = com.microsoft.MatMulNBits<K = {K}, N = {N}, bits = 4, block_size = 32>(f, h, s)""",
            w=octets(N, K // 2),
            s=scales(N, K // 32),
            blocks=np.int64([N, K // 32, 16]),
        ),
        5.1,
    ),
}


def bits_per_weight(model, count=N * K):
    (version,) = model._versions
    return 8 * (version.image.nbytes - sum(map(len, version.image.code))) / count


@pytest.mark.parametrize("name", MODELS)
def test_weights_stay_narrow(name):
    proto, most = MODELS[name]
    model = nnopt.compile(proto)
    assert bits_per_weight(model) <= most
    assert_close(model.run(X), peer(proto, X), proto)


def test_a_tied_table_of_halves_is_held_once():
    table = scales(8000, K).astype(np.float16)
    proto = model_of(
        "d = Cast<to = 1>(w)  e = Gather(d, i)  f = Add(x, e)  t = Transpose(d)  y = MatMul(f, t)", w=table
    )
    model = nnopt.compile(proto)
    assert bits_per_weight(model, table.size) < 16.1
    assert_close(model.run(X), peer(proto, X), proto)


def test_activations_are_rounded_only_where_the_file_asks_and_no_setting_declines():
    proto = n_bits(4, 32, level=4)
    (exact,), (theirs,) = nnopt.evaluate(proto, X), peer(proto, X)
    assert_close(nnopt.compile(proto, settings=nnopt.Settings(exact_activations=True)).run(X), [exact], proto)
    ours = nnopt.compile(proto)(**X)
    assert 0.5 < np.linalg.norm(ours - exact) / np.linalg.norm(theirs - exact) < 1.1


@pytest.mark.parametrize(
    ("kind", "bits", "error"),
    [("float16", 16.1, 5e-4), ("bfloat16", 16.1, 4e-3), ("int8", 9.1, 1e-2), ("int4", 5.1, 0.15)],
)
def test_float_weights_are_narrowed_on_request(kind, bits, error):
    proto = model_of("e = Gather(w, i)  f = Add(x, e)  t = Transpose(w)  y = MatMul(f, t)", w=scales(8000, K))
    settings, (exact,) = nnopt.Settings(weights=kind), peer(proto, X)
    model = nnopt.compile(proto, settings=settings)
    assert bits_per_weight(model, 8000 * K) <= bits
    assert error / 10 < np.linalg.norm(model(**X) - exact) / np.linalg.norm(exact) < error
    assert_close(model.run(X), nnopt.evaluate(nnopt.optimize(proto, settings), X), proto)


@pytest.mark.parametrize(("kind", "odd"), [("float16", 1e6), ("bfloat16", np.inf), ("int4", np.inf)])
def test_weights_that_would_not_fit_stay_as_they_are(kind, odd):
    weights = scales(K, N)
    weights[3, 4] = odd
    proto = model_of("y = MatMul(x, w)", w=weights)
    with pytest.warns(UserWarning, match=f'weights="{kind}" changes nothing'):
        model = nnopt.compile(proto, settings=nnopt.Settings(weights=kind))
    assert_close(model.run(X), peer(proto, X), proto)


def test_an_unknown_kind_of_weights_is_an_error():
    with pytest.raises(nnopt.Error, match=r"one of \['float16', 'bfloat16', 'int8', 'int4'\]; got 'int3'"):
        nnopt.Settings(weights="int3")
