; Keeps workers off the caller's CPU, on Linux.
;
; In a virtual machine the kernel may wake a worker on its waker's CPU although another is idle, and leave it there for
; seconds. So a worker sleeps with that CPU barred, and moves if it finds itself there. At work it is as free as before.

declare i32 @sched_getcpu()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_setaffinity(i32, i64, ptr)

@callers_cpu = internal global i32 -1, align 128

define internal void @note_callers_cpu() nounwind {
entry:
  %now = call i32 @sched_getcpu()
  %before = load atomic i32, ptr @callers_cpu monotonic, align 4
  %moved = icmp ne i32 %now, %before
  br i1 %moved, label %note, label %done
note:
  store atomic i32 %now, ptr @callers_cpu monotonic, align 4
  br label %done
done:
  ret void
}

define internal void @leave_callers_cpu() nounwind {
entry:
  %own = call i32 @sched_getcpu()
  %callers = load atomic i32, ptr @callers_cpu monotonic, align 4
  %crowded = icmp eq i32 %own, %callers
  br i1 %crowded, label %move, label %done
move:
  call void @sleep_elsewhere(ptr null)
  br label %done
done:
  ret void
}

; Bars the caller's CPU until the alarm rings, or with no alarm just long enough to leave it.
; Afterwards the mask is put back, unless somebody else has changed it meanwhile.
define internal void @sleep_elsewhere(ptr %alarm) nounwind {
entry:
  %allowed = alloca [16 x i64]
  %later = alloca [16 x i64]
  %callers = load atomic i32, ptr @callers_cpu monotonic, align 4
  %cpu = zext i32 %callers to i64
  %error = call i32 @sched_getaffinity(i32 0, i64 128, ptr %allowed)
  %known = icmp eq i32 %error, 0
  %in_mask = icmp ult i64 %cpu, 1024
  %possible = and i1 %known, %in_mask
  br i1 %possible, label %bar, label %plain
bar:
  %index = lshr i64 %cpu, 6
  %place = and i64 %cpu, 63
  %bit = shl i64 1, %place
  %other_bits = xor i64 %bit, -1
  %word = load i64, ptr %allowed[%index]
  %without = and i64 %word, %other_bits
  store i64 %without, ptr %allowed[%index]
  %refusal = call i32 @sched_setaffinity(i32 0, i64 128, ptr %allowed) ; if no other CPU is allowed
  %barred = icmp eq i32 %refusal, 0
  br i1 %barred, label %elsewhere, label %plain
elsewhere:
  call void @await_alarm(ptr %alarm)
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %later)
  %difference = call i32 @memcmp(ptr %allowed, ptr %later, i64 128)
  %untouched = icmp eq i32 %difference, 0
  br i1 %untouched, label %restore, label %done
restore:
  store i64 %word, ptr %allowed[%index]
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %allowed)
  br label %done
plain:
  call void @await_alarm(ptr %alarm)
  br label %done
done:
  ret void
}

define internal void @await_alarm(ptr %alarm) nounwind {
entry:
  %none = icmp eq ptr %alarm, null
  br i1 %none, label %done, label %wait
wait:
  call i32 @PyThread_acquire_lock(ptr %alarm, i32 1)
  br label %done
done:
  ret void
}
