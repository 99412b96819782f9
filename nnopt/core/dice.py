"""Where a model's noise comes from.

Each random number is a hash of its position, of the node that draws it, and of two words that the runtime passes to
each call: fresh entropy, and the number of the call. A node with a seed uses the second, and any other the first. So a
draw is an ordinary function of an input. It cannot be folded, two draws are never equal ops, and neither the order of
the work nor the number of threads can change it.
"""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from random import Random

import numpy as np

from nnopt.core.dtypes import Array

_loaded: ContextVar[int | None] = ContextVar("loaded", default=None)
_seeds: list[Random] = []


class Dice:
    """The source of one model's noise, which all its compiled versions share."""

    def __init__(self) -> None:
        self._calls = itertools.count()
        self._entropy = Random(_seeds[0].getrandbits(64)).randbytes if _seeds else os.urandom

    def throw(self) -> Array:
        """The two words for one call: its entropy and its number."""
        if (entropy := _loaded.get()) is not None:
            return np.array([entropy, 0], np.uint64)
        return np.array([int.from_bytes(self._entropy(8)), next(self._calls)], np.uint64)


def seed_all(seed: int) -> None:
    """The models that are made from now on take their entropy from this seed."""
    _seeds[:] = [Random(seed)]


@contextmanager
def loaded_dice(entropy: int = 0) -> Iterator[None]:
    """In this block every call draws the same noise, so that two ways of running a model can be compared."""
    token = _loaded.set(entropy)
    try:
        yield
    finally:
        _loaded.reset(token)
