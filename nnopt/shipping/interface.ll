; The functions of template.h, as far as they are the same for every model. interface.py adds the rest: %Tensor, the
; constants, @cpu_lacks, @serve_call and the exported names.

%Model = type {
  ptr, i64,   ; 0, 1: its teams, and their size
  i64,        ; 2: how many runs have drawn noise
  [16 x ptr]  ; 3: tables of regions that no run is using, or null
}

declare ptr @calloc(i64, i64)
declare ptr @malloc(i64)

@no_text = internal constant [1 x i8] zeroinitializer
@no_pointer = internal constant [18 x i8] c"a pointer is NULL\00"
@bad_threads = internal constant [39 x i8] c"threads must be from 0 to 1024; got \01\01\00"
@no_memory = internal constant [14 x i8] c"out of memory\00"

define internal i32 @create(ptr %result, i32 %asked, ptr %message) nounwind {
start:
  %value = alloca i64
  %threads.asked = sext i32 %asked to i64
  store i64 %threads.asked, ptr %value
  %nowhere = icmp eq ptr %result, null
  br i1 %nowhere, label %report, label %check
check:
  store ptr null, ptr %result
  %lack = call ptr @cpu_lacks()
  %fits = icmp eq ptr %lack, null
  br i1 %fits, label %count, label %report
count:
  %is.sane = icmp ule i64 %threads.asked, 1024
  br i1 %is.sane, label %allocate, label %report
allocate:
  %end = getelementptr %Model, ptr null, i64 1
  %bytes = ptrtoint ptr %end to i64
  %model = call ptr @calloc(i64 1, i64 %bytes)
  %failed = icmp eq ptr %model, null
  br i1 %failed, label %report, label %fill
fill:
  %counted = call i64 @count_cpus()
  %cpus = call i64 @llvm.smin.i64(i64 %counted, i64 1024)
  %is.default = icmp eq i64 %threads.asked, 0
  %threads = select i1 %is.default, i64 %cpus, i64 %threads.asked
  %teams = call ptr @nnopt_new_teams(i64 %threads, i64 %cpus)
  %threads.at = getelementptr %Model, ptr %model, i64 0, i32 1
  store ptr %teams, ptr %model
  store i64 %threads, ptr %threads.at
  store ptr %model, ptr %result
  br label %report
report:
  %status = phi i32 [1, %start], [4, %check], [1, %count], [3, %allocate], [0, %fill]
  %text = phi ptr [@no_pointer, %start], [%lack, %check], [@bad_threads, %count], [@no_memory, %allocate], [@no_text, %fill]
  call void @say(ptr %message, ptr %text, ptr %value, ptr null)
  ret i32 %status
}

define internal i32 @run(ptr %model, ptr %inputs, ptr %outputs, ptr %message) nounwind {
start:
  %nowhere = icmp eq ptr %outputs, null
  br i1 %nowhere, label %done, label %clear
clear:
  %count = load i64, ptr @output_count
  %end = getelementptr %Tensor, ptr null, i64 %count
  %bytes = ptrtoint ptr %end to i64
  call void @llvm.memset.p0.i64(ptr %outputs, i8 0, i64 %bytes, i1 false)
  %nothing = icmp eq ptr %model, null
  br i1 %nothing, label %done, label %prepare
prepare:
  %spare = call ptr @swap_regions(ptr %model, ptr null)
  %none = icmp eq ptr %spare, null
  br i1 %none, label %allocate, label %serve
allocate:
  %length = load i64, ptr @region_count
  %fresh = call ptr @calloc(i64 %length, i64 24)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %done, label %serve
serve:
  %regions = phi ptr [%spare, %prepare], [%fresh, %allocate]
  %outcome = call i32 @serve_call(ptr %model, ptr %regions, ptr %inputs, ptr %outputs, ptr %message)
  %surplus = call ptr @swap_regions(ptr %model, ptr %regions)
  call void @free_regions(ptr %surplus)
  %worked = icmp eq i32 %outcome, 0
  br i1 %worked, label %done, label %undo
undo:
  call void @release(ptr %outputs)
  ret i32 %outcome
done:
  %status = phi i32 [1, %start], [1, %clear], [3, %allocate], [0, %serve]
  %text = phi ptr [@no_pointer, %start], [@no_pointer, %clear], [@no_memory, %allocate], [@no_text, %serve]
  call void @say(ptr %message, ptr %text, ptr null, ptr null)
  ret i32 %status
}

