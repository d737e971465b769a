; Turns the words of a plan's outputs into Python objects.
;
; The first array made over a block is its wrapper: it owns the block, and later outputs are views of it.
; A wrapper takes a reference of its own, so the plan's references are all released afterwards, on every path.

declare void @Py_DecRef(ptr)
declare ptr @PyTuple_New(i64)
declare ptr @PyBool_FromLong(i64)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyFloat_FromDouble(double)
declare ptr @PyComplex_FromDoubles(double, double)
declare ptr @plait_PyArray_Scalar(ptr, ptr, ptr)
declare ptr @plait_PyArray_NewCopy(ptr, i32)
declare ptr @plait_PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare i32 @plait_PyArray_SetBaseObject(ptr, ptr)
declare i32 @memcmp(ptr, ptr, i64)

; Fills %objects with the exit and its outputs. Returns the exit, or OUT_OF_MEMORY with an exception set.
define internal i64 @export(ptr %table, ptr %outputs, i64 %exit, ptr %objects) nounwind {
entry:
  %first = load ptr, ptr %table->Table.first
  %end = load ptr, ptr %table->Table.end
  %number = call ptr @PyLong_FromLongLong(i64 %exit)
  br label %store
store:
  %item = phi ptr [%number, %entry], [%object, %convert]
  %position = phi i64 [0, %entry], [%row_position, %convert]
  %row = phi ptr [%first, %entry], [%next_row, %convert]
  store ptr %item, ptr %objects[%position]
  %no_item = icmp eq ptr %item, null
  br i1 %no_item, label %fail, label %next
next:
  %finished = icmp eq ptr %row, %end
  br i1 %finished, label %done, label %convert
convert:
  %word = load i64, ptr %row->Row.word
  %object = call ptr @export_slot(ptr %row, ptr %outputs[%word])
  %row_position = load i64, ptr %row->Row.position
  %next_row = getelementptr i8, ptr %row, i64 $ROW_BYTES
  br label %store
done:
  ret i64 %exit
fail:
  ret i64 $OUT_OF_MEMORY
}

; A new tuple of these objects, or null.
define internal ptr @tuple_of(ptr %objects, i64 %count) nounwind {
entry:
  %tuple = call ptr @PyTuple_New(i64 %count)
  %failed = icmp eq ptr %tuple, null
  br i1 %failed, label %done, label %fill
fill:
  call void @share(ptr %tuple->Tuple.items, ptr %objects, i64 %count)
  br label %done
done:
  ret ptr %tuple
}

; Copies objects, with a new reference to each.
define internal void @share(ptr %to, ptr %from, i64 %count) nounwind {
entry:
  br label %next
next:
  %index = phi i64 [0, %entry], [%following, %copy]
  %finished = icmp eq i64 %index, %count
  br i1 %finished, label %done, label %copy
copy:
  %object = load ptr, ptr %from[%index]
  call void @Py_IncRef(ptr %object)
  store ptr %object, ptr %to[%index]
  %following = add i64 %index, 1
  br label %next
done:
  ret void
}

; Gives up a reference to each object that is not null.
define internal void @drop(ptr %objects, i64 %count) nounwind {
entry:
  br label %next
next:
  %index = phi i64 [0, %entry], [%following, %release]
  %finished = icmp eq i64 %index, %count
  br i1 %finished, label %done, label %release
release:
  %object = load ptr, ptr %objects[%index]
  call void @Py_DecRef(ptr %object)
  %following = add i64 %index, 1
  br label %next
done:
  ret void
}

define internal void @release_outputs(ptr %table, ptr %outputs) nounwind {
entry:
  %first = load ptr, ptr %table->Table.first
  %end = load ptr, ptr %table->Table.end
  br label %next
next:
  %row = phi ptr [%first, %entry], [%next_row, %inspect], [%next_row, %release]
  %finished = icmp eq ptr %row, %end
  br i1 %finished, label %done, label %inspect
inspect:
  %next_row = getelementptr i8, ptr %row, i64 $ROW_BYTES
  %kind = load i64, ptr %row->Row.kind
  %has_owner = icmp ule i64 %kind, $VIEW
  br i1 %has_owner, label %release, label %next
release:
  %word = load i64, ptr %row->Row.word
  %owner = load ptr, ptr %outputs[%word]
  call void @plait_release(ptr %owner)
  br label %next
done:
  ret void
}

