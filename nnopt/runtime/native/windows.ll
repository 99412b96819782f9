; The primitives of posix.ll and linux.ll, for Windows.

declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
declare i64 @GetTickCount64()
declare i32 @GetActiveProcessorCount(i16)
declare i32 @GetCurrentThreadId()
declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare i32 @WaitForSingleObject(ptr, i32)
declare i32 @CloseHandle(ptr)
declare i32 @SwitchToThread()
declare void @InitializeSRWLock(ptr)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare void @InitializeConditionVariable(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeAllConditionVariable(ptr)
declare ptr @VirtualAlloc(ptr, i64, i32, i32)
declare i32 @VirtualFree(ptr, i64, i32)
declare i32 @rand_s(ptr)

define internal i64 @now() nounwind {
  %place = alloca i64
  call i32 @QueryPerformanceFrequency(ptr %place)
  %frequency = load i64, ptr %place
  call i32 @QueryPerformanceCounter(ptr %place)
  %ticks = load i64, ptr %place
  %seconds = udiv i64 %ticks, %frequency
  %rest = urem i64 %ticks, %frequency
  %whole = mul i64 %seconds, 1000000000
  %scaled = mul i64 %rest, 1000000000
  %nanoseconds = udiv i64 %scaled, %frequency
  %total = add i64 %whole, %nanoseconds
  ret i64 %total
}

define internal i64 @rough_now() nounwind {
  %milliseconds = call i64 @GetTickCount64()
  %time = mul i64 %milliseconds, 1000000
  ret i64 %time
}

define internal void @draw_entropy(ptr %into) nounwind {
  %second = getelementptr i32, ptr %into, i64 1
  call i32 @rand_s(ptr %into)
  call i32 @rand_s(ptr %second)
  ret void
}

define internal i64 @this_process() nounwind { ret i64 1 }  ; there is no fork

define internal i64 @this_thread() nounwind {
  %narrow = call i32 @GetCurrentThreadId()
  %thread = zext i32 %narrow to i64
  ret i64 %thread
}

define internal i64 @start_thread(ptr %function, ptr %argument) nounwind {
  %thread = call ptr @CreateThread(ptr null, i64 0, ptr %function, ptr %argument, i32 0, ptr null)
  %handle = ptrtoint ptr %thread to i64
  ret i64 %handle
}

define internal void @join_thread(i64 %handle) nounwind {
  %thread = inttoptr i64 %handle to ptr
  call i32 @WaitForSingleObject(ptr %thread, i32 -1)  ; INFINITE
  call i32 @CloseHandle(ptr %thread)
  ret void
}

define internal void @yield_core() nounwind {
  call i32 @SwitchToThread()
  ret void
}

define internal void @prepare_sleep(ptr %mutex, ptr %condition) nounwind {
  call void @InitializeSRWLock(ptr %mutex)
  call void @InitializeConditionVariable(ptr %condition)
  ret void
}

define internal void @lock(ptr %mutex) nounwind {
  call void @AcquireSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @unlock(ptr %mutex) nounwind {
  call void @ReleaseSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @sleep_on(ptr %condition, ptr %mutex) nounwind {
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %mutex, i32 -1, i32 0)
  ret void
}

define internal void @wake_all(ptr %condition) nounwind {
  call void @WakeAllConditionVariable(ptr %condition)
  ret void
}

; Large pages need a privilege that users seldom have, so there is nothing to align for.
define internal ptr @take_pages(i64 %alignment, i64 %length) nounwind {
  %pages = call ptr @VirtualAlloc(ptr null, i64 %length, i32 u0x3000, i32 4)  ; MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE
  ret ptr %pages
}

define void @nnopt_free_pages(ptr %pages) nounwind {
start:
  %none = icmp eq ptr %pages, null
  br i1 %none, label %done, label %free
free:
  call i32 @VirtualFree(ptr %pages, i64 0, i32 u0x8000)  ; MEM_RELEASE
  br label %done
done:
  ret void
}

define internal i1 @own_cpus(ptr %cpus) nounwind { ret i1 false }  ; a process has one set for all its threads
define internal void @move_to_cpus(ptr %cpus) nounwind { ret void }

define internal i64 @count_cpus() nounwind {
  %active = call i32 @GetActiveProcessorCount(i16 -1)  ; ALL_PROCESSOR_GROUPS
  %wide = zext i32 %active to i64
  %count = call i64 @llvm.smax.i64(i64 %wide, i64 1)
  ret i64 %count
}
