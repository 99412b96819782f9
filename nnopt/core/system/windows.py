"""The calls of `nnopt.core.system.calls` on Windows. `posix` says what each one means."""

import ctypes
import errno
import mmap
import msvcrt
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p, sizeof
from pathlib import Path
from typing import Any, BinaryIO

assert sys.platform == "win32"

libc = ctypes.CDLL("ucrtbase", use_errno=True)
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.restype = _kernel.CreateJobObjectW.restype = ctypes.c_ssize_t

UNSEEN_PROCESS = subprocess.DETACHED_PROCESS if sys.prefix == sys.base_prefix else subprocess.CREATE_NO_WINDOW
"""A hidden console is one more process. A virtual environment's launcher needs it, or its child would open a window."""
SEALED = 0o600
"""A read-only file could not be removed here, and the system itself refuses to copy over one that is mapped."""

_THIS_PROCESS = c_void_p(-1)
_DENORMALS, _ROUNDING, _TRAPS = 0x03000000, 0x00000300, 0x0008001F
"""The parts of the float mode, as `_controlfp_s` has them. The default is 0 in the first two, and masks every trap."""
_GENERIC_READ, _SHARE_ALL, _OPEN_EXISTING = 0x80000000, 7, 3
_PAGE_NOACCESS, _PAGE_READONLY, _PAGE_READWRITE, _MEM_RESET = 1, 2, 4, 0x80000
_EXTENDED_LIMITS, _LIMIT_PROCESS_MEMORY = 9, 0x100
_RELATION_CACHE = 2
_CACHE_INSTRUCTION = 1
_REPLACED = ".replaced"
_seeking = threading.Lock()


def _checked(result: int) -> None:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())


def at_fork(**hooks: Callable[[], object]) -> None:
    """There is no fork."""


def set_python_handler(number: int, handler: Any) -> None:
    signal.signal(number, handler)


@contextmanager
def default_float_mode() -> Iterator[None]:
    saved, parts = c_uint(), _DENORMALS | _ROUNDING | _TRAPS
    libc._controlfp_s(byref(saved), 0, 0)
    try:
        libc._controlfp_s(byref(c_uint()), _TRAPS, parts)
        yield
    finally:
        libc._controlfp_s(byref(c_uint()), saved.value & parts, parts)


def survive_closed_pipes() -> None:
    """Windows has no signal for that."""


def compiler_support() -> dict[str, int]:
    """A stack grows a page at a time, so a function with a large frame calls this to touch each page in turn."""
    return {"__chkstk": ctypes.cast(ctypes.WinDLL("ntdll")["__chkstk"], c_void_p).value or 0}


def allowed_cpus() -> int:
    """A mask tells of one group of 64 CPUs, so it counts only if it leaves some of them out."""
    own, all = c_size_t(), c_size_t()
    _kernel.GetProcessAffinityMask(_THIS_PROCESS, byref(own), byref(all))
    return own.value.bit_count() if own.value != all.value else os.cpu_count() or 1


class _Relation(ctypes.Structure):
    """SYSTEM_LOGICAL_PROCESSOR_INFORMATION, as far as it describes a cache."""

    _fields_ = (
        ("cpus", c_size_t),
        ("kind", c_uint),
        ("_padding", c_uint),
        ("level", ctypes.c_ubyte),
        ("size", c_uint),
        ("holds", c_uint),
        ("_rest", c_uint),
    )


def request_matrix_engine() -> bool:
    """Windows makes room for a thread's engine when that first uses it."""
    return True


def cache_bytes(level: int) -> int | None:
    relations = (_Relation * 1024)()
    _kernel.GetLogicalProcessorInformation(relations, byref(c_uint(sizeof(relations))))
    caches = (each for each in relations if each.kind == _RELATION_CACHE and each.holds != _CACHE_INSTRUCTION)
    return next((each.size for each in caches if each.level == level), None)


