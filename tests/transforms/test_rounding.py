"""An optimization moves a result by a rounding and never by more: in compiled code, and in the exported file."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import floats, parse, peer

import nnopt
from nnopt.dialects import nn
from nnopt.frontends.onnx.model import import_model
from nnopt.tools.cli import main

RNG = np.random.default_rng(0)


@pytest.fixture(params=["compiled", "exported"])
def run(request, tmp_path):
    def exported(model, feeds):
        onnx.save(model, tmp_path / "in.onnx")
        assert main(["optimize", str(tmp_path / "in.onnx"), "-o", str(tmp_path / "out.onnx")]) == 0
        return peer(onnx.load(tmp_path / "out.onnx"), feeds)

    return (
        exported if request.param == "exported" else lambda model, feeds: nnopt.compile(model, cache=False).run(feeds)
    )


def graph(body, x, opset=17, **constants):
    """From x to y, both of x's dtype. Numbers among the constants take that dtype too."""
    kind = {"float16": "float16", "float32": "float", "float64": "double"}[x.dtype.name]
    model = parse(f"g ({kind}{list(x.shape)} x) => ({kind}[] y) {{ {body} }}", opset)
    arrays = {name: c if isinstance(c, np.ndarray) else np.array(c, x.dtype) for name, c in constants.items()}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    del model.opset_import[1:]
    return onnx.shape_inference.infer_shapes(model)


