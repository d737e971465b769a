; Runs a launch's chunks on the OpenMP threads of the calling thread, in place of plait's own pool.

declare void @GOMP_parallel(ptr, ptr, i32, i32)
declare i32 @omp_get_max_threads()
declare i32 @plait_poll(ptr)

; The function, its context, the number of chunks, the call, the next chunk and the status.
%Launch = type {ptr, ptr, i64, ptr, i64, i32}

define i64 @openmp_threads() nounwind {
  %count = call i32 @omp_get_max_threads()
  %wide = sext i32 %count to i64
  ret i64 %wide
}

define i32 @openmp_parallel(ptr %function, ptr %context, i64 %chunks, ptr %call) nounwind {
entry:
  %launch = alloca %Launch
  %with_function = insertvalue %Launch zeroinitializer, ptr %function, 0
  %with_context = insertvalue %Launch %with_function, ptr %context, 1
  %with_chunks = insertvalue %Launch %with_context, i64 %chunks, 2
  %whole = insertvalue %Launch %with_chunks, ptr %call, 3
  store %Launch %whole, ptr %launch
  %several = icmp sgt i64 %chunks, 1
  br i1 %several, label %together, label %alone
together:
  ; The whole team, however few the chunks: libgomp ends the threads that a smaller team leaves out.
  call void @GOMP_parallel(ptr @take_part, ptr %launch, i32 0, i32 0)
  br label %done
alone:
  call void @take_part(ptr %launch)
  br label %done
done:
  %outcome = getelementptr %Launch, ptr %launch, i64 0, i32 5
  %chunk_status = load i32, ptr %outcome
  %interrupted = load i64, ptr %call->Call.interrupted
  %raised = icmp ne i64 %interrupted, 0
  %status = select i1 %raised, i32 $INTERRUPTED, i32 %chunk_status
  ret i32 %status
}

define internal void @take_part(ptr %launch) nounwind {
entry:
  %function = load ptr, ptr %launch[0]
  %context = load ptr, ptr %launch[1]
  %chunks = load i64, ptr %launch[2]
  %call = load ptr, ptr %launch[3]
  %next = getelementptr %Launch, ptr %launch, i64 0, i32 4
  %outcome = getelementptr %Launch, ptr %launch, i64 0, i32 5
  br label %claim
claim:
  %chunk = atomicrmw add ptr %next, i64 1 monotonic
  %any = icmp slt i64 %chunk, %chunks
  br i1 %any, label %run, label %done
run:
  %status = call i32 %function(ptr %context, i64 %chunk, ptr %call)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %poll, label %fail
poll:
  %polled = call i32 @plait_poll(ptr %call)
  %carry_on = icmp eq i32 %polled, 0
  br i1 %carry_on, label %claim, label %done
fail:
  store atomic i32 %status, ptr %outcome monotonic, align 4
  br label %done
done:
  ret void
}
