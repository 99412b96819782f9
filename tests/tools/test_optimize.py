"""`nnopt optimize` writes valid ONNX that ONNX Runtime, with its optimizer off, runs to the original's results."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from tools.command_line import call, model_of, network, saved
from tools.test_check import WRONG_RULE

import nnopt
from nnopt.dialects import nn
from nnopt.onnx.export.reading import read_for_export
from nnopt.onnx.export.writing import Export
from nnopt.onnx.format.bundle import Bundle

OPSETS = (9, 11, 13, 17, 20, 23)


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_same(got, expected):
    for a, b in zip(got, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-5 * np.abs(b).max(initial=0) if b.dtype.kind == "f" else 0)


def feeds_for(model, sizes):
    random, weights = np.random.default_rng(1), {tensor.name for tensor in model.graph.initializer}
    types = {info.name: info.type.tensor_type for info in model.graph.input if info.name not in weights}
    return {
        name: np.array(
            random.normal(size=[sizes.get(dim.dim_param, dim.dim_value) for dim in type.shape.dim]),
            helper.tensor_dtype_to_np_dtype(type.elem_type),
        )
        for name, type in types.items()
    }


@pytest.fixture
def optimized(tmp_path):
    """A function that optimizes a model, checks the result at each of the given sizes, and gives it."""

    def optimized(model, *sizes, flags=()):
        result = call("optimize", saved(model, tmp_path / "in.onnx"), "-o", tmp_path / "out.onnx", *flags)
        assert result.code == 0, result.err
        new = onnx.load(tmp_path / "out.onnx")
        onnx.checker.check_model(new, full_check=True)
        assert new.opset_import == model.opset_import
        for each in sizes or [{}]:
            assert_same(run(new, feeds_for(model, each)), run(model, feeds_for(model, each)))
        return new

    return optimized


def kinds(model):
    return " ".join(node.op_type for node in model.graph.node)


def f32(value):
    return np.array(value, np.float32)


@pytest.mark.parametrize("opset", OPSETS)
def test_a_convolutional_network(optimized, opset):
    pad = "Pad <pads = [0, 0, 1, 0, 0, 0, 2, 1]> (x)" if opset < 11 else "Pad(x, pads)"
    clip = "Clip <min = 0.0, max = 6.0> (c)" if opset < 11 else "Clip(c, zero, six)"
    text = f"""g (float[n, 3, h, w] x) => (float[n, 4] y) {{
        a = {pad}
        b = Conv <strides = [2, 1]> (a, filter)
        c = BatchNormalization(b, scale, bias, bias, variance)
        d = {clip}
        e = MaxPool <kernel_shape = [2, 2], pads = [1, 0, 0, 1]> (d)
        f = BatchNormalization(e, scale, bias, bias, variance)
        g = Relu(f)
        h = GlobalAveragePool(g)
        i = Flatten(h)
        j = MatMul(i, matrix)
        y = Add(j, last)
    }}"""
    constants = {"pads": [0, 0, 1, 0, 0, 0, 2, 1], "zero": f32(0), "six": f32(6), "variance": f32([1, 2, 3, 4, 5])}
    model = model_of(text, opset, filter=(5, 3, 3, 2), scale=(5,), bias=(5,), matrix=(5, 4), last=(4,), **constants)
    new = optimized(model, {"n": 1, "h": 9, "w": 7}, {"n": 3, "h": 4, "w": 12})
    assert kinds(new) == "Conv Clip MaxPool BatchNormalization Relu GlobalAveragePool Squeeze Gemm"


BLOCK = """g (float[n, length, 6] x) => (float[n, length, 6] y) {{
    shape = Shape(x)
    end = Gather(shape, one_d)
    seen = Slice(positions, zero_d, end, zero_d)
    a = Add(x, seen)
    mean = {0}(a{1})  d = Sub(a, mean)  squares = Pow(d, two)  variance = {0}(squares{1})
    safe = Add(variance, epsilon)  deviation = Sqrt(safe)  unit = Div(d, deviation)
    scaled = Mul(unit, gain)  normed = Add(scaled, bias)
    lead = Slice(shape, zero_d, two_d)
    split = Concat <axis = 0> (lead, heads)
    flat = MatMul(normed, wq)  parts = Reshape(flat, split)
    q = Transpose <perm = [0, 2, 1, 3]> (parts)  k = Transpose <perm = [0, 2, 3, 1]> (parts)
    scores = MatMul(q, k)  small = Div(scores, two)  weights = Softmax <axis = -1> (small)
    mixed = MatMul(weights, q)  back = Transpose <perm = [0, 2, 1, 3]> (mixed)  joined = Reshape(back, shape)
    u = Div(joined, root)  v = Erf(u)  s = Add(v, one)  t = Mul(joined, s)  gelu = Mul(t, half)
    y = Add(gelu, normed)
}}"""


@pytest.mark.parametrize("opset", OPSETS[1:])
def test_a_transformer_keeps_its_open_sizes(optimized, opset):
    text = BLOCK.format(*("ReduceMean <axes = [-1]>", "") if opset < 18 else ("ReduceMean", ", last"))
    numbers = {"one": f32(1), "two": f32(2), "half": f32(0.5), "root": f32(2**0.5), "epsilon": f32(1e-5)}
    vectors = {"zero_d": [0], "one_d": [1], "two_d": [2], "heads": [2, 3], "last": [-1]}
    model = model_of(text, opset, positions=(20, 6), gain=(6,), bias=(6,), wq=(6, 6), **numbers, **vectors)
    new = optimized(model, {"n": 1, "length": 1}, {"n": 3, "length": 7}, {"n": 2, "length": 20})
    assert (new.graph.input, new.graph.output) == (model.graph.input, model.graph.output)
    found = Counter(kinds(new).split())
    assert (found["LayerNormalization"], found["Gelu"]) == (opset >= 17, opset >= 20)
    assert (found["MatMul"], found["Concat"], found["Einsum"]) == (3, 0, 0)


@pytest.mark.parametrize(
    ("inputs", "body", "sizes"),
    [
        ("float[n] x", "y = Slice(x, zero, five)", [{"n": 3}, {"n": 9}]),
        ("float[n] x", "y = Slice(x, minus_five, five)", [{"n": 3}, {"n": 7}, {"n": 20}]),
        ("float[n] x", "a = Slice(x, minus_one, far_back, zero, minus_one)  y = Neg(a)", [{"n": 1}, {"n": 4}]),
        (
            "float[n] x, float[m] z",
            "a = Add(x, z)  s = Shape(a)  y = Expand(x, s)",
            [{"n": 1, "m": 4}, {"n": 4, "m": 1}],
        ),
        ("float[n] x", "s = Shape(x)  a = Expand(w, s)  t = Shape(a)  y = Expand(x, t)", [{"n": 1}, {"n": 5}]),
        ("float[n, 1, 5] x", "a = Squeeze(x)  y = Shape(a)", [{"n": 1}, {"n": 2}]),
        ("float[n] x", "s = Shape(x)  a = Min(s, five)  b = Sub(a, s)  y = Div(b, five)", [{"n": 2}, {"n": 12}]),
    ],
)
def test_nothing_is_assumed_about_open_sizes(optimized, inputs, body, sizes):
    output = "int64[?]" if "y = Shape" in body or "y = Div" in body else "float[?]"
    bounds = {"zero": [0], "five": [5], "minus_one": [-1], "minus_five": [-5], "far_back": [-(2**63) + 1]}
    optimized(model_of(f"g ({inputs}) => ({output} y) {{ {body} }}", w=(5,), **bounds), *sizes)


def test_an_undecided_node_is_reported_until_shapes_are_pinned(optimized, tmp_path):
    model = model_of("g (float[n] x, float[m] z) => (float[?] y) { a = Add(x, z)  b = Neg(a)  y = Neg(b) }")
    path = saved(model, tmp_path / "m.onnx")
    assert "What make_a does depends on open sizes" in call("optimize", path, "-o", tmp_path / "o.onnx").out
    pinned = optimized(model, {"n": 3, "m": 3}, flags=["--shape", "x=3", "--shape", "z=3"])
    assert kinds(pinned) == "Add"
    ports = [*pinned.graph.input, *pinned.graph.output]
    assert [info.type.tensor_type.shape.dim[0].dim_value for info in ports] == [3, 3, 3]


def test_names_and_metadata_stay(optimized):
    text = """g (float[n, 2] x, float[3] unused, float[2] w) =>
    (float[n, 2] y, float[n, 2] same, float[n, 2] x2, float[2] c) {
        y = Add(x, w)  same = Add(x, w)  x2 = Identity(x)  c = Neg(w)
    }"""
    model = model_of(text, w=(2,))
    model.doc_string, model.producer_name, model.model_version, model.graph.doc_string = "about", "maker", 7, "graph"
    model.graph.input[0].doc_string = "an input"
    helper.set_model_props(model, {"labels": "cat,dog"})
    new = optimized(model, {"n": 3})
    assert kinds(new) == "Add Neg Identity Identity" and new.graph.node[0].name.startswith("make_")
    assert (list(new.graph.input), new.graph.output) == (list(model.graph.input), model.graph.output)
    for part in "doc_string", "producer_name", "model_version", "metadata_props":
        assert getattr(new, part) == getattr(model, part)
    assert (new.graph.name, new.graph.doc_string) == ("g", "graph")


def test_unknown_and_larger_ops_pass_through(optimized):
    text = """g (float[1, 2, 3, 4] x) => (float[1, 2, 6, 8] y, int64[4, ?] where) {
        a = Neg(x)  b = Neg(a)
        c = Resize <mode = "linear"> (b, , scales)
        d = LeakyRelu <alpha = 0.2> (c)
        e = Identity(d)
        f = com.microsoft.QuickGelu <alpha = 1.5> (e)
        y = Tanh(f)
        where = NonZero(b)
    }"""
    model = model_of(text, scales=f32([1, 1, 2, 2]))
    new = optimized(model)
    assert kinds(new) == "Resize LeakyRelu QuickGelu Tanh NonZero"
    assert [node.attribute for node in new.graph.node[:3]] == [model.graph.node[i].attribute for i in (2, 3, 5)]


def test_subgraphs_keep_what_they_capture(optimized):
    text = """g (float[3] x, bool flag) => (float[3] y) {
        a = Neg(x)  b = Neg(a)  c = Add(w, w)
        y = If <then_branch = t () => (float[3] inner) { inner = Mul(b, c) },
                else_branch = e () => (float[3] other) { make_c_output = Exp(b)  other = Sub(make_c_output, c) }> (flag)
    }"""
    assert kinds(optimized(model_of(text, w=(3,)))) == "If"


def test_quantized_half_and_string_tensors_stay_as_they_are(optimized):
    text = """g (float[2, 4] x, float16[1, 1, 5] h) => (float[2, 3] y, float16[1, 2, 4] z, bool[2] same) {
        w = DequantizeLinear(q, scale)  y = MatMul(x, w)
        z = Conv(h, filter)
        same = Equal(words, others)
    }"""
    weights = {"q": np.arange(12, dtype=np.int8).reshape(4, 3), "filter": np.ones((2, 1, 2), np.float16)}
    words = {"words": np.array(["a", "b"], object), "others": np.array(["a", "c"], object)}
    assert (
        kinds(optimized(model_of(text, 19, scale=f32(0.1), **weights, **words))) == "DequantizeLinear MatMul Conv Equal"
    )


def test_local_functions_are_optimized_with_their_callers(optimized):
    model = model_of("g (float[3] x) => (float[3] y) { a = Neg(x)  y = local.Twist(a) }")
    function = '<domain: "local", opset_import: ["": 17]> Twist (p) => (r) { q = Neg(p)  r = Tanh(q) }'
    model.functions.append(onnx.parser.parse_function(function))
    model.opset_import.append(helper.make_opsetid("local", 1))
    assert kinds(optimized(model)) == "Tanh"


EQUATIONS = "mk,nk->mn km,kn->nm bmk,kn->bnm mk,bkn->bmn bmk,khd->bhmd bhmk,bnhk->bhmn k,bkn->bn mk,k->m k,k-> m,n->nm"


@pytest.mark.parametrize("fixed", ["", "a", "b"])
@pytest.mark.parametrize("equation", [*EQUATIONS.split(), "bkd,dkn->nb", "mm,mk->k"])
def test_any_einsum_is_written(equation, fixed, tmp_path):
    sizes, random = dict(zip("bhmnkd", range(2, 8))), np.random.default_rng(0)
    terms = dict(zip("ab", equation.split("->")[0].split(",")))
    arrays = {name: f32(random.normal(size=[sizes[c] for c in term])) for name, term in terms.items()}
    feeds = {name: array for name, array in arrays.items() if name != fixed}
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feeds.items())
    module, original = read_for_export(model_of(f"g ({inputs}) => (float[] y) {{ y = Identity({min(feeds)}) }}"), {})
    ports = {port.name: nn.Placeholder(port.type) for port in nn.signature_of(nn.entry_of(module)).inputs}
    y = nn.einsum(*(ports.get(name, array) for name, array in arrays.items()), equation)
    Export(nn.build_module(list(ports.items()), [("y", y)]), original).draft.save(tmp_path / "m.onnx")
    assert_same(run(tmp_path / "m.onnx", feeds), [np.einsum(equation, *arrays.values())])
    assert ("Einsum" in kinds(onnx.load(tmp_path / "m.onnx"))) == (equation == "mm,mk->k")


def test_a_rewrite_that_the_opset_cannot_say_is_not_applied(optimized, tmp_path):
    rule = WRONG_RULE.replace("nn.tanh(x) + nn.tanh(y)", "nn.expm1(x + y)")
    (tmp_path / "mine.py").write_text(rule)
    assert "Tanh" in kinds(optimized(network(), {"batch": 2}, flags=["--rules", tmp_path / "mine.py"]))


def test_with_inputs_a_wrong_result_is_not_written(tmp_path):
    (tmp_path / "mine.py").write_text(WRONG_RULE)
    np.savez(tmp_path / "in.npz", **feeds_for(network(), {"batch": 2}))
    arguments = ["optimize", saved(network(), tmp_path / "m.onnx"), "--inputs", tmp_path / "in.npz", "--json"]
    refused = call(*arguments, "-o", tmp_path / "o.onnx", "--rules", tmp_path / "mine.py")
    assert "nothing was written" in refused.err and not (tmp_path / "o.onnx").exists()
    result = call(*arguments, "-o", tmp_path / "o.onnx").json
    assert result["error"] < 1e-5 and result["before"]["Gemm"] == result["after"]["Gemm"] == 2
    assert call(*arguments, "-o", tmp_path / "o.mlir").json["after"]["nn.einsum"] == 3
    assert nn.signature_of(nn.entry_of(nnopt.load(tmp_path / "o.mlir"))).symbols == ("batch",)


def test_external_data_is_read_and_past_the_limit_written(tmp_path):
    text = """g (float[2, 40] x, bool flag) => (float[2, 30] y) {
        a = MatMul(x, w)
        y = If <then_branch = t () => (float[2, 30] p) { p = MatMul(x, inner) },
                else_branch = e () => (float[2, 30] q) { q = Neg(a) }> (flag)
    }"""
    model = model_of(text, w=(40, 30))
    model.graph.node[1].attribute[0].g.initializer.append(numpy_helper.from_array(np.ones((40, 30), "f4"), "inner"))
    feeds = [{**feeds_for(model, {}), "flag": np.array(flag)} for flag in (False, True)]
    expected = [run(model, each) for each in feeds]
    (tmp_path / "in").mkdir()
    onnx.save(model, tmp_path / "in/m.onnx", save_as_external_data=True, location="weights")
    for name, largest, count in ("whole.onnx", 20_000, 1), ("parts.onnx", 9_000, 2):
        paths = Export(*read_for_export(Bundle.at(tmp_path / "in/m.onnx"), {})).draft.save(tmp_path / name, largest)
        assert len(paths) == count and paths[0].stat().st_size <= largest
        onnx.checker.check_model(paths[0], full_check=True)
        for each, wanted in zip(feeds, expected):
            assert_same(run(paths[0], each), wanted)


def test_what_only_our_kernels_gain_by_is_left(optimized):
    text = """g (float[1, 32, 1, 1] x, float[2, 32] p, float[2, 32] q) => (float[1, 8, 1, 1] y, float[2, 8] z) {
        y = Conv(x, filter)
        both = Concat <axis = 1> (p, q)  z = MatMul(both, matrix)
    }"""
    assert kinds(optimized(model_of(text, filter=(8, 32, 1, 1), matrix=(64, 8)))) == "Conv Concat MatMul"


def test_a_constant_resized_to_an_open_size_stays_one_node(optimized):
    text = """g (float[1, 2, h, w] x) => (float[1, 2, h, w] y) {
        size = Shape(x)  positions = Resize <mode = "linear"> (table, , , size)  y = Add(x, positions)
    }"""
    assert kinds(optimized(model_of(text, table=(1, 2, 4, 4)), {"h": 3, "w": 9})).endswith("Concat Resize Add")
