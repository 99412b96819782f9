"""The CPU and the operating system that code is generated for."""

from dataclasses import dataclass, replace
from functools import cache

from nnopt.core.errors import Error, suggestion
from nnopt.core.system.calls import l2_bytes

BYTES_PER_WORD = 4
SEVEN_BITS = 64
"""Two products of an unsigned byte and a number of up to this magnitude add up within an int16."""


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
    """How many threads the work is cut up for. The code runs on any number, but code for one never shares its work."""

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def needs(self) -> list[str]:
        """The features that its code may use."""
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
        """Code runs only on its own."""
        return f"{'x86-64' if self.is_x86 else 'arm64' if self.is_arm else self.triple.split('-')[0]} {self.system}"

    @property
    def baseline(self) -> "Target":
        """For code that must run on any CPU of the platform."""
        return replace(self, cpu="x86-64" if self.is_x86 else "generic" if self.is_arm else self.cpu, features="")

    @property
    def converts_halves(self) -> bool:
        """Whether it has instructions between float16 and float32."""
        return self.has("f16c") or self.is_arm

    @property
    def fuses_dots(self) -> bool:
        """Whether one instruction adds four products of bytes to each word of a vector, with no rounding."""
        has_vnni = self.has("avx512vnni") and self.has("avx512vl")
        return self.has("dotprod") or has_vnni or (self.has("avxvnni") and self.vector_bytes <= 32)

    @property
    def multiplies_bytes(self) -> bool:
        """Whether it does that in one instruction or a few. On x86 the first factor is unsigned, and on Arm signed."""
        return self.fuses_dots or self.has("avx2")


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_AVX2 = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"
PRESETS = {
    "x86-64": Target(_X86, "x86-64", "", 16, 16),
    "avx2": Target(_X86, "x86-64-v3", _AVX2, 32, 16),
    "avx2-vnni": Target(_X86, "x86-64-v3", f"{_AVX2},+avxvnni", 32, 16),
    "avx512": Target(_X86, "x86-64-v4", _AVX512, 64, 32, 1024 * 1024),
    "avx512-vnni": Target(_X86, "x86-64-v4", f"{_AVX512},+avx512vnni", 64, 32, 1024 * 1024),
    "neon": Target(_ARM, "generic", "+neon", 16, 32),
    "neon-dot": Target(_ARM, "generic", "+neon,+dotprod", 16, 32),
}
"""Within each family of CPUs, the later are the faster."""
_TRIPLES = {
    ("linux", True): _X86,
    ("linux", False): _ARM,
    ("macos", True): "x86_64-apple-macosx11.0",
    ("macos", False): "arm64-apple-macosx11.0",
    ("windows", True): "x86_64-pc-windows-msvc",
}
"""By the system, and whether the CPU is an x86."""
_SMALLEST_L2 = 256 * 1024


@cache
def _host() -> Target:
    import llvmlite.binding as llvm

    try:
        features = ",".join(sorted(llvm.get_host_cpu_features().flatten().split(",")))
    except RuntimeError:
        features = ""
    l2 = max(l2_bytes() or Target.l2_bytes, _SMALLEST_L2)
    host = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, 16, 16, l2)
    if host.platform == "arm64 macos":  # LLVM lists no features there, and all of Apple's CPUs have these
        host = replace(host, features=PRESETS["neon-dot"].features)
    if not host.is_x86:
        return replace(host, registers=32)
    if host.has("avx512f") and host.has("avx512bw"):
        return replace(host, vector_bytes=64, registers=32)
    return replace(host, vector_bytes=32) if host.has("avx") else host


def target_named(name: str = "host", threads: int = 1) -> Target:
    """`host`, or one of PRESETS. That is for this machine's system, unless it ends as `avx2-windows` does."""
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
    """The fastest that this machine runs."""
    return next((name for name in reversed(PRESETS) if _host().runs(target_named(name))), "host")
