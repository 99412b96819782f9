"""The parts of the thread pool's LLVM IR that differ between CPUs and between operating systems.

A float mode is a number that is 0 for the default: rounding to nearest, with denormal numbers kept and no traps.
"""

import time

_X86 = """
define internal void @pause() nounwind {
  call void @llvm.x86.sse2.pause()
  ret void
}
define internal i64 @float_mode() nounwind {
  %place = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %place)
  %register = load i32, ptr %place
  %controls = and i32 %register, -64  ; the low bits only record what has happened
  %changed = xor i32 %controls, u0x1F80
  %mode = zext i32 %changed to i64
  ret i64 %mode
}
define internal void @set_float_mode(i64 %mode) nounwind {
  %place = alloca i32
  %changed = trunc i64 %mode to i32
  %register = xor i32 %changed, u0x1F80
  store i32 %register, ptr %place
  call void @llvm.x86.sse.ldmxcsr(ptr %place)
  ret void
}
"""
_ARM = """
define internal void @pause() nounwind {
  call void @llvm.aarch64.isb(i32 15)
  ret void
}
define internal i64 @float_mode() nounwind {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}
define internal void @set_float_mode(i64 %mode) nounwind {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
"""
_OTHER_CPU = """
define internal void @pause() nounwind { ret void }
define internal i64 @float_mode() nounwind { ret i64 0 }
define internal void @set_float_mode(i64 %mode) nounwind { ret void }
"""
_LINUX = """
@quick_clock = internal constant i32 6  ; CLOCK_MONOTONIC_COARSE
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)
declare i32 @madvise(ptr, i64, i32)
define internal void @ask_for_huge_pages(ptr %start, i64 %length) nounwind {
  %is.large = icmp sge i64 %length, 2097152
  %advised = select i1 %is.large, i64 %length, i64 0
  call i32 @madvise(ptr %start, i64 %advised, i32 14)  ; MADV_HUGEPAGE
  ret void
}
"""
_OTHER_SYSTEM = f"""
@quick_clock = internal constant i32 {time.CLOCK_MONOTONIC}
define internal void @ask_for_huge_pages(ptr %start, i64 %length) nounwind {{ ret void }}
define internal i32 @sched_getaffinity(i32 %thread, i64 %size, ptr %cpus) nounwind {{ ret i32 -1 }}
define internal i32 @sched_setaffinity(i32 %thread, i64 %size, ptr %cpus) nounwind {{ ret i32 -1 }}
"""


def system_functions(triple: str) -> str:
    cpu = {"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}.get(triple.split("-")[0], _OTHER_CPU)
    system = _LINUX if "linux" in triple else _OTHER_SYSTEM
    return f"@clock = internal constant i32 {time.CLOCK_MONOTONIC}\n{cpu}{system}"
