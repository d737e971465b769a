; Stands in for placement.ll where a thread cannot choose its CPU.

define internal void @note_callers_cpu() nounwind {
  ret void
}

define internal void @leave_callers_cpu() nounwind {
  ret void
}

define internal void @sleep_elsewhere(ptr %alarm) nounwind {
  call i32 @PyThread_acquire_lock(ptr %alarm, i32 1)
  ret void
}
