"""The Python side of the thread pool: it loads `native/pool.ll` and keeps the teams, which all models share.

Workers are native threads that never touch the interpreter. They start on first use and last as long as the process.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, NoReturn

from xxhash import xxh3_128_hexdigest

from nnopt.core.program import MARK, PARALLEL, POLL, RESERVE
from nnopt.core.system.calls import at_fork
from nnopt.core.system.machine import available_cpus, memory_limit
from nnopt.core.target import Target, target_named
from nnopt.runtime.jit import Library, emit_object
from nnopt.runtime.native import native_ir

_CALL, _NEW_TEAMS, _FREE_PAGES = "nnopt_call", "nnopt_new_teams", "nnopt_free_pages"
_RUN_HANDLERS, _MAIN_THREAD = "nnopt_run_handlers", "nnopt_main_thread"
_IMPORTS = (RESERVE, PARALLEL, MARK, POLL)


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
        ("threads", ctypes.c_int64),
    )

    def raise_interruption(self) -> NoReturn:
        """Raise what the signal handler that stopped the call raised."""
        ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))(*self.raised)
        raise AssertionError("the call stopped for no reason")


def new_frame(entry: int, buffers: int, regions: int, weights: int, threads: int) -> Frame:
    ask, teams = _library().address_of(_RUN_HANDLERS), _teams_of(threads)
    return Frame(entry, buffers, weights, regions=regions, teams=teams, ask=ask, limit=memory_limit(), threads=threads)


class PoolCode(NamedTuple):
    """Compiling the pool would be a third of a start from a file, so files hold its code too."""

    source: str
    """A checksum of the LLVM IR."""
    code: bytes


_offered: dict[str, bytes] = {}


def _source(target: Target) -> tuple[str, str]:
    llvm_ir = native_ir(target, "signals")
    return xxh3_128_hexdigest(llvm_ir.encode()), llvm_ir


def code_for(target: Target) -> PoolCode:
    """Gives the pool's code, which runs on any CPU of the target's platform."""
    source, llvm_ir = _source(target)
    if source not in _offered:
        _offered[source] = emit_object(llvm_ir, target.baseline)
    return PoolCode(source, _offered[source])


def offer(stored: PoolCode) -> None:
    """Code from a file is used in the place of a compile, if this release has the same source."""
    _offered.setdefault(*stored)


@cache
def _library() -> Library:
    exports = _CALL, _NEW_TEAMS, _FREE_PAGES, _RUN_HANDLERS, _MAIN_THREAD, *_IMPORTS
    library = Library([code_for(target_named()).code], exports)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # workers outlive the interpreter's clean-up
    main_thread = ctypes.c_uint64.from_address(library.address_of(_MAIN_THREAD))
    main_thread.value = threading.main_thread().ident or 0
    at_fork(after_in_child=lambda: setattr(main_thread, "value", threading.get_ident()))
    return library


def imports() -> dict[str, int]:
    """The functions that compiled code may call."""
    return {name: _library().address_of(name) for name in _IMPORTS}


@cache
def caller() -> Callable[[object], int]:
    """Runs the inference that a pointer to a Frame describes, with the GIL released."""
    return ctypes.CFUNCTYPE(ctypes.c_int64)(_library().address_of(_CALL))


def free_pages(start: int | None) -> None:
    """Frees the memory of a region."""
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(_library().address_of(_FREE_PAGES))(start)


@cache
def _teams_of(size: int) -> int:
    new_teams = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_int64, ctypes.c_int64)(_library().address_of(_NEW_TEAMS))
    return new_teams(size, available_cpus())
