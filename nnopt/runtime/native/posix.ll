; The primitives that differ between operating systems, as far as Linux and macOS share them.

declare i32 @clock_gettime(i32, ptr)
declare i32 @getentropy(ptr, i64)
declare i32 @getpid()
declare i32 @posix_memalign(ptr, i64, i64)
declare i32 @sched_yield()
declare i64 @pthread_self()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)

; Nanoseconds since some fixed time.
define internal i64 @now() nounwind {
  %time = call i64 @read_clock(ptr @clock_id)
  ret i64 %time
}

; The same, quicker to read, and right only to some milliseconds.
define internal i64 @rough_now() nounwind {
  %time = call i64 @read_clock(ptr @rough_clock_id)
  ret i64 %time
}

define internal i64 @read_clock(ptr %which) nounwind {
  %time = alloca [2 x i64]
  %clock = load i32, ptr %which
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %parts = load [2 x i64], ptr %time
  %seconds = extractvalue [2 x i64] %parts, 0
  %nanoseconds = extractvalue [2 x i64] %parts, 1
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %nanoseconds
  ret i64 %total
}

; Fills eight bytes.
define internal void @draw_entropy(ptr %into) nounwind {
  call i32 @getentropy(ptr %into, i64 8)
  ret void
}

; A number that is not 0, and that a fork changes.
define internal i64 @this_process() nounwind {
  %narrow = call i32 @getpid()
  %process = zext i32 %narrow to i64
  ret i64 %process
}

; As Python's `threading.get_ident` gives it.
define internal i64 @this_thread() nounwind {
  %thread = call i64 @pthread_self()
  ret i64 %thread
}

; A handle, or 0 if the system refuses.
define internal i64 @start_thread(ptr %function, ptr %argument) nounwind {
  %place = alloca i64
  %status = call i32 @pthread_create(ptr %place, ptr null, ptr %function, ptr %argument)
  %started = icmp eq i32 %status, 0
  %written = load i64, ptr %place
  %handle = select i1 %started, i64 %written, i64 0
  ret i64 %handle
}

define internal void @join_thread(i64 %handle) nounwind {
  call i32 @pthread_join(i64 %handle, ptr null)
  ret void
}

define internal void @yield_core() nounwind {
  call i32 @sched_yield()
  ret void
}

; A mutex and a condition each have a %Line of room.
define internal void @prepare_sleep(ptr %mutex, ptr %condition) nounwind {
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}

define internal void @lock(ptr %mutex) nounwind {
  call i32 @pthread_mutex_lock(ptr %mutex)
  ret void
}

define internal void @unlock(ptr %mutex) nounwind {
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

define internal void @sleep_on(ptr %condition, ptr %mutex) nounwind {
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  ret void
}

define internal void @wake_all(ptr %condition) nounwind {
  call i32 @pthread_cond_broadcast(ptr %condition)
  ret void
}

; Memory that starts on a page, and where it pays at a multiple of `alignment`; null if there is none.
define internal ptr @take_pages(i64 %alignment, i64 %length) nounwind {
start:
  %place = alloca ptr
  %status = call i32 @posix_memalign(ptr %place, i64 %alignment, i64 %length)
  %granted = icmp eq i32 %status, 0
  br i1 %granted, label %keep, label %refuse
keep:
  %pages = load ptr, ptr %place
  call void @ask_for_huge_pages(ptr %pages, i64 %length)
  ret ptr %pages
refuse:
  ret ptr null
}

; It may be given null.
define void @nnopt_free_pages(ptr %pages) nounwind {
  call void @free(ptr %pages)
  ret void
}
