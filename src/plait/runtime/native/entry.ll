; The builtin behind every plan: checks the arguments against a table, unpacks them into words and runs the plan.

declare void @Py_IncRef(ptr)
declare ptr @PyErr_NoMemory()
declare ptr @PyErr_Occurred()
declare ptr @PyLong_AsVoidPtr(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare i8 @plait_PyArray_EquivTypes(ptr, ptr)

@_Py_NoneStruct = external global i8
@_Py_TrueStruct = external global i8

; A PyMethodDef; 128 is METH_FASTCALL.
@entry_name = internal constant [5 x i8] c"plan\00"
@entry_method = constant {ptr, ptr, i32, ptr} {ptr @entry_name, ptr @enter, i32 128, ptr null}

; %self is a tuple that starts with the address of a Plan.
define internal ptr @enter(ptr %self, ptr %arguments, i64 %count) nounwind {
entry:
  %address = load ptr, ptr %self->Tuple.items
  %plan = call ptr @PyLong_AsVoidPtr(ptr %address)
  %output_words = load i64, ptr %plan->Plan.output_words
  %room = add i64 %output_words, 1
  %objects = alloca ptr, i64 %room
  %bytes = shl i64 %room, 3
  call ptr @memset(ptr %objects, i32 0, i64 %bytes)
  %status = call i64 @run_plan(ptr %plan, ptr %arguments, i64 %count, ptr %objects)
  %has_exit = icmp sge i64 %status, 0
  br i1 %has_exit, label %pack, label %no_exit
pack:
  %exits = load ptr, ptr %plan->Plan.exits
  %table = load ptr, ptr %exits[%status]
  %outputs = load i64, ptr %table->Table.count
  %length = add i64 %outputs, 1
  %tuple = call ptr @tuple_of(ptr %objects, i64 %length)
  br label %done
no_exit:
  %missed = icmp eq i64 %status, $MISS
  %none = select i1 %missed, ptr @_Py_NoneStruct, ptr null
  call void @Py_IncRef(ptr %none)
  br label %done
done:
  %result = phi ptr [%tuple, %pack], [%none, %no_exit]
  call void @drop(ptr %objects, i64 %room)
  ret ptr %result
}

; Returns the exit, MISS, or another negative number for an exception. The exit and its outputs go into %objects, which
; the caller must drop whatever happens.
define internal i64 @run_plan(ptr %plan, ptr %arguments, i64 %count, ptr %objects) nounwind {
entry:
  %call = alloca [$CALL_BYTES x i8], align 8
  store ptr null, ptr %call->Call.thread_state
  store i64 0, ptr %call->Call.interrupted
  store i64 0, ptr %call->Call.next_poll
  %input_words = load i64, ptr %plan->Plan.input_words
  %output_words = load i64, ptr %plan->Plan.output_words
  %all_words = add i64 %input_words, %output_words
  %inputs = alloca i64, i64 %all_words
  %outputs = getelementptr i64, ptr %inputs, i64 %input_words
  %table = load ptr, ptr %plan->Plan.inputs
  %expected = load i64, ptr %table->Table.count
  %first = load ptr, ptr %table->Table.first
  %count_matches = icmp eq i64 %count, %expected
  br i1 %count_matches, label %next, label %miss
next:
  %index = phi i64 [0, %entry], [%next_index, %unpack]
  %row = phi ptr [%first, %entry], [%next_row, %unpack]
  %unpacked = icmp eq i64 %index, %count
  br i1 %unpacked, label %run, label %unpack
unpack:
  %argument = load ptr, ptr %arguments[%index]
  %word = load i64, ptr %row->Row.word
  %accepted = call i1 @unpack(ptr %row, ptr %argument, ptr %inputs[%word])
  %next_index = add i64 %index, 1
  %next_row = getelementptr i8, ptr %row, i64 $ROW_BYTES
  br i1 %accepted, label %next, label %miss
run:
  %function = load ptr, ptr %plan->Plan.function
  %narrow_status = call i32 %function(ptr %inputs, ptr %outputs, ptr %call)
  %status = sext i32 %narrow_status to i64
  %state = load ptr, ptr %call->Call.thread_state
  %held = icmp eq ptr %state, null
  br i1 %held, label %finish, label %take_gil
take_gil:
  call void @PyEval_RestoreThread(ptr %state)
  br label %finish
finish:
  ; An exception from a signal handler, or from one of SciPy's loops, wins over whatever the plan went on to report.
  %pending = call ptr @PyErr_Occurred()
  %raised = icmp ne ptr %pending, null
  %exit_count = load i64, ptr %plan->Plan.exit_count
  %is_exit = icmp ult i64 %status, %exit_count
  br i1 %is_exit, label %exit, label %failure
exit:
  %exits = load ptr, ptr %plan->Plan.exits
  %exit_table = load ptr, ptr %exits[%status]
  br i1 %raised, label %release, label %export
export:
  %exported = call i64 @export(ptr %exit_table, ptr %outputs, i64 %status, ptr %objects)
  br label %release
release:
  %result = phi i64 [$INTERRUPTED, %exit], [%exported, %export]
  call void @release_outputs(ptr %exit_table, ptr %outputs)
  ret i64 %result
failure:
  %reason = select i1 %raised, i64 $INTERRUPTED, i64 %status
  switch i64 %reason, label %error [i64 $MISS, label %miss  i64 $OUT_OF_MEMORY, label %out_of_memory]
miss:
  ret i64 $MISS
out_of_memory:
  call ptr @PyErr_NoMemory()
  br label %error
error:
  ; For a status that means nothing, no exception is set and Python raises SystemError.
  ret i64 $INTERRUPTED
}

; Fills %words from %object, or returns false if it does not fit %row.
define internal i1 @unpack(ptr %row, ptr %object, ptr %words) nounwind {
entry:
  %overflow = alloca i32
  %type = load ptr, ptr %object->Object.type
  %expected_type = load ptr, ptr %row->Row.type
  %type_matches = icmp eq ptr %type, %expected_type
  br i1 %type_matches, label %dispatch, label %refuse
dispatch:
  %kind = load i64, ptr %row->Row.kind
  switch i64 %kind, label %stored [
    i64 $ARRAY, label %array  i64 $BOOL, label %bool  i64 $INT, label %int
    i64 $COMPLEX, label %pair  i64 $PAIR, label %pair
  ]
pair:
  %pair_size = load i64, ptr %row->Row.itemsize
  %part_size = lshr i64 %pair_size, 1
  %imaginary = getelementptr i8, ptr %object->Object.value, i64 %part_size
  call ptr @memcpy(ptr %words[0], ptr %object->Object.value, i64 %part_size)
  call ptr @memcpy(ptr %words[1], ptr %imaginary, i64 %part_size)
  ret i1 true
bool:
  %is_true = icmp eq ptr %object, @_Py_TrueStruct
  %truth = zext i1 %is_true to i64
  store i64 %truth, ptr %words
  ret i1 true
int:
  %integer = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow)
  store i64 %integer, ptr %words
  %direction = load i32, ptr %overflow
  %in_range = icmp eq i32 %direction, 0
  ret i1 %in_range
stored:
  %itemsize = load i64, ptr %row->Row.itemsize
  store i64 0, ptr %words
  call ptr @memcpy(ptr %words, ptr %object->Object.value, i64 %itemsize)
  ret i1 true
array:
  %fits = call i1 @has_rank_and_dtype(ptr %object, ptr %row)
  br i1 %fits, label %describe, label %refuse
describe:
  %owner = getelementptr i8, ptr %object, i64 1
  store ptr %owner, ptr %words[0]
  %data = load ptr, ptr %object->Array.data
  store ptr %data, ptr %words[1]
  %flags = load i32, ptr %object->Array.flags
  %flag = and i32 %flags, $WRITEABLE
  %is_writeable = icmp ne i32 %flag, 0
  %writeable = zext i1 %is_writeable to i64
  store i64 %writeable, ptr %words[2]
  %rank = load i64, ptr %row->Row.rank
  %shape = load ptr, ptr %object->Array.shape
  %strides = load ptr, ptr %object->Array.strides
  br label %next_axis
next_axis:
  %axis = phi i64 [0, %describe], [%following, %copy_axis]
  %copied = icmp eq i64 %axis, %rank
  br i1 %copied, label %accept, label %copy_axis
copy_axis:
  %extent = load i64, ptr %shape[%axis]
  %stride = load i64, ptr %strides[%axis]
  %place = getelementptr i64, ptr %words[3], i64 %axis
  store i64 %extent, ptr %place
  store i64 %stride, ptr %place[%rank]
  %following = add i64 %axis, 1
  br label %next_axis
accept:
  ret i1 true
refuse:
  ret i1 false
}

define internal i1 @has_rank_and_dtype(ptr %array, ptr %row) nounwind {
entry:
  %narrow_rank = load i32, ptr %array->Array.rank
  %rank = sext i32 %narrow_rank to i64
  %expected_rank = load i64, ptr %row->Row.rank
  %rank_matches = icmp eq i64 %rank, %expected_rank
  br i1 %rank_matches, label %identity, label %done
identity:
  %dtype = load ptr, ptr %array->Array.dtype
  %expected_dtype = load ptr, ptr %row->Row.dtype
  %identical = icmp eq ptr %dtype, %expected_dtype
  br i1 %identical, label %done, label %equivalence
equivalence:
  %answer = call i8 @plait_PyArray_EquivTypes(ptr %dtype, ptr %expected_dtype)
  %equivalent = icmp ne i8 %answer, 0
  ret i1 %equivalent
done:
  ret i1 %rank_matches
}
