"""The processes that help with a compile. Each test says how many there are, whatever CPUs the host has."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from api.errands import different_everywhere, errand, job, leave_all_to, same_everywhere, wait_until

import nnopt
from nnopt.core.system import workers as module
from nnopt.core.system.workers import Workers
from nnopt.core.target import target_named
from nnopt.dialects import nn
from nnopt.pipeline import images

TESTS = Path(__file__).parents[1]
STRIPES = TESTS.parent / "examples/stripes.mlir"


@pytest.fixture
def started(monkeypatch):
    """The list of the processes that have been started. None may outlive the test."""
    processes, start = [], subprocess.Popen

    def noting(*arguments, **options):
        processes.append(start(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", noting)
    yield processes
    assert all(process.returncode is not None for process in processes)


@pytest.fixture
def workers(started):
    yield (workers := Workers(errand, same_everywhere))
    workers.stop()


def answers_to(workers, *wishes, when=leave_all_to):
    asked = [job(wish, number) for number, wish in enumerate(wishes)]
    for each in asked:
        workers.submit(each)
    when(workers)
    answers = list(workers.answers())
    assert sorted(each for each, _ in answers) == sorted(asked)
    return [dict(answers)[each].decode() for each in asked]


def at_once(workers):
    pass


def test_every_job_is_answered_once(workers):
    workers.start(2)
    assert answers_to(workers, *["nothing"] * 50) == ["worker"] * 50
    assert set(answers_to(workers, *["nothing"] * 500, when=at_once)) <= {"worker", "caller"}


def test_the_caller_takes_over_from_a_worker_that_dies_in_mid_job(workers):
    workers.start(1)
    assert answers_to(workers, "nothing", "die", "nothing") == ["worker", "caller", "caller"]
    assert answers_to(workers, "nothing", when=at_once) == ["caller"]


def test_the_caller_takes_over_from_a_worker_that_hangs(workers, monkeypatch):
    monkeypatch.setattr(module, "_PATIENCE", 0.1)
    workers.start(1)
    assert answers_to(workers, "hang") == ["caller"]


def test_a_job_that_prints_spoils_no_answer(workers):
    workers.start(1)
    assert answers_to(workers, "print", "nothing") == ["worker", "worker"]


def test_an_error_is_raised_in_the_caller(workers):
    workers.start(1)
    with pytest.raises(ValueError, match="this job cannot be done"):
        answers_to(workers, "fail")


def test_a_worker_whose_job_fails_exits_and_does_not_crash():
    names = [("api.errands", "errand"), ("api.errands", "same_everywhere")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", module._START], **pipes) as process:
        module._send(process.stdin, (sys.path, names))
        assert pickle.load(process.stdout) == same_everywhere()
        module._send(process.stdin, job("fail"))
        assert (process.wait(120), process.stderr.read()) == (1, b"")


def test_a_worker_with_other_packages_gets_no_job(started):
    (workers := Workers(errand, different_everywhere)).start(1)
    assert answers_to(workers, "nothing", when=lambda _: started[0].wait(120)) == ["caller"]


@pytest.mark.parametrize("script", ["raise SystemExit(1)", "print('Welcome to this Python')"])
def test_a_worker_that_does_not_come_up_gets_no_job(script, workers, started, monkeypatch):
    monkeypatch.setattr(module, "_START", script)
    workers.start(1)
    assert answers_to(workers, "nothing", when=lambda _: started[0].wait(120)) == ["caller"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("frozen", True),
        ("executable", ""),
        ("executable", None),
        ("executable", "uwsgi"),
        ("executable", "python-gone"),
    ],
)
def test_a_program_with_no_interpreter_to_start_works_alone(name, value, workers, started, monkeypatch):
    monkeypatch.setattr(sys, name, value, raising=False)
    workers.start(2)
    assert started == [] and answers_to(workers, "nothing", when=at_once) == ["caller"]


def test_a_program_with_no_thread_to_spare_works_alone(workers, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    workers.start(2)
    assert answers_to(workers, "nothing", when=at_once) == ["caller"]


def output_of(script, folder, *flags):
    (folder / "script.py").write_text(f"import sys\nsys.path[:] = {sys.path!r}\n{script}", "utf-8")
    done = subprocess.run([sys.executable, *flags, folder / "script.py"], capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_a_script_with_no_main_guard_runs_once_and_passes_on_its_isolation(tmp_path):
    script = "from api.errands import one_by_a_worker\nprint('start')\nprint(one_by_a_worker('flags'))"
    assert output_of(script, tmp_path, "-E", "-X", "dev") == ["start", "worker 1"]


def test_a_daemon_process_has_workers(tmp_path):
    script = """
import multiprocessing
from api.errands import one_by_a_worker
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as daemons:
        print(daemons.apply(one_by_a_worker))"""
    assert output_of(script, tmp_path) == ["worker"]


@pytest.mark.posix
def test_a_dead_worker_does_not_kill_a_program_that_heeds_sigpipe(tmp_path):
    script = """
