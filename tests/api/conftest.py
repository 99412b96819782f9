import functools
import logging

import numpy as np
import onnx
import onnx.parser
import pytest

from nnopt.pipeline import images, kernels
from nnopt.runtime import cache


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    for name in "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA":
        monkeypatch.setenv(name, str(tmp_path / "cache"))
    return cache.folder()


@pytest.fixture
def compiles(caplog):
    """Gives the number of compiles so far."""
    caplog.set_level(logging.INFO, "nnopt")
    return lambda: sum(record.msg.startswith("compiled") for record in caplog.records)


@pytest.fixture
def jobs(monkeypatch):
    """The list of the kernels' jobs that this process has done itself. No other process helps unless a test says so."""
    done = []

    @functools.wraps(kernels.compile_job)
    def noting(job):
        done.append(job)
        return kernels.compile_job(job)

    monkeypatch.setattr(images, "compile_job", noting)
    monkeypatch.setattr(images, "_workers_for", lambda module, target: 0)
    return done


@pytest.fixture
def onnx_model():
    def build(graph, **weights):
        proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
        proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
        return proto

    return build


class Layer:
    """tanh(x[:1000] @ w), with an open batch. One of `LONGER` rows takes another version."""

    LONGER = 1001

    def __init__(self, build, seed):
        random = np.random.default_rng(seed)
        self.w = random.standard_normal((37, 21), np.float32) / 6
        self.x = random.standard_normal((5, 37), np.float32)
        graph = """g (float[batch, 37] x) => (float[batch, 21] y) {
            n = Shape<end = 1>(x)  e = Min(n, b)  r = Slice(x, a, e)  h = MatMul(r, w)  y = Tanh(h) }"""
        self.proto = build(graph, w=self.w, a=np.int64([0]), b=np.int64([1000]))

    def save(self, path, **options):
        onnx.save(onnx.ModelProto.FromString(self.proto.SerializeToString()), path, format="protobuf", **options)
        return path

    def save_with_external_data(self, folder):
        folder.mkdir(exist_ok=True)
        (folder / "w.bin").unlink(missing_ok=True)  # onnx appends
        return self.save(folder / "model.onnx", save_as_external_data=True, location="w.bin")

    def check(self, model, batch=5):
        y = model(x := np.resize(self.x, (batch, 37)))
        assert y.dtype == np.float32 and y.shape == (min(batch, 1000), 21)
        np.testing.assert_allclose(y, np.tanh(x[:1000] @ self.w), atol=1e-5)


@pytest.fixture
def layer(onnx_model):
    return Layer(onnx_model, 0)


@pytest.fixture
def other_layer(onnx_model):
    return Layer(onnx_model, 1)
