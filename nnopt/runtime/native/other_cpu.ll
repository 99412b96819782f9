; The primitives of x86.ll, for a CPU that nnopt does not know.

define internal void @relax() nounwind { ret void }
define internal i64 @float_mode() nounwind { ret i64 0 }
define internal void @set_float_mode(i64 %mode) nounwind { ret void }
