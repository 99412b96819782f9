; The thread pool.
;
; A team is the calling thread and its workers. A call takes a free team at its first parallel loop and holds it to the
; end; while none is free, the call works alone. Each thread has a share of a loop's indices, `end << 32 | next` in one
; word, so a single atomic add claims an index and tells whether there was one. Owners claim from the front and thieves
; from the back. A claimed index keeps its loop from ending, so whatever a thread reads after a claim belongs to that
; loop, however late the thread is. Hence nobody ever waits for a worker, only for work.
;
; A mask tells which shares have indices left, so a thief visits only those, and a loop costs each thread about the same
; however large the team is. A team is marked with the process that holds it and the one that hired its workers, so the
; child of a fork finds it free and empty.

%Frame = type {
  ptr, ptr, ptr, ptr, ptr,  ; 0-4: the entry function, and its buffers, weights, sizes and regions
  ptr,                      ; 5: the first team of the right size, or null
  ptr,                      ; 6: the team that this call holds, or null
  ptr, i64,                 ; 7, 8: nanoseconds per launch or null, and the time of the last mark
  [4 x i64],                ; 9: the failure
  ptr, i64, [3 x ptr],      ; 10-12: the function that says whether to stop, when to ask it next, and its reason
  i64, i64,                 ; 13, 14: the bytes that the regions hold, and the most that they may
  i64                       ; 15: the most threads that may work on the call
}

; Words that different threads write are 128 bytes apart, since CPUs fetch cache lines in pairs.
%Line = type [16 x i64]
%Team = type {
  ptr, i64, i64, [13 x i64],       ; 0-2: the next team, its size, and how long the caller spins before it yields
  i64, i64, i64, i64, [12 x i64],  ; 4-7: the process that holds it, the one that hired, its workers, and if any sleep
  i64, ptr, ptr, i64, [12 x i64],  ; 9-12: the number of the current loop or -1 at the end; its task, closure, first index
  {i64, [31 x i64]},               ; 14: the count of unfinished indices, and the mask
  %Line, %Line,                    ; 15, 16: the mutex and the condition that workers sleep on
  %Line, i64, [15 x i64],          ; 17, 18: the CPUs that the last caller may run on, and how often they have changed
  [0 x %Line]                      ; 20: for each thread its share, and its handle
}

declare void @free(ptr)
declare i32 @memcmp(ptr, ptr, i64)

; A list of teams of `size` threads, as many as fit the CPUs side by side. For one thread or with no memory it is null.
define ptr @nnopt_new_teams(i64 %size, i64 %cpus) nounwind {
start:
  %end = getelementptr %Team, ptr null, i64 0, i32 20, i64 %size
  %bytes = ptrtoint ptr %end to i64
  %is.crowded = icmp sgt i64 %size, %cpus
  ; Yielding hands the caller's core to other processes too, so it is done early only if the team is crowded.
  %patience = select i1 %is.crowded, i64 64, i64 8192
  %alone = icmp sle i64 %size, 1
  br i1 %alone, label %done, label %make
make:
  %next = phi ptr [null, %start], [%team, %link]
  %left = phi i64 [%cpus, %start], [%rest, %link]
  %team = call ptr @take_pages(i64 4096, i64 %bytes)
  %failed = icmp eq ptr %team, null
  br i1 %failed, label %done, label %link
link:
  call void @llvm.memset.p0.i64(ptr %team, i8 0, i64 %bytes, i1 false)
  %size.at = getelementptr %Team, ptr %team, i64 0, i32 1
  %patience.at = getelementptr %Team, ptr %team, i64 0, i32 2
  store ptr %next, ptr %team
  store i64 %size, ptr %size.at
  store i64 %patience, ptr %patience.at
  %rest = sub i64 %left, %size
  %more = icmp sge i64 %rest, %size
  br i1 %more, label %make, label %done
done:
  %first = phi ptr [null, %start], [%next, %make], [%team, %link]
  ret ptr %first
}

