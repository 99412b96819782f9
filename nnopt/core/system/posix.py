"""The calls of `nnopt.core.system.calls` on Linux and macOS."""

import ctypes
import fcntl
import mmap
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from nnopt.core.system.linux import AMX_REQUEST

assert sys.platform != "win32"

libc = ctypes.CDLL(None, use_errno=True)

SEALED = 0o400
"""The mode of a private file that is mapped, and so must not be written again. It can still be replaced or removed."""

UNSEEN_PROCESS = 0
"""These flags start a process without a window of its own."""

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")

_Saved = ctypes.c_uint64 * 64
"""Room for a `fenv_t` or a `struct sigaction` of any system."""


def at_fork(**hooks: Callable[[], object]) -> None:
    os.register_at_fork(**hooks)


def set_python_handler(number: int, handler: Any) -> None:
    """Sets Python's handler alone. `signal.signal` also resets the system's side, such as whether calls restart."""
    saved = _Saved()
    libc.sigaction(number, None, saved)
    signal.signal(number, handler)
    libc.sigaction(number, saved, None)


@contextmanager
def default_float_mode() -> Iterator[None]:
    """Round to nearest and keep denormal numbers.

    PyTorch, or a library built with -ffast-math, may have set otherwise.
    """
    saved = _Saved()
    libc.fegetenv(saved)
    try:
        libc.fesetenv(libc._FE_DFL_ENV if sys.platform == "darwin" else ctypes.c_void_p(-1))
        yield
    finally:
        libc.fesetenv(saved)


def survive_closed_pipes() -> None:
    """From now on a write by this thread to a closed pipe raises an error, whatever the program does about SIGPIPE."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])


def compiler_support() -> dict[str, int]:
    """The addresses of the functions that LLVM's code may call, and that the C library does not have."""
    return {}


def allowed_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def request_matrix_engine() -> bool:
    """Asks for the use of AMX, on a CPU that has it. Linux grants it to a whole process, and may refuse."""
    return sys.platform == "linux" and libc.syscall(*map(ctypes.c_long, AMX_REQUEST)) == 0


def cache_bytes(level: int) -> int | None:
    """The size of one core's cache for data at this level, or None if the system does not say."""
    if sys.platform == "darwin":
        return _apples_cache_bytes(level)
    for folder in sorted(_CACHES.glob("index*")):
        with suppress(OSError, ValueError):
            found, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            if int(found) == level and kind != "Instruction":
                return int(size.removesuffix("K")) * 1024
    return None


def _apples_cache_bytes(level: int) -> int | None:
    """On Apple's own CPUs, the first level of performance is the fast cores, and several of them share an L2."""

    def number(name: str) -> int:
        value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
        ctypes.CDLL(None).sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t())
        return value.value

    name = "l1dcachesize" if level == 1 else f"l{level}cachesize"
    sharing = number("hw.perflevel0.cpusperl2") if level == 2 else 1
    return (number(f"hw.perflevel0.{name}") or number(f"hw.{name}")) // max(sharing, 1) or None


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def peak_memory() -> int:
    """The most bytes that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def limit_memory(size: int) -> None:
    """From now on, this process gets a MemoryError beyond `size` bytes. macOS refuses the limit or ignores it."""
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (size, size))


FREE_TO_RESERVE = 4 << 30
"""Up to this size in bytes, `private_pages` cost nothing until they are written."""


def private_pages(length: int) -> mmap.mmap:
    """Zeroed memory that no other process shares."""
    return mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)


def ask_for_huge_pages(pages: mmap.mmap, start: int, length: int) -> None:
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # the kernel may be built without them
            pages.madvise(mmap.MADV_HUGEPAGE, start, length)


def discard_pages(address: int, length: int) -> None:
    """Lets the system take these pages back. Their contents are undefined from then on."""
    libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), mmap.MADV_DONTNEED)


def protect_pages(address: int, length: int, *, readable: bool) -> None:
    """Forbids writing to these pages, and reading them too unless they are to be `readable`."""
    if libc.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(length), mmap.PROT_READ if readable else 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def trim_heap() -> None:
    """Gives freed memory back to the system. After a compile glibc holds on to about as much as the model file."""
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(ctypes.c_size_t(0))


def open_shared(path: Path) -> BinaryIO:
    """Opens a file for reading, in a way that lets others rename, replace or delete it meanwhile."""
    return path.open("rb")


def read_at(descriptor: int, buffer: Any, position: int) -> int:
    """Reads into `buffer` from a position, and gives the count of bytes. Threads may share the descriptor."""
    return os.preadv(descriptor, [buffer], position)


def move_over(source: Path, target: Path) -> None:
    """Renames `source` to `target`. Whoever has the old `target` open or mapped keeps it."""
    source.replace(target)


def remove(path: Path) -> None:
    """Deletes a file, if it exists. Whoever has it open or mapped keeps it."""
    path.unlink(missing_ok=True)


@contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Waits until nobody else is in such a block for this folder. On a file system without locks it does not wait."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        with suppress(OSError):  # closing would not release it if a forked child had the descriptor too
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def is_closed_pipe(error: OSError) -> bool:
    """Whether a write failed because the reader had closed the pipe."""
    return isinstance(error, BrokenPipeError)


def user_number() -> int:
    """What tells this user from the others who have the same temporary folder."""
    return os.geteuid()


def is_own(status: os.stat_result) -> bool:
    """Whether a file belongs to this user."""
    return status.st_uid == os.geteuid()


def others_rights(status: os.stat_result) -> int:
    """The bits of a file's mode that give rights to other users."""
    return status.st_mode & 0o077
