; The primitives of linux.ll, for macOS, which has neither affinities nor huge pages on request.

@clock_id = internal constant i32 8        ; CLOCK_UPTIME_RAW, since CLOCK_MONOTONIC counts only microseconds
@rough_clock_id = internal constant i32 9  ; CLOCK_UPTIME_RAW_APPROX

declare i64 @sysconf(i32)

define internal void @ask_for_huge_pages(ptr %start, i64 %length) nounwind { ret void }
define internal i1 @own_cpus(ptr %cpus) nounwind { ret i1 false }
define internal void @move_to_cpus(ptr %cpus) nounwind { ret void }

define internal i64 @count_cpus() nounwind {
  %online = call i64 @sysconf(i32 58)  ; _SC_NPROCESSORS_ONLN
  %count = call i64 @llvm.smax.i64(i64 %online, i64 1)
  ret i64 %count
}
