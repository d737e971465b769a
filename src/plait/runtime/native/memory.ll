; Reference-counted blocks of memory. Any thread may call these functions, without the GIL.
;
; A block is known by its data pointer, which is aligned to 64 bytes and follows a Header.
; Large blocks are recycled through a bounded pool, because fresh pages cost more than most kernels do.

declare ptr @malloc(i64)
declare void @free(ptr)
declare ptr @memcpy(ptr, ptr, i64)
declare ptr @memmove(ptr, ptr, i64)
declare ptr @memset(ptr, i32, i64)
declare i32 @madvise(ptr, i64, i32)

@heap = hidden global [$HEAP_BYTES x i8] zeroinitializer, align 64
@spares = internal global [16 x ptr] zeroinitializer, align 64

; Returns %owner if it is an unshared block with room for %bytes. Otherwise releases it and returns a new one, or null.
define ptr @plait_reserve(ptr %owner, i64 %bytes) nounwind {
entry:
  %header = call ptr @header_of(ptr %owner)
  %is_block = icmp ne ptr %header, null
  br i1 %is_block, label %inspect, label %fresh
inspect:
  %references = load atomic i64, ptr %header->Header.references acquire, align 8
  %capacity = load i64, ptr %header->Header.capacity
  %unshared = icmp eq i64 %references, 1
  %fits = icmp ule i64 %bytes, %capacity
  %reusable = and i1 %unshared, %fits
  br i1 %reusable, label %reuse, label %replace
reuse:
  store i64 %bytes, ptr %header->Header.size
  ret ptr %owner
replace:
  call void @plait_release(ptr %owner)
  br label %fresh
fresh:
  %block = call ptr @allocate(ptr null, i64 %bytes)
  ret ptr %block
}

define void @plait_retain(ptr %owner) nounwind {
entry:
  %header = call ptr @header_of(ptr %owner)
  %is_block = icmp ne ptr %header, null
  br i1 %is_block, label %count, label %done
count:
  atomicrmw add ptr %header->Header.references, i64 1 monotonic
  br label %done
done:
  ret void
}

define void @plait_release(ptr %owner) nounwind {
entry:
  %header = call ptr @header_of(ptr %owner)
  %is_block = icmp ne ptr %header, null
  br i1 %is_block, label %count, label %done
count:
  %before = atomicrmw add ptr %header->Header.references, i64 -1 acq_rel
  %last = icmp eq i64 %before, 1
  br i1 %last, label %dispose, label %done
dispose:
  %capacity = load i64, ptr %header->Header.capacity
  atomicrmw sub ptr @heap->Heap.live_bytes, i64 %capacity monotonic
  atomicrmw add ptr @heap->Heap.frees, i64 1 monotonic
  %large = icmp uge i64 %capacity, $LARGE_BYTES
  br i1 %large, label %offer, label %keep
keep:
  %spare = call ptr @spare_for(i64 %capacity)
  %displaced = atomicrmw xchg ptr %spare, ptr %header acq_rel
  %was_empty = icmp eq ptr %displaced, null
  br i1 %was_empty, label %done, label %free
offer:
  %pooled = call i1 @give_to_pool(ptr %header, i64 %capacity)
  br i1 %pooled, label %done, label %free
free:
  %unwanted = phi ptr [%header, %offer], [%displaced, %keep]
  %allocation = load ptr, ptr %unwanted->Header.allocation
  call void @free(ptr %allocation)
  br label %done
done:
  ret void
}

; Null unless %owner is a block: it may also be null, or a borrowed array with the low bit set.
define internal ptr @header_of(ptr %owner) nounwind {
  %bits = ptrtoint ptr %owner to i64
  %tag = and i64 %bits, 1
  %untagged = icmp eq i64 %tag, 0
  %present = icmp ne i64 %bits, 0
  %is_block = and i1 %untagged, %present
  %header = getelementptr i8, ptr %owner, i64 -$HEADER_BYTES
  %result = select i1 %is_block, ptr %header, ptr null
  ret ptr %result
}

