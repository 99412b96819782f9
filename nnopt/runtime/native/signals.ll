; Lets Python run its signal handlers in the middle of a call, so that Ctrl-C can end a long loop. See @nnopt_poll.

@nnopt_main_thread = global i64 0  ; the only thread on which Python runs them

declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)

; If a handler raises, this gives true, and the exception's type, value and traceback in %raised.
define i1 @nnopt_run_handlers(ptr %raised) nounwind {
start:
  %self = call i64 @this_thread()
  %main = load i64, ptr @nnopt_main_thread
  %may = icmp eq i64 %self, %main
  br i1 %may, label %run, label %done
run:
  %value = getelementptr ptr, ptr %raised, i64 1
  %traceback = getelementptr ptr, ptr %raised, i64 2
  %state = call i32 @PyGILState_Ensure()
  %status = call i32 @PyErr_CheckSignals()
  call void @PyErr_Fetch(ptr %raised, ptr %value, ptr %traceback)
  call void @PyGILState_Release(i32 %state)
  %failed = icmp ne i32 %status, 0
  br label %done
done:
  %result = phi i1 [false, %start], [%failed, %run]
  ret i1 %result
}
