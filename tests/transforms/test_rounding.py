"""An optimization moves a result by a rounding and never by more: in compiled code, and in the exported file."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import floats, parse, peer, single

import nnopt
from nnopt.dialects import nn
from nnopt.onnx.importer.model import import_model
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


def test_a_batch_norm_subtracts_a_large_mean_first():
    x = np.float32([[101325], [101326], [101324.5]])
    model = single("BatchNormalization", {"x": x}, np.float32([[1], [0], [101325], [2]]), epsilon=0.0)
    assert_near(nnopt.compile(model, cache=False).run({"x": x})[0], (x - 101325) / 2**0.5)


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
