"""`nnopt quantize` writes standard ONNX that is within the tolerance in nnopt and in ONNX Runtime."""

import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from tools.command_line import call, model_of, network, saved

import nnopt
from nnopt.core.target import PRESETS, target_named
from nnopt.quantizing.layers import fastest_weight_bits
from nnopt.tools import opt


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def quantize(model, tolerance, *options, **samples):
    if model is not None:
        saved(model, "m.onnx")
    np.savez("s.npz", **samples)
    fixed = "--inputs", "s.npz", "-o", "q.onnx", "--seconds", 0, "--threads", 1, "--weight-bits", 8
    return call("quantize", "m.onnx", "--tolerance", tolerance, *fixed, *options)


def in_peer(path, feeds):
    """With its optimizer on, which is what turns the file into its own integer ops."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


def distance(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def assert_within(tolerance, **feeds):
    onnx.checker.check_model("q.onnx", full_check=True)
    for outputs in in_peer("q.onnx", feeds), nnopt.evaluate("q.onnx", feeds):
        for got, expected in zip(outputs, in_peer("m.onnx", feeds), strict=True):
            assert distance(got, expected) <= tolerance


def dense(x="float[batch, 7] x", y="float[batch, 5] y", **options):
    return model_of(f"g ({x}) => ({y}) {{ y = MatMul(x, w) }}", w=(7, 5), **options)


@pytest.mark.parametrize("bits", [7, 8])
def test_convolutions_and_dense_layers_become_integer_products(bits):
    filters = normal(18, 3, 3, 3)
    filters[2] = 0  # a dead channel, which still has its bias
    model = model_of(
        """g (float[batch, 3, 9, 6] x) => (float[batch, 11] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
            b = BatchNormalization(a, gain, b1, b1, variance)
            c = Relu(b)
            d = Conv<strides = [2, 1]>(c, w2)
            e = Flatten(d)
            y = Gemm<transB = 1>(e, w3, b3)
        }""",
        **{"w1": filters, "b1": (18,), "gain": (18,), "variance": np.full(18, 2, np.float32)},
        **{"w2": (5, 18, 1, 1), "w3": (11, 150), "b3": (11,)},
    )
    result = quantize(model, 0.1, "--json", "--weight-bits", bits, x=(x := normal(12, 3, 9, 6))).json
    assert [(layer["op"], layer["is_quantized"]) for layer in result["layers"]] == [
        ("Conv", True),
        ("Conv", True),
        ("Gemm", True),
    ]
    assert (result["samples"], result["held_back_samples"]) == (9, 3)
    assert result["bytes_after"] < result["bytes_before"]
    assert_within(0.1, x=x)
    held = {"x": x[3::4]}
    expected = distance(nnopt.evaluate("q.onnx", held)[0], in_peer("m.onnx", held)[0])
    assert result["held_back_distances"]["y"] == pytest.approx(expected, rel=0.1)
    assert call("q.onnx", "--emit=nn", "--elide-constants", main=opt.main).out.count("widen = true") == 3


def test_the_costly_layer_stays_in_float_and_the_search_compiles_once(monkeypatch):
    """One feature is a thousand times the others, so one scale for all the first layer's data loses those."""
    x, first = normal(40, 7), normal(7, 16)
    x[:, 0], first[0] = x[:, 0] * 1000, first[0] / 1000
    steps = "".join(f"t{i} = Tanh(h{i}) h{i + 1} = MatMul(t{i}, w{i}) " for i in range(5))
    weights = {f"w{i}": np.roll(normal(16, 16), i) / 4 for i in range(5)}
    text = f"g (float[batch, 7] x) => (float[batch, 16] h5) {{ h0 = MatMul(x, first) {steps} }}"
    compiled, compile = [], nnopt.api.compile
    monkeypatch.setattr(nnopt.api, "compile", lambda *a, **k: compiled.append(a) or compile(*a, **k))
    outcome = quantize(model_of(text, first=first, **weights), 0.08, x=x)
    rows = [line for line in outcome.out.splitlines() if line.startswith("make_")]
    assert rows[0].endswith("float: it costs too much accuracy")
    assert [row.split()[-1] for row in rows[1:]] == ["int8"] * 5
    assert "on 10 held back" in outcome.out and "of the original's" in outcome.out
    assert len(compiled) == 4  # the original, the observer, the probe and the result
    assert_within(0.08, x=x)


