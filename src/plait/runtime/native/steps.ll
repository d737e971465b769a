; Runs a variant: the steps that `steps.py` lists, on a row of registers that hold Python objects.

declare ptr @PyObject_GetAttr(ptr, ptr)
declare ptr @PyObject_GetItem(ptr, ptr)
declare i64 @PyObject_Size(ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare i32 @PySequence_Contains(ptr, ptr)
declare i32 @PyErr_ExceptionMatches(ptr)
declare void @PyErr_Clear()

@variant_method = constant {ptr, ptr, i32, ptr} {ptr @entry_name, ptr @enter_variant, i32 128, ptr null}

; The arguments are a function and a tuple of values.
define internal ptr @enter_variant(ptr %self, ptr %arguments, i64 %unused) nounwind {
  %function = load ptr, ptr %arguments[0]
  %values = load ptr, ptr %arguments[1]
  %count = load i64, ptr %values->Tuple.count
  %answer = call ptr @run_variant(ptr %self, ptr %function, ptr %values->Tuple.items, i64 %count)
  ret ptr %answer
}

; %self is a tuple that starts with the address of a Variant.
define internal ptr @run_variant(ptr %self, ptr %function, ptr %values, i64 %given) nounwind {
entry:
  %address = load ptr, ptr %self->Tuple.items
  %variant = call ptr @PyLong_AsVoidPtr(ptr %address)
  %constants = load ptr, ptr %variant->Variant.constants
  %constant_count = load i64, ptr %variant->Variant.constant_count
  %value_count = load i64, ptr %variant->Variant.value_count
  %owned_count = load i64, ptr %variant->Variant.owned_count
  %words = load i64, ptr %variant->Variant.words
  %stack = alloca ptr, i64 %words
  %registers = getelementptr ptr, ptr %stack, i64 %constant_count
  %value_registers = getelementptr ptr, ptr %registers, i64 1
  %owned = getelementptr ptr, ptr %value_registers, i64 %value_count
  %operands = getelementptr ptr, ptr %owned, i64 %owned_count
  %constant_bytes = shl i64 %constant_count, 3
  %value_bytes = shl i64 %value_count, 3
  %owned_bytes = shl i64 %owned_count, 3
  call ptr @memcpy(ptr %stack, ptr %constants, i64 %constant_bytes)
  call ptr @memset(ptr %owned, i32 0, i64 %owned_bytes)
  %fits = icmp eq i64 %given, %value_count
  br i1 %fits, label %start, label %miss
start:
  store ptr %function, ptr %registers
  call ptr @memcpy(ptr %value_registers, ptr %values, i64 %value_bytes)
  %first_step = load ptr, ptr %variant->Variant.steps
  br label %next
next:
  %step = phi ptr [%first_step, %start], [%following, %advance], [%exit_step, %leave_plan]
  %operation = load i64, ptr %step->Step.operation
  %target = load i64, ptr %step->Step.result
  %result_place = getelementptr ptr, ptr %registers, i64 %target
  %first_number = load i64, ptr %step->Step.first
  %second_number = load i64, ptr %step->Step.second
  %first = load ptr, ptr %registers[%first_number]
  %second = load ptr, ptr %registers[%second_number]
  %detail = load i64, ptr %step->Step.detail
  switch i64 %operation, label %gather [
    i64 $ATTRIBUTE, label %attribute  i64 $ITEM, label %item  i64 $IDENTITY, label %identity  i64 $TYPE, label %type
    i64 $LENGTH, label %length  i64 $COMPARE, label %compare  i64 $CONTAINS, label %contains  i64 $RETURN, label %return
  ]
advance:
  %following = getelementptr i8, ptr %step, i64 $STEP_BYTES
  br label %next

attribute:
  %attribute_value = call ptr @PyObject_GetAttr(ptr %first, ptr %second)
  br label %keep
item:
  %item_value = call ptr @PyObject_GetItem(ptr %first, ptr %second)
  br label %keep
keep:
  %value = phi ptr [%attribute_value, %attribute], [%item_value, %item], [%returned, %call], [%tuple, %pack]
  store ptr %value, ptr %result_place
  %no_value = icmp eq ptr %value, null
  br i1 %no_value, label %error, label %advance

identity:
  %same = icmp eq ptr %first, %second
  %same_number = zext i1 %same to i64
  br label %test
type:
  %actual_type = load ptr, ptr %first->Object.type
  %has_type = icmp eq ptr %actual_type, %second
  br i1 %has_type, label %advance, label %miss
length:
  %size = call i64 @PyObject_Size(ptr %first)
  br label %test
compare:
  %comparison = trunc i64 %detail to i32
  %holds = call i32 @PyObject_RichCompareBool(ptr %first, ptr %second, i32 %comparison)
  %passes = icmp eq i32 %holds, 0
  %holds_number = sext i32 %holds to i64
  br i1 %passes, label %advance, label %failed
contains:
  %found = call i32 @PySequence_Contains(ptr %first, ptr %second)
  %found_number = sext i32 %found to i64
  br label %test
test:
  %number = phi i64 [%same_number, %identity], [%size, %length], [%found_number, %contains]
  %as_expected = icmp eq i64 %number, %detail
  br i1 %as_expected, label %advance, label %failed
failed:
  %failure = phi i64 [%number, %test], [%holds_number, %compare]
  %raised = icmp slt i64 %failure, 0
  br i1 %raised, label %error, label %miss

gather:
  %numbers = load ptr, ptr %step->Step.operands
  %count = load i64, ptr %step->Step.count
  br label %next_operand
next_operand:
  %index = phi i64 [0, %gather], [%next_index, %fetch]
  %gathered = icmp eq i64 %index, %count
  br i1 %gathered, label %apply, label %fetch
fetch:
  %operand_number = load i64, ptr %numbers[%index]
  %operand = load ptr, ptr %registers[%operand_number]
  store ptr %operand, ptr %operands[%index]
  %next_index = add i64 %index, 1
  br label %next_operand
apply:
  switch i64 %operation, label %call [i64 $PACK, label %pack  i64 $RUN, label %run  i64 $RUN_WRAPPED, label %wrapped]
call:
  %returned = call ptr @PyObject_Vectorcall(ptr %first, ptr %operands, i64 %count, ptr null)
  br label %keep
pack:
  %tuple = call ptr @tuple_of(ptr %operands, i64 %count)
  br label %keep
run:
  %plan = inttoptr i64 %detail to ptr
  %own_status = call i64 @run_plan(ptr %plan, ptr %operands, i64 %count, ptr %result_place)
  br label %ran
wrapped:
  %wrapped_status = call i64 @run_wrapped(ptr %first, ptr %operands, i64 %count, ptr %result_place)
  br label %ran
ran:
  %status = phi i64 [%own_status, %run], [%wrapped_status, %wrapped]
  %has_exit = icmp sge i64 %status, 0
  br i1 %has_exit, label %leave_plan, label %no_exit
leave_plan:
  %exits = load ptr, ptr %variant->Variant.exits
  %exit_step = load ptr, ptr %exits[%status]
  br label %next
no_exit:
  %missed = icmp eq i64 %status, $MISS
  br i1 %missed, label %miss, label %finish

error:
  ; Before the plan, a path that leads nowhere is a miss.
  %checks_end = load ptr, ptr %variant->Variant.checks_end
  %is_check = icmp ult ptr %step, %checks_end
  br i1 %is_check, label %classify, label %finish
classify:
  %forgiven = load ptr, ptr %variant->Variant.forgiven
  %matches = call i32 @PyErr_ExceptionMatches(ptr %forgiven)
  %is_other = icmp eq i32 %matches, 0
  br i1 %is_other, label %finish, label %forgive
forgive:
  call void @PyErr_Clear()
  br label %miss
miss:
  %miss_object = load ptr, ptr %variant->Variant.miss
  br label %return
return:
  %answer = phi ptr [%miss_object, %miss], [%first, %next]
  call void @Py_IncRef(ptr %answer)
  br label %finish
finish:
  %result = phi ptr [%answer, %return], [null, %no_exit], [null, %error], [null, %classify]
  call void @drop(ptr %owned, i64 %owned_count)
  ret ptr %result
}

; As `run_plan`, for a Python function that returns what a plan's builtin does.
define internal i64 @run_wrapped(ptr %function, ptr %arguments, i64 %count, ptr %objects) nounwind {
entry:
  %result = call ptr @PyObject_Vectorcall(ptr %function, ptr %arguments, i64 %count, ptr null)
  %failed = icmp eq ptr %result, null
  %missed = icmp eq ptr %result, @_Py_NoneStruct
  %reason = select i1 %failed, i64 $INTERRUPTED, i64 $MISS
  %is_empty = or i1 %failed, %missed
  br i1 %is_empty, label %done, label %unpack
unpack:
  %length = load i64, ptr %result->Tuple.count
  call void @share(ptr %objects, ptr %result->Tuple.items, i64 %length)
  %number = load ptr, ptr %objects
  %exit = call i64 @PyLong_AsLongLong(ptr %number)
  br label %done
done:
  %status = phi i64 [%reason, %entry], [%exit, %unpack]
  call void @Py_DecRef(ptr %result)
  ret i64 %status
}
