"""The CPU and the operating system that code is generated for."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from nnopt.core.errors import Error, suggestion
from nnopt.core.machine import Machine
from nnopt.core.system.calls import cache_bytes, request_matrix_engine


@dataclass(frozen=True)
class Target(Machine):
    """A machine, with the names by which LLVM and the system know it."""

    triple: str
    cpu: str
    features: str
    """The features that its code may use, in LLVM's spelling, such as `+avx2,+fma`."""

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def needs(self) -> list[str]:
        """The names of its features."""
        return [feature[1:] for feature in self.features.split(",") if feature.startswith("+")]

    def lacks(self, other: "Target") -> list[str]:
        """The features that another's code may use, and that this CPU does not have."""
        return [feature for feature in other.needs if not self.has(feature)]

    def runs(self, other: "Target") -> bool:
        return self.platform == other.platform and not self.lacks(other)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def system(self) -> str:
        return "windows" if "windows" in self.triple else "macos" if "apple" in self.triple else "linux"

    @property
    def platform(self) -> str:
        """The family of CPUs and the system. Code runs only on the platform that it was made for."""
        return f"{'x86-64' if self.is_x86 else 'arm64' if self.is_arm else self.triple.split('-')[0]} {self.system}"

    @property
    def baseline(self) -> "Target":
        """The target for code that must run on any CPU of the platform."""
        return replace(self, cpu="x86-64" if self.is_x86 else "generic" if self.is_arm else self.cpu, features="")


def _extended(base: Target, features: str, **changes: Any) -> Target:
    return replace(base, features=f"{base.features},{features}".lstrip(","), **changes)


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_SCALAR_FEATURES = "+bmi,+bmi2,+lzcnt,+movbe"
"""These come with AVX2, but no plan depends on them, and a virtual machine may hide them."""

_SSE2 = Target(
    _X86, "x86-64", "", vector_bytes=16, registers=16, ways=("multiply_then_add", "pmaddwd", "widened_bytes")
)
_AVX = _extended(_SSE2, "+avx", vector_bytes=32, narrowest_masked=4)
_AVX2 = _extended(
    _AVX,
    f"+avx2,+fma,+f16c,{_SCALAR_FEATURES}",
    cpu="x86-64-v3",
    ways=("fma", "pmaddwd", "pmaddubsw"),
    longest_unrolling=5,
    converts_halves=True,
)
_AVX512 = _extended(
    _AVX2,
    "+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl",
    cpu="x86-64-v4",
    vector_bytes=64,
    registers=32,
    longest_unrolling=1,
    narrowest_masked=1,
    l2_bytes=1024 * 1024,
)
_VNNI_WAYS = ("fma", "vpdpwssd", "vpdpbusd")
_AVX512_BF16 = _extended(_AVX512, "+avx512vnni,+avx512bf16", ways=(*_VNNI_WAYS, "vdpbf16ps"))
_AMX = _extended(
    _AVX512_BF16,
    "+amx-tile,+amx-int8,+amx-bf16",
    ways=(*_AVX512_BF16.ways, "tdpbusd", "tdpbsud", "tdpbf16ps"),
    l1_bytes=48 * 1024,
    l2_bytes=2048 * 1024,
)
_NEON = Target(_ARM, "generic", "+neon", vector_bytes=16, registers=32, converts_halves=True)
_UNKNOWN = Target("", "", "", vector_bytes=16, registers=32)

PRESETS = {
    "x86-64": _SSE2,
    "avx2": _AVX2,
    "avx2-vnni": _extended(_AVX2, "+avxvnni", ways=_VNNI_WAYS),
    "avx512": _AVX512,
    "avx512-vnni": _extended(_AVX512, "+avx512vnni", ways=_VNNI_WAYS),
    "avx512-bf16": _AVX512_BF16,
    "amx": _AMX,
    "neon": _NEON,
    "neon-dot": _extended(_NEON, "+dotprod", ways=("fma", "sdot")),
    "neon-i8mm": _extended(_NEON, "+dotprod,+i8mm", ways=("fma", "sdot", "smmla")),
}
"""Within each family of CPUs, the later are the faster."""
_TRIPLES = {
    ("linux", True): _X86,
    ("linux", False): _ARM,
    ("macos", True): "x86_64-apple-macosx11.0",
    ("macos", False): "arm64-apple-macosx11.0",
    ("windows", True): "x86_64-pc-windows-msvc",
}
"""The keys are the system, and whether the CPU is an x86."""
_SMALLEST_L1, _SMALLEST_L2 = 16 * 1024, 256 * 1024
"""A virtual machine may report caches that no real CPU has, and blocks for those would be far too small."""


def _row_for(host: Target) -> Target:
    """The best row of the host's family whose vector features the host has."""
    rows = [_SSE2, _AVX, *(row for row in PRESETS.values() if row is not _SSE2)]
    optional = set(_SCALAR_FEATURES.replace("+", "").split(",")) | {"neon"}
    family = [row for row in rows if (row.is_x86, row.is_arm) == (host.is_x86, host.is_arm)]
    return next((row for row in reversed(family) if set(host.lacks(row)) <= optional), _UNKNOWN)


def target_with(**known: Any) -> Target:
    """A target of which a file has kept only some fields. The others are those of the row that its features imply."""
    return replace(_row_for(Target(**known)), **known)


@cache
def _host() -> Target:
    import llvmlite.binding as llvm

    try:
        features = ",".join(sorted(llvm.get_host_cpu_features().flatten().split(",")))
    except RuntimeError:
        features = ""
    host = replace(_UNKNOWN, triple=llvm.get_process_triple(), cpu=llvm.get_host_cpu_name(), features=features)
    if host.platform == "arm64 macos":  # LLVM lists no features there, and all of Apple's CPUs have these
        host = replace(host, features=PRESETS["neon-dot"].features)
    if host.has("amx-tile") and not request_matrix_engine():
        host = replace(host, features=host.features.replace("+amx-", "-amx-"))
    row = _row_for(host)
    return replace(
        row,
        triple=host.triple,
        cpu=host.cpu,
        features=host.features,
        l1_bytes=max(cache_bytes(1) or row.l1_bytes, _SMALLEST_L1),
        l2_bytes=max(cache_bytes(2) or row.l2_bytes, _SMALLEST_L2),
    )


def target_named(name: str = "host", threads: int = 1) -> Target:
    """The name is `host` or one of PRESETS, which is for this system unless it ends as `avx2-windows` does."""
    if name == "host":
        return replace(_host(), threads=threads)
    cpu, _, system = name.rpartition("-")
    if system not in (systems := sorted({system for system, _ in _TRIPLES})):
        cpu, system = name, ""
    if cpu not in PRESETS:
        endings = ", ".join(f"-{system}" for system in systems)
        choices = f"expected host, or one of {', '.join(PRESETS)}, which may end in {endings}"
        raise Error(f"unknown target '{name}', {choices}{suggestion(cpu, ['host', *PRESETS])}")
    preset = PRESETS[cpu]
    triple = _TRIPLES.get((system or _host().system, preset.is_x86))
    if triple is None and system:
        raise Error(f"there is no target '{name}': on Windows, nnopt's code runs only on x86-64")
    return replace(preset, triple=triple or preset.triple, threads=threads)


def best_preset() -> str:
    """The name of the fastest preset that this machine runs."""
    return next((name for name in reversed(PRESETS) if _host().runs(target_named(name))), "host")