define internal void @release(ptr %outputs) nounwind {
start:
  %count = load i64, ptr @output_count
  %nothing = icmp eq ptr %outputs, null
  br i1 %nothing, label %done, label %each
each:
  %position = phi i64 [0, %start], [%next, %each]
  %data.at = getelementptr %Tensor, ptr %outputs, i64 %position
  %data = load ptr, ptr %data.at
  call void @free(ptr %data)
  store ptr null, ptr %data.at
  %next = add i64 %position, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %each, label %done
done:
  ret void
}

define internal void @destroy(ptr %model) nounwind {
start:
  %nothing = icmp eq ptr %model, null
  br i1 %nothing, label %done, label %each
each:
  %regions = call ptr @swap_regions(ptr %model, ptr null)
  call void @free_regions(ptr %regions)
  %last = icmp eq ptr %regions, null
  br i1 %last, label %end, label %each
end:
  %teams = load ptr, ptr %model
  call void @free_teams(ptr %teams)
  call void @free(ptr %model)
  br label %done
done:
  ret void
}

define internal ptr @port(ptr %ports, ptr %count.at, i32 %narrow) nounwind {
  %position = sext i32 %narrow to i64
  %count = load i64, ptr %count.at
  %exists = icmp ult i64 %position, %count
  %place = getelementptr %Port, ptr %ports, i64 %position
  %port = select i1 %exists, ptr %place, ptr null
  ret ptr %port
}

; Given null, it takes a spare table of regions, if there is one. Given a table, it keeps it, and gives null or, if it
; has no room, a table to free.
define internal ptr @swap_regions(ptr %model, ptr %given) nounwind {
start:
  %is.taking = icmp eq ptr %given, null
  br label %each
each:
  %slot = phi i64 [0, %start], [%next, %each]
  %in.hand = phi ptr [%given, %start], [%found, %each]
  %slot.at = getelementptr %Model, ptr %model, i64 0, i32 3, i64 %slot
  %found = atomicrmw xchg ptr %slot.at, ptr %in.hand acq_rel
  %is.empty = icmp eq ptr %found, null
  %unfinished = icmp eq i1 %is.empty, %is.taking
  %next = add i64 %slot, 1
  %has.more = icmp slt i64 %next, 16
  %again = and i1 %unfinished, %has.more
  br i1 %again, label %each, label %done
done:
  ret ptr %found
}

define internal void @free_regions(ptr %regions) nounwind {
start:
  %count = load i64, ptr @region_count
  %nothing = icmp eq ptr %regions, null
  br i1 %nothing, label %done, label %each
each:
  %number = phi i64 [0, %start], [%next, %each]
  %pages.at = getelementptr %Region, ptr %regions, i64 %number
  %pages = load ptr, ptr %pages.at
  call void @nnopt_free_pages(ptr %pages)
  %next = add i64 %number, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %each, label %done
done:
  call void @free(ptr %regions)
  ret void
}

; Ends the workers that this process has hired, and frees a list of teams.
define internal void @free_teams(ptr %first) nounwind {
start:
  %process = call i64 @this_process()
  br label %each
each:
  %team = phi ptr [%first, %start], [%next, %free]
  %end = icmp eq ptr %team, null
  br i1 %end, label %done, label %ask
ask:
  %size.at = getelementptr %Team, ptr %team, i64 0, i32 1
  %hired.at = getelementptr %Team, ptr %team, i64 0, i32 5
  %number.at = getelementptr %Team, ptr %team, i64 0, i32 9
  %size = load i64, ptr %size.at
  %hired = load i64, ptr %hired.at
  %has.workers = icmp eq i64 %hired, %process
  br i1 %has.workers, label %dismiss, label %free
dismiss:
  store atomic i64 -1, ptr %number.at seq_cst, align 8
  call void @wake(ptr %team)
  br label %worker
worker:
  %thread = phi i64 [1, %dismiss], [%following, %gone]
  %handle.at = getelementptr %Team, ptr %team, i64 0, i32 20, i64 %thread, i64 1
  %handle = load i64, ptr %handle.at
  %never = icmp eq i64 %handle, 0
  br i1 %never, label %gone, label %join
join:
  call void @join_thread(i64 %handle)
  br label %gone
gone:
  %following = add i64 %thread, 1
  %more = icmp slt i64 %following, %size
  br i1 %more, label %worker, label %free
free:
  %next = load ptr, ptr %team
  call void @nnopt_free_pages(ptr %team)
  br label %each
done:
  ret void
}

