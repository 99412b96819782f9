"""Cheap jobs for the tests of workers, which import this module by its name."""

import os
import sys
import time


def job(wish, number=0):
    return f"{os.getpid()} {wish} {number}".encode()


def errand(job):
    """It says who did the job. Only a worker grants the job's wish to die, to print or to hang."""
    caller, wish, _ = job.decode().split()
    if wish == "fail":
        raise ValueError("this job cannot be done")
    if int(caller) == os.getpid():
        return b"caller"
    if wish == "die":
        os._exit(9)
    if wish == "print":
        print("Hello from a library", flush=True)
    if wish == "hang":
        time.sleep(600)
    return f"worker {sys.flags.ignore_environment}".encode() if wish == "flags" else b"worker"


def same_everywhere():
    return "1.0"


def different_everywhere():
    return str(os.getpid())


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def leave_all_to(workers):
    """Waits until the workers have taken every job, so that a test does not depend on who is quicker."""
    wait_until(workers._waiting.empty)


def one_by_a_worker(wish="nothing"):
    """The answer to one job, which is left to a worker if one has been started."""
    from nnopt.core.system.workers import Workers

    workers = Workers(errand, same_everywhere)
    try:
        workers.start(1)
        workers.submit(job(wish))
        if workers._processes:
            leave_all_to(workers)
        return next(workers.answers())[1].decode()
    finally:
        workers.stop()
