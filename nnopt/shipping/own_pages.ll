; Makes a shared library on Linux independent of its file, as soon as it is loaded.
;
; The system maps the file, and lets anyone copy another over it. The process would then run a mixture of two models, or
; die of SIGBUS. So each segment is copied into memory of the process, which then takes the place of the mapping in one
; step. No address changes, so this code goes on running while its own pages are replaced.

%Segment = type {
  i32, i32,  ; 0, 1: its kind, and its rights
  i64,       ; 2: where it lies in the file
  i64, i64,  ; 3, 4: where it lies in memory, counted from the library's start, and its physical address
  i64, i64,  ; 5, 6: its length in the file and in memory
  i64        ; 7: its alignment
}

; The linker defines this name for the ELF header, which is the library's start.
@__ehdr_start = external hidden constant i8
@at_loading = internal global ptr @own_pages, section ".init_array", align 8

declare i32 @getpagesize()
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @mprotect(ptr, i64, i32)
declare ptr @mremap(ptr, i64, i64, i32, ...)
declare i32 @munmap(ptr, i64)

define internal void @own_pages() nounwind {
start:
  %offset.at = getelementptr i8, ptr @__ehdr_start, i64 32  ; e_phoff
  %count.at = getelementptr i8, ptr @__ehdr_start, i64 56   ; e_phnum
  %offset = load i64, ptr %offset.at
  %count.narrow = load i16, ptr %count.at
  %count = zext i16 %count.narrow to i64
  %segments = getelementptr i8, ptr @__ehdr_start, i64 %offset
  %page.narrow = call i32 @getpagesize()
  %page = zext i32 %page.narrow to i64
  %whole.pages = sub i64 0, %page
  br label %each
each:
  %number = phi i64 [0, %start], [%next, %step]
  %segment.at = getelementptr %Segment, ptr %segments, i64 %number
  %segment = load %Segment, ptr %segment.at
  %kind = extractvalue %Segment %segment, 0
  %rights = extractvalue %Segment %segment, 1
  %first = extractvalue %Segment %segment, 3
  %length = extractvalue %Segment %segment, 6
  %low = and i64 %first, %whole.pages
  %pages = getelementptr i8, ptr @__ehdr_start, i64 %low
  %end = add i64 %first, %length
  %reach = sub i64 %end, %low
  switch i32 %kind, label %step [
    i32 1, label %replace        ; PT_LOAD
    i32 1685382482, label %seal  ; PT_GNU_RELRO, which comes after those
  ]
replace:
  call void @replace_pages(ptr %pages, i64 %reach, i32 %rights)
  br label %step
seal:
  ; The loader had made this part of a writable segment read-only.
  %sealed = and i64 %reach, %whole.pages
  call i32 @mprotect(ptr %pages, i64 %sealed, i32 1)  ; PROT_READ
  br label %step
step:
  %next = add i64 %number, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %each, label %done
done:
  ret void
}

; If the system refuses any step, the pages stay those of the file.
define internal void @replace_pages(ptr %pages, i64 %length, i32 %rights) nounwind {
start:
  ; PROT_READ | PROT_WRITE, and MAP_PRIVATE | MAP_ANONYMOUS.
  %copy = call ptr @mmap(ptr null, i64 %length, i32 3, i32 34, i32 -1, i64 0)
  %no.memory = icmp eq ptr %copy, inttoptr (i64 -1 to ptr)
  br i1 %no.memory, label %done, label %fill
fill:
  call void @ask_for_huge_pages(ptr %copy, i64 %length)
  call void @llvm.memcpy.p0.p0.i64(ptr %copy, ptr %pages, i64 %length, i1 false)
  ; ELF has the bits for reading, writing and running in the opposite order to mprotect's.
  %bits = trunc i32 %rights to i3
  %reversed = call i3 @llvm.bitreverse.i3(i3 %bits)
  %protection = zext i3 %reversed to i32
  %status = call i32 @mprotect(ptr %copy, i64 %length, i32 %protection)
  %allowed = icmp eq i32 %status, 0
  br i1 %allowed, label %move, label %undo
move:
  ; MREMAP_MAYMOVE | MREMAP_FIXED.
  %place = call ptr (ptr, i64, i64, i32, ...) @mremap(ptr %copy, i64 %length, i64 %length, i32 3, ptr %pages)
  %moved = icmp eq ptr %place, %pages
  br i1 %moved, label %done, label %undo
undo:
  call i32 @munmap(ptr %copy, i64 %length)
  br label %done
done:
  ret void
}