; One inference. It runs in the default float mode, whatever the caller's, and workers inherit that as they start.
define i64 @nnopt_call(ptr %frame) nounwind {
  %mode = call i64 @float_mode()
  %usual = icmp eq i64 %mode, 0
  br i1 %usual, label %plain, label %switch
plain:
  %result = call i64 @infer(ptr %frame)
  ret i64 %result
switch:
  call void @set_float_mode(i64 0)
  %status = call i64 @infer(ptr %frame)
  call void @set_float_mode(i64 %mode)
  ret i64 %status
}

define internal i64 @infer(ptr %frame) nounwind {
  %call = load [4 x ptr], ptr %frame
  %entry = extractvalue [4 x ptr] %call, 0
  %buffers = extractvalue [4 x ptr] %call, 1
  %weights = extractvalue [4 x ptr] %call, 2
  %sizes = extractvalue [4 x ptr] %call, 3
  %team.at = getelementptr %Frame, ptr %frame, i64 0, i32 6
  %failure = getelementptr %Frame, ptr %frame, i64 0, i32 9
  %due.at = getelementptr %Frame, ptr %frame, i64 0, i32 11
  store ptr null, ptr %team.at
  store i64 0, ptr %due.at
  %status = call i64 %entry(ptr %buffers, ptr %weights, ptr %sizes, ptr %frame, ptr %failure)
  %team = load ptr, ptr %team.at
  %alone = icmp eq ptr %team, null
  br i1 %alone, label %done, label %release
release:
  %held.at = getelementptr %Team, ptr %team, i64 0, i32 4
  store atomic i64 0, ptr %held.at release, align 8
  br label %done
done:
  ret i64 %status
}

; Whether the call must stop. It asks only every 0.2 s, since that may mean waiting for the interpreter.
define i1 @nnopt_poll(ptr %frame) nounwind {
start:
  %ask.at = getelementptr %Frame, ptr %frame, i64 0, i32 10
  %due.at = getelementptr %Frame, ptr %frame, i64 0, i32 11
  %reason = getelementptr %Frame, ptr %frame, i64 0, i32 12
  %now = call i64 @rough_now()
  %due = load i64, ptr %due.at
  %early = icmp slt i64 %now, %due
  br i1 %early, label %done, label %renew
renew:
  %next = add i64 %now, 200000000
  store i64 %next, ptr %due.at
  %first = icmp eq i64 %due, 0
  br i1 %first, label %done, label %question
question:
  %ask = load ptr, ptr %ask.at
  %answer = call i1 %ask(ptr %reason)
  ret i1 %answer
done:
  ret i1 false
}

define void @nnopt_mark(ptr %frame, i64 %step) nounwind {
  %now = call i64 @now()
  %last.at = getelementptr %Frame, ptr %frame, i64 0, i32 8
  %last = load i64, ptr %last.at
  store i64 %now, ptr %last.at
  %times.at = getelementptr %Frame, ptr %frame, i64 0, i32 7
  %times = load ptr, ptr %times.at
  %starting = icmp slt i64 %step, 0
  %unwanted = icmp eq ptr %times, null
  %skip = or i1 %starting, %unwanted
  br i1 %skip, label %done, label %charge
charge:
  %time.at = getelementptr i64, ptr %times, i64 %step
  %elapsed = sub i64 %now, %last
  atomicrmw add ptr %time.at, i64 %elapsed monotonic
  br label %done
done:
  ret void
}

define void @nnopt_parallel(ptr %frame, ptr %task, ptr %closure, i64 %count) nounwind {
start:
  br label %loop
loop:
  %index = phi i64 [0, %start], [%following, %alone], [%beyond, %together]
  %left = sub i64 %count, %index
  %finished = icmp sle i64 %left, 0
  br i1 %finished, label %done, label %weigh
weigh:
  %single = icmp eq i64 %left, 1
  br i1 %single, label %alone, label %ask
ask:
  %team = call ptr @take_team(ptr %frame)
  %none = icmp eq ptr %team, null
  br i1 %none, label %alone, label %together
alone:
  call void %task(ptr %closure, i64 %index, i64 0)
  %following = add i64 %index, 1
  br label %loop
together:
  %batch = call i64 @llvm.smin.i64(i64 %left, i64 1073741824)  ; must fit half a share's word
  call void @lead(ptr %team, ptr %task, ptr %closure, i64 %index, i64 %batch)
  %beyond = add i64 %index, %batch
  br label %loop
done:
  ret void
}

