import os

import pytest

from nnopt.core.system.machine import available_cpus, memory_limit

UNIFIED = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw"
HYBRID = """\
25 1 8:1 / / rw - ext4 /dev/sda1 rw
30 25 0:26 / /sys/fs/cgroup/unified\\040v2 rw - cgroup2 cgroup2 rw
31 25 0:27 /docker/abc /sys/fs/cgroup/cpu rw master:9 - cgroup cgroup rw,cpu,cpuacct
32 25 0:28 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory"""


def system(root, cgroup, files):
    own = {"proc/self/cgroup": cgroup, "proc/self/mountinfo": UNIFIED if cgroup.startswith("0") else HYBRID}
    for name, text in {**own, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(text + "\n"))
    return root


@pytest.mark.parametrize(
    ("cgroup", "files", "cpus"),
    [
        ("0::/", {}, 12),
        ("0::/", {"cpu.max": "max 100000"}, 12),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 12),
        ("0::/pod/app", {"pod/cpu.max": "400000 100000", "pod/app/cpu.max": "800000 100000"}, 4),
        ("3:cpu,cpuacct:/docker/abc", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ("3:cpu:/docker/abc/job", {"cpu/job/cpu.cfs_quota_us": "300000", "cpu/job/cpu.cfs_period_us": "100000"}, 3),
        ("4:memory:/docker/abc\n0::/app", {"unified v2/app/cpu.max": "500000 100000"}, 5),
        ("0::/caf\udce9", {"caf\udce9/cpu.max": "200000 100000"}, 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 12),
    ],
)
def test_cpus_are_bounded_by_the_affinity_mask_and_the_quota(cgroup, files, cpus, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(0, 24, 2)), raising=False)
    assert available_cpus(system(tmp_path, cgroup, files)) == cpus


@pytest.mark.parametrize(
    ("cgroup", "files"),
    [
        ("0::/a/b", {"a/memory.max": "1048576", "a/b/memory.max": "max"}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "1048576"}),
    ],
)
def test_memory_is_bounded_by_the_cgroup(cgroup, files, tmp_path):
    assert memory_limit(system(tmp_path, cgroup, files)) == 1048576
