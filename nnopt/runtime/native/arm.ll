; The primitives of x86.ll, for 64-bit Arm.

define internal void @relax() nounwind {
  call void @llvm.aarch64.isb(i32 15)
  ret void
}

define internal i64 @float_mode() nounwind {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}

define internal void @set_float_mode(i64 %mode) nounwind {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
