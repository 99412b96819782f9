"""A model in a process that has signals, forks, pinned threads, other float modes and too little memory."""

import contextlib
import ctypes
import os
import platform
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnopt
from nnopt.core.system.calls import libc
from nnopt.frontends.common import forms
from nnopt.runtime import weights

pytestmark = pytest.mark.posix

ENDLESS = """g (float[1] x, bool go) => (float[1] y) {
    y = Loop("", go, x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) { d = Identity(go) t = Sin(s) }>
}"""
COUNTED = """g (float[1] x) => (float[1] y) <int64 n = {4611686018427387904}> {
    y = Loop(n, "", x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) { d = Identity(c) t = Sin(s) }>
}"""
UNSQUEEZE = "g (float[6] x, int64[1] axes) => (float[a, b] y) { r = Unsqueeze(x, axes) y = Softmax(r) }"


@contextlib.contextmanager
def raising_on(number, error):
    def handler(*_):
        raise error

    previous = signal.signal(number, handler)
    try:
        yield handler
    finally:
        signal.signal(number, previous)


@pytest.mark.parametrize("graph", [ENDLESS, COUNTED])
def test_a_signal_stops_a_loop_that_never_ends(graph, onnx_model):
    model, error = nnopt.compile(onnx_model(graph)), TimeoutError("too slow")
    for _ in range(2):
        with raising_on(signal.SIGALRM, error), pytest.raises(TimeoutError) as caught:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            model(*[[1], True][: len(model.inputs)])
        assert caught.value is error
    assert graph is COUNTED or model([1], False) == 1


def test_ctrl_c_ends_the_command(onnx_model, tmp_path):
    onnx.save(onnx_model(COUNTED), tmp_path / "m.onnx")
    script = """
import os, signal, sys, threading
from nnopt.runtime.model import Model
from nnopt.tools import cli
run = Model._run
Model._run = lambda *arguments: threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start() or run(*arguments)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(cli.main(["run", sys.argv[1]]))"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "m.onnx"], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (130, b"")


@pytest.mark.parametrize("error", [TimeoutError("late"), ValueError("late"), nnopt.Error("late"), KeyboardInterrupt()])
def test_a_handlers_exception_goes_through_a_compile_and_is_forgotten(error, onnx_model, monkeypatch):
    model, axis_in = nnopt.compile(onnx_model(UNSQUEEZE)), forms.axis_in
    with monkeypatch.context() as patch, raising_on(signal.SIGUSR1, error) as handler:
        patch.setattr(forms, "axis_in", lambda *arguments: signal.raise_signal(signal.SIGUSR1) or axis_in(*arguments))
        with pytest.raises(type(error)) as caught:
            model(np.ones(6), [0])
        assert caught.value is error and signal.getsignal(signal.SIGUSR1) is handler
    assert model(np.ones(6), [1]).shape == (6, 1) and model(np.ones(6), [0]).shape == (1, 6)


@pytest.mark.parametrize("how", ["python", "system"])
def test_a_failed_allocation_is_an_error_and_is_forgotten(how, onnx_model, monkeypatch):
    model, allocate = nnopt.compile(onnx_model(UNSQUEEZE)), weights.allocate
    with monkeypatch.context() as patch:
        patch.setattr(weights, "allocate", lambda _: np.empty(2**60, np.uint8) if how == "python" else allocate(2**60))
        with pytest.raises(nnopt.Error, match=r"out of memory|cannot allocate"):
            model(np.ones(6), [0])
    assert model(np.ones(6), [0]).shape == (1, 6)


def test_a_child_forked_while_the_compiler_is_imported_can_compile(layer, tmp_path):
    script = """
import os, signal, sys, threading, time, numpy, nnopt
model = nnopt.compile(sys.argv[1])
assert "xdsl" not in sys.modules
threading.Thread(target=model, args=[numpy.ones((1001, 37))]).start()
while sys.argv[2] not in sys.modules:
    time.sleep(0.001)
if os.fork() == 0:
    signal.alarm(100)
    os._exit(model(numpy.ones((1001, 37))).shape != (1000, 21))
sys.exit(os.wait()[1] != 0)"""
    for package in "xdsl", "onnx":
        layer.proto.doc_string = package
        nnopt.compile(path := layer.save(tmp_path / "model.onnx"))
        done = subprocess.run([sys.executable, "-W", "ignore", "-c", script, path, package], capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")


def test_a_compile_imports_nothing_behind_a_forks_back(layer, tmp_path):
    script = """
import sys, nnopt
from nnopt.core.system import forks
sys.addaudithook(lambda event, details: event == "import" and not forks._importing._is_owned() and print(details[0]))
for path in sys.argv[1:]:
    nnopt.compile(path)"""
    sources = [Path(__file__).parents[2] / "examples/stripes.mlir", layer.save(tmp_path / "model.onnx")]
    assert subprocess.check_output([sys.executable, "-c", script, *sources], text=True).split() == []


@contextlib.contextmanager
def flushing_denormals():
    """As `torch.set_flush_denormal(True)` does. The words are those of glibc's `fenv_t`."""
    word, bits = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}[platform.machine()]
    saved, changed = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    libc.fegetenv(saved), libc.fegetenv(changed)
    changed[word] |= bits
    libc.fesetenv(changed)
    try:
        yield
    finally:
        libc.fesetenv(saved)


def test_results_do_not_depend_on_the_callers_float_mode(onnx_model):
    graph = """g (float[1048576] x, float[1] u) => (float16[1048576] h, float[1048576] y, float[1] z) {
        h = Cast<to = 10>(x)  y = Mul(x, a)  c = Mul(a, b)  z = Add(u, c) }"""
    a, b, x = np.float32([1e-36]), np.float32([1e-4]), np.full(1 << 20, 5e-5, np.float32)
    proto, feeds = onnx_model(graph, a=a, b=b), {"x": x, "u": np.float64([3e-40])}
    expected = [x.astype(np.float16), x * a, feeds["u"].astype(np.float32) + a * b]
    with flushing_denormals():
        model = nnopt.compile(proto, threads=7)  # a size of team that no other test has started
        results = [model.run(feeds), nnopt.evaluate(proto, feeds)]
        flushed = a * b
    assert flushed == 0 and all(part.all() for part in expected)
    for outputs in [*results, model.run(feeds)]:
        assert [output.tobytes() for output in outputs] == [part.tobytes() for part in expected]


def test_workers_follow_their_callers_cpus(onnx_model):
    model, x = (
        nnopt.compile(onnx_model("g (float[1048576] x) => (float[1048576] y) { y = Tanh(x) }"), threads=9),
        np.ones(1 << 20),
    )
    everywhere, before = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))

    def pinned():
        os.sched_setaffinity(0, {min(everywhere)})
        model(x)

    (thread := threading.Thread(target=pinned)).start(), thread.join()
    workers = set(map(int, set(os.listdir("/proc/self/task")) - before)) - {thread.native_id}
    assert len(workers) == 8
    for _ in range(3000):
        model(x)
        if all(os.sched_getaffinity(worker) == everywhere for worker in workers):
            return
        time.sleep(0.01)
    pytest.fail("the workers are still pinned")
