; Writes the message of an error. A text ends with a 0. In it, the byte 1 and then a byte n stand for the n-th of the
; values, and the byte 2 and then n for the n-th of the nodes, whose names follow one another up to an empty one.
; This is not snprintf, since C libraries differ in whether they export it and let a text choose among its arguments.

declare i64 @strlen(ptr)

@some_node = internal constant [7 x i8] c"a node\00"

define internal void @say(ptr %message, ptr %text, ptr %values, ptr %nodes) nounwind {
start:
  %digits = alloca [24 x i8]
  %unwanted = icmp eq ptr %message, null
  br i1 %unwanted, label %done, label %begin
begin:
  store i8 0, ptr %message
  br label %each
each:
  %at = phi ptr [%text, %begin], [%second, %letter], [%third, %insert]
  %byte = load i8, ptr %at
  %second = getelementptr i8, ptr %at, i64 1
  %third = getelementptr i8, ptr %at, i64 2
  switch i8 %byte, label %letter [i8 0, label %done  i8 1, label %field  i8 2, label %field]
letter:
  call void @append(ptr %message, ptr %at, i64 1)
  br label %each
field:
  %narrow = load i8, ptr %second
  %ordinal = zext i8 %narrow to i64
  %index = sub i64 %ordinal, 1
  %is.value = icmp eq i8 %byte, 1
  br i1 %is.value, label %value, label %node
value:
  %number.at = getelementptr i64, ptr %values, i64 %index
  %number = load i64, ptr %number.at
  %decimal = call ptr @in_decimal(i64 %number, ptr %digits)
  br label %insert
node:
  %name = call ptr @name_at(ptr %nodes, i64 %index)
  br label %insert
insert:
  %piece = phi ptr [%decimal, %value], [%name, %node]
  %length = call i64 @strlen(ptr %piece)
  call void @append(ptr %message, ptr %piece, i64 %length)
  br label %each
done:
  ret void
}

; As much of the piece as there is room for.
define internal void @append(ptr %message, ptr %piece, i64 %length) nounwind {
  %capacity = load i64, ptr @longest_message
  %used = call i64 @strlen(ptr %message)
  %room = sub i64 %capacity, %used
  %taken = call i64 @llvm.smin.i64(i64 %length, i64 %room)
  %place = getelementptr i8, ptr %message, i64 %used
  %end = getelementptr i8, ptr %place, i64 %taken
  call void @llvm.memcpy.p0.p0.i64(ptr %place, ptr %piece, i64 %taken, i1 false)
  store i8 0, ptr %end
  ret void
}

; It writes backwards from the end of 24 bytes, and gives where the text starts.
define internal ptr @in_decimal(i64 %number, ptr %digits) nounwind {
start:
  %end = getelementptr i8, ptr %digits, i64 23
  store i8 0, ptr %end
  %magnitude = call i64 @llvm.abs.i64(i64 %number, i1 false)
  br label %each
each:
  %after = phi ptr [%end, %start], [%at, %each]
  %rest = phi i64 [%magnitude, %start], [%tens, %each]
  %tens = udiv i64 %rest, 10
  %ones = urem i64 %rest, 10
  %narrow = trunc i64 %ones to i8
  %digit = add i8 %narrow, 48
  %at = getelementptr i8, ptr %after, i64 -1
  store i8 %digit, ptr %at
  %more = icmp ne i64 %tens, 0
  br i1 %more, label %each, label %sign
sign:
  %minus = getelementptr i8, ptr %at, i64 -1
  store i8 45, ptr %minus
  %is.negative = icmp slt i64 %number, 0
  %first = select i1 %is.negative, ptr %minus, ptr %at
  ret ptr %first
}

define internal ptr @name_at(ptr %names, i64 %index) nounwind {
start:
  br label %each
each:
  %name = phi ptr [%names, %start], [%following, %skip]
  %left = phi i64 [%index, %start], [%fewer, %skip]
  %length = call i64 @strlen(ptr %name)
  %is.end = icmp eq i64 %length, 0
  br i1 %is.end, label %unknown, label %skip
skip:
  %stride = add i64 %length, 1
  %following = getelementptr i8, ptr %name, i64 %stride
  %fewer = sub i64 %left, 1
  %is.found = icmp eq i64 %left, 0
  br i1 %is.found, label %found, label %each
found:
  ret ptr %name
unknown:
  ret ptr @some_node
}
