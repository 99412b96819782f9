"""Inputs of strings, which enter as codes, against scikit-learn and ONNX Runtime."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import assert_close, parse, peer
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelEncoder, OneHotEncoder, OrdinalEncoder, StandardScaler

import nnopt
import nnopt.ort
from nnopt.inspection.export import optimize_file
from nnopt.inspection.inputs import random_inputs
from nnopt.inspection.subject import Subject
from nnopt.shipping.building import build

RNG = np.random.default_rng(0)
COLORS = RNG.choice(np.array(["red", "grün", "blue", "", "Red"], object), (40, 2))
OPSETS = {"": 21, "ai.onnx.ml": 3}


def strings(*items):
    return np.array(items, object)


@pytest.mark.parametrize(
    ("encoder", "unseen"),
    [
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), "unseen"),
        (OneHotEncoder(drop="first", sparse_output=False), "red"),
        (OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), "unseen"),
        (LabelEncoder(), "red"),
    ],
    ids=["one-hot", "dropping", "ordinal", "label"],
)
def test_the_encoders_of_scikit_learn(encoder, unseen):
    x = (COLORS[:, 0] if isinstance(encoder, LabelEncoder) else COLORS).copy()
    model = nnopt.compile(to_onnx(encoder.fit(x), x[:1].astype(str), target_opset=OPSETS))
    x.flat[0] = unseen
    np.testing.assert_array_equal(model(x), encoder.transform(x))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The file of a pipeline over strings and numbers, with an unused column; a call; and its labels and scores."""
    rows = np.concatenate([COLORS, RNG.normal(size=(40, 2)).astype(np.float32).astype(object), COLORS[:, :1]], 1)
    filled = make_pipeline(
        SimpleImputer(missing_values="", strategy="constant"), OneHotEncoder(handle_unknown="ignore")
    )
    columns = make_column_transformer((filled, [0, 1]), (OrdinalEncoder(), [1]), (StandardScaler(), [2, 3]))
    fitted = make_pipeline(columns, LogisticRegression()).fit(rows, np.where(rows[:, 0] == "red", "yes", "no"))
    text, numbers = StringTensorType([None, 1]), FloatTensorType([None, 2])
    types = [("a", text), ("b", text), ("n", numbers), ("note", text)]
    path = tmp_path_factory.mktemp("strings") / "table.onnx"
    onnx.save(to_onnx(fitted, initial_types=types, options={"zipmap": False}, target_opset=OPSETS), path)
    rows[0, 0] = "unseen"
    feeds = {"a": rows[:, :1], "b": rows[:, 1:2], "n": rows[:, 2:4].astype(np.float32), "note": rows[:, 4:]}

    def check(outputs):
        assert outputs[0].tolist() == fitted.predict(rows).tolist()
        np.testing.assert_allclose(outputs[1], fitted.predict_proba(rows), atol=1e-5)

    return path, feeds, check


def test_a_pipeline_is_called_cached_pickled_and_streamed(table):
    path, feeds, check = table
    model = nnopt.compile(path)
    assert [(port.kind, port.dtype) for port in model.inputs[1:3]] == [("strings", object), ("tensor", np.float32)]
    assert str(model.inputs[0]) == "a: strings[a_0, 1]"
    check(model(*feeds.values()))
    check(nnopt.compile(path).run(feeds))
    check(pickle.loads(pickle.dumps(model)).run(feeds))
    check(nnopt.evaluate(path, feeds))
    check(list(model.stream({}).run(feeds)))
    for a in feeds["a"].astype(str), feeds["a"].tolist(), np.char.encode(feeds["a"].astype(str)):
        check(model.run({**feeds, "a": a}))
    assert model.run({name: x[:0] for name, x in feeds.items()})[1].shape == (0, 2)


def test_a_pipeline_as_text_and_as_a_built_file(table, tmp_path):
    path, feeds, check = table
    nnopt.save(nnopt.optimize(path), tmp_path / "table.mlir")
    build(Subject(tmp_path / "table.mlir"), tmp_path / "table.nnopt", example=feeds)
    check(nnopt.compile(tmp_path / "table.nnopt", trusted=True).run(feeds))


def test_a_pipeline_in_a_session_and_in_the_export(table, tmp_path):
    path, feeds, check = table
    session = nnopt.ort.InferenceSession(path)
    check(session.run(None, feeds))
    check(session.run(None, {**feeds, "a": feeds["a"].astype(str)}))
    (exported,) = optimize_file(Subject(path), tmp_path / "out.onnx", feeds).files
    check(peer(onnx.load(exported), feeds))


