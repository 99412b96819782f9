"""Each operation of a stream is whole or undone, wherever it is stopped, and a copy of a stream is independent."""

import copy
import os
import signal
import sys
import threading
from itertools import count

import numpy as np
import pytest
from onnx_models import floats, parse

import nnopt
from nnopt.runtime.executable import Call

GRAPH = """g (float[b, n] x, int64[1] at, float[b, p] k, float[b, p] v, float[b, 1] sum) => (y, k2, v2, sum2)
    <int64[1] one = {1}> {
    minus = Neg(x)  k2 = Concat<axis = 1>(k, x)  v2 = Concat<axis = 1>(v, minus)
    new = ReduceSum(x, one)  sum2 = Add(sum, new)  y = Gather<axis = 1>(k2, at) }"""
CACHES = {"k": "k2", "v": "v2"}
RNG = np.random.default_rng(3)
PROMPT, MORE = floats(RNG, 3, 6), floats(RNG, 3, 70)


@pytest.fixture(scope="module")
def model():
    return nnopt.compile(parse(GRAPH, 21), threads=1)


def step(stream, x, at=0):
    total = {"sum": np.zeros((len(x), 1), np.float32)} if len(stream.inputs) == 3 else {}
    return stream.run({"x": x, "at": [at], **total})


def started(model, carry):
    step(stream := model.stream(carry), PROMPT)
    return stream


def contents(stream):
    return {name: tensor.tolist() for name, tensor in stream.state.items()}


def is_stopped(operation, stream, moment, handler):
    """Counts the places where Python could run a signal's handler, and calls this one at place number `moment`."""
    moments = count()

    def watch(frame, event, argument):
        if event in ("call", "c_return") and next(moments) == moment:
            handler()

    sys.setprofile(watch)
    try:
        operation(stream)
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return next(moments) > moment


OPERATIONS = {
    "a step": lambda stream: step(stream, MORE[:, :1]),
    "a step that needs more room": lambda stream: step(stream, MORE),
    "other rows": lambda stream: stream.select([1, 2, 0]),
    "fewer rows": lambda stream: stream.select([2, 0]),
    "truncate": lambda stream: stream.truncate(2),
    "reset": lambda stream: stream.reset({"k": MORE, "v": MORE}),
}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # as when a generator is being closed
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_is_whole_or_undone_wherever_it_is_interrupted(model, name):
    def interrupt():
        raise KeyboardInterrupt

    first = started(model, CACHES if name == "truncate" else {**CACHES, "sum": "sum2"})
    OPERATIONS[name](done := copy.copy(first))
    ends = [contents(first), contents(done)]
    for moment in count():
        if not is_stopped(OPERATIONS[name], stream := copy.copy(first), moment, interrupt):
            break
        before = contents(stream)
        assert before in ends, f"at moment {moment}"
        step(stream, np.ones((len(before["k"]), 1), np.float32))
        assert stream.state["v"].tolist() == [[*row, -1] for row in before["v"]]
    assert moment > 10 and ends[0] != ends[1]


def test_a_handler_may_read_a_stream_in_mid_step_but_not_change_it(model, monkeypatch):
    stream, run, seen = started(model, CACHES), Call.run, []

    def run_after_a_handler(*arguments, **others):
        seen.append(stream.state["k"])
        with pytest.raises(nnopt.Error, match="from inside one of its own operations"):
            stream.reset()
        return run(*arguments, **others)

    monkeypatch.setattr(Call, "run", run_after_a_handler)
    step(stream, MORE)
    np.testing.assert_array_equal(seen, [PROMPT])
    assert stream.length == 76


def test_a_step_that_fails_is_run_once(model, monkeypatch):
    stream, run, calls = started(model, CACHES), Call.run, []
    monkeypatch.setattr(Call, "run", lambda *arguments, **others: calls.append(1) or run(*arguments, **others))
    with pytest.raises(nnopt.Error, match="out of range"):
        step(stream, PROMPT, at=99)
    assert len(calls) == 1 and stream.length == 6


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_in_mid_step_leaves_the_child_the_stream_as_it_was(model, monkeypatch):
    stream, run, inside, forked = started(model, CACHES), Call.run, threading.Event(), threading.Event()

    def run_and_wait(*arguments, **others):
        outputs = run(*arguments, **others)
        if threading.current_thread() is worker:
            inside.set()
            forked.wait()
        return outputs

    monkeypatch.setattr(Call, "run", run_and_wait)
    (worker := threading.Thread(target=step, args=(stream, MORE))).start()
    assert inside.wait(60)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            step(stream, PROMPT)
            os._exit(not np.array_equal(stream.state["k"], np.hstack([PROMPT, PROMPT])))
        finally:
            os._exit(2)
    forked.set()
    worker.join()
    assert os.waitpid(child, 0)[1] == 0 and stream.length == 76


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_goes_its_own_way(model, duplicate):
    stream = started(model, {**CACHES, "sum": "sum2"})
    before, other = contents(stream), duplicate(stream)
    other.select([2, 2, 0])
    assert contents(stream) == before
    step(other, MORE[:, :2])
    step(stream, MORE[:, 2:5])
    np.testing.assert_array_equal(other.state["k"], np.hstack([PROMPT[[2, 2, 0]], MORE[:, :2]]))
    np.testing.assert_array_equal(stream.state["k"], np.hstack([PROMPT, MORE[:, 2:5]]))
    assert model.versions == 1
