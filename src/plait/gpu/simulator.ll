; What the simulator puts under a module of kernels. Each thread is a coroutine, and runs until it has to wait.
;
; A device address is 1 << 62 | allocation << 40 | offset, so the host cannot use it by mistake, and each access is
; checked against the table of allocations. The numbers of the faults are explained in simulator.py.

declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)

@thread = internal global i32 0
@block = internal global i32 0
@threads = internal global i32 0
@shared = internal global ptr null
@allocations = internal global ptr null
@fault = internal global i32 0
@progress = internal global i64 0
@nowhere = internal global [16 x i8] zeroinitializer, align 16
@handles = internal global [1024 x ptr] zeroinitializer
@lanes = internal global [1024 x i32] zeroinitializer
; For each aligned group of 2**k threads, as a node of a binary tree: its arrivals so far, and where it last met.
@groups = internal global [2048 x {i64, i64}] zeroinitializer

define internal void @require(i1 %holds, i32 %number) {
  %old = load i32, ptr @fault
  %is_first = icmp eq i32 %old, 0
  %wanted = select i1 %holds, i32 0, i32 %number
  %new = select i1 %is_first, i32 %wanted, i32 %old
  store i32 %new, ptr @fault
  ret void
}

; The host's address for an access. One with no tag is on a thread's stack.
define internal ptr @locate(ptr %pointer, i64 %size) noinline {
entry:
  %address = ptrtoint ptr %pointer to i64
  %tag = lshr i64 %address, 60
  %is_stack = icmp eq i64 %tag, 0
  %is_set = icmp ugt i64 %address, 65535
  %is_plain = and i1 %is_stack, %is_set
  br i1 %is_plain, label %stack, label %device
stack:
  ret ptr %pointer
device:
  %high = lshr i64 %address, 40
  %number = and i64 %high, 1048575
  %offset = and i64 %address, 1099511627775
  %table = load ptr, ptr @allocations
  %row = getelementptr {ptr, i64}, ptr %table, i64 %number
  %length_at = getelementptr {ptr, i64}, ptr %row, i64 0, i32 1
  %base = load ptr, ptr %row
  %length = load i64, ptr %length_at
  %end = add i64 %offset, %size
  %inside = icmp ule i64 %end, %length
  %misfit = urem i64 %offset, %size
  %aligned = icmp eq i64 %misfit, 0
  call void @require(i1 %inside, i32 1)
  call void @require(i1 %aligned, i32 2)
  %fine = and i1 %inside, %aligned
  %found = getelementptr i8, ptr %base, i64 %offset
  %result = select i1 %fine, ptr %found, ptr @nowhere
  ret ptr %result
}

; Arrives where the lanes of a mask meet, or with a mask of 0 the block. Returns its counter, and the count to wait for.
define internal {ptr, i64} @arrive(i32 %mask, i64 %site) noinline {
  %thread = load i32, ptr @thread
  %threads = load i32, ptr @threads
  %is_block = icmp eq i32 %mask, 0
  %lanes = call i32 @llvm.ctpop.i32(i32 %mask)
  %count = select i1 %is_block, i32 %threads, i32 %lanes
  %lane = and i32 %thread, 31
  %own = lshr i32 %mask, %lane
  %is_named = trunc i32 %own to i1
  %is_member = or i1 %is_named, %is_block
  call void @require(i1 %is_member, i32 3)
  %leaf = add i32 %thread, 1024
  %node = udiv i32 %leaf, %count
  %counter = getelementptr {i64, i64}, ptr @groups, i32 %node
  %site_at = getelementptr {i64, i64}, ptr %counter, i32 0, i32 1
  %before = load i64, ptr %counter
  %wide = zext i32 %count to i64
  %waiting = urem i64 %before, %wide
  %is_first = icmp eq i64 %waiting, 0
  %their_site = load i64, ptr %site_at
  %is_same = icmp eq i64 %their_site, %site
  %agrees = or i1 %is_first, %is_same
  call void @require(i1 %agrees, i32 4)
  store i64 %site, ptr %site_at
  %after = add i64 %before, 1
  store i64 %after, ptr %counter
  store i64 1, ptr @progress
  %round = sub i64 %before, %waiting
  %target = add i64 %round, %wide
  %half = insertvalue {ptr, i64} poison, ptr %counter, 0
  %ticket = insertvalue {ptr, i64} %half, i64 %target, 1
  ret {ptr, i64} %ticket
}

