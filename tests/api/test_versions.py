"""One model for any shape."""

import gc
import os
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnopt
from nnopt.core.system import held
from nnopt.runtime import model as runtime
from nnopt.sources import loading

UNSQUEEZE = "g (float[12] x, int64[2] axes) => (float[a, b, c] y) { y = Unsqueeze(x, axes) }"
X = np.arange(12, dtype=np.float32)


def test_one_compile_serves_every_size(layer, compiles):
    model = nnopt.compile(layer.proto)
    for batch in 5, 1, 3, 2, 5:
        layer.check(model, batch)
    assert compiles() == model.versions == 1


def test_an_empty_input_needs_no_other_version(layer, compiles):
    for original in layer.proto, nnopt.load(layer.proto):
        model = nnopt.compile(original)
        for batch in 0, 3, 0:
            layer.check(model, batch)
        assert model.versions == 1
    assert compiles() == 2


def test_one_name_for_unequal_sizes(onnx_model):
    model = nnopt.compile(onnx_model("g (float[n] a, float[n] b) => (float[m] y) { y = Concat<axis=0>(a, b) }"))
    for split in 6, 2, 9, 6:
        assert np.array_equal(model(X[:split], X[split:]), X)


def test_an_open_dimension_that_turns_out_to_broadcast(onnx_model):
    model = nnopt.compile(onnx_model("g (float[m] a, float[n] b) => (float[k] y) { y = Sub(a, b) }"))
    for m, n in (4, 4), (1, 5), (7, 1), (1, 1), (3, 3):
        assert np.array_equal(model(X[:m], X[-n:]), X[:m] - X[-n:])
    with pytest.raises(nnopt.Error):
        model(X[:2], X[:3])


def test_values_that_decide_an_axis_are_guarded_and_versions_bounded(onnx_model, monkeypatch, compiles):
    monkeypatch.setattr(runtime, "MAX_VERSIONS", 2)
    model = nnopt.compile(onnx_model(UNSQUEEZE), cache=True)
    assert [port.name for port in model.inputs + model.outputs] == ["x", "axes", "y"]
    axes = np.zeros(2, np.int64)
    for axes[:] in [(0, 1), (0, 2), (0, 1), (1, 2), (0, 2), (1, 2)]:
        assert np.array_equal(model(X, axes), np.expand_dims(X, tuple(axes)))
    assert model.versions == 2 and compiles() == 3


def test_a_plainly_wrong_or_repeated_bad_call_does_not_reach_the_importer(onnx_model, monkeypatch):
    model = nnopt.compile(onnx_model(UNSQUEEZE))
    with pytest.raises(nnopt.Error) as first:
        model(X, [5, 5])
    monkeypatch.delattr(loading, "read_module")
    with pytest.raises(nnopt.Error) as second:
        model(X, [5, 5])
    assert str(first.value) == str(second.value)
    with pytest.raises(nnopt.Error, match=r"has shape \[11\], expected \[12\]"):
        model(X[1:], [0, 1])


@pytest.mark.parametrize("cached", [False, True])
def test_versions_share_their_weights(layer, onnx_model, cached):
    graph = "g (float[5, 37] x, int64[1] s) => (float[a, b, c] y) { h = MatMul(x, w) y = Unsqueeze(h, s) }"
    for _ in range(1 + cached):
        model = nnopt.compile(onnx_model(graph, w=layer.w), cache=True)
        for axis in 0, 2:
            np.testing.assert_allclose(model(layer.x, [axis]), np.expand_dims(layer.x @ layer.w, axis), atol=1e-5)
    first, second = (max(version.image.weights, key=len) for version in model._versions)
    assert first is second and len(first) >= layer.w.nbytes


def test_threads_that_race_for_a_version_compile_it_once(onnx_model, compiles):
    model = nnopt.compile(onnx_model(UNSQUEEZE), cache=False)
    with ThreadPoolExecutor(8) as callers:
        results = list(callers.map(lambda axes: model(X, axes), [(0, 1), (1, 2)] * 50))
    assert [result.shape for result in results] == [(1, 1, 12), (12, 1, 1)] * 50 and compiles() == 2


@pytest.fixture(params=["copied", pytest.param("held open", marks=pytest.mark.posix)])
def file_size(request, monkeypatch):
    if request.param == "held open":
        monkeypatch.setattr(held, "LARGEST_COPIED", 0)


@pytest.mark.parametrize("external", [False, True])
def test_a_later_version_is_of_the_file_as_it_was(layer, other_layer, tmp_path, file_size, external):
    def save(layer):
        return layer.save_with_external_data(tmp_path / "m") if external else layer.save(tmp_path / "model.onnx")

    path = save(layer)
    model = nnopt.compile(path)
    path.unlink()
    save(other_layer)
    layer.check(model, layer.LONGER)
    layer.check(pickle.loads(pickle.dumps(model)))


def test_a_file_replaced_in_mid_compile_is_neither_run_nor_cached(layer, other_layer, tmp_path, monkeypatch):
    path, read_module = layer.save(tmp_path / "model.onnx"), loading.read_module
    with monkeypatch.context() as patch:
        patch.setattr(loading, "read_module", lambda *arguments: other_layer.save(path) and read_module(*arguments))
        layer.check(nnopt.compile(path))
    layer.check(nnopt.compile(layer.save(path)))


@pytest.mark.parametrize("keeps_its_time", [False, pytest.param(True, marks=pytest.mark.posix)])
def test_a_large_file_overwritten_in_place_is_noticed(layer, other_layer, tmp_path, monkeypatch, keeps_its_time):
    monkeypatch.setattr(held, "LARGEST_COPIED", 0)
    path = layer.save(tmp_path / "model.onnx")
    os.utime(path, (0, 0))
    model = nnopt.compile(path)
    other_layer.save(path)
    if keeps_its_time:  # as after `cp -p` of one reproducible build over another
        os.utime(path, (0, 0))
    layer.check(model)
    with pytest.raises(nnopt.Error, match="was overwritten"):
        layer.check(model, layer.LONGER)
    layer.save(path)
    layer.check(model, layer.LONGER)


def test_a_large_file_that_is_only_touched_still_serves(layer, tmp_path, monkeypatch):
    monkeypatch.setattr(held, "LARGEST_COPIED", 0)
    model = nnopt.compile(path := layer.save_with_external_data(tmp_path / "m"))
    for file in path.parent.iterdir():
        os.utime(file, (0, 0))
    layer.check(model, layer.LONGER)


def test_a_relative_path_outlasts_a_change_of_directory(layer, tmp_path, monkeypatch):
    monkeypatch.chdir(layer.save_with_external_data(tmp_path / "m").parent)
    model = nnopt.compile("model.onnx")
    monkeypatch.chdir(tmp_path)
    layer.check(model, layer.LONGER)


def test_a_dropped_model_frees_its_code_and_weights_at_once(layer):
    model = nnopt.compile(layer.proto)
    layer.check(model)
    parts = [weakref.ref(part) for part in (model._versions[0].library, *model._versions[0].image.weights)]
    gc.disable()
    try:
        del model
        assert [part() for part in parts] == [None] * len(parts)
    finally:
        gc.enable()