; The place of the last small block of about this capacity to be freed. Taking it is 20 ns faster than malloc and free.
define internal ptr @spare_for(i64 %capacity) nounwind {
  %mixed = mul i64 %capacity, u0x9E3779B97F4A7C15
  %index = lshr i64 %mixed, 60
  %place = getelementptr ptr, ptr @spares, i64 %index
  ret ptr %place
}

; A block with one reference, or null. The unused first parameter makes this NumPy's `malloc` too.
define internal ptr @allocate(ptr %unused, i64 %bytes) nounwind {
entry:
  %absurd = icmp ugt i64 %bytes, u0x1000000000000
  br i1 %absurd, label %fail, label %choose
choose:
  %padded = add i64 %bytes, 63
  %wanted = and i64 %padded, -64
  %large = icmp uge i64 %wanted, $LARGE_BYTES
  br i1 %large, label %recycle, label %look
look:
  %place = call ptr @spare_for(i64 %wanted)
  %spare = atomicrmw xchg ptr %place, ptr null acquire
  %no_spare = icmp eq ptr %spare, null
  br i1 %no_spare, label %create, label %measure
measure:
  %spare_capacity = load i64, ptr %spare->Header.capacity
  %is_exact = icmp eq i64 %spare_capacity, %wanted
  br i1 %is_exact, label %initialise, label %discard
discard:
  %spare_allocation = load ptr, ptr %spare->Header.allocation
  call void @free(ptr %spare_allocation)
  br label %create
recycle:
  %recycled = call ptr @take_from_pool(i64 %wanted)
  %found = icmp ne ptr %recycled, null
  br i1 %found, label %initialise, label %create
create:
  %created = call ptr @create_block(i64 %wanted)
  %succeeded = icmp ne ptr %created, null
  br i1 %succeeded, label %initialise, label %retry
retry:
  call void @empty_pool()
  %retried = call ptr @create_block(i64 %wanted)
  %recovered = icmp ne ptr %retried, null
  br i1 %recovered, label %initialise, label %fail
initialise:
  %header = phi ptr [%recycled, %recycle], [%spare, %measure], [%created, %create], [%retried, %retry]
  store i64 %bytes, ptr %header->Header.size
  store i64 1, ptr %header->Header.references
  store ptr null, ptr %header->Header.wrapper
  %capacity = load i64, ptr %header->Header.capacity
  atomicrmw add ptr @heap->Heap.allocations, i64 1 monotonic
  %before = atomicrmw add ptr @heap->Heap.live_bytes, i64 %capacity monotonic
  %live = add i64 %before, %capacity
  %peak = load atomic i64, ptr @heap->Heap.peak_bytes monotonic, align 8
  %higher = icmp sgt i64 %live, %peak
  br i1 %higher, label %record, label %done
record:
  atomicrmw max ptr @heap->Heap.peak_bytes, i64 %live monotonic
  br label %done
done:
  %block = getelementptr i8, ptr %header, i64 $HEADER_BYTES
  ret ptr %block
fail:
  ret ptr null
}