define internal ptr @export_slot(ptr %row, ptr %words) nounwind {
entry:
  %kind = load i64, ptr %row->Row.kind
  switch i64 %kind, label %array [
    i64 $BOOL, label %bool  i64 $INT, label %int  i64 $FLOAT, label %float  i64 $SCALAR, label %scalar
    i64 $COMPLEX, label %complex  i64 $PAIR, label %pair
  ]
complex:
  %first = load double, ptr %words[0]
  %second = load double, ptr %words[1]
  %complex_object = call ptr @PyComplex_FromDoubles(double %first, double %second)
  ret ptr %complex_object
pair:
  %pair_size = load i64, ptr %row->Row.itemsize
  %part_size = lshr i64 %pair_size, 1
  %imaginary = getelementptr i8, ptr %words, i64 %part_size
  call ptr @memmove(ptr %imaginary, ptr %words[1], i64 %part_size)
  br label %scalar
bool:
  %byte = load i8, ptr %words
  %truth = zext i8 %byte to i64
  %bool_object = call ptr @PyBool_FromLong(i64 %truth)
  ret ptr %bool_object
int:
  %integer = load i64, ptr %words
  %int_object = call ptr @PyLong_FromLongLong(i64 %integer)
  ret ptr %int_object
float:
  %real = load double, ptr %words
  %float_object = call ptr @PyFloat_FromDouble(double %real)
  ret ptr %float_object
scalar:
  %dtype = load ptr, ptr %row->Row.dtype
  %scalar_object = call ptr @plait_PyArray_Scalar(ptr %words, ptr %dtype, ptr null)
  ret ptr %scalar_object
array:
  %array_object = call ptr @export_array(ptr %row, ptr %words)
  ret ptr %array_object
}

define internal ptr @export_array(ptr %row, ptr %words) nounwind {
entry:
  %length = alloca i64
  %owner = load ptr, ptr %words[0]
  %data = load ptr, ptr %words[1]
  %rank = load i64, ptr %row->Row.rank
  %itemsize = load i64, ptr %row->Row.itemsize
  %shape = getelementptr i64, ptr %words, i64 3
  %strides = getelementptr i64, ptr %shape, i64 %rank
  %kind = load i64, ptr %row->Row.kind
  %wants_object = icmp eq i64 %kind, $ARRAY
  %header = call ptr @header_of(ptr %owner)
  %is_block = icmp ne ptr %header, null
  br i1 %is_block, label %block, label %borrowed
borrowed:
  %input = getelementptr i8, ptr %owner, i64 -1
  %ownerless = icmp eq ptr %owner, null
  br i1 %ownerless, label %copy, label %existing
block:
  %wrapper = load ptr, ptr %header->Header.wrapper
  %wrapped = icmp ne ptr %wrapper, null
  br i1 %wrapped, label %existing, label %unwrapped

unwrapped:
  %at_start = icmp eq ptr %data, %owner
  %may_own = and i1 %wants_object, %at_start
  br i1 %may_own, label %check_density, label %wrap_flat
check_density:
  %dense = call i1 @is_dense(i64 %rank, ptr %shape, ptr %strides, i64 %itemsize)
  br i1 %dense, label %own, label %wrap_flat
own:
  %owning = call ptr @wrap_block(ptr %row, i64 %rank, ptr %shape, ptr %strides, ptr %owner)
  ret ptr %owning
wrap_flat:
  %size = load i64, ptr %header->Header.size
  %items = udiv i64 %size, %itemsize
  store i64 %items, ptr %length
  %flat = call ptr @wrap_block(ptr %row, i64 1, ptr %length, ptr null, ptr %owner)
  %no_flat = icmp eq ptr %flat, null
  br i1 %no_flat, label %fail, label %view

existing:
  %object = phi ptr [%input, %borrowed], [%wrapper, %block]
  call void @Py_IncRef(ptr %object)
  br i1 %wants_object, label %compare, label %view
compare:
  %same = call i1 @is_described_by(ptr %object, ptr %row, ptr %words)
  br i1 %same, label %itself, label %view
itself:
  ret ptr %object

view:
  %base = phi ptr [%flat, %wrap_flat], [%object, %existing], [%object, %compare]
  %writeable = load i64, ptr %words[2]
  %may_write = icmp ne i64 %writeable, 0
  %base_flags = load i32, ptr %base->Array.flags
  %inherited = and i32 %base_flags, $WRITEABLE
  %flags = select i1 %may_write, i32 %inherited, i32 0
  %new_view = call ptr @new_array(ptr %row, i64 %rank, ptr %shape, ptr %strides, ptr %data, i32 %flags)
  %no_view = icmp eq ptr %new_view, null
  br i1 %no_view, label %drop_base, label %attach
attach:
  ; This takes our reference to the base. It fails only for an array that has a base, or would be its own.
  call i32 @plait_PyArray_SetBaseObject(ptr %new_view, ptr %base)
  ret ptr %new_view
drop_base:
  call void @Py_DecRef(ptr %base)
  br label %fail

copy:
  ; Nothing keeps such data alive: it may be a constant in the plan's code. Order 2 keeps the memory order.
  %original = call ptr @new_array(ptr %row, i64 %rank, ptr %shape, ptr %strides, ptr %data, i32 0)
  %no_original = icmp eq ptr %original, null
  br i1 %no_original, label %fail, label %duplicate
duplicate:
  %copied = call ptr @plait_PyArray_NewCopy(ptr %original, i32 2)
  call void @Py_DecRef(ptr %original)
  ret ptr %copied
fail:
  ret ptr null
}

