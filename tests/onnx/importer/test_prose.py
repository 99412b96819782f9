"""What the specification says only in words, and what ONNX Runtime's kernels do for its own ops."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import agree, floats, parse, peer, single

import nnopt

RNG = np.random.default_rng(0)


def stated(*outputs):
    return {"oracle": lambda *_: list(outputs)}


@pytest.mark.parametrize("exponent", [np.int64([16777217, 4]), np.int32([-16777219, 3]), np.float64([2 + 1e-12, 3])])
def test_an_exponent_is_not_rounded(exponent):
    x = np.float32([-1, -2])
    agree(single("Pow", {"x": x, "e": exponent}), {"x": x, "e": exponent})
    agree(single("Pow", {"x": x}, [exponent]), {"x": x})


def test_a_bias_may_widen_a_product_before_a_reshape():
    model = parse("""g (float[2, 3] x, float[3, 1] w) => (y) <float[4] b = {1, 2, 3, 4}, int64[3] s = {2, 4, 1}> {
        p = MatMul(x, w)  a = Add(p, b)  y = Reshape(a, s) }""")
    agree(model, {"x": floats(RNG, 2, 3), "w": floats(RNG, 3, 1)})


@pytest.mark.parametrize("options", [{}, {"softcap": 2.0}])
@pytest.mark.parametrize("mask", [np.zeros((2, 1), np.float32), np.ones((1, 1, 2, 1), bool)])
def test_attention_23_broadcasts_a_mask_of_one_column(mask, options):
    feeds = {"q": np.zeros((1, 1, 2, 4), "f4"), "k": floats(RNG, 1, 1, 3, 4), "v": floats(RNG, 1, 1, 3, 4), "m": mask}
    agree(
        single("Attention", feeds, opset=23, **options), feeds, **stated(feeds["v"].mean(2, keepdims=True).repeat(2, 2))
    )


def test_a_loop_body_may_declare_its_counter_as_a_vector():
    model = parse("""g (float[3, 2] x) => (y) <int64 n = {3}, bool go = {1}> { y = Loop(n, go)
        <body = b (int64[1] i, bool c) => (bool d, float[1, 2] o) { d = Identity(c)  o = Gather(x, i) }> }""")
    agree(model, {"x": floats(RNG, 3, 2)})


def test_an_unrolled_loop_of_no_steps_stacks_nothing():
    model = parse("""g (float[1] x) => (y, z) <int64 n = {0}> { y, z = Loop(n, "", x)
        <body = b (int64 i, bool c, float[k] s) => (bool d, float[l] t, float o) {
            d = Identity(c)  t = Concat<axis = 0>(s, s)  o = ReduceSum<keepdims = 0>(s) }> }""")
    agree(model, {"x": floats(RNG, 1)})


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "float32"])
def test_shrink_keeps_the_fractions_of_its_attributes(dtype):
    feeds = {"x": np.array([5, -5, 2, 1, -1, 0]).astype(dtype)}
    agree(single("Shrink", feeds, bias=1.5, lambd=1.5), feeds)


def test_empty_tensors():
    empty = {"x": floats(RNG, 2, 0, 0)}
    agree(single("Det", empty), empty, **stated(np.ones(2, np.float32)))
    agree(single("Hardmax", empty), empty)
    batch = {"x": floats(RNG, 0, 3, 8)}
    agree(single("Reshape", batch, [np.int64([0, 0, 4, -1])]), batch, **stated(floats(RNG, 0, 3, 4, 2)))


@pytest.mark.parametrize("is_left", [False, True])
def test_a_quantized_product_with_a_vector_keeps_each_scale_on_its_axis(is_left):
    matrix, one, zero = np.uint8([[1, 2], [3, 4]]), np.float32(1), np.uint8(0)
    operands = [[matrix.T if is_left else matrix, np.float32([1, 2]), np.uint8([0, 0])], [np.uint8([1, 1]), one, zero]]
    first, *rest = [x for operand in operands[:: -1 if is_left else 1] for x in operand]
    agree(single("QLinearMatMul", {"a": first}, [*rest, one, zero]), {"a": first}, **stated(np.uint8([3, 14])))


@pytest.mark.parametrize("zero", ["z", '""'])
@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(x, s, {0}, x, t, {0}, o, z)",
        "QLinearMul(x, s, {0}, x, s, z, o, {0})",
        "QLinearLeakyRelu<alpha = 0.25>(x, s, {0}, o, z)",
        "QLinearSigmoid(x, t, {0}, t, z)",
        "QLinearAveragePool<kernel_shape = [2]>(x, s, {0}, o, z)",
        "QLinearAveragePool<kernel_shape = [4]>(x, o, {0}, o, z)",
        "QLinearGlobalAveragePool(x, o, z, o, z)",
        "QLinearConcat<axis = 0>(o, z, x, s, z, x, t, z)",
        'QGemm(m, s, z, m, o, z, "", o, {0})',
        'QGemm(m, s, z, m, o, z, "", s, {0})',
    ],
)
def test_quantized_ops_with_ties_and_without_zero_points(node, zero):
    def model(zero):
        constants = "<float s = {0.5}, float t = {0.25}, float o = {1}, uint8 z = {3}, uint8 n = {0}>"
        return parse(
            f"g (uint8[1, 32, 4] x, uint8[4, 4] m) => (y) {constants} {{ y = com.microsoft.{node.format(zero)} }}"
        )

    # ONNX Runtime's type inference refuses some of the omissions that its schemas and its kernels allow.
    spelled = model(zero if zero == "z" or "QGemm" in node else "n")
    feeds = {"x": RNG.integers(0, 20, (1, 32, 4), np.uint8), "m": RNG.integers(0, 9, (4, 4), np.uint8)}
    agree(model(zero), feeds, **stated(*peer(spelled, feeds)))


def test_an_input_with_a_default_may_be_fed():
    model = parse("g (float[n] x, float[k] w, float[1] b) => (y) { p = Mul(x, w)  y = Add(p, b) }")
    model.graph.initializer.extend(numpy_helper.from_array(np.float32([v]), name) for name, v in (("w", 2), ("b", 1)))
    compiled, x = nnopt.compile(model), np.float32([1, 2])
    assert [port.name for port in compiled.inputs] == ["x"]
    for feeds, expected in [
        ({}, [3, 5]),
        ({"w": [3, 4]}, [4, 9]),
        ({"b": [5]}, [7, 9]),
        ({"w": [1, 0], "b": [0]}, [1, 0]),
    ] * 2:
        assert compiled(x, **feeds).tolist() == nnopt.evaluate(model, {"x": x, **feeds})[0].tolist() == expected
    assert compiled.versions == 4
    for feeds, message in ({"x": x, "w": x, "c": x}, "unknown input 'c'"), ({"w": x, "b": x}, "missing input x"):
        with pytest.raises(nnopt.Error, match=message):
            compiled.run(feeds)


def test_the_first_and_last_frequencies_of_a_real_signal_are_real():
    x = np.random.default_rng(0).standard_normal((3, 20, 1), np.float32)
    y = nnopt.compile(single("DFT", {"x": x}, onesided=1))(x)
    assert y.shape == (3, 11, 2) and not y[:, [0, 10], 1].any()


@pytest.mark.parametrize("op, gates", [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_an_empty_sequence_ends_in_zeros(op, gates):
    feeds, states = {"x": floats(RNG, 4, 3, 2)}, [floats(RNG, 2, 3, 5)] * (1 + (op == "LSTM"))
    constants = [floats(RNG, 2, gates * 5, 2), floats(RNG, 2, gates * 5, 5), None, np.int32([2, 0, 4]), *states]
    agree(single(op, feeds, constants, outputs=1 + len(states), hidden_size=5, direction="bidirectional"), feeds)


@pytest.mark.parametrize("last", ["y = Sub(j, x)", "s = Shape(j)  y = Expand(x, s)"])
def test_sizes_that_always_differ_broadcast_when_one_is_1(last):
    model = parse(f"g (float[n] x) => (y) <float[1] c = {{3}}> {{ j = Concat<axis = 0>(c, x)  {last} }}")
    agree(model, {"x": floats(RNG, 1)})