; The header of a new block, or null.
; Large blocks start a varying number of cache lines into a page. Otherwise a kernel's operands would all compete for
; the same cache sets, and loads would wait for unrelated stores. A step of 25 lines out of 64 spreads any run evenly.
define internal ptr @create_block(i64 %capacity) nounwind {
entry:
  %large = icmp uge i64 %capacity, $LARGE_BYTES
  %huge = icmp uge i64 %capacity, $HUGE_BYTES
  %ordinary_mask = select i1 %large, i64 4095, i64 63
  %mask = select i1 %huge, i64 u0x1FFFFF, i64 %ordinary_mask
  %turn = load atomic i64, ptr @heap->Heap.allocations monotonic, align 8
  %steps = mul i64 %turn, 1600
  %within_page = and i64 %steps, 4095
  %stagger = select i1 %large, i64 %within_page, i64 0
  %span = add i64 %stagger, %capacity
  %slack = add i64 %mask, $HEADER_BYTES
  %total = add i64 %span, %slack
  %allocation = call ptr @malloc(i64 %total)
  %failed = icmp eq ptr %allocation, null
  br i1 %failed, label %fail, label %align
align:
  %bits = ptrtoint ptr %allocation to i64
  %beyond = add i64 %bits, %slack
  %excess = and i64 %beyond, %mask
  %skipped = sub i64 %slack, %excess
  %start = getelementptr i8, ptr %allocation, i64 %skipped
  br i1 %huge, label %advise, label %describe
advise:
  call i32 @madvise(ptr %start, i64 %span, i32 $HUGE_PAGE_ADVICE)
  br label %describe
describe:
  %block = getelementptr i8, ptr %start, i64 %stagger
  %header = getelementptr i8, ptr %block, i64 -$HEADER_BYTES
  store i64 %capacity, ptr %header->Header.capacity
  store ptr %allocation, ptr %header->Header.allocation
  ret ptr %header
fail:
  ret ptr null
}

; Gives up after some microseconds, and the caller does without the pool: after a fork the holder may be gone.
define internal i1 @lock_pool() nounwind {
entry:
  br label %attempt
attempt:
  %attempts = phi i64 [0, %entry], [%more, %again]
  %locked = atomicrmw xchg ptr @heap->Heap.locked, i64 1 acquire
  %acquired = icmp eq i64 %locked, 0
  br i1 %acquired, label %done, label %again
again:
  %more = add i64 %attempts, 1
  %patient = icmp ult i64 %more, 1000
  br i1 %patient, label %attempt, label %done
done:
  ret i1 %acquired
}

; Removes the most recently pooled block that wastes at most an eighth, and returns its header or null.
define internal ptr @take_from_pool(i64 %wanted) nounwind {
entry:
  %tolerance = lshr i64 %wanted, 3
  %locked = call i1 @lock_pool()
  br i1 %locked, label %start, label %unavailable
start:
  %count = load i64, ptr @heap->Heap.pooled
  %pool = getelementptr i8, ptr @heap->Heap.pool, i64 0
  br label %next
next:
  %remaining = phi i64 [%count, %start], [%index, %compare]
  %index = add i64 %remaining, -1
  %exhausted = icmp eq i64 %remaining, 0
  br i1 %exhausted, label %unlock, label %compare
compare:
  %header = load ptr, ptr %pool[%index]
  %capacity = load i64, ptr %header->Header.capacity
  %waste = sub i64 %capacity, %wanted
  %close = icmp ule i64 %waste, %tolerance
  br i1 %close, label %take, label %next
take:
  call ptr @remove_from_pool(i64 %index)
  br label %unlock
unlock:
  %result = phi ptr [null, %next], [%header, %take]
  store atomic i64 0, ptr @heap->Heap.locked release, align 8
  ret ptr %result
unavailable:
  ret ptr null
}

define internal i1 @give_to_pool(ptr %header, i64 %capacity) nounwind {
entry:
  %room = sub i64 $POOL_BYTES, %capacity
  %could_fit = icmp sge i64 %room, 0
  br i1 %could_fit, label %lock, label %refuse
lock:
  %locked = call i1 @lock_pool()
  br i1 %locked, label %add, label %refuse
add:
  call void @trim_pool(i64 %room)
  %count = load i64, ptr @heap->Heap.pooled
  %pool = getelementptr i8, ptr @heap->Heap.pool, i64 0
  store ptr %header, ptr %pool[%count]
  %new_count = add i64 %count, 1
  store i64 %new_count, ptr @heap->Heap.pooled
  %bytes = load i64, ptr @heap->Heap.pooled_bytes
  %new_bytes = add i64 %bytes, %capacity
  store i64 %new_bytes, ptr @heap->Heap.pooled_bytes
  store atomic i64 0, ptr @heap->Heap.locked release, align 8
  ret i1 true
refuse:
  ret i1 false
}