; The team that this call holds, or else any free one, or else null.
define internal ptr @take_team(ptr %frame) nounwind {
start:
  %first.at = getelementptr %Frame, ptr %frame, i64 0, i32 5
  %own.at = getelementptr %Frame, ptr %frame, i64 0, i32 6
  %first = load ptr, ptr %first.at
  %own = load ptr, ptr %own.at
  %has = icmp ne ptr %own, null
  %none = icmp eq ptr %first, null
  %settled = or i1 %has, %none
  br i1 %settled, label %done, label %begin
begin:
  %process = call i64 @this_process()
  br label %search
search:
  %team = phi ptr [%first, %begin], [%next, %try]
  %end = icmp eq ptr %team, null
  br i1 %end, label %done, label %try
try:
  %next = load ptr, ptr %team
  %held.at = getelementptr %Team, ptr %team, i64 0, i32 4
  %held = atomicrmw xchg ptr %held.at, i64 %process acquire
  %free = icmp ne i64 %held, %process
  br i1 %free, label %take, label %search
take:
  store ptr %team, ptr %own.at
  call void @hire(ptr %team, i64 %process)
  call void @note_cpus(ptr %team)
  br label %done
done:
  %result = phi ptr [%own, %start], [null, %search], [%team, %take]
  ret ptr %result
}

; Workers run where their present caller may, not where the one that started them could.
define internal void @note_cpus(ptr %team) nounwind {
start:
  %own = alloca %Line
  %cpus.at = getelementptr %Team, ptr %team, i64 0, i32 17
  %changes.at = getelementptr %Team, ptr %team, i64 0, i32 18
  %known = call i1 @own_cpus(ptr %own)
  br i1 %known, label %compare, label %done
compare:
  %order = call i32 @memcmp(ptr %own, ptr %cpus.at, i64 128)
  %same = icmp eq i32 %order, 0
  br i1 %same, label %done, label %change
change:
  %cpus = load %Line, ptr %own
  store %Line %cpus, ptr %cpus.at
  atomicrmw add ptr %changes.at, i64 1 release
  br label %done
done:
  ret void
}

; Starts a team's workers on its first use. If the system refuses a thread, the others steal that thread's share.
define internal void @hire(ptr %team, i64 %process) nounwind {
start:
  %hired.at = getelementptr %Team, ptr %team, i64 0, i32 5
  %hired = load i64, ptr %hired.at
  %needed = icmp ne i64 %hired, %process
  br i1 %needed, label %prepare, label %done
prepare:
  %size.at = getelementptr %Team, ptr %team, i64 0, i32 1
  %mutex = getelementptr %Team, ptr %team, i64 0, i32 15
  %condition = getelementptr %Team, ptr %team, i64 0, i32 16
  %size = load i64, ptr %size.at
  %end = getelementptr %Team, ptr %team, i64 0, i32 20, i64 %size
  %from = ptrtoint ptr %hired.at to i64
  %to = ptrtoint ptr %end to i64
  %stale = sub i64 %to, %from
  call void @llvm.memset.p0.i64(ptr %hired.at, i8 0, i64 %stale, i1 false)
  store i64 %process, ptr %hired.at
  call void @prepare_sleep(ptr %mutex, ptr %condition)
  br label %create
create:
  %threads = phi i64 [1, %prepare], [%grown, %create]
  %handle = call i64 @start_thread(ptr @serve, ptr %team)
  %handle.at = getelementptr %Team, ptr %team, i64 0, i32 20, i64 %threads, i64 1
  store i64 %handle, ptr %handle.at
  %grown = add i64 %threads, 1
  %more = icmp slt i64 %grown, %size
  br i1 %more, label %create, label %done
done:
  ret void
}

