"""Keeping PyTorch's idle threads off the cores that nnopt needs.

After each parallel op, OpenMP's workers spin for some milliseconds in case another follows. nnopt's workers would have
to share the cores with them, so OpenMP is asked to rest. That costs nothing if it rests already, and PyTorch's next
parallel op starts its workers again.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import torch

WORTH_A_REST = 2e-4
"""A call of fewer seconds loses less to the spinning than it takes to stop the workers and to start them again."""

_SOFT_PAUSE = 1


@cache
def _pause() -> Callable[[int], object]:
    """The function of the OpenMP library that PyTorch is linked with, or one that does nothing."""
    try:
        return ctypes.CDLL(torch._C.__file__).omp_pause_resource_all
    except (AttributeError, OSError):
        return lambda kind: None


def rest() -> None:
    _pause()(_SOFT_PAUSE)
