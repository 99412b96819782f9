; The primitives that posix.ll leaves open, for Linux.

@clock_id = internal constant i32 1        ; CLOCK_MONOTONIC
@rough_clock_id = internal constant i32 6  ; CLOCK_MONOTONIC_COARSE

declare i32 @madvise(ptr, i64, i32)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)

define internal void @ask_for_huge_pages(ptr %start, i64 %length) nounwind {
  %is.large = icmp sge i64 %length, 2097152
  %advised = select i1 %is.large, i64 %length, i64 0
  call i32 @madvise(ptr %start, i64 %advised, i32 14)  ; MADV_HUGEPAGE
  ret void
}

; Fills a %Line with the CPUs that this thread may run on, or gives false.
define internal i1 @own_cpus(ptr %cpus) nounwind {
  %status = call i32 @sched_getaffinity(i32 0, i64 128, ptr %cpus)
  %known = icmp eq i32 %status, 0
  ret i1 %known
}

define internal void @move_to_cpus(ptr %cpus) nounwind {
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %cpus)
  ret void
}

; At least 1.
define internal i64 @count_cpus() nounwind {
  %cpus = alloca %Line
  store %Line zeroinitializer, ptr %cpus
  call i1 @own_cpus(ptr %cpus)
  %words = load <16 x i64>, ptr %cpus, align 8
  %counts = call <16 x i64> @llvm.ctpop.v16i64(<16 x i64> %words)
  %total = call i64 @llvm.vector.reduce.add.v16i64(<16 x i64> %counts)
  %count = call i64 @llvm.smax.i64(i64 %total, i64 1)
  ret i64 %count
}
