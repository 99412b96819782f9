"""Spreading pure Python work over the cores."""

import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from nnopt.core.system.machine import available_cpus

T = TypeVar("T")
R = TypeVar("R")

_job: list[Any] = []


def in_parallel(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Does what `map` does, in forked workers. They inherit both arguments, so only the results must pickle.

    Only Linux forks safely, so on other systems the work stays in this process.
    """
    count = min(available_cpus(), len(items))
    if count < 2 or sys.platform != "linux":
        yield from map(function, items)
        return
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(count, context, initializer=_job.extend, initargs=([function, items],))
    try:
        yield from pool.map(_work, range(len(items)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _work(index: int) -> Any:
    function, items = _job
    return function(items[index])
