"""Models that between them use all that a built model can do, each with a few calls."""

import numpy as np
from tools.command_line import call, model_of, saved

import nnopt

RNG = np.random.default_rng(5)


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def build(model, output, *options):
    outcome = call("build", saved(model, "model.onnx"), "-o", output, "--json", *options)
    assert outcome.code == 0, outcome.err
    return outcome.json


def products():
    """The second operand is an input, so that each thread packs it into memory of its own."""
    return model_of(
        "g (float[b, n, 70] x, float[b, 70, 90] u) => (y) { h = MatMul(x, u)  t = Tanh(h)  y = MatMul(t, w) }",
        w=(90, 33),
    )


def picture():
    text = (
        "g (float[1, 32, h, v] x) => (y) { c = Conv<pads = [1, 1, 1, 1]>(x, w)  y = MaxPool<kernel_shape = [3, 3]>(c) }"
    )
    return model_of(text, w=(48, 32, 3, 3))


def lookup():
    return model_of("g (int64[n] ids) => (y) { y = Gather(table, ids) }", table=(11, 5))


def late():
    text = "g (float[n, 5] x) => (at, y, count) { p = Greater(x, k)  at = NonZero(p)  y = Exp(x)  count = Shape(at) }"
    return model_of(text, k=np.float32(0))


def growing():
    """The output continues the input, by a length that the data decides."""
    text = """g (float[3, past] past_key_values_0, float[3, n] x, bool more) => (present_0) {
        present_0 = If(more) <then_branch = a () => (c) { c = Concat<axis = 1>(past_key_values_0, x) },
                              else_branch = b () => (d) { d = Identity(x) }> }"""
    return model_of(text)


def ragged():
    """The code reports the lengths of the rows, which only a stream wants."""
    text = """g (float[b, 1, 48] x, float[b, 1, past, 16] k, float[b, 1, past, 16] v, int32[b] last) => (y, k2, v2)
        <int32 total = {9}> {
        y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(x, , , k, v, last, total) }"""
    model = model_of(text)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


CASES = {
    "ragged": (
        ragged,
        [{"x": floats(2, 1, 48), "k": floats(2, 1, 8, 16), "v": floats(2, 1, 8, 16), "last": np.int32([8, 2])}],
    ),
    "products": (products, [{"x": floats(b, n, 70), "u": floats(b, 70, 90)} for b, n in [(1, 1), (37, 50), (2, 0)]]),
    "picture": (picture, [{"x": floats(1, 32, h, v)} for h, v in [(3, 4), (61, 50)]]),
    "lookup": (lookup, [{"ids": np.int64([3, -1, 10, 0])}]),
    "late": (late, [{"x": floats(n, 5)} for n in (0, 3, 900)]),
    "growing": (
        growing,
        [{"past_key_values_0": floats(3, 5), "x": floats(3, 2), "more": np.array(more)} for more in (True, False)],
    ),
}


def assert_agree(got, model, feeds):
    for a, b in zip(got, nnopt.evaluate(model, feeds), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-4 * np.abs(b).max(initial=0), strict=True)
