"""The part of the runtime that is LLVM IR written by hand: the thread pool and the working memory.

`pool.ll` and `regions.ll` are the same everywhere. They call a few primitives, which one file defines for the CPU and
one or two for the operating system. `x86.ll`, `posix.ll` and `linux.ll` say what each primitive means.
"""

from pathlib import Path

from nnopt.core.target import Target

_SYSTEMS = {"linux": ("posix", "linux"), "macos": ("posix", "macos"), "windows": ("windows",)}


def native_ir(target: Target, *more: str) -> str:
    """The pool, the regions and their primitives for one target, followed by the `more` files of this folder."""
    cpu = "x86" if target.is_x86 else "arm" if target.is_arm else "other_cpu"
    names = "pool", "regions", cpu, *_SYSTEMS[target.system], *more
    return "\n".join(Path(__file__).with_name(f"{name}.ll").read_text("utf-8") for name in names)