def assert_near(got, expected, tolerance=1e-4):
    np.testing.assert_allclose(got.astype(np.float64), expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(
    ("body", "x", "constants", "expected"),
    [
        ("a = Sub(one, x) b = Add(a, e) y = Log(b)", 1, {"one": 1, "e": 1e-8}, np.log(1e-8)),
        ("a = Sub(one, x) y = Add(a, e)", 1, {"one": 1, "e": 1e-8}, 1e-8),
        ("a = Add(x, m) y = Add(a, e)", 1, {"m": -1, "e": 1e-8}, 1e-8),
        ("q = Div(x, c) t = Transpose(q) y = Floor(t)", 41, {"c": 41}, 1),
        ("q = Div(x, c) d = Sub(one, q) y = Sqrt(d)", 255, {"c": 255, "one": 1}, 0),
        ("a = Pow(x, two) b = Mul(x, x) d = Sub(a, b) y = Sqrt(d)", 4097, {"two": 2}, 0),
        ("d = Sub(x, one) y = Mul(d, s)", 1 + 2**-20, {"one": 1, "s": 0.3}, 0.3 * 2**-20),
        ("d = Sub(x, m) y = Mul(d, s)", 101326, {"m": 101325, "s": 1e-5}, 1e-5),
        ("s = Mul(x, c) y = ReduceSum(s)", 1e38, {"c": 0.125}, 1e38),
        ("a = ReduceMean<axes=[0]>(x) y = ReduceMean<axes=[1]>(a)", 8e37, {}, 8e37),
        ("s = Div(x, t) y = Softmax(s)", -3.4028234e38, {"t": 1.5}, 0.25),
    ],
)
def test_a_flat_input_gives_what_the_graph_wrote(run, body, x, constants, expected):
    x = np.full((2, 4), x, np.float32)
    (y,) = run(graph(body, x, **constants), {"x": x})
    assert_near(y, expected)


def test_a_large_mean_is_subtracted_first_in_float16(run):
    x = (1013 + 3 * floats(RNG, 64)).astype(np.float16)
    (y,) = run(graph("c = Sub(x, m) y = Div(c, s)", x, m=1013, s=3.3), {"x": x})
    assert_near(y, (x.astype(np.float64) - 1013) / 3.3, 2e-3)


def test_a_large_mean_is_subtracted_before_a_convolution(run):
    x, w = 4000 + floats(RNG, 1, 16, 8, 8), floats(RNG, 8, 16, 3, 3)
    model = graph("c = Sub(x, m) y = Conv(c, w)", x, m=4000, w=w)
    assert_near(run(model, {"x": x})[0], peer(model, {"x": x})[0])


@pytest.mark.parametrize(("mean", "variance"), [(101325, 2), (101325, 400**2), (0.7, 1)])
@pytest.mark.parametrize(
    "body",
    [
        "y = BatchNormalization(x, s, b, m, v)",
        "n = BatchNormalization(x, s, b, m, v) y = MatMul(n, w)",
        "a = MatMul(x, same) y = BatchNormalization(a, s, b, m, v)",
        "a = MatMul(x, w) c = Max(a, x) y = BatchNormalization(c, s, b, m, v)",
    ],
    ids=["alone", "before a layer", "after a filter", "beside a layer"],
)
def test_a_batch_norm_subtracts_its_mean_first_from_exact_data(body, mean, variance):
    x, w = (mean * (1 + floats(RNG, 9, 3) / 1e5)).astype(np.float32), floats(RNG, 3, 3) / 99
    statistics = {"s": [1.3] * 3, "b": [0] * 3, "m": [mean] * 3, "v": [variance] * 3}
    model = graph(body, x, w=w, same=np.eye(3, dtype=np.float32), **statistics)
    expected = (x.astype(np.float64) - np.float32(mean)) * 1.3 / (variance + 1e-5) ** 0.5
    assert_near(nnopt.compile(model, cache=False).run({"x": x})[0], expected @ w if "(n, w)" in body else expected)


@pytest.mark.parametrize("between", ["Add(a, m)", "Relu(a)", "Add(a, c)", "Concat<axis = 0>(a, c)"])
def test_a_batch_norm_after_trained_layers_becomes_a_scale_and_a_bias(between):
    body = f"a = MatMul(x, w) c = MatMul(a, w) d = {between} y = BatchNormalization(d, m, b, m, m)"
    model = graph(body, floats(RNG, 9, 3), w=floats(RNG, 3, 3), m=[1.3, 0.4, 2.2], b=[0] * 3)
    assert "nn.batch_norm" not in str(nnopt.optimize(model))


@pytest.mark.parametrize("keys", [8, "open"])
def test_attention_averages_values_near_the_largest_float(keys):
    model = parse(f"""g (float[1,3,4] q, float[1,4,{keys}] k, float[1,{keys},5] v) => (float[1,3,5] y) {{
        s = MatMul(q, k)  w = Softmax(s)  y = MatMul(w, v) }}""")
    assert "nn.attention" in str(nnopt.optimize(model))
    feeds = {"q": floats(RNG, 1, 3, 4) / 9, "k": floats(RNG, 1, 4, 8), "v": np.full((1, 8, 5), 3e38, np.float32)}
    assert_near(nnopt.compile(model, cache=False).run(feeds)[0], 3e38)


SPELLED = """m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) q = Mul(d, d) v = ReduceMean<axes=[-1]>(q) t = Add(v, e)
    r = Sqrt(t) y = Div(d, r)"""
GROUPED = "g = Reshape(x, groups) n = InstanceNormalization<epsilon=1e-12>(g, s, b) y = Reshape(n, shape)"
NORMS = {
    "layer": ("y = LayerNormalization<epsilon=1e-12>(x, s)", 17, 31, (3,)),
    "spelled": (SPELLED, 13, 0, (3,)),
    "instance": ("y = InstanceNormalization<epsilon=1e-12>(x, s, b)", 13, 6, (2, 3)),
    "group": ("y = GroupNormalization<epsilon=1e-12, num_groups=1>(x, s, b)", 21, 6, (1, 2, 3)),
    "group as PyTorch spells it": (GROUPED, 13, 1, (1, 2, 3)),
    "mean and variance": ("y = MeanVarianceNormalization(x)", 13, 0, (0, 2, 3)),
    "batch, in training": (
        "y, m, v = BatchNormalization<epsilon=1e-12, training_mode=1>(x, s, b, b, s)",
        15,
        6,
        (0, 2, 3),
    ),
}


EVERY_NORM = pytest.mark.parametrize(
    ("run", "name"), [*(("compiled", name) for name in NORMS), ("exported", "spelled")], indirect=["run"]
)
"""The export leaves a norm that is one node as it is, so it writes only the one that the file spelled out."""


def normalized(run, name, x):
    body, opset, size, _ = NORMS[name]
    constants = {"s": np.ones(size, x.dtype), "b": np.zeros(size, x.dtype), "e": 1e-12}
    constants.update(groups=np.array([0, 1, -1]), shape=np.array(x.shape))
    return run(graph(body, x, opset, **constants), {"x": x})[0]


@EVERY_NORM
def test_a_norm_gives_exactly_zero_on_a_flat_row(run, name):
    assert not normalized(run, name, np.full((2, 6, 7, 31), 0.7, np.float32)).any()


@EVERY_NORM
def test_a_norm_is_accurate_around_a_large_mean(run, name):
    x, over = 1e5 + floats(RNG, 2, 6, 7, 31), NORMS[name][-1]
    wide = x.astype(np.float64)
    assert_near(normalized(run, name, x), (wide - wide.mean(over, keepdims=True)) / wide.std(over, keepdims=True))


@pytest.mark.parametrize(
    "activation",
    ["LeakyRelu(n)", "Elu(n)", "Celu(n)", "PRelu(n, one)", "LogSoftmax(n)", "LRN<size=3>(n)"],
)
def test_a_smooth_activation_leaves_a_batch_norm_free_to_fold(activation):
    x, ones = floats(RNG, 1, 3, 5, 5), np.ones(4, np.float32)
    body = f"c = Conv(x, w) n = BatchNormalization(c, s, s, s, s) y = {activation}"
    module = nnopt.optimize(import_model(graph(body, x, w=floats(RNG, 4, 3, 3, 3), s=ones * 2, one=[0.5])))
    (conv,) = nn.ops_of(nn.entry_of(module).body.block, nn.Conv)
    assert [use.operation.name for use in conv.results[0].uses] == ["nn.add"]


SOBEL = np.float32([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
LAPLACE = np.float32([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
TIMES = np.float32([[1700000000, 1700000128], [1700003840, 1700004992]])
DURATION = np.float32([[-1], [1]])


def readings(*shape):
    """Numbers so near each other that their differences are lost unless those are exact."""
    return (101325 + np.random.default_rng(0).integers(-2, 3, shape)).astype(np.float32)


def filters(taps, *shape):
    return np.tile(taps, (*shape, 1, 1))


def among_trained(taps):
    """The second of three filters. The scale after them makes the other two too small to hide its error."""
    return np.concatenate([floats(RNG, 1, 1, 3, 3) / 1e6, filters(taps, 1, 1), floats(RNG, 1, 1, 3, 3) / 1e6])


SCALED = "a = Conv(x, w) y = Mul(a, c)"
DIFFERENCES = {
    "a quotient": ("a = MatMul(x, w) y = Div(a, c)", TIMES, {"w": DURATION, "c": 3600}),
    "weights on the left": ("a = MatMul(w, x) y = Div(a, c)", TIMES.T.copy(), {"w": DURATION.T, "c": 3600}),
    "Gemm's own factor": ("y = Gemm<alpha=0.3>(x, w)", TIMES, {"w": DURATION}),
    "a quotient before": ("a = Div(x, c) y = MatMul(a, w)", readings(9, 2) * 41, {"w": DURATION, "c": 41}),
    "a factor before": ("a = Mul(x, c) y = MatMul(a, w)", TIMES, {"w": DURATION, "c": 0.3}),
    "a shift before": (
        "a = Sub(x, c) y = Conv(a, w)",
        readings(1, 1, 5, 6) / 1024,
        {"w": filters(SOBEL, 1, 1), "c": 99},
    ),
    "a trained layer after": (
        "a = MatMul(x, w) y = MatMul(a, v)",
        TIMES,
        {"w": np.float32([[-1, 1], [1, -1]]), "v": np.float32([[0.3], [-1.1]])},
    ),
    "a softmax between layers": (
        "a = MatMul(x, w) b = Div(a, c) s = Softmax(b) y = MatMul(s, v)",
        TIMES,
        {"w": np.float32([[-1, 1], [1, -1]]), "c": 3600, "v": np.float32([[0.3], [-1.1]])},
    ),
    "a mean after": (
        "a = MatMul(x, w) b = Sub(a, m) y = Mul(b, c)",
        np.float32([[1, 41.7501], [2, 42.7498]]),
        {"w": DURATION, "m": 40.75, "c": 0.3},
    ),
    "a batch norm": (
        "a = Conv(x, w) y = BatchNormalization(a, s, z, z, s)",
        readings(1, 1, 5, 6),
        {"w": filters(LAPLACE, 1, 1), "s": [1.3], "z": [0]},
    ),
    "computed weights": (
        "w = Div(v, e) " + SCALED,
        readings(1, 1, 5, 6),
        {"v": filters(SOBEL, 1, 1), "e": 8, "c": 0.3},
    ),
    "among trained outputs": (SCALED, readings(1, 1, 5, 6), {"w": among_trained(SOBEL / 8), "c": 0.3}),
    "depthwise": ("a = Conv<group=4>(x, w) y = Mul(a, c)", readings(1, 4, 5, 6), {"w": filters(SOBEL, 4, 1), "c": 0.3}),
    "grouped": ("a = Conv<group=2>(x, w) y = Mul(a, c)", readings(1, 4, 5, 6), {"w": filters(SOBEL, 6, 2), "c": 0.3}),
    "transposed": (
        "a = ConvTranspose<strides=[2,2], pads=[2,2,2,2]>(x, w) y = Mul(a, c)",
        readings(1, 1, 5, 6),
        {"w": filters(np.float32([[1, 1, -1, -1]] * 4), 1, 2), "c": 0.3},
    ),
    "wide enough for Winograd": ("y = Conv(x, w)", readings(1, 16, 22, 22), {"w": filters(LAPLACE, 32, 16)}),
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_a_filter_that_was_written_by_hand_subtracts_exactly(run, name):
    body, x, constants = DIFFERENCES[name]
    model = graph(body, x, **constants)
    assert_near(run(model, {"x": x})[0], peer(model, {"x": x})[0], 1e-6)


@pytest.mark.parametrize("mean", [0.7, 40.75])
@pytest.mark.parametrize(("layer", "shape"), [("Conv", (8, 2, 5)), ("MatMul", (16, 3))])
@pytest.mark.parametrize("centring", ["b = Sub(x, m)", "a = Sub(x, m) b = Div(a, s)", "a = Mul(x, two) b = Sub(a, n)"])
def test_a_mean_of_any_size_is_subtracted_before_a_layer(run, centring, layer, shape, mean):
    x = mean * (1 + floats(RNG, 1, 2, 16) / 1e5)
    model = graph(f"{centring} y = {layer}(b, w)", x, m=mean, n=2 * mean, s=0.02, two=2, w=floats(RNG, *shape))
    assert_near(run(model, {"x": x})[0], peer(model, {"x": x})[0], 1e-5)


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("h = MatMul(x, w) z = MatMul(h, v) y = Sigmoid(z)", [[np.inf, 1], [1, 2]]),
        ("a = MatMul(x, w) b = MatMul(x, v) y = Sub(a, b)", [[np.inf, 1], [1, 2]]),
        ("u = Transpose(x) a = MatMul(x, small) b = MatMul(u, small) y = Add(a, b)", [[-3e38, 0], [0, 1]]),
        ("s = Mul(x, x) y = Sqrt(s)", [[1e30, 1e-30], [1, 2]]),
    ],
)
def test_infinities_and_large_values_go_through_as_written(run, body, x):
    x, w = np.float32(x), np.float32([[1.1, 0.9], [1.3, 2.1]])
    model = graph(body, x, w=w, v=np.float32([[2.3, 0.7], [-1.1, 0.3]]), small=w / 1000)
    np.testing.assert_allclose(run(model, {"x": x})[0], peer(model, {"x": x})[0], rtol=1e-5)
