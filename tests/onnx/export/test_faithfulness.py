"""An export has no guards, so it must hold for every call that its source takes; and it must not grow."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from fuzz.onnx_graphs import in_onnxruntime
from onnx import helper, numpy_helper
from onnx_models import assert_close, floats, parse

import nnopt
from nnopt.inspection.export import optimize_file
from nnopt.inspection.subject import Subject

RNG = np.random.default_rng(0)


@pytest.fixture
def exported(tmp_path):
    """Checks the export on each call, and its size, and gives it."""

    def exported(model, *calls, **weights):
        model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
        onnx.save(model, source := tmp_path / "in.onnx")
        (target,) = optimize_file(Subject(source), tmp_path / "out.onnx").files
        assert target.stat().st_size <= 1.1 * source.stat().st_size + 64_000
        for got, expected in zip(in_onnxruntime(new := onnx.load(target), calls), in_onnxruntime(model, calls)):
            assert_close(got, expected, new)
        return new

    return exported


def kinds(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize(
    ("graph", "shapes"),
    [
        (
            "(float[n, 4] x, float[m, 4] u) => (y) <float[1, 4] a> { a = Add(x, u) y = ReduceMax<axes = [0]>(a) }",
            [(3, 4)] * 2,
        ),
        ("(float[n] x, float[n] u) => (y) { a = Size(u)  b = Size(x)  y = Sub(a, b) }", [(3,), (5,)]),
        ("(float[?] x, float[x_0] u) => (y) { a = Shape(x)  b = Shape(u)  y = Concat<axis = 0>(a, b) }", [(2,), (3,)]),
        (
            "(float[n] x, float[1] u) => (y) <int64[1] z = {0}> { s = Shape(x) c = Equal(s, z) y = Where(c, s, z) }",
            [(0,), (1,)],
        ),
        (
            "(float[n, 2] x, float[m] u) => (y) { s = Shape(u) a = Expand(x, s) t = Shape(a) y = Neg(t) }",
            [(0, 2), (1,)],
        ),
    ],
)
def test_nothing_is_taken_on_trust(exported, graph, shapes):
    exported(parse(f"g {graph}", 17), {name: floats(RNG, *shape) for name, shape in zip("xu", shapes)})


def test_two_nodes_stay_if_the_opset_cannot_say_them_as_one(exported):
    graph = """g (float[n, 1, m] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}> {
        a = Squeeze(x, one)  y = Unsqueeze(a, zero) }"""
    exported(parse(graph, 13), {"x": floats(RNG, 2, 1, 3)}, {"x": floats(RNG, 0, 1, 3)})


def test_defaults_of_nested_functions(exported):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    model = parse(f"""g (float[2] x) => (y) {{ a = local.outer(x)  y = local.outer<slope = 0.25>(a) }}
        {header} outer <slope> (p) => (q) {{ q = local.leak<a: float = @slope>(p) }}
        {header} leak <a: float = 0.5> (p) => (q) {{ q = LeakyRelu<alpha: float = @a>(p) }}""")
    assert kinds(exported(model, {"x": np.float32([-2, 2])})) == ["LeakyRelu"] * 2


def test_a_capture_is_not_renamed_to_a_name_in_the_body(exported):
    model = parse("""g (float[2] x, int64 n) => (y) <bool go = {1}> { k = Identity(x)  a = Neg(x)  y = Loop(n, go, a)
        <body = b (int64 i, bool c, float[2] x) => (bool d, float[2] w) { d = Identity(c)  w = Add(x, k) }> }""")
    exported(model, {"x": floats(RNG, 2), "n": np.array(3)})


def sparse(name, size):
    values, places = numpy_helper.from_array(np.float32([3, 4]), name), numpy_helper.from_array(np.int64([1, size - 1]))
    return helper.make_sparse_tensor(values, places, [size])


def test_an_external_sparse_initializer_in_a_subgraph(tmp_path):
    model = parse("""g (float[5] x, bool c) => (y) { y = If(c) <then_branch = t () => (float[5] p) { p = Add(x, s) },
        else_branch = e () => (float[5] q) { q = Neg(x) }> }""")
    (initializers := model.graph.node[0].attribute[0].g.sparse_initializer).append(sparse("s", 5))
    (tmp_path / "in").mkdir(), (tmp_path / "in/values").write_bytes(initializers[0].values.raw_data)
    onnx.external_data_helper.set_external_data(initializers[0].values, "values")
    initializers[0].values.ClearField("raw_data")
    Path(source := tmp_path / "in/m.onnx").write_bytes(model.SerializeToString())
    new = onnx.load(optimize_file(Subject(source), tmp_path / "out.onnx").files[0])
    assert in_onnxruntime(new, [{"x": np.ones(5, "f4"), "c": np.array(True)}])[0][0].tolist() == [1, 4, 1, 1, 5]


TWO_NEGATIONS = "m = Neg(z)  y = Neg(m)"


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("a = MatMul(x, w)  b = Tanh(a)  t = Transpose(w)  z = MatMul(b, t)", {"w": floats(RNG, 256, 300)}),
        (
            "a = MatMul(x, w)  b = Mul(a, k)  c = MatMul(b, w)  z = Add(c, a)",
            {"w": floats(RNG, 256, 256), "k": floats(RNG, 256)},
        ),
        ("c = Cast<to = 1>(w)  z = MatMul(x, c)", {"w": floats(RNG, 256, 256).astype("f2")}),
        (
            "c = Cast<to = 1>(w)  s = Mul(c, k)  z = MatMul(x, s)",
            {"w": np.ones((256, 256), "i1"), "k": floats(RNG, 256)},
        ),
        ("w = Tile(t, r)  z = MatMul(x, w)", {"t": floats(RNG, 1, 4), "r": np.int64([256, 128])}),
        ("w = MatMul(a, b)  z = MatMul(x, w)", {"a": floats(RNG, 256, 2), "b": floats(RNG, 2, 256)}),
        ("r = Range(a, b, c)  z = Mul(r, c)", dict(zip("abc", np.float32([0, 60000, 2])))),
    ],
)
def test_weights_stay_as_small_as_they_were_while_the_rest_is_simplified(exported, body, weights):
    new = exported(
        parse(f"g (float[2, 256] x) => (y) {{ {body}  {TWO_NEGATIONS} }}"), {"x": floats(RNG, 2, 256)}, **weights
    )
    assert "Neg" not in kinds(new)


def test_sparse_and_packed_tensors_stay_so(exported):
    model = parse(f"g (float[90000] x) => (y) {{ a = Add(x, s)  z = Gather(a, i)  {TWO_NEGATIONS} }}")
    model.graph.sparse_initializer.append(sparse("s", 90000))
    model.graph.initializer.append(helper.make_tensor("i", onnx.TensorProto.INT64, [50000], np.arange(50000) % 100))
    assert "Neg" not in kinds(exported(model, {"x": floats(RNG, 90000)}))


def test_functions_stay_where_writing_them_out_would_inflate_the_file(exported):
    steps = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(100))
    calls = " ".join(f"x{i + 1} = local.f(x{i})" for i in range(60))
    model = parse(f"""g (float[2] x0) => (x60) {{ {calls} }}
        <domain: "local", opset_import: ["" : 21]> f (v0) => (v100) {{ {steps} }}""")
    assert kinds(exported(model, {"x0": floats(RNG, 2)})) == ["f"] * 60


def function(name, opsets, body):
    return f'<domain: "local", opset_import: [{opsets}]> {name} (p) => (q) {{ {body} }}'


@pytest.mark.parametrize("opset", [16, 18])
def test_a_function_of_another_opset_is_written_out_if_its_ops_are_the_same(exported, opset):
    inner = function("f", f'"" : {opset}', "m = Neg(p)  n = Neg(m)  q = Tanh(n)")
    model = parse(f"g (float[2] x) => (float[2] y) {{ y = local.f(x) }} {inner}", 17)
    onnx.checker.check_model(new := exported(model, {"x": floats(RNG, 2)}), full_check=True)
    assert kinds(new) == ["Tanh"]


def test_a_function_stays_if_its_ops_have_changed_since_its_opset(tmp_path):
    """Softmax took in all the later axes until opset 13."""
    old = function("old", '"" : 11, "local" : 1', "s = Softmax(p)  q = local.leaf(s)")
    outer = function("outer", '"" : 17, "local" : 1', "m = Neg(p)  n = Neg(m)  q = local.old(n)")
    leaf = function("leaf", '"" : 17', "q = Neg(p)")
    model = parse(f"g (float[1, 2, 3] x) => (y) {{ y = local.outer(x) }} {outer} {old} {leaf}", 17)
    new = onnx.load(optimize_file(Subject(model), tmp_path / "out.onnx").files[0])
    assert kinds(new) == ["old"]
    x = floats(RNG, 1, 2, 3)
    assert_close(nnopt.evaluate(new, {"x": x}), [-np.exp(x) / np.exp(x).sum()], new)


def test_a_domain_that_only_a_function_imports(exported):
    inner = function("f", '"" : 21, "com.microsoft" : 1', "q = com.microsoft.Gelu(p)")
    model = parse(f"g (float[2] x) => (y) {{ y = local.f(x) }} {inner}")
    del model.opset_import[-1]
    assert kinds(exported(model, {"x": floats(RNG, 2)})) == ["Gelu"]


@pytest.mark.parametrize(
    ("declared", "body", "default", "given"),
    [
        ("float k", "z = Mul(x, k)", np.float32(1), np.float32(3)),
        ("float[n] k", "a = Neg(k)  z = Mul(x, a)", np.float32([2]), floats(RNG, 6)),
        ("int64[2] k", "z = Reshape(x, k)", np.int64([2, 3]), np.int64([3, 2])),
        ("float k", "z = Relu(x)", np.float32(1), np.float32(3)),
        ("bool k", "z = If(k) <then_branch = t () => (float[6] p) { p = Abs(x) }, "
         "else_branch = e () => (float[6] q) { q = Exp(x) }>", np.True_, np.False_),
    ],
)  # fmt: skip
def test_an_input_with_a_default_stays_one(exported, declared, body, default, given):
    model, x = parse(f"g (float[6] x, {declared}) => (y) {{ {body}  {TWO_NEGATIONS} }}"), floats(RNG, 6)
    new = exported(model, {"x": x}, {"x": x, "k": np.asarray(given)}, k=np.asarray(default))
    assert [info.name for info in new.graph.input] == ["x", "k"]


def test_weights_that_an_old_file_had_to_list_as_inputs_are_constants(exported):
    model = parse("g (float[2] x, float[2] k) => (y) { a = Neg(k)  y = Mul(x, a) }", 8)
    model.ir_version = 3
    new = exported(model, {"x": floats(RNG, 2)}, k=floats(RNG, 2))
    assert (kinds(new), len(new.graph.input)) == (["Mul"], 1)


def test_a_pinned_shape_must_suit_a_default(tmp_path):
    model = parse("g (float[n] x, float[n] k) => (y) { y = Mul(x, k) }")
    model.graph.initializer.append(numpy_helper.from_array(floats(RNG, 2), "k"))
    with pytest.raises(nnopt.Error, match=r"input 'k' is pinned to \[3\], but its default has \[2\]"):
        optimize_file(Subject(model, {"x": [3]}), tmp_path / "out.onnx")
