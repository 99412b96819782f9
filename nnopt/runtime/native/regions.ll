; The working memory of a call. It is a few regions, each of which grows when the code asks for more than it holds, and
; is kept for the next call. Whoever makes the call owns their table, and frees them.

%Region = type { ptr, i64, i64 }  ; its start, its capacity, and the most that was asked of it

; The start of a region that is large enough, whose contents are undefined; null if there is no memory for it.
define ptr @nnopt_reserve(ptr %frame, i64 %number, i64 %alone, i64 %per.thread) nounwind {
start:
  %threads.at = getelementptr %Frame, ptr %frame, i64 0, i32 15
  %threads = load i64, ptr %threads.at
  %workers = sub i64 %threads, 1
  %bounded = call i64 @llvm.umin.i64(i64 %per.thread, i64 u0x4000000000000)  ; more than any machine has
  %theirs = mul i64 %workers, %bounded
  %bytes = call i64 @llvm.sadd.sat.i64(i64 %alone, i64 %theirs)
  %table.at = getelementptr %Frame, ptr %frame, i64 0, i32 4
  %table = load ptr, ptr %table.at
  %region = getelementptr %Region, ptr %table, i64 %number
  %capacity.at = getelementptr %Region, ptr %region, i64 0, i32 1
  %asked.at = getelementptr %Region, ptr %region, i64 0, i32 2
  %old = load ptr, ptr %region
  %capacity = load i64, ptr %capacity.at
  %asked = load i64, ptr %asked.at
  %most = call i64 @llvm.smax.i64(i64 %asked, i64 %bytes)
  store i64 %most, ptr %asked.at
  %exists = icmp ne ptr %old, null
  %is.roomy = icmp sle i64 %bytes, %capacity
  %fits = and i1 %exists, %is.roomy
  br i1 %fits, label %done, label %weigh
weigh:
  %held.at = getelementptr %Frame, ptr %frame, i64 0, i32 13
  %limit.at = getelementptr %Frame, ptr %frame, i64 0, i32 14
  %held = load i64, ptr %held.at
  %limit = load i64, ptr %limit.at
  %others = sub i64 %held, %capacity
  %left = sub i64 %limit, %others
  %may = icmp sle i64 %bytes, %left
  br i1 %may, label %grow, label %done
grow:
  call void @nnopt_free_pages(ptr %old)
  store %Region { ptr null, i64 0, i64 0 }, ptr %region
  store i64 %most, ptr %asked.at
  store i64 %others, ptr %held.at
  ; A region that grows gets a quarter more, for requests that keep growing. A large one is whole huge pages.
  %quarter = lshr i64 %bytes, 2
  %spare = select i1 %exists, i64 %quarter, i64 0
  %wanted = add i64 %bytes, %spare
  %is.large = icmp sge i64 %wanted, 524288
  %alignment = select i1 %is.large, i64 2097152, i64 4096
  %below = sub i64 %alignment, 1
  %last = or i64 %wanted, %below
  %length = add i64 %last, 1
  %new = call ptr @take_pages(i64 %alignment, i64 %length)
  %granted = icmp ne ptr %new, null
  br i1 %granted, label %keep, label %done
keep:
  store ptr %new, ptr %region
  %total = add i64 %others, %length
  store i64 %length, ptr %capacity.at
  store i64 %total, ptr %held.at
  br label %done
done:
  %result = phi ptr [%old, %start], [null, %weigh], [null, %grow], [%new, %keep]
  ret ptr %result
}
