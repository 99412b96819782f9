"""The CPU that code is generated for."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from nnopt.core.errors import Error, suggestion


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    """LLVM's spelling, such as `+avx2,+fma`."""
    vector_bytes: int
    registers: int
    l2_bytes: int = 512 * 1024
    threads: int = 1
    """The most threads that will run the code; scratch memory is planned for this many."""

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def converts_halves(self) -> bool:
        """Whether it has instructions between float16 and float32."""
        return self.has("f16c") or self.triple.startswith(("aarch64", "arm64"))


_X86 = "x86_64-unknown-linux-gnu"
_AVX2 = "+avx,+avx2,+fma,+f16c"
PRESETS = {
    "x86-64": Target(_X86, "x86-64", "", 16, 16),
    "avx2": Target(_X86, "x86-64-v3", _AVX2, 32, 16),
    "avx512": Target(_X86, "x86-64-v4", f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl", 64, 32, 1024 * 1024),
    "neon": Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32),
}


def _l2_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip()
        return max(int(size.removesuffix("K")) * 1024, 256 * 1024)
    except (OSError, ValueError):
        return Target.l2_bytes


@cache
def _host() -> Target:
    import llvmlite.binding as llvm

    triple = llvm.get_process_triple()
    try:
        features = ",".join(sorted(llvm.get_host_cpu_features().flatten().split(",")))
    except RuntimeError:
        features = ""
    host = Target(triple, llvm.get_host_cpu_name(), features, 16, 16, _l2_bytes())
    if not host.is_x86:
        return replace(host, registers=32)
    if host.has("avx512f") and host.has("avx512bw"):
        return replace(host, vector_bytes=64, registers=32)
    return replace(host, vector_bytes=32) if host.has("avx") else host


def target_named(name: str = "host", threads: int = 1) -> Target:
    """`host`, or one of PRESETS."""
    if name != "host" and name not in PRESETS:
        known = ["host", *PRESETS]
        raise Error(f"unknown target '{name}', expected one of {known}{suggestion(name, known)}")
    return replace(_host() if name == "host" else PRESETS[name], threads=threads)
