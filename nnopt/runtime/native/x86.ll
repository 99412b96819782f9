; The primitives that differ between CPUs, for x86-64.

; One turn of a loop that waits.
define internal void @relax() nounwind {
  call void @llvm.x86.sse2.pause()
  ret void
}

; A float mode is 0 for the default: rounding to nearest, with denormal numbers kept and no traps.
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