define void @empty_pool() nounwind {
entry:
  br label %lock
lock:
  %locked = call i1 @lock_pool()
  br i1 %locked, label %empty, label %lock
empty:
  call void @trim_pool(i64 0)
  store atomic i64 0, ptr @heap->Heap.locked release, align 8
  ret void
}

; Frees the oldest blocks until the locked pool has a spare entry and holds at most %limit bytes.
define internal void @trim_pool(i64 %limit) nounwind {
entry:
  br label %check
check:
  %count = load i64, ptr @heap->Heap.pooled
  %bytes = load i64, ptr @heap->Heap.pooled_bytes
  %full = icmp eq i64 %count, $POOL_ENTRIES
  %heavy = icmp ugt i64 %bytes, %limit
  %over = or i1 %full, %heavy
  br i1 %over, label %evict, label %done
evict:
  %header = call ptr @remove_from_pool(i64 0)
  %allocation = load ptr, ptr %header->Header.allocation
  call void @free(ptr %allocation)
  br label %check
done:
  ret void
}

define internal ptr @remove_from_pool(i64 %index) nounwind {
  %place = getelementptr ptr, ptr @heap->Heap.pool, i64 %index
  %header = load ptr, ptr %place
  %count = load i64, ptr @heap->Heap.pooled
  %new_count = add i64 %count, -1
  store i64 %new_count, ptr @heap->Heap.pooled
  %later = sub i64 %new_count, %index
  %later_bytes = shl i64 %later, 3
  call ptr @memmove(ptr %place, ptr %place[1], i64 %later_bytes)
  %capacity = load i64, ptr %header->Header.capacity
  %bytes = load i64, ptr @heap->Heap.pooled_bytes
  %new_bytes = sub i64 %bytes, %capacity
  store i64 %new_bytes, ptr @heap->Heap.pooled_bytes
  ret ptr %header
}

; NumPy's PyDataMem_Handler, through which an array that owns a block frees and resizes it.
@handler = constant {[6 x i8], [121 x i8], i8, ptr, ptr, ptr, ptr, ptr} {
  [6 x i8] c"plait\00", [121 x i8] zeroinitializer, i8 1,
  ptr null, ptr @allocate, ptr @handler_calloc, ptr @handler_realloc, ptr @handler_free
}
@handler_capsule_name = constant [12 x i8] c"mem_handler\00"
@handler_capsule = hidden global ptr null

define internal ptr @handler_calloc(ptr %unused, i64 %count, i64 %itemsize) nounwind {
entry:
  %bytes = mul i64 %count, %itemsize
  %block = call ptr @allocate(ptr null, i64 %bytes)
  %failed = icmp eq ptr %block, null
  br i1 %failed, label %done, label %clear
clear:
  call ptr @memset(ptr %block, i32 0, i64 %bytes)
  br label %done
done:
  ret ptr %block
}

define internal ptr @handler_realloc(ptr %unused, ptr %old, i64 %bytes) nounwind {
entry:
  %block = call ptr @allocate(ptr null, i64 %bytes)
  %header = call ptr @header_of(ptr %old)
  %succeeded = icmp ne ptr %block, null
  %had_block = icmp ne ptr %header, null
  %moves = and i1 %succeeded, %had_block
  br i1 %moves, label %move, label %done
move:
  %capacity = load i64, ptr %header->Header.capacity
  %shrinks = icmp ult i64 %bytes, %capacity
  %kept = select i1 %shrinks, i64 %bytes, i64 %capacity
  call ptr @memcpy(ptr %block, ptr %old, i64 %kept)
  call void @plait_release(ptr %old)
  br label %done
done:
  ret ptr %block
}

define internal void @handler_free(ptr %unused, ptr %block, i64 %bytes) nounwind {
  call void @plait_release(ptr %block)
  ret void
}