; The caller's side of a loop: publish it, work on it, and wait for the indices that others have claimed.
define internal void @lead(ptr %team, ptr %task, ptr %closure, i64 %first, i64 %count) nounwind {
start:
  %size.at = getelementptr %Team, ptr %team, i64 0, i32 1
  %patience.at = getelementptr %Team, ptr %team, i64 0, i32 2
  %number.at = getelementptr %Team, ptr %team, i64 0, i32 9
  %task.at = getelementptr %Team, ptr %team, i64 0, i32 10
  %closure.at = getelementptr %Team, ptr %team, i64 0, i32 11
  %first.at = getelementptr %Team, ptr %team, i64 0, i32 12
  %unfinished.at = getelementptr %Team, ptr %team, i64 0, i32 14
  %size = load i64, ptr %size.at
  %patience = load i64, ptr %patience.at
  %shares = call i64 @llvm.smin.i64(i64 %size, i64 %count)
  store atomic i64 %count, ptr %unfinished.at monotonic, align 8
  store ptr %task, ptr %task.at
  store ptr %closure, ptr %closure.at
  store i64 %first, ptr %first.at
  br label %mark
mark:  ; before any share can be claimed
  %word = phi i64 [0, %start], [%marked, %mark]
  %unmarked = phi i64 [%shares, %start], [%beyond, %mark]
  %beyond = sub i64 %unmarked, 64
  %short = sub i64 0, %beyond
  %unused = call i64 @llvm.smax.i64(i64 %short, i64 0)
  %bits = lshr i64 -1, %unused
  %mask.at = getelementptr %Team, ptr %team, i64 0, i32 14, i32 1, i64 %word
  store atomic i64 %bits, ptr %mask.at monotonic, align 8
  %marked = add i64 %word, 1
  %longer = icmp sgt i64 %beyond, 0
  br i1 %longer, label %mark, label %deal
deal:  ; share t ends at ceil(count * (t + 1) / shares)
  %thread = phi i64 [0, %mark], [%dealt, %deal]
  %begin = phi i64 [0, %mark], [%end, %deal]
  %dealt = add i64 %thread, 1
  %scaled = mul i64 %count, %dealt
  %lowered = sub i64 %scaled, 1
  %last = udiv i64 %lowered, %shares
  %end = add i64 %last, 1
  %high = shl i64 %end, 32
  %share = or i64 %high, %begin
  %share.at = getelementptr %Team, ptr %team, i64 0, i32 20, i64 %thread
  store atomic i64 %share, ptr %share.at release, align 8
  %more = icmp slt i64 %dealt, %shares
  br i1 %more, label %deal, label %join
join:
  atomicrmw add ptr %number.at, i64 1 seq_cst
  call void @wake(ptr %team)
  call void @work(ptr %team, i64 0)
  br label %wait
wait:
  %spins = phi i64 [0, %join], [%spun, %spin], [0, %yield]
  %unfinished = load atomic i64, ptr %unfinished.at acquire, align 8
  %finished = icmp eq i64 %unfinished, 0
  br i1 %finished, label %done, label %spin
spin:
  call void @relax()
  %spun = add i64 %spins, 1
  %patient = icmp slt i64 %spun, %patience
  br i1 %patient, label %wait, label %yield
yield:  ; the missing worker may be waiting for this very core
  call void @yield_core()
  br label %wait
done:
  ret void
}

; After the number of the loop has changed. It is the mirror image of @sleep_through: one of the two sees the other's write.
define internal void @wake(ptr %team) nounwind {
start:
  %sleepers.at = getelementptr %Team, ptr %team, i64 0, i32 7
  %mutex = getelementptr %Team, ptr %team, i64 0, i32 15
  %condition = getelementptr %Team, ptr %team, i64 0, i32 16
  %sleepers = load atomic i64, ptr %sleepers.at seq_cst, align 8
  %awake = icmp eq i64 %sleepers, 0
  br i1 %awake, label %done, label %call
call:
  call void @lock(ptr %mutex)
  store atomic i64 0, ptr %sleepers.at seq_cst, align 8
  call void @unlock(ptr %mutex)
  call void @wake_all(ptr %condition)
  br label %done
done:
  ret void
}

