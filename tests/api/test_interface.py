"""What goes into a model and comes out of it, beyond plain arrays under the graph's own names."""

import io
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_models import parse

import nnopt

X = np.float32([[1, -2, 3], [-4, 5, 0.3]])
CHAIN = "g (float[n, 3] x) => (float[n, 3] y) { hidden = Relu(x)  twice = Add(hidden, hidden)  y = Neg(twice) }"


def test_any_named_values_may_be_the_outputs(tmp_path):
    onnx.save(parse(CHAIN), path := tmp_path / "m.onnx")
    assert len(nnopt.compile(path).outputs) == 1  # which the cache must not give again
    model = nnopt.compile(path, outputs=["twice", "x", "hidden"])
    assert [port.name for port in model.outputs] == ["twice", "x", "hidden"]
    for each in model, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(each(X), [2 * X.clip(0), X, X.clip(0)])
    with pytest.raises(nnopt.Error, match="no value named 'hiden'; did you mean 'hidden'"):
        nnopt.compile(path, outputs=["hiden"])
    for wrong in "y", [], [1]:
        with pytest.raises(nnopt.Error, match="outputs"):
            nnopt.compile(path, outputs=wrong)


def test_a_refused_node_that_no_chosen_output_needs_does_no_harm():
    proto = parse("g (float[n, 3] x) => (y) { hidden = Relu(x)  y = acme.Unknown(hidden) }")
    np.testing.assert_array_equal(nnopt.compile(proto, outputs=["hidden"])(X), X.clip(0))


def test_metadata_comes_through_the_cache_and_through_text(tmp_path):
    metadata = {"character": 'a\n"b"\\\nß', "": "empty"}
    onnx.helper.set_model_props(proto := parse(CHAIN), metadata)
    onnx.save(proto, path := tmp_path / "m.onnx")
    nnopt.save(nnopt.optimize(path), text := tmp_path / "m.mlir")
    for source in path, path, text:
        assert nnopt.compile(source).metadata == metadata


def test_a_binary_file_is_a_source():
    np.testing.assert_array_equal(nnopt.compile(io.BytesIO(parse(CHAIN).SerializeToString()))(X), -2 * X.clip(0))
    with pytest.raises(nnopt.Error, match='"rb"'):
        nnopt.compile(io.StringIO())


def test_an_input_may_speak_only_dlpack():
    class Foreign:
        __dlpack__, __dlpack_device__ = X.T.copy().T.__dlpack__, X.__dlpack_device__

    np.testing.assert_array_equal(nnopt.compile(parse(CHAIN))(Foreign()), -2 * X.clip(0))


def test_sequences_go_in_and_out():
    model = nnopt.compile(parse("g (seq(float[?, 3]) s, float[n, 3] x) => (t) { t = SequenceInsert(s, x) }"))
    for items in [X, X[:1]], [], [X[:0]]:
        (result,) = model.run({"s": items, "x": -X})
        assert [item.tolist() for item in result] == [item.tolist() for item in (*items, -X)]
    with pytest.raises(nnopt.Error, match="must be a list of arrays"):
        model.run({"s": 3, "x": X})


def test_an_optional_may_be_left_out():
    model = nnopt.compile(
        parse("g (optional(float[n, 3]) o) => (has, same) { has = OptionalHasElement(o) same = Identity(o) }")
    )
    for feeds in {}, {"o": None}:
        assert model.run(feeds) == [False, None]
    has, same = model.run({"o": X})
    assert has and np.array_equal(same, X)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn", "int4", "uint2"])
def test_narrow_tensors_go_in_and_out(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    proto = parse("g (float[n, 3] x) => (wide, narrow) { wide = Cast<to = 1>(x)  narrow = CastLike(wide, x) }", 25)
    proto.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    x = (np.abs(X) % 4 if "int" in name else X).astype(dtype)
    wide, narrow = nnopt.compile(proto)(x)
    np.testing.assert_array_equal(wide, x.astype(np.float32), strict=True)
    assert narrow.dtype == dtype and narrow.tobytes() == x.tobytes()
