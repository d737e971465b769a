; The thread pool.
;
; A launch deals the chunks into one contiguous share per thread. Each thread claims from the front of its own share,
; which keeps repeated launches on the same caches, and then from the back of the others. The caller waits for chunks,
; never for threads, so a worker that is asleep or descheduled delays nobody.
;
; A worker may be arbitrarily late. That is safe because it reads the launch's description only after claiming a chunk,
; and a launch cannot end while a claimed chunk is unreported.

declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @sched_yield()
declare i32 @usleep(i32)
; Python's locks are portable semaphores, and need no GIL.
declare ptr @PyThread_allocate_lock()
declare void @PyThread_free_lock(ptr)
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)

%Member = type [$MEMBER_BYTES x i8]
@team = hidden global [$TEAM_BYTES x i8] zeroinitializer, align 128
@members = hidden global [$MAXIMUM_THREADS x %Member] zeroinitializer, align 128

; Calls `i32 function(ptr context, i64 chunk, ptr call)` for every chunk. Returns 0, INTERRUPTED, or the status of some
; chunk that failed, in which case others may have been skipped.
define i32 @plait_parallel(ptr %function, ptr %context, i64 %chunks, ptr %call) nounwind {
  ; Other callers, such as Dask's threads, have a core each already.
  %others = atomicrmw add ptr @team->Team.callers, i64 1 monotonic
  %threads = call i64 @plait_threads()
  %allowed = sub i64 %threads, %others
  %status = call i32 @run_chunks(ptr %function, ptr %context, i64 %chunks, ptr %call, i64 %allowed)
  atomicrmw sub ptr @team->Team.callers, i64 1 monotonic
  ret i32 %status
}

define internal i32 @run_chunks(ptr %function, ptr %context, i64 %chunks, ptr %call, i64 %allowed) nounwind {
entry:
  %wanted = call i64 @llvm.smin.i64(i64 %allowed, i64 %chunks)
  %several = icmp sgt i64 %wanted, 1
  %packable = icmp slt i64 %chunks, u0x80000000
  %worthwhile = and i1 %several, %packable
  br i1 %worthwhile, label %acquire, label %alone
acquire:
  %busy = atomicrmw xchg ptr @team->Team.busy, i64 1 acquire
  %available = icmp eq i64 %busy, 0
  br i1 %available, label %launch, label %alone
alone:
  %serial_status = call i32 @run_alone(ptr %function, ptr %context, i64 %chunks, ptr %call)
  ret i32 %serial_status
launch:
  call void @note_callers_cpu()
  %threads = call i64 @start_workers(i64 %wanted)
  store ptr %function, ptr @team->Team.function
  store ptr %context, ptr @team->Team.context
  store ptr %call, ptr @team->Team.call
  store i32 0, ptr @team->Team.status
  store atomic i64 %chunks, ptr @team->Team.unfinished monotonic, align 8
  store atomic i64 %threads, ptr @team->Team.threads monotonic, align 8
  br label %deal
deal:
  %index = phi i64 [0, %launch], [%following, %deal]
  %start = phi i64 [0, %launch], [%end, %deal]
  %following = add i64 %index, 1
  %scaled = mul i64 %following, %chunks
  %end = udiv i64 %scaled, %threads
  %high = shl i64 %end, 32
  %share = or i64 %high, %start
  %member = getelementptr %Member, ptr @members, i64 %index
  store atomic i64 %share, ptr %member->Member.share release, align 8
  %dealt = icmp eq i64 %following, %threads
  br i1 %dealt, label %announce, label %deal
announce:
  atomicrmw add ptr @team->Team.launch, i64 1 seq_cst
  call void @take_part(i64 0, i64 %threads)
  call void @await_chunks(ptr %call)
  %chunk_status = load i32, ptr @team->Team.status
  store atomic i64 0, ptr @team->Team.busy release, align 8
  %interrupted = load i64, ptr %call->Call.interrupted
  %raised = icmp ne i64 %interrupted, 0
  %status = select i1 %raised, i32 $INTERRUPTED, i32 %chunk_status
  ret i32 %status
}

define internal i32 @run_alone(ptr %function, ptr %context, i64 %chunks, ptr %call) nounwind {
entry:
  br label %next
next:
  %chunk = phi i64 [0, %entry], [%following, %run]
  %finished = icmp sge i64 %chunk, %chunks
  br i1 %finished, label %done, label %run
run:
  %status = call i32 @run_chunk(ptr %function, ptr %context, i64 %chunk, ptr %call)
  %following = add i64 %chunk, 1
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %next, label %done
done:
  %result = phi i32 [0, %next], [%status, %run]
  ret i32 %result
}