define internal ptr @new_array(ptr %row, i64 %rank, ptr %shape, ptr %strides, ptr %data, i32 %flags) nounwind {
  %type = load ptr, ptr %row->Row.type
  %dtype = load ptr, ptr %row->Row.dtype
  call void @Py_IncRef(ptr %dtype)
  %narrow_rank = trunc i64 %rank to i32
  %array = call ptr @plait_PyArray_NewFromDescr(
    ptr %type, ptr %dtype, i32 %narrow_rank, ptr %shape, ptr %strides, ptr %data, i32 %flags, ptr null)
  ret ptr %array
}

; An array that owns %block as if NumPy had allocated it through our handler.
define internal ptr @wrap_block(ptr %row, i64 %rank, ptr %shape, ptr %strides, ptr %block) nounwind {
entry:
  %array = call ptr @new_array(ptr %row, i64 %rank, ptr %shape, ptr %strides, ptr %block, i32 $WRITEABLE)
  %failed = icmp eq ptr %array, null
  br i1 %failed, label %done, label %adopt
adopt:
  %flags = load i32, ptr %array->Array.flags
  %owning = or i32 %flags, $OWNDATA
  store i32 %owning, ptr %array->Array.flags
  %capsule = load ptr, ptr @handler_capsule
  call void @Py_IncRef(ptr %capsule)
  store ptr %capsule, ptr %array->Array.handler
  call void @plait_retain(ptr %block)
  %header = getelementptr i8, ptr %block, i64 -$HEADER_BYTES
  store ptr %array, ptr %header->Header.wrapper
  br label %done
done:
  ret ptr %array
}

; Whether %array has the data, dtype, shape and strides of an output.
define internal i1 @is_described_by(ptr %array, ptr %row, ptr %words) nounwind {
entry:
  %fits = call i1 @has_rank_and_dtype(ptr %array, ptr %row)
  br i1 %fits, label %compare, label %differs
compare:
  %rank = load i64, ptr %row->Row.rank
  %bytes = shl i64 %rank, 3
  %shape = load ptr, ptr %array->Array.shape
  %strides = load ptr, ptr %array->Array.strides
  %output_shape = getelementptr i64, ptr %words, i64 3
  %shape_order = call i32 @memcmp(ptr %shape, ptr %output_shape, i64 %bytes)
  %stride_order = call i32 @memcmp(ptr %strides, ptr %output_shape[%rank], i64 %bytes)
  %either = or i32 %shape_order, %stride_order
  %same_layout = icmp eq i32 %either, 0
  %data = load ptr, ptr %array->Array.data
  %output_data = load ptr, ptr %words[1]
  %same_data = icmp eq ptr %data, %output_data
  %same = and i1 %same_layout, %same_data
  ret i1 %same
differs:
  ret i1 false
}

; Whether the array is empty, or contiguous in some order of its axes. Each pass over the axes extends the contiguous
; run by those whose stride equals its length, until the run covers everything or stops growing.
define internal i1 @is_dense(i64 %rank, ptr %shape, ptr %strides, i64 %itemsize) nounwind {
entry:
  br label %pass
pass:
  %run_before = phi i64 [%itemsize, %entry], [%run, %passed]
  br label %next
next:
  %remaining = phi i64 [%rank, %pass], [%axis, %visit]
  %run = phi i64 [%run_before, %pass], [%new_run, %visit]
  %total = phi i64 [%itemsize, %pass], [%new_total, %visit]
  %finished = icmp eq i64 %remaining, 0
  br i1 %finished, label %passed, label %visit
visit:
  %axis = add i64 %remaining, -1
  %extent = load i64, ptr %shape[%axis]
  %stride = load i64, ptr %strides[%axis]
  %new_total = mul i64 %total, %extent
  %extends = icmp eq i64 %stride, %run
  %longer = mul i64 %run, %extent
  %new_run = select i1 %extends, i64 %longer, i64 %run
  br label %next
passed:
  %dense = icmp sge i64 %run, %total
  %grew = icmp sgt i64 %run, %run_before
  %unsettled = icmp ugt i1 %grew, %dense
  br i1 %unsettled, label %pass, label %done
done:
  ret i1 %dense
}