def test_a_miss_on_the_samples_held_back_leaves_more_in_float():
    model = model_of(
        "g (float[n, 7] a, float[n, 7] b) => (float[n, 5] y, float[n, 5] z) { y = MatMul(a, w) z = MatMul(b, w) }",
        w=(7, 5),
    )
    a, b = normal(16, 7), normal(16, 7) + np.float32(1)
    b[3::4] *= 40
    result = quantize(model, 0.05, "--json", a=a, b=b).json
    assert {layer["name"]: layer["is_quantized"] for layer in result["layers"]} == {"make_y": True, "make_z": False}
    assert result["has_used_held_back"]
    assert_within(0.05, a=a, b=b)


def test_a_miss_on_the_samples_held_back_widens_the_ranges():
    x = normal(16, 7)
    x[3] *= 3
    assert "guided this one" in quantize(dense(), 0.08, x=x).out
    assert_within(0.08, x=x)


@pytest.mark.parametrize(
    "body",
    [
        "a = Transpose<perm = [0, 2, 1]>(x) b = MatMul(a, w) y = Transpose<perm = [0, 2, 1]>(b)",
        "v = Transpose(w) y = MatMul(v, x)",
    ],
)
def test_a_dense_layer_is_found_along_any_axis(body):
    model = model_of(f"g (float[n, 12, 5] x) => (float[n, 9, 5] y) {{ {body} }}", w=(12, 9))
    x = normal(4, 12, 5)
    assert quantize(model, 0.05, x=x).code == 0
    assert_within(0.05, x=x)


@pytest.mark.parametrize(
    ("declared", "given", "count", "each"),
    [("batch, 7", (6, 7), 6, [1, 7]), ("2, 7", (6, 7), 3, [2, 7]), ("batch, 7", (3, 4, 7), 3, [4, 7])],
)
def test_samples_are_joined_or_stacked(declared, given, count, each):
    result = quantize(dense(f"float[{declared}] x"), 0.1, "--json", x=normal(*given).astype(np.float64)).json
    assert (result["samples"], result["held_back_samples"], result["sample_shapes"]) == (count, 0, {"x": each})


def test_rows_that_depend_on_each_other_are_one_sample():
    model = model_of("g (float[t, 7] x) => (float[t, 5] y) { a = MatMul(x, w) y = Softmax<axis = 0>(a) }", w=(7, 5))
    assert quantize(model, 0.1, "--json", x=normal(9, 7)).json["sample_shapes"] == {"x": [9, 7]}


@pytest.mark.parametrize("opset", [9, 11, 21])
def test_the_interface_survives(opset):
    model = model_of(
        """g (float[batch, length, 40] x, float[9] offset) => (float[batch, length, 9] y) {
            a = MatMul(x, w)
            b = Softmax<axis = 1>(a)
            y = Add(b, offset)
        }""",
        opset,
        w=normal(40, 9) / 8,
        offset=normal(9) / 100,
    )
    model.doc_string = "a model"
    onnx.helper.set_model_props(model, {"labels": "a, b"})
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=1000)
    given = {"offset": normal(9) / 50} if opset == 11 else {}
    outcome = quantize(None, 0.05, x=normal(5, 3, 40), **given)
    assert "too few samples" in outcome.out
    result = onnx.load("q.onnx", load_external_data=False)
    assert not any(tensor.external_data for tensor in result.graph.initializer)
    assert result.opset_import[0].version == max(opset, 13)
    assert (result.doc_string, result.metadata_props) == (model.doc_string, model.metadata_props)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert_within(0.05, x=normal(5, 3, 40))
    assert_within(0.05, x=normal(2, 6, 40), offset=normal(9) / 50)