define internal i1 @have_arrived({ptr, i64} %ticket) noinline {
  %counter = extractvalue {ptr, i64} %ticket, 0
  %target = extractvalue {ptr, i64} %ticket, 1
  %count = load i64, ptr %counter
  %all = icmp uge i64 %count, %target
  ret i1 %all
}

define internal void @offer(i32 %value) noinline {
  %thread = load i32, ptr @thread
  %slot = getelementptr i32, ptr @lanes, i32 %thread
  store i32 %value, ptr %slot
  ret void
}

define internal i32 @take(i32 %mask, i32 %lane) noinline {
  %theirs = lshr i32 %mask, %lane
  %is_named = trunc i32 %theirs to i1
  call void @require(i1 %is_named, i32 3)
  %thread = load i32, ptr @thread
  %first = and i32 %thread, -32
  %source = add i32 %first, %lane
  %slot = getelementptr i32, ptr @lanes, i32 %source
  %value = load i32, ptr %slot
  ret i32 %value
}

; Runs one block, its threads in turn, until all have finished or one faults. `%flip` is 0, or the last thread's number.
define i32 @run_block(ptr %kernel, ptr %words, i32 %block, i32 %threads, i32 %flip, ptr %shared, ptr %table) {
entry:
  store i32 %block, ptr @block
  store i32 %threads, ptr @threads
  store ptr %shared, ptr @shared
  store ptr %table, ptr @allocations
  store i32 0, ptr @fault
  call void @llvm.memset.p0.i64(ptr @groups, i8 0, i64 32768, i1 false)
  br label %round
round:
  %is_first = phi i1 [true, %entry], [false, %passed]
  store i64 0, ptr @progress
  br label %next
next:
  %turn = phi i32 [0, %round], [%following, %stepped]
  %alive = phi i1 [false, %round], [%still_alive, %stepped]
  %thread = xor i32 %turn, %flip
  store i32 %thread, ptr @thread
  %slot = getelementptr ptr, ptr @handles, i32 %thread
  %old = load ptr, ptr %slot
  br i1 %is_first, label %begin, label %look
begin:
  %new = call ptr %kernel(ptr %words)
  br label %ran
look:
  %is_gone = icmp eq ptr %old, null
  br i1 %is_gone, label %stepped, label %resume
resume:
  call void @llvm.coro.resume(ptr %old)
  br label %ran
ran:
  %handle = phi ptr [%new, %begin], [%old, %resume]
  %is_done = call i1 @llvm.coro.done(ptr %handle)
  br i1 %is_done, label %retire, label %stepped
retire:
  call void @free(ptr %handle)
  store i64 1, ptr @progress
  br label %stepped
stepped:
  %left = phi ptr [null, %look], [%handle, %ran], [null, %retire]
  store ptr %left, ptr %slot
  %waits = icmp ne ptr %left, null
  %still_alive = or i1 %alive, %waits
  %following = add i32 %turn, 1
  %more = icmp ult i32 %following, %threads
  br i1 %more, label %next, label %passed
passed:
  %progress = load i64, ptr @progress
  %moved = icmp ne i64 %progress, 0
  call void @require(i1 %moved, i32 5)
  %fault = load i32, ptr @fault
  %is_sound = icmp eq i32 %fault, 0
  %again = and i1 %still_alive, %is_sound
  br i1 %again, label %round, label %done
done:
  ret i32 %fault
}