; Polling between chunks makes a launch of many short ones interruptible.
define internal i32 @run_chunk(ptr %function, ptr %context, i64 %chunk, ptr %call) nounwind {
entry:
  %status = call i32 %function(ptr %context, i64 %chunk, ptr %call)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %poll, label %failed
poll:
  %polled = call i32 @plait_poll(ptr %call)
  ret i32 %polled
failed:
  ret i32 %status
}

; Runs chunks as thread %self until none is unclaimed, then reports them.
define internal void @take_part(i64 %self, i64 %threads) nounwind {
entry:
  call void @wake_followers(i64 %self, i64 %threads)
  br label %claim
claim:
  %index = phi i64 [%self, %entry], [%index, %claimed], [%index, %run], [%index, %fail], [%next_index, %move_on]
  %count = phi i64 [0, %entry], [%more, %claimed], [%more, %run], [%more, %fail], [%count, %move_on]
  %own = icmp eq i64 %index, %self
  %chunk = call i64 @claim(i64 %index, i1 %own)
  %empty = icmp slt i64 %chunk, 0
  br i1 %empty, label %move_on, label %claimed
claimed:
  %more = add i64 %count, 1
  %so_far = load atomic i32, ptr @team->Team.status monotonic, align 4
  %healthy = icmp eq i32 %so_far, 0
  br i1 %healthy, label %run, label %claim
run:
  %function = load ptr, ptr @team->Team.function
  %context = load ptr, ptr @team->Team.context
  %call = load ptr, ptr @team->Team.call
  %status = call i32 @run_chunk(ptr %function, ptr %context, i64 %chunk, ptr %call)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %claim, label %fail
fail:
  store atomic i32 %status, ptr @team->Team.status monotonic, align 4
  br label %claim
move_on:
  %following = add i64 %index, 1
  %wraps = icmp eq i64 %following, %threads
  %next_index = select i1 %wraps, i64 0, i64 %following
  %full_circle = icmp eq i64 %next_index, %self
  br i1 %full_circle, label %report, label %claim
report:
  atomicrmw sub ptr @team->Team.unfinished, i64 %count release
  ret void
}

; A chunk from the front or the back of a share, or -1.
define internal i64 @claim(i64 %index, i1 %front) nounwind {
entry:
  %member = getelementptr %Member, ptr @members, i64 %index
  %step = select i1 %front, i64 1, i64 -4294967296
  br label %look
look:
  %share = load atomic i64, ptr %member->Member.share monotonic, align 8
  %next = and i64 %share, u0xFFFFFFFF
  %end = lshr i64 %share, 32
  %any = icmp ult i64 %next, %end
  br i1 %any, label %attempt, label %empty
attempt:
  %smaller = add i64 %share, %step
  %outcome = cmpxchg ptr %member->Member.share, i64 %share, i64 %smaller acquire monotonic
  %won = extractvalue {i64, i1} %outcome, 1
  br i1 %won, label %claimed, label %look
claimed:
  %last = add i64 %end, -1
  %chunk = select i1 %front, i64 %next, i64 %last
  ret i64 %chunk
empty:
  ret i64 -1
}

; The caller spins for about 100 microseconds, then offers its CPU for some milliseconds, and then naps.
define internal void @await_chunks(ptr %call) nounwind {
entry:
  br label %look
look:
  %round = phi i64 [0, %entry], [%following, %spin], [%following, %yield], [%following, %nap]
  %following = add i64 %round, 1
  %unfinished = load atomic i64, ptr @team->Team.unfinished acquire, align 8
  %finished = icmp eq i64 %unfinished, 0
  br i1 %finished, label %done, label %wait
wait:
  %brief = icmp ult i64 %round, 4000
  br i1 %brief, label %spin, label %poll
spin:
  call void @pause()
  br label %look
poll:
  call i32 @plait_poll(ptr %call)
  %moderate = icmp ult i64 %round, 14000
  br i1 %moderate, label %yield, label %nap
yield:
  call i32 @sched_yield()
  br label %look
nap:
  call i32 @usleep(i32 50)
  br label %look
done:
  ret void
}

; Each thread wakes up to four others, so that the caller does not make a system call for every worker.
define internal void @wake_followers(i64 %self, i64 %threads) nounwind {
entry:
  %scaled = shl i64 %self, 2
  %first = add i64 %scaled, 1
  %beyond = add i64 %scaled, 5
  %end = call i64 @llvm.smin.i64(i64 %beyond, i64 %threads)
  br label %next
next:
  %index = phi i64 [%first, %entry], [%following, %look], [%following, %rouse], [%following, %ring]
  %following = add i64 %index, 1
  %finished = icmp sge i64 %index, %end
  br i1 %finished, label %done, label %look
look:
  %member = getelementptr %Member, ptr @members, i64 %index
  %asleep = load atomic i64, ptr %member->Member.asleep seq_cst, align 8
  %awake = icmp eq i64 %asleep, 0
  br i1 %awake, label %next, label %rouse
rouse:
  %still_asleep = atomicrmw xchg ptr %member->Member.asleep, i64 0 seq_cst
  %woke = icmp eq i64 %still_asleep, 0
  br i1 %woke, label %next, label %ring
ring:
  %alarm = load ptr, ptr %member->Member.alarm
  call void @PyThread_release_lock(ptr %alarm)
  br label %next
done:
  ret void
}