; Empties the thread's own share, and then goes round the others that the mask names.
define internal void @work(ptr %team, i64 %thread) nounwind {
start:
  %size.at = getelementptr %Team, ptr %team, i64 0, i32 1
  %size = load i64, ptr %size.at
  %stop = add i64 %thread, %size
  br label %visit
visit:
  %visited = phi i64 [%thread, %start], [%found, %search]
  %owner = phi i64 [%thread, %start], [%next.owner, %search]
  call void @empty_share(ptr %team, i64 %owner, i64 %thread)
  %after = add i64 %visited, 1
  br label %look
look:  ; a step counts on past the last thread, and a place starts again at the first
  %step = phi i64 [%after, %visit], [%found, %search]
  %round = icmp sge i64 %step, %stop
  br i1 %round, label %done, label %search
search:
  %wrapped = sub i64 %step, %size
  %place = call i64 @llvm.umin.i64(i64 %step, i64 %wrapped)
  %word = lshr i64 %place, 6
  %bit = and i64 %place, 63
  %mask.at = getelementptr %Team, ptr %team, i64 0, i32 14, i32 1, i64 %word
  %mask = load atomic i64, ptr %mask.at monotonic, align 8
  %ahead = lshr i64 %mask, %bit
  %distance = call i64 @llvm.cttz.i64(i64 %ahead, i1 false)
  %in.word = sub i64 64, %bit
  %in.team = sub i64 %size, %place
  %span = call i64 @llvm.umin.i64(i64 %in.word, i64 %in.team)
  %skipped = call i64 @llvm.umin.i64(i64 %distance, i64 %span)
  %found = add i64 %step, %skipped
  %next.owner = add i64 %place, %skipped
  %any = icmp ne i64 %ahead, 0
  br i1 %any, label %visit, label %look
done:
  ret void
}

define internal void @empty_share(ptr %team, i64 %owner, i64 %thread) nounwind {
start:
  %task.at = getelementptr %Team, ptr %team, i64 0, i32 10
  %closure.at = getelementptr %Team, ptr %team, i64 0, i32 11
  %first.at = getelementptr %Team, ptr %team, i64 0, i32 12
  %unfinished.at = getelementptr %Team, ptr %team, i64 0, i32 14
  %share.at = getelementptr %Team, ptr %team, i64 0, i32 20, i64 %owner
  %own = icmp eq i64 %owner, %thread
  %bite = select i1 %own, i64 1, i64 -4294967296
  br label %peek
peek:  ; a read leaves the line shared, where a failed claim would take it from its owner
  %ran = phi i64 [0, %start], [%ran.more, %run]
  %seen = load atomic i64, ptr %share.at monotonic, align 8
  %seen.next = and i64 %seen, 4294967295
  %seen.end = ashr i64 %seen, 32
  %promising = icmp slt i64 %seen.next, %seen.end
  br i1 %promising, label %claim, label %empty
claim:
  %share = atomicrmw add ptr %share.at, i64 %bite acquire
  %next = and i64 %share, 4294967295
  %end = ashr i64 %share, 32
  %claimed = icmp slt i64 %next, %end
  br i1 %claimed, label %note, label %empty
note:
  %last = sub i64 %end, 1
  %drained = icmp eq i64 %next, %last
  br i1 %drained, label %unmark, label %run
unmark:  ; only the holder of the last claim may, since for anybody else the next loop could have begun
  %word = lshr i64 %owner, 6
  %others = call i64 @llvm.fshl.i64(i64 -2, i64 -2, i64 %owner)
  %mask.at = getelementptr %Team, ptr %team, i64 0, i32 14, i32 1, i64 %word
  atomicrmw and ptr %mask.at, i64 %others monotonic
  br label %run
run:
  %task = load ptr, ptr %task.at
  %closure = load ptr, ptr %closure.at
  %first = load i64, ptr %first.at
  %offset = select i1 %own, i64 %next, i64 %last
  %index = add i64 %first, %offset
  call void %task(ptr %closure, i64 %index, i64 %thread)
  %ran.more = add i64 %ran, 1
  br label %peek
empty:
  %idle = icmp eq i64 %ran, 0
  br i1 %idle, label %done, label %report
report:
  atomicrmw sub ptr %unfinished.at, i64 %ran release
  br label %done
done:
  ret void
}