def physical_memory() -> int:
    status = (c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own length
    _checked(_kernel.GlobalMemoryStatusEx(status))
    return status[1]


def peak_memory() -> int:
    counters = (c_uint64 * 9)()  # PROCESS_MEMORY_COUNTERS
    _checked(_kernel.K32GetProcessMemoryInfo(_THIS_PROCESS, counters, sizeof(counters)))
    return counters[1]


def limit_memory(size: int) -> None:
    limits = (c_uint64 * 18)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    limits[2], limits[14] = _LIMIT_PROCESS_MEMORY, size
    job = c_void_p(_kernel.CreateJobObjectW(None, None))
    _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, sizeof(limits))
    _kernel.AssignProcessToJobObject(job, _THIS_PROCESS)


FREE_TO_RESERVE = 64 << 20
"""Windows counts pages against its limit as soon as they are mapped."""


def private_pages(length: int) -> mmap.mmap:
    return mmap.mmap(-1, length)


def ask_for_huge_pages(pages: mmap.mmap, start: int, length: int) -> None:
    """Does nothing, since huge pages need a privilege that users seldom have."""


def discard_pages(address: int, length: int) -> None:
    _kernel.VirtualAlloc(c_void_p(address), c_size_t(length), _MEM_RESET, _PAGE_READWRITE)


def protect_pages(address: int, length: int, *, readable: bool) -> None:
    access = _PAGE_READONLY if readable else _PAGE_NOACCESS
    _checked(_kernel.VirtualProtect(c_void_p(address), c_size_t(length), access, byref(c_uint())))


def trim_heap() -> None:
    """The heap gives large blocks back by itself."""


def open_shared(path: Path) -> BinaryIO:
    def opener(name: str, flags: int) -> int:
        if "\0" in name:
            raise ValueError("embedded null byte")
        handle = _kernel.CreateFileW(name, c_uint(_GENERIC_READ), _SHARE_ALL, None, _OPEN_EXISTING, 0, None)
        if handle == -1:
            code = ctypes.WinError(ctypes.get_last_error()).errno or errno.EIO
            raise OSError(code := errno.EISDIR if path.is_dir() else code, os.strerror(code), name)
        return msvcrt.open_osfhandle(handle, flags)

    return open(os.fspath(path), "rb", opener=opener)


def read_at(descriptor: int, buffer: Any, position: int) -> int:
    with _seeking, open(descriptor, "rb", buffering=0, closefd=False) as file:
        file.seek(position)
        return file.readinto(buffer)


def move_over(source: Path, target: Path) -> None:
    try:
        source.replace(target)
    except PermissionError:
        if not (target.is_file() and os.access(target, os.W_OK)):
            raise
        aside = _set_aside(target)
        try:
            source.rename(target)
        except OSError:
            aside.rename(target)
            raise
    _sweep(target.parent)


def remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        _set_aside(path)
    _sweep(path.parent)


def _set_aside(path: Path) -> Path:
    """A file that is mapped can be neither replaced nor deleted, but it can be renamed."""
    return path.rename(path.with_name(f".nnopt-{os.urandom(6).hex()}{_REPLACED}"))


def _sweep(folder: Path) -> None:
    """Delete what was set aside, now or earlier, unless it is still in use."""
    for path in folder.glob(f".nnopt-*{_REPLACED}"):
        with suppress(OSError):
            path.unlink()


@contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Does not wait, since a folder cannot be locked here."""
    yield


def is_closed_pipe(error: OSError) -> bool:
    return isinstance(error, BrokenPipeError) or (error.errno == errno.EINVAL and error.filename is None)


def user_number() -> int:
    """Each user has a temporary folder of their own."""
    return 0


def is_own(status: os.stat_result) -> bool:
    """Rights are lists here, which a file takes from its folder, and the user's own folders admit nobody else."""
    return True


def others_rights(status: os.stat_result) -> int:
    return 0
