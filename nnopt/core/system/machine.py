"""How much of the machine this process may use, inside a container or outside."""

import math
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from nnopt.core.errors import Error
from nnopt.core.system.calls import allowed_cpus, physical_memory


def _lines(file: Path) -> list[str]:
    """The lines of one of the kernel's files, or none if it is missing. They are decoded as names of files are."""
    try:
        return os.fsdecode(file.read_bytes()).split("\n")[:-1]
    except OSError:
        return []


def _mounts(root: Path) -> Iterator[tuple[list[str], Path, Path]]:
    """For each mount of a cgroup hierarchy: its controllers, the group at its top, and its folder.

    The hierarchy of version 2 has one controller without a name, as in /proc/self/cgroup.
    """
    for line in _lines(root / "proc/self/mountinfo"):
        if (kind := (fields := line.split(" "))[-3]) in ("cgroup", "cgroup2"):
            fields = [re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field) for field in fields]
            yield fields[-1].split(",") if kind == "cgroup" else [""], Path(fields[3]), root / fields[4].lstrip("/")


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup folders and their ancestors, whose limits all apply. Not all of them need exist."""
    entries = (line.split(":", 2) for line in _lines(root / "proc/self/cgroup"))
    groups = {name: Path(group) for _, names, group in entries for name in names.split(",")}
    for controllers, top, mount in _mounts(root):
        for name in groups.keys() & controllers & {controller, ""}:
            inside = groups[name].relative_to(top) if groups[name].is_relative_to(top) else Path()
            yield from (mount / folder for folder in (inside, *inside.parents))


def _numbers(*files: Path) -> list[int]:
    """The numbers in these files, or none if a file is missing or says that there is no limit."""
    try:
        numbers = [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if all(number > 0 for number in numbers) else []


def available_cpus(root: Path = Path("/")) -> int:
    """The CPUs in the affinity mask, or the cgroup's quota if that is less."""
    cpus = allowed_cpus()
    for folder in _cgroups(root, "cpu"):
        match _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"):
            case [quota, period]:
                cpus = min(cpus, math.ceil(quota / period))
    return cpus


@cache
def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or the cgroup's limit if that is less."""
    limits = [physical_memory()]
    for folder in _cgroups(root, "memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def require_memory(nbytes: int, what: str) -> None:
    """Refuse beforehand what the kernel would grant and then kill the process for using."""
    if nbytes > memory_limit():
        need, limit = nbytes / 2**30, memory_limit() / 2**30
        raise Error(f"{what} would take {need:,.1f} GiB of memory, and this process is limited to {limit:,.1f} GiB")