import signal
from api.errands import *
from nnopt.core.system.workers import Workers
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
(workers := Workers(errand, same_everywhere)).start(1)
workers.submit(job("nothing")), leave_all_to(workers), list(workers.answers())
workers._processes[0].kill(), workers._processes[0].wait()
workers.submit(job("nothing")), leave_all_to(workers)
print(next(workers.answers())[1].decode())"""
    assert output_of(script, tmp_path) == ["caller"]


@pytest.mark.posix
def test_a_worker_ends_in_mid_job_when_its_caller_is_killed():
    """The worker inherits the end of a pipe, which closes when it ends."""
    script = f"""
import functools, os, subprocess, sys
sys.path[:] = {sys.path!r}
subprocess.Popen = functools.partial(subprocess.Popen, pass_fds=[os.dup(1)])
from api.errands import *
from nnopt.core.system.workers import Workers
(workers := Workers(errand, same_everywhere)).start(1)
workers.submit(job("hang")), leave_all_to(workers)
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, timeout=120).returncode == -9


@pytest.mark.posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_waits_until_a_worker_has_started(workers, monkeypatch):
    entered, forked, start = threading.Event(), threading.Event(), subprocess.Popen
    was_overtaken = []

    def slowly(*arguments, **options):
        entered.set()
        was_overtaken.append(forked.wait(0.3))
        return start(*arguments, **options)

    monkeypatch.setattr(subprocess, "Popen", slowly)
    (starting := threading.Thread(target=workers.start, args=[1])).start()
    entered.wait()
    if (child := os.fork()) == 0:
        os._exit(0)
    forked.set(), starting.join(), os.waitpid(child, 0)
    assert was_overtaken == [False]


@pytest.mark.parametrize(
    ("ops", "widths", "threads", "cpus", "count"),
    [(200, 5, 8, 8, 0), (20, 15, 8, 8, 1), (3200, 15, 8, 8, 3), (3200, 15, 1, 8, 0), (3200, 15, 8, 2, 1)],
)
def test_the_workers_fit_the_model_the_threads_and_the_cpus(ops, widths, threads, cpus, count, monkeypatch):
    def chain(x):
        for width in range(4, 4 + widths):
            x = x @ np.ones((width - 1, width), np.float32)
        for _ in range(ops):
            x = -x
        return x

    monkeypatch.setattr(images, "available_cpus", lambda: cpus)
    assert images._workers_for(nnopt.build(chain, x=("float32", [3])), target_named(threads=threads)) == count


@pytest.fixture
def helped(jobs, started, monkeypatch):
    """Once this is called, a compile starts one worker, and calls `first` before it does any job itself."""

    def help(first=leave_all_to):
        class Patient(Workers):
            def answers(self):
                first(self)
                return super().answers()

        monkeypatch.setattr(images, "Workers", Patient)
        monkeypatch.setattr(images, "_workers_for", lambda module, target: 1)

    return help


def test_the_code_and_the_results_are_the_same_with_workers(helped, jobs, started, monkeypatch):
    def compiled():
        jobs.clear()
        model = nnopt.compile(STRIPES, cache=False, threads=2)
        return made[-1].code, model(pictures).tobytes(), len(jobs)

    made, compile_image = [], images.compile_image
    monkeypatch.setattr(images, "compile_image", lambda *a, **k: made.append(compile_image(*a, **k)) or made[-1])
    monkeypatch.setenv("PYTHONHASHSEED", "77")
    pictures = np.random.default_rng(0).random((2, 96, 96, 3), np.float32)
    *alone, all_jobs = compiled()
    helped()
    *shared, own_jobs = compiled()
    assert alone == shared and own_jobs < all_jobs and len(started) == 1


def test_an_error_in_a_kernel_is_the_same_with_workers(helped, started, monkeypatch):
    """No valid model has such a kernel, so its description is given an op that has no code."""

    def spoiled(description, target, job_for=images.job_for):
        nodes = tuple(node._replace(operator=nn.Concat(0)) for node in description.nodes)
        return job_for(replace(description, nodes=nodes), target)

    def message():
        with pytest.raises(nnopt.Error, match=r"nn\.concat") as caught:
            nnopt.compile(nnopt.build(lambda x: -x, x=("float32", [3])))
        return type(caught.value), str(caught.value)

    monkeypatch.setattr(images, "job_for", spoiled)
    alone = message()
    helped()
    assert message() == alone and len(started) == 1


def test_ctrl_c_leaves_no_worker_and_no_thread(helped, started, layer):
    before = set(threading.enumerate())
    helped(lambda workers: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        nnopt.compile(layer.proto)
    assert len(started) == 1 and started[0].returncode is not None
    wait_until(lambda: set(threading.enumerate()) <= before)