def test_an_output_of_classes_counts_the_share_that_differ():
    text = "g (float[n, 7] x) => (int64[n, 1] y) { a = MatMul(x, w) y = ArgMax<axis = 1>(a) }"
    result = quantize(model_of(text, w=(7, 50)), 0.2, "--json", "--weight-bits", 7, x=(x := normal(400, 7))).json
    differs = nnopt.evaluate("q.onnx", {"x": x})[0] != in_peer("m.onnx", {"x": x})[0]
    assert 0 < result["distances"]["y"] == pytest.approx(np.delete(differs, np.s_[3::4]).mean())


def test_memory_does_not_grow_with_the_samples():
    model, peaks = model_of("g (float[n, 3] x) => (float[n, 20000] y) { y = MatMul(x, w) }", w=(3, 20000)), []
    for count in 2, 8, 200:  # the first run imports what the command needs
        if peaks:
            tracemalloc.start()
        try:
            assert quantize(model, 0.5, x=normal(count, 3)).code == 0
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] - peaks[1] < 200 * 20000 * 4 / 4


def test_weights_have_seven_bits_only_where_that_is_faster():
    bits = {name: fastest_weight_bits(PRESETS[name]) for name in ("avx2", "avx2-vnni", "neon-dot", "x86-64")}
    assert bits == {"avx2": 7, "avx2-vnni": 8, "neon-dot": 8, "x86-64": 8}
    np.save("s.npy", normal(4, 7))
    options = "--inputs", "s.npy", "--tolerance", 0.1, "-o", "q.onnx", "--seconds", 0, "--json"
    result = call("quantize", saved(dense(), "m.onnx"), *options).json
    assert result["weight_bits"] == fastest_weight_bits(target_named("host", 1))


ALREADY = """g (float[n, 7] x) => (float[n, 7] y) {
    s = Constant<value = float {0.1}>() q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)
}"""
X = normal(6, 7)


@pytest.mark.parametrize(
    ("model", "options", "samples", "code", "message"),
    [
        (dense(), [0.1], {"X": X}, 1, "unknown input 'X', expected ['x']"),
        (dense(), [0.1], {}, 1, "the samples lack input x"),
        (dense(), [0.1], {"x": X.T}, 1, "have shape [7, 6], but the input has [batch, 7]"),
        (dense("float[4, 7] x"), [0.1], {"x": X}, 1, "have shape [6, 7], but the input has [4, 7]"),
        (dense(), [0.1], {"x": X[:0]}, 1, "no samples of 'x'"),
        (dense(), [0.1], {"x": X.astype(str)}, 1, "expected float32"),
        (dense(), [0.1], {"x": np.where(X[4, 2] == X, np.nan, X)}, 1, "hold a NaN, at [4, 2]"),
        (dense(), [0.1], {"x": np.where(X[4, 2] == X, np.inf, X)}, 1, "sample 4 gives NaN or infinity in output 'y'"),
        (dense("float[1, 7] x, float[1] z"), [0.1], {"x": X, "z": X[0]}, 1, "different numbers of samples"),
        (dense(), [0], {"x": X}, 2, "expected a positive number"),
        (dense(), ["nan"], {"x": X}, 2, "expected a positive number"),
        (dense(), [0.1, "-o", "m.onnx"], {"x": X}, 1, "m.onnx"),
        (dense(), [0.1, "-o", "s.npz"], {"x": X}, 1, "s.npz"),
        (dense(), [0.1, "-o", "q.mlir"], {"x": X}, 1, "writes ONNX"),
        (dense(), [0.1, "--weights", "int8"], {"x": X}, 1, "cannot go with --weights"),
        (network(), [1e-6], {"x": X}, 1, "no layer can be quantized within 1e-06"),
        (model_of(ALREADY), [0.1], {"x": X}, 1, "already quantized, since node 'make_q' is a QuantizeLinear"),
        (model_of("g (float[n, 7] x) => (float[n, 7] y) { y = Relu(x) }"), [0.1], {"x": X}, 1, "nothing to quantize"),
        (dense("float[n, 7] x, float[7, 5] w"), [0.1], {"x": X}, 1, "its weights are an input with a default"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(tmp_path, model, options, samples, code, message):
    outcome = quantize(model, *options, **samples)
    assert outcome.code == code and message in outcome.err, outcome
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "s.npz"]
    assert onnx.load("m.onnx") == model