; A worker's life.
define internal ptr @serve(ptr %team) nounwind {
start:
  %workers.at = getelementptr %Team, ptr %team, i64 0, i32 6
  %number.at = getelementptr %Team, ptr %team, i64 0, i32 9
  %cpus.at = getelementptr %Team, ptr %team, i64 0, i32 17
  %changes.at = getelementptr %Team, ptr %team, i64 0, i32 18
  %earlier = atomicrmw add ptr %workers.at, i64 1 monotonic
  %thread = add i64 %earlier, 1
  br label %loop
loop:
  %followed = phi i64 [0, %start], [%changes, %join]
  %number = load atomic i64, ptr %number.at acquire, align 8
  %dismissed = icmp slt i64 %number, 0
  br i1 %dismissed, label %done, label %follow
follow:
  %changes = load atomic i64, ptr %changes.at acquire, align 8
  %placed = icmp eq i64 %changes, %followed
  br i1 %placed, label %join, label %move
move:
  call void @move_to_cpus(ptr %cpus.at)
  br label %join
join:
  call void @work(ptr %team, i64 %thread)
  call void @await(ptr %team, i64 %number)
  br label %loop
done:
  ret ptr null
}

; Returns when loop `number` has a successor. Spins for up to 2 ms during a call and 0.2 ms outside one, then sleeps.
define internal void @await(ptr %team, i64 %number) nounwind {
start:
  %held.at = getelementptr %Team, ptr %team, i64 0, i32 4
  %number.at = getelementptr %Team, ptr %team, i64 0, i32 9
  %began = call i64 @now()
  br label %look
look:
  %spins = phi i64 [0, %start], [%spun, %spin], [0, %yield]
  %current = load atomic i64, ptr %number.at monotonic, align 8
  %same = icmp eq i64 %current, %number
  br i1 %same, label %spin, label %done
spin:
  call void @relax()
  %spun = add i64 %spins, 1
  %patient = icmp slt i64 %spun, 256
  br i1 %patient, label %look, label %yield
yield:  ; costs little on a free core, and on a crowded one lets the threads with work run
  call void @yield_core()
  %held = load atomic i64, ptr %held.at monotonic, align 8
  %during = icmp ne i64 %held, 0
  %limit = select i1 %during, i64 2000000, i64 200000
  %now = call i64 @now()
  %waited = sub i64 %now, %began
  %soon = icmp slt i64 %waited, %limit
  br i1 %soon, label %look, label %rest
rest:
  call void @sleep_through(ptr %team, i64 %number)
  br label %done
done:
  ret void
}

define internal void @sleep_through(ptr %team, i64 %number) nounwind {
start:
  %sleepers.at = getelementptr %Team, ptr %team, i64 0, i32 7
  %number.at = getelementptr %Team, ptr %team, i64 0, i32 9
  %mutex = getelementptr %Team, ptr %team, i64 0, i32 15
  %condition = getelementptr %Team, ptr %team, i64 0, i32 16
  call void @lock(ptr %mutex)
  br label %look
look:
  atomicrmw add ptr %sleepers.at, i64 1 seq_cst
  %current = load atomic i64, ptr %number.at seq_cst, align 8
  %same = icmp eq i64 %current, %number
  br i1 %same, label %wait, label %done
wait:
  call void @sleep_on(ptr %condition, ptr %mutex)
  br label %look
done:
  call void @unlock(ptr %mutex)
  ret void
}
