"""How much of the machine this process may use, inside a container or outside."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from nnopt.core.errors import Error


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup folders and their ancestors, whose limits all apply. Not all of them need exist."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controllers and controller)
            path = Path(group.lstrip("/"))
            yield from (mount / folder for folder in (path, *path.parents))


def _numbers(*files: Path) -> list[int]:
    """Empty where a file is missing or says that there is no limit."""
    try:
        numbers = [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if all(number > 0 for number in numbers) else []


def available_cpus(root: Path = Path("/")) -> int:
    """The CPUs in the affinity mask, or the cgroup's quota if that is less."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups(root, "cpu"):
        match _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"):
            case [quota, period]:
                cpus = min(cpus, math.ceil(quota / period))
    return cpus


@cache
def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or the cgroup's limit if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups(root, "memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def require_memory(nbytes: int, what: str) -> None:
    """Refuse beforehand what the kernel would grant and then kill the process for using."""
    if nbytes > memory_limit():
        need, limit = nbytes / 2**30, memory_limit() / 2**30
        raise Error(f"{what} would take {need:,.1f} GiB of memory, and this process is limited to {limit:,.1f} GiB")
