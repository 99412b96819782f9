"""Pickles, forks and exits."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nnopt
from nnopt.dialects import nn
from nnopt.rewrite import rule, variables
from nnopt.sources import loading

(x,) = variables("x")


def test_a_pickle_holds_the_graph_and_the_options_but_no_code(layer, tmp_path, compiles):
    settings = nnopt.Settings(div_to_mul=False)
    path = layer.save(tmp_path / "model.onnx")
    data = pickle.dumps(nnopt.compile(path, shapes={"x": (5, 37)}, threads=3, settings=settings, cache=False))
    assert path.read_bytes() in data and len(data) < path.stat().st_size + 400
    path.unlink()
    model = pickle.loads(data)
    assert compiles() == 1
    layer.check(model)
    assert (model.threads, model.inputs[0].shape, model._compiler.settings) == (3, (5, 37), settings)


def test_a_module_pickles_and_copies(layer):
    model = nnopt.compile(nnopt.optimize(layer.proto))
    layer.check(pickle.loads(pickle.dumps(model)))
    layer.check(copy.deepcopy(model))


def test_external_data_travels(layer, tmp_path):
    path = layer.save_with_external_data(tmp_path / "m")
    data = pickle.dumps(nnopt.compile(path, cache=False))
    (path.parent / "w.bin").unlink()
    layer.check(pickle.loads(pickle.dumps(pickle.loads(data))))


def test_a_pickle_never_takes_a_file_from_outside_the_folder(layer, tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "private").write_bytes(b"confidential")
    (tmp_path / "m/link").symlink_to(tmp_path / "private")
    for location in "link", "../private", str(tmp_path / "private"):
        layer.proto.metadata_props.add(key="location", value=location)
    assert b"confidential" not in pickle.dumps(nnopt.compile(layer.save(tmp_path / "m/model.onnx")))


@rule(nn.tanh(x))
def drop_tanh(x):
    return x


def test_a_rule_travels_by_name(layer):
    model = pickle.loads(pickle.dumps(nnopt.compile(layer.proto, passes=[drop_tanh])))
    np.testing.assert_allclose(model(layer.x), layer.x @ layer.w, atol=1e-5)


def test_no_rule_runs_without_the_optimizer(layer):
    layer.check(nnopt.compile(layer.proto, passes=[drop_tanh], settings=nnopt.Settings(optimize=False)))


# Pickles are kept for years. These must load for ever, and a new format adds a fixture beside them.
FORMAT_1 = (
    b"cnnopt.pipeline.recipe\nunpickle\n((dVformat\nI1\nsVmodel\nc_codecs\nencode\n(V!t = tensor<?x3xf3"
    b"2, #nn.dims<n, 3>>\\u000afunc.func @main(%x: !t) -> !t {\\u000a  %c = nn.constant dense<[2.0"
    b", 4.0, 8.0]> : tensor<3xf32>\\u000a  %y = nn.div %x, %c : !t\\u000a  return %y : !t\\u000a}\nV"
    b"latin1\ntRsVexternal\n(dsVshapes\n(dVx\n(I2\nI3\ntssVsettings\n(dVdiv_to_mul\nI00\nssVpasses\n(tsVth"
    b"reads\nNsVcache\nI01\nstR."
)


FORMAT_2 = (
    b"cnnopt.pipeline.recipe\nunpickle\n((dVformat\nI2\nsVmodel\nc_codecs\nencode\n(V<ir_version: 8, opset_import: "
    b'["": 17]> g (float[n] x) => (float[n] y) { h = Relu(x) y = Neg(h) }\nVlatin1\ntRsVexternal\n(dsVshapes\n(ds'
    b"Vsettings\n(dsVpasses\n(tsVthreads\nI1\nsVcache\nI00\nsVtrusted\nI00\nsVoutputs\n(Vh\nVy\ntstR."
)


def test_format_2_still_loads():
    h, y = pickle.loads(FORMAT_2)([3, -2])
    assert (h.tolist(), y.tolist()) == ([3, 0], [-3, 0])


def test_format_1_still_loads():
    model = pickle.loads(FORMAT_1)
    assert model([[1, -2, 3], [4, 5, -6]]).tolist() == [[0.5, -0.5, 0.375], [2, 1.25, -0.75]]
    assert model.inputs[0].shape == (2, 3) and not model._compiler.settings.div_to_mul


@pytest.mark.parametrize(("old", "new"), [(b"Vformat\nI1\n", b"Vformat\nI99\n"), (b"div_to_mul", b"from_the_future")])
def test_a_pickle_from_a_later_release_is_refused(old, new):
    with pytest.raises(nnopt.Error, match="needs a newer nnopt"):
        pickle.loads(FORMAT_1.replace(old, new))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.posix
def test_a_child_forked_during_a_compile_can_run_and_compile(layer, monkeypatch):
    model = nnopt.compile(layer.proto, cache=False)
    entered, finish, read_module = threading.Event(), threading.Event(), loading.read_module

    def stall(*arguments):
        monkeypatch.setattr(loading, "read_module", read_module)
        entered.set(), finish.wait()
        return read_module(*arguments)

    monkeypatch.setattr(loading, "read_module", stall)
    compiling = threading.Thread(target=layer.check, args=(model, layer.LONGER))
    compiling.start(), entered.wait()
    if (child := os.fork()) == 0:
        try:
            layer.check(model), layer.check(model, layer.LONGER)
            os._exit(0)
        finally:
            os._exit(1)
    finish.set(), compiling.join()
    assert os.waitpid(child, 0)[1] == 0


def test_the_interpreter_exits_cleanly_with_calls_in_flight():
    script = """
import sys, threading, numpy, nnopt
model, images, called = nnopt.compile(sys.argv[1], threads=3), numpy.ones((16, 96, 96, 3), "f"), threading.Semaphore(0)
def serve():
    while True:
        model(images), called.release()
for _ in range(3):
    threading.Thread(target=serve, daemon=True).start()
for _ in range(20):
    called.acquire()
"""
    network = Path(__file__).parents[2] / "examples/stripes.mlir"
    result = subprocess.run([sys.executable, "-X", "dev", "-c", script, network], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_thread_can_compile_after_the_main_thread_has_ended(layer, tmp_path):
    script = """
import sys, threading, nnopt
def serve():
    threading.main_thread().join()
    print(nnopt.compile(sys.argv[1])([[0] * 37]).shape)
threading.Thread(target=serve).start()
"""
    path = layer.save(tmp_path / "model.onnx")
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "(1, 21)\n"


def test_models_compile_side_by_side(layer, other_layer):
    sources = [(each, source) for each in (layer, other_layer) for source in (each.proto, nnopt.load(each.proto))]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda pair: pair[0].check(nnopt.compile(pair[1])), sources))
    assert gc.isenabled()