def test_random_inputs_are_strings_that_the_model_knows(table):
    feeds = random_inputs(Subject(table[0], {"a": [50, 1], "b": [50, 1], "n": [50, 2]}))
    assert {"red", "grün", "blue"} <= set(feeds["a"].flat)


COMPARED = 'g (string[n] x) => (y) <string[1] k = {"red"}> { y = Equal(x, k) }'


def test_a_library_for_c_refuses_strings(tmp_path):
    with pytest.raises(nnopt.Error, match="cannot take the strings of input 'x'"):
        build(Subject(parse(COMPARED)), tmp_path / "model.o")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("wrong", [np.int64([0, 1]), [0, 1], strings("red", 1.5), [["red"], ["a", "b"]], None])
def test_numbers_are_not_taken_for_codes(wrong):
    with pytest.raises(nnopt.Error, match=r"input 'x' .*expected"):
        nnopt.evaluate(parse(COMPARED), {"x": wrong})


def test_missing_values_are_spelled_as_in_onnx_runtime():
    model = parse('g (string[n, 1] x) => (y) <string[2] k = {"nan", "None"}> { y = Equal(x, k) }')
    feeds = {"x": strings([np.nan], [None], ["nan"], [""])}
    assert_close(nnopt.evaluate(model, feeds), peer(model, feeds), model)


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose(x)  m = Concat<axis = 0>(t, t)",
        "s = Slice(x, zero, one, one)  m = Tile(s, twice)",
        "a, m = Split<axis = 1, num_outputs = 2>(x)",
        "e = Equal(k, x)  m = Where(e, other, x)",
        "s = Shape(x)  c = Expand(other, s)  m = Concat<axis = 1>(c, x)",
        'c = Cast<to = 8>(x)  m = local.same<text = "blue">(c)',
    ],
)
def test_strings_are_moved_and_then_compared(body):
    model = parse(f"""g (string[n, 2] x) => (y) <string[1] k = {{"red"}}, string[1] other = {{"blue"}},
        int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[2] twice = {{2, 2}}> {{ {body}  y = Equal(m, other) }}
        <domain: "local", opset_import: ["" : 21]> same <text> (p) => (q) {{
        c = Constant<value_string: string = @text>()  e = Equal(p, c)  q = Where(e, c, p) }}""")
    feeds = {"x": strings(["red", "blue"], ["blue", "new"], ["", "red"])}
    assert_close(nnopt.evaluate(model, feeds), peer(model, feeds), model)


def test_every_version_has_the_same_codes():
    """Each version sees only one branch, and the rank is known only from a call."""
    model = parse("""g (string[] x, int64[1] axis) => (y) { u = Unsqueeze(x, axis)  n = Size(x)
        two = Constant<value_int = 2>()  c = Less(n, two)  y = If(c) <
        then_branch = t () => (bool[] p) { a = Constant<value_string = "a">()  p = Equal(u, a) },
        else_branch = e () => (bool[] q) { b = Constant<value_string = "b">()  q = Equal(u, b) }> }""")
    compiled = nnopt.compile(model)
    assert compiled(strings("a"), np.int64([0])).tolist() == [[True]]
    assert compiled(strings("a", "b"), np.int64([1])).tolist() == [[False], [True]]


def test_a_category_mapper_and_an_encoder_of_strings_to_strings():
    model = parse("""g (string[n] x) => (y, z) {
        y = ai.onnx.ml.CategoryMapper<cats_strings = ["b", "a"], cats_int64s = [5, 7], default_int64 = -3>(x)
        z = ai.onnx.ml.LabelEncoder<keys_strings = ["c", "a"], values_strings = ["C", "A"]>(x) }""")
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    feeds = {"x": strings("a", "b", "c", "d", "A")}
    assert_close(nnopt.compile(model).run(feeds), peer(model, feeds), model)


@pytest.mark.parametrize(
    ("body", "lines"),
    [
        ("y = StringNormalizer(x)", ["input 'x': strings can only be", "it works on text"]),
        ("t = Transpose(x)  y = Cast<to = 1>(t)", ["input 'x': strings can only be", "only tensors of numbers"]),
        ("y = Equal(x, u)", ["inputs 'x', 'u': strings can only be moved, and compared with constants"]),
        ("y = Unique(u)", ["input 'u': strings can only be"]),
        ("y = Concat<axis = 0>(x, u)", ["output 'y': the strings of an input cannot be returned"]),
    ],
)
def test_free_text_is_refused_by_name(body, lines):
    with pytest.raises(nnopt.Error) as refusal:
        nnopt.load(parse(f"g (string[n] x, string[n] u) => (y) {{ {body} }}"))
    assert [line for line in lines if line not in str(refusal.value)] == []