; The two words of nnopt/core/dice.py.
define internal void @throw(ptr %model, ptr %words) nounwind {
  %calls.at = getelementptr %Model, ptr %model, i64 0, i32 2
  %number.at = getelementptr i64, ptr %words, i64 1
  %number = atomicrmw add ptr %calls.at, i64 1 monotonic
  call void @draw_entropy(ptr %words)
  store i64 %number, ptr %number.at
  ret void
}

define internal i1 @never_stop(ptr %reason) nounwind { ret i1 false }

; One inference. It gives a status of the header, and for an error writes the message.
define internal i32 @launch(ptr %model, ptr %regions, ptr %buffers, ptr %sizes, ptr %message) nounwind {
start:
  %frame = alloca %Frame
  %own = load {ptr, i64}, ptr %model
  %teams = extractvalue {ptr, i64} %own, 0
  %threads = extractvalue {ptr, i64} %own, 1
  %0 = insertvalue %Frame zeroinitializer, ptr @nnopt_main, 0
  %1 = insertvalue %Frame %0, ptr %buffers, 1
  %2 = insertvalue %Frame %1, ptr @weight_table, 2
  %3 = insertvalue %Frame %2, ptr %sizes, 3
  %4 = insertvalue %Frame %3, ptr %regions, 4
  %5 = insertvalue %Frame %4, ptr %teams, 5
  %6 = insertvalue %Frame %5, ptr @never_stop, 10
  %7 = insertvalue %Frame %6, i64 u0x1000000000000, 14  ; the system has the last word on memory
  %8 = insertvalue %Frame %7, i64 %threads, 15
  store %Frame %8, ptr %frame
  %result = call i64 @nnopt_call(ptr %frame)
  %order = call i32 @llvm.scmp.i32.i64(i64 %result, i64 0)
  switch i32 %order, label %done [i32 -1, label %short  i32 1, label %failed]
short:
  call void @say(ptr %message, ptr @no_memory, ptr null, ptr null)
  ret i32 3
failed:
  %compared = getelementptr %Frame, ptr %frame, i64 0, i32 9, i64 1
  %launch.at = getelementptr %Frame, ptr %frame, i64 0, i32 9, i64 3
  %launch = load i64, ptr %launch.at
  %row = add i64 %launch, 1
  %nodes.at = getelementptr ptr, ptr @launch_nodes, i64 %row
  %nodes = load ptr, ptr %nodes.at
  %number = sub i64 %result, 1
  %text.at = getelementptr ptr, ptr @failure_texts, i64 %number
  %text = load ptr, ptr %text.at
  call void @say(ptr %message, ptr %text, ptr %compared, ptr %nodes)
  ret i32 2
done:
  ret i32 0
}

; Keeps the first `kept` bytes of each row, and closes the gaps.
define internal void @shorten_rows(ptr %data, i64 %rows, i64 %stride, i64 %kept) nounwind {
start:
  br label %each
each:
  %row = phi i64 [1, %start], [%next, %move]
  %more = icmp slt i64 %row, %rows
  br i1 %more, label %move, label %done
move:
  %old = mul i64 %row, %stride
  %new = mul i64 %row, %kept
  %from = getelementptr i8, ptr %data, i64 %old
  %to = getelementptr i8, ptr %data, i64 %new
  call void @llvm.memmove.p0.p0.i64(ptr %to, ptr %from, i64 %kept, i1 false)
  %next = add i64 %row, 1
  br label %each
done:
  ret void
}
