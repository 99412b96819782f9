"""What a model keeps of its source, what it leaves on the disk, and what it runs unasked."""

import os
import pickle
import tempfile

import numpy as np
import pytest
from lowering.harness import USUAL, module_of, tensor

import nnopt
from nnopt.core.system import held
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module
from nnopt.pipeline.compiler import Options, lower
from nnopt.runtime import cache as store
from nnopt.sources import loading


@pytest.fixture(params=[0, held.LARGEST_COPIED])
def data_file(request, layer, tmp_path, monkeypatch):
    monkeypatch.setattr(held, "LARGEST_COPIED", request.param)
    os.utime(file := layer.save_with_external_data(tmp_path / "m").with_name("w.bin"), (0, 0))
    return file


DAMAGE = {"truncated": lambda file: os.truncate(file, 0), "zeroed": lambda file: file.write_bytes(bytes(37 * 21 * 4))}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_module_owns_its_weights(layer, data_file, damage):
    module = nnopt.load(data_file.with_name("model.onnx"))
    DAMAGE[damage](data_file)
    layer.check(nnopt.compile(module))


@pytest.mark.parametrize("damage", DAMAGE)
def test_data_that_changes_under_a_compile_is_kept_or_is_an_error(layer, data_file, damage, monkeypatch):
    read_module = loading.read_module
    monkeypatch.setattr(
        loading, "read_module", lambda *arguments: (DAMAGE[damage](data_file), read_module(*arguments))[1]
    )
    if held.LARGEST_COPIED:
        layer.check(nnopt.compile(data_file.with_name("model.onnx")))
    else:
        with pytest.raises(nnopt.Error, match=r"w\.bin was overwritten"):
            nnopt.compile(data_file.with_name("model.onnx"))
        assert store.entries() == []


def test_an_unpickled_model_writes_nothing(layer, data_file, tmp_path, monkeypatch):
    data = pickle.dumps(nnopt.compile(data_file.with_name("model.onnx"), cache=False))
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    layer.check(model := pickle.loads(data))
    layer.check(model, batch=0)
    assert list((tmp_path / "temp").iterdir()) == []


@pytest.mark.posix
def test_only_files_are_cached_unasked(layer, tmp_path):
    reader, writer = os.pipe()
    os.write(writer, data := layer.proto.SerializeToString()), os.close(writer)
    for source in data, layer.proto, nnopt.load(data), f"/dev/fd/{reader}":
        layer.check(model := nnopt.compile(source))
        layer.check(pickle.loads(pickle.dumps(model)), batch=0)
    os.close(reader)
    assert store.entries() == []
    nnopt.compile(data, cache=True), nnopt.compile(layer.save(tmp_path / "m.onnx"), threads=5)
    assert sorted(entry.name for entry in store.entries()) == ["(in memory)", "m.onnx"]


def test_a_model_with_a_users_op_is_not_cached(own_ops):
    for factor in 2, 3:
        nn.OPERATORS.pop("scaled", None)  # as a new process would find it
        scaled = nn.Function("scaled", 1, "f", expansion=lambda x, factor=factor: x * factor)
        assert nnopt.compile(module_of(scaled(tensor(1)))[0], cache=True)([1]) == factor


@pytest.mark.parametrize("stage", ["linalg", "affine"])
def test_lowered_ir_runs_only_when_trusted(layer, stage, tmp_path):
    lower(module := nnopt.load(layer.proto), stage, Options(USUAL))
    (path := tmp_path / "low.mlir").write_text(format_module(module))
    layer.check(model := nnopt.compile(path, trusted=True))
    layer.check(pickle.loads(pickle.dumps(model)))
    for source in path, path.read_bytes(), nnopt.load(path):
        with pytest.raises(nnopt.Error, match="trusted=True or --trusted"):
            nnopt.compile(source)
    with pytest.raises(nnopt.Error, match="trusted must be True or False"):
        nnopt.compile(path, trusted="no")


@pytest.mark.parametrize(
    ("kind", "given"),
    [("float16", [1, 101325]), ("float16", [-7e4]), ("float", [1e39]), ("bfloat16", np.float32([3.4e38]))],
)
def test_a_finite_value_that_does_not_fit_is_an_error(kind, given, onnx_model):
    model = nnopt.compile(onnx_model(f"g ({kind}[n] x) => ({kind}[n] y) {{ y = Neg(x) }}"))
    with pytest.raises(nnopt.Error, match=r"input 'x' holds .*, which does not fit"):
        model(given)
    np.testing.assert_array_equal(model([np.inf, np.nan, 2]).astype(float), [-np.inf, np.nan, -2])
