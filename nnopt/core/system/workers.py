"""Independent jobs, shared between the calling thread and other processes.

A worker is a new interpreter that imports one function and nothing of the user's program. So it needs no guard around
a script's main code, no fork, and no right to have children under `multiprocessing`. The caller never waits for one to
start, and does the job itself whenever a worker fails, so workers can only change how long the work takes.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from queue import Empty, SimpleQueue
from threading import RLock, Thread
from typing import IO, Any

from nnopt.core.system.calls import UNSEEN_PROCESS, survive_closed_pipes
from nnopt.core.system.collector import paused_gc
from nnopt.core.system.forks import wait_at_fork

_START = (
    "import pickle, sys; sys.path[:], names = pickle.load(sys.stdin.buffer)\n"
    f"import {__name__} as workers; workers.serve(names)"
)
_JOBS_IN_HAND = 2
"""A worker holds its next job already, since the thread that feeds it must wait for its turn at the GIL."""
_PATIENCE = 60
"""After this many seconds without an answer, the caller takes its jobs back."""

_starting = RLock()
"""A fork while a process starts would inherit the far ends of its pipes, and the caller would wait for that child."""
wait_at_fork(_starting)


class Workers:
    """It calls `function`, which must be pure, once for each job.

    A worker gets jobs only if `fingerprint` gives the same there as here, since packages may have been upgraded after
    this process imported them. Both functions must be at the top of their modules.
    """

    def __init__(self, function: Callable[[bytes], bytes], fingerprint: Callable[[], str]) -> None:
        self._function, self._fingerprint = function, fingerprint
        self._waiting: SimpleQueue[bytes | None] = SimpleQueue()
        self._returned: SimpleQueue[tuple[bytes, bytes | None]] = SimpleQueue()
        """Each job that a worker took, with its answer, or with None if it has none."""
        self._unanswered = 0
        self._processes: list[subprocess.Popen[bytes]] = []

    def start(self, count: int) -> None:
        """Starts up to this many processes."""
        with suppress(OSError, RuntimeError):  # the system has no process or no thread to spare
            for _ in range(count):
                self._processes.append(process := start_python(_START))
                Thread(target=self._feed, args=[process], name="nnopt", daemon=True).start()

    def stop(self) -> None:
        """It waits for the processes, or a program that waits for a child of its own might be given one of them."""
        for process in self._processes:
            process.kill()
            self._waiting.put(None)
        for process in self._processes:
            process.wait()
        self._processes.clear()

    def submit(self, job: bytes) -> None:
        self._unanswered += 1
        self._waiting.put(job)

    def answers(self) -> Iterator[tuple[bytes, bytes]]:
        """Each job with its answer, as they get done. More jobs may be submitted meanwhile."""
        while self._unanswered:
            job, answer = self._next()
            self._unanswered -= 1
            yield job, self._function(job) if answer is None else answer

    def _next(self) -> tuple[bytes, bytes | None]:
        while True:
            with suppress(Empty):
                return self._returned.get_nowait()
            with suppress(Empty):
                if (job := self._waiting.get_nowait()) is not None:
                    return job, None
            try:
                return self._returned.get(timeout=_PATIENCE)
            except Empty:
                for process in self._processes:
                    process.kill()

    def _feed(self, process: "subprocess.Popen[bytes]") -> None:
        """This runs on a thread of its own for as long as the process lives."""
        assert process.stdin is not None and process.stdout is not None
        survive_closed_pipes()
        held: deque[bytes] = deque()
        with suppress(Exception), process:
            try:
                names = [(each.__module__, each.__name__) for each in (self._function, self._fingerprint)]
                _send(process.stdin, ([entry for entry in sys.path if isinstance(entry, str)], names))
                if self._fingerprint() == pickle.load(process.stdout):
                    self._exchange(process.stdin, process.stdout, held)
            finally:
                for job in held:
                    self._returned.put((job, None))
                process.kill()

    def _exchange(self, jobs: IO[bytes], answers: IO[bytes], held: deque[bytes]) -> None:
        while True:
            with suppress(Empty):
                while len(held) < _JOBS_IN_HAND:
                    if (job := self._waiting.get(block=not held)) is None:
                        return
                    held.append(job)
                    _send(jobs, job)
            answer = pickle.load(answers)
            self._returned.put((held.popleft(), answer))


def start_python(code: str, *arguments: str) -> "subprocess.Popen[bytes]":
    """Starts a new interpreter on this code, with pipes for its standard input and output."""
    if getattr(sys, "frozen", False) or not os.path.basename(sys.executable or "").lower().startswith("python"):
        raise OSError("a program that embeds Python, or is frozen, has no interpreter to start")
    command = [sys.executable, "-P", *_inherited_flags(), "-c", code, *arguments]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with _starting:
        return subprocess.Popen(command, env=environment, creationflags=UNSEEN_PROCESS, **pipes)


def _inherited_flags() -> list[str]:
    """A worker must not run start-up code that this interpreter was told to ignore, or write where it would not."""
    flags = {"-E": sys.flags.ignore_environment, "-s": sys.flags.no_user_site, "-B": sys.dont_write_bytecode}
    return [flag for flag, is_set in flags.items() if is_set]


def _send(stream: IO[bytes], message: object) -> None:
    pickle.dump(message, stream)
    stream.flush()


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Moves the two pipes out of the reach of libraries.

    One that prints would spoil an answer. On Windows, one that looks at the standard input as it loads would wait for
    ever behind the thread that reads from there.
    """
    asked, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    return asked, answers


def serve(names: list[tuple[str, str]]) -> None:
    """This is a worker's whole life. It reads ahead on a thread, so that neither side can block the other's writing."""
    asked, answers = _take_standard_streams()
    jobs: SimpleQueue[bytes] = SimpleQueue()

    def read() -> None:
        try:
            while True:
                jobs.put(pickle.load(asked))
        finally:
            os._exit(0)  # the caller has gone

    Thread(target=read, daemon=True).start()
    try:
        with paused_gc():
            function, fingerprint = (getattr(import_module(module), name) for module, name in names)
            gc.freeze()
            _send(answers, fingerprint())
            while True:
                _send(answers, function(jobs.get()))
                gc.collect(0)
    finally:
        os._exit(1)  # Python's own exit may abort and dump core, since the other thread holds the lock of a stream