; Returns the number of a launch later than %seen, spinning until %deadline and sleeping after it.
; Whoever clears `asleep` decides: if it was not the sleeper, the alarm rings exactly once and must be heard.
define internal i64 @await_launch(ptr %member, i64 %seen, i64 %deadline) nounwind {
entry:
  br label %look
look:
  %round = phi i64 [0, %entry], [%following, %spin], [0, %yield], [0, %cancel], [0, %sleep]
  %launch = load atomic i64, ptr @team->Team.launch seq_cst, align 8
  %launched = icmp ne i64 %launch, %seen
  br i1 %launched, label %done, label %spin
spin:
  call void @pause()
  %following = add i64 %round, 1
  %brief = icmp ult i64 %following, 512
  br i1 %brief, label %look, label %time
time:
  %now = call i64 @plait_clock(i32 $PRECISE_CLOCK)
  %early = icmp slt i64 %now, %deadline
  br i1 %early, label %yield, label %retire
yield:
  ; The caller may be waiting for this very CPU.
  call i32 @sched_yield()
  br label %look
retire:
  store atomic i64 1, ptr %member->Member.asleep seq_cst, align 8
  %latest = load atomic i64, ptr @team->Team.launch seq_cst, align 8
  %quiet = icmp eq i64 %latest, %seen
  br i1 %quiet, label %sleep, label %cancel
cancel:
  %asleep = atomicrmw xchg ptr %member->Member.asleep, i64 0 seq_cst
  %cancelled = icmp ne i64 %asleep, 0
  br i1 %cancelled, label %look, label %sleep
sleep:
  %alarm = load ptr, ptr %member->Member.alarm
  call void @sleep_elsewhere(ptr %alarm)
  br label %look
done:
  ret i64 %launch
}

; A worker's whole life. A launch that has no share for it does not keep it awake.
define internal ptr @work(ptr %number) nounwind {
entry:
  %self = ptrtoint ptr %number to i64
  %member = getelementptr %Member, ptr @members, i64 %self
  br label %rest
rest:
  %last_joined = phi i64 [0, %entry], [%launch, %join]
  %now = call i64 @plait_clock(i32 $PRECISE_CLOCK)
  %deadline = add i64 %now, $SPIN_NANOSECONDS
  br label %wait
wait:
  %seen = phi i64 [%last_joined, %rest], [%launch, %wait]
  %launch = call i64 @await_launch(ptr %member, i64 %seen, i64 %deadline)
  %threads = load atomic i64, ptr @team->Team.threads monotonic, align 8
  %needed = icmp slt i64 %self, %threads
  br i1 %needed, label %join, label %wait
join:
  call void @leave_callers_cpu()
  call void @take_part(i64 %self, i64 %threads)
  br label %rest
}

; Returns how many threads there are to use, which is less than %wanted if the system refuses to start more.
define internal i64 @start_workers(i64 %wanted) nounwind {
entry:
  %thread = alloca ptr
  %attributes = alloca [16 x i64]
  br label %next
next:
  %started = load i64, ptr @team->Team.started
  %index = add i64 %started, 1
  %enough = icmp sge i64 %index, %wanted
  br i1 %enough, label %done, label %prepare
prepare:
  %alarm = call ptr @PyThread_allocate_lock()
  %no_alarm = icmp eq ptr %alarm, null
  br i1 %no_alarm, label %done, label %start
start:
  call i32 @PyThread_acquire_lock(ptr %alarm, i32 1)
  %member = getelementptr %Member, ptr @members, i64 %index
  store ptr %alarm, ptr %member->Member.alarm
  ; A chunk gets as much stack on a worker as on a typical main thread, whatever the C library's default.
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 u0x800000)
  %number = inttoptr i64 %index to ptr
  %error = call i32 @pthread_create(ptr %thread, ptr %attributes, ptr @work, ptr %number)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %running = icmp eq i32 %error, 0
  br i1 %running, label %count, label %refused
count:
  store i64 %index, ptr @team->Team.started
  br label %next
refused:
  call void @PyThread_free_lock(ptr %alarm)
  br label %done
done:
  %threads = call i64 @llvm.smin.i64(i64 %index, i64 %wanted)
  ret i64 %threads
}
