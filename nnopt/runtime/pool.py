"""The Python side of the thread pool: it loads pool.ll and owns the teams, which all models share.

Workers are native threads that never touch the interpreter. They start on first use and last as long as the process.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NoReturn, TypeVar

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.program import MARK, PARALLEL, POLL, RESERVE
from nnopt.core.system.machine import available_cpus, memory_limit
from nnopt.core.target import target_named
from nnopt.runtime.jit import Library, emit_object
from nnopt.runtime.memory import address_of, allocate
from nnopt.runtime.systems import system_functions

T = TypeVar("T")

_CALL, _RUN_HANDLERS, _MAIN_THREAD = "nnopt_call", "nnopt_run_handlers", "nnopt_main_thread"
_IMPORTS = (RESERVE, PARALLEL, MARK, POLL)
_LINE_WORDS = 16
_LINES_BEFORE_SHARES = 8


class Frame(ctypes.Structure):
    """The state of one call: `%Frame` in pool.ll."""

    _fields_ = (
        *(
            (name, ctypes.c_uint64)
            for name in ("entry", "buffers", "weights", "sizes", "regions", "teams", "team", "times", "last_mark")
        ),
        ("failure", ctypes.c_int64 * 4),
        ("ask", ctypes.c_uint64),
        ("due", ctypes.c_uint64),
        ("raised", ctypes.c_void_p * 3),
        ("held", ctypes.c_int64),
        ("limit", ctypes.c_int64),
    )

    def raise_interruption(self) -> NoReturn:
        """Raise what the signal handler that stopped the call raised."""
        ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))(*self.raised)
        raise AssertionError("the call stopped for no reason")


def new_frame(entry: int, buffers: int, regions: int, weights: int, threads: int) -> Frame:
    ask, teams = _library().address_of(_RUN_HANDLERS), _teams_of(threads)
    return Frame(entry, buffers, weights, regions=regions, teams=teams, ask=ask, limit=memory_limit())


def pool_ir(triple: str) -> str:
    written = (Path(__file__).with_name(name).read_text() for name in ("pool.ll", "regions.ll"))
    return "".join(written) + system_functions(triple)


def _immortal(value: T) -> T:
    """Workers outlive the interpreter's clean-up, and so must their code and memory."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


@cache
def _library() -> Library:
    host = target_named()
    code = emit_object(pool_ir(host.triple) + Path(__file__).with_name("signals.ll").read_text(), host)
    library = _immortal(Library(code, [_CALL, _RUN_HANDLERS, _MAIN_THREAD, *_IMPORTS]))
    main_thread = ctypes.c_uint64.from_address(library.address_of(_MAIN_THREAD))
    main_thread.value = threading.main_thread().ident or 0
    os.register_at_fork(after_in_child=lambda: setattr(main_thread, "value", threading.get_ident()))
    return library


def imports() -> dict[str, int]:
    """The functions that compiled code may call."""
    return {name: _library().address_of(name) for name in _IMPORTS}


@cache
def caller() -> Callable[[object], int]:
    """Runs the inference that a pointer to a Frame describes, with the GIL released."""
    return ctypes.CFUNCTYPE(ctypes.c_int64)(_library().address_of(_CALL))


_teams: dict[int, Array] = {}
"""By size. Each row is a `%Team` of pool.ll, in lines of words."""


def _teams_of(size: int) -> int:
    """The address of a list of teams, as many as fit the CPUs side by side; null for a single thread."""
    if size == 1:
        return 0
    if size not in _teams:
        cpus = available_cpus()
        shape = (max(cpus // size, 1), _LINES_BEFORE_SHARES + size, _LINE_WORDS)
        teams = _immortal(allocate(8 * int(np.prod(shape))).view(np.uint64).reshape(shape))
        # Yielding hands the caller's core to other processes too, so do it early only if the team is crowded.
        patience = 8192 if size <= cpus else 64
        for team, following in zip(teams, [*map(address_of, teams[1:]), 0]):
            team[0, :3] = following, size, patience
        _teams.setdefault(size, teams)
    return address_of(_teams[size])


def _forget_workers() -> None:
    """Threads do not survive a fork, so the child hires its own."""
    for teams in _teams.values():
        teams[:, 1:] = 0


os.register_at_fork(after_in_child=_forget_workers)
