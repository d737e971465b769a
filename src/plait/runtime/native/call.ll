; What a running plan may ask of its call: the thread count, release of the GIL, and whether to stop.

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare ptr @pthread_self()
declare i32 @clock_gettime(i32, ptr)

@plait_thread_count = external global i64
@main_thread = hidden global ptr null

define i64 @plait_threads() nounwind {
  %count = load atomic i64, ptr @plait_thread_count monotonic, align 8
  ret i64 %count
}

; In nanoseconds.
define i64 @plait_clock(i32 %clock) nounwind {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 %clock, ptr %time)
  %seconds = load i64, ptr %time[0]
  %fraction = load i64, ptr %time[1]
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}

; For the calling thread only. A second call does nothing.
define void @plait_release_gil(ptr %call) nounwind {
entry:
  %released = load ptr, ptr %call->Call.thread_state
  %held = icmp eq ptr %released, null
  br i1 %held, label %release, label %done
release:
  %state = call ptr @PyEval_SaveThread()
  store ptr %state, ptr %call->Call.thread_state
  br label %done
done:
  ret void
}

; Runs a lone chunk here, and gives several to %pool, which is `plait_parallel` or its like.
; Written out in each plan, these branches would cost a millisecond of compiling for every kernel.
define i32 @plait_launch(ptr %pool, ptr %kernel, ptr %context, i64 %chunks, ptr %call, i1 %is_long) nounwind {
entry:
  br i1 %is_long, label %release, label %choose
release:
  call void @plait_release_gil(ptr %call)
  br label %choose
choose:
  %is_alone = icmp eq i64 %chunks, 1
  br i1 %is_alone, label %alone, label %shared
alone:
  %status = call i32 %kernel(ptr %context, i64 0, ptr %call)
  ret i32 %status
shared:
  %pool_status = call i32 %pool(ptr %kernel, ptr %context, i64 %chunks, ptr %call)
  ret i32 %pool_status
}

; Returns 0, or INTERRUPTED from the moment a signal handler has raised.
; Python runs handlers on the main thread alone, so no other thread takes the GIL here.
define i32 @plait_poll(ptr %call) nounwind {
entry:
  %interrupted = load atomic i64, ptr %call->Call.interrupted monotonic, align 8
  %stopping = icmp ne i64 %interrupted, 0
  br i1 %stopping, label %stop, label %identify
identify:
  %thread = call ptr @pthread_self()
  %main_thread = load ptr, ptr @main_thread
  %is_main = icmp eq ptr %thread, %main_thread
  br i1 %is_main, label %time, label %continue
time:
  %now = call i64 @plait_clock(i32 $CHEAP_CLOCK)
  %due = load i64, ptr %call->Call.next_poll
  %early = icmp slt i64 %now, %due
  br i1 %early, label %continue, label %schedule
schedule:
  %next = add i64 %now, $POLL_NANOSECONDS
  store i64 %next, ptr %call->Call.next_poll
  %first = icmp eq i64 %due, 0
  br i1 %first, label %continue, label %check
check:
  %state = load ptr, ptr %call->Call.thread_state
  %held = icmp eq ptr %state, null
  br i1 %held, label %with_gil, label %borrow_gil
with_gil:
  %direct = call i32 @PyErr_CheckSignals()
  br label %checked
borrow_gil:
  call void @PyEval_RestoreThread(ptr %state)
  %borrowed = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  br label %checked
checked:
  %outcome = phi i32 [%direct, %with_gil], [%borrowed, %borrow_gil]
  %raised = icmp ne i32 %outcome, 0
  br i1 %raised, label %interrupt, label %continue
interrupt:
  store atomic i64 1, ptr %call->Call.interrupted monotonic, align 8
  br label %stop
stop:
  ret i32 $INTERRUPTED
continue:
  ret i32 0
}
