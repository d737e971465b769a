; Takes a call of a jitted function to the variant that fits it.

declare ptr @PyFunction_GetCode(ptr)
declare ptr @PyFunction_GetClosure(ptr)
declare ptr @PyDict_New()
declare i64 @PyLong_AsLongLong(ptr)
declare i32 @PyContextVar_Get(ptr, ptr, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyObject_CallMethod(ptr, ptr, ptr, ...)

@PyBaseObject_Type = external global i8
@PyCFunction_Type = external global i8

@choose_method = constant {ptr, ptr, i32, ptr} {ptr @entry_name, ptr @choose, i32 128, ptr null}
@python_vectorcall = hidden global ptr null
@finish_name = internal constant [7 x i8] c"finish\00"
@finish_format = internal constant [4 x i8] c"NNN\00"

; The builtin that the jitted function's own code calls, with a tuple and a dict of arguments.
define internal ptr @choose(ptr %self, ptr %arguments, i64 %unused) nounwind {
entry:
  %operands = alloca [3 x ptr]
  %positional = load ptr, ptr %arguments[0]
  %named = load ptr, ptr %arguments[1]
  %count = load i64, ptr %positional->Tuple.count
  %named_count = load i64, ptr %named->Dict.count
  %is_current = call i1 @is_current(ptr %self)
  br i1 %is_current, label %count_arguments, label %refuse
count_arguments:
  %arity_object = load ptr, ptr %self->Chooser.arity
  %arity = call i64 @PyLong_AsLongLong(ptr %arity_object)
  %difference = xor i64 %count, %arity
  %unusual = or i64 %difference, %named_count
  %is_bound = icmp eq i64 %unusual, 0
  br i1 %is_bound, label %plain, label %bind
plain:
  %answer = call ptr @try_variants(ptr %self, ptr %positional->Tuple.items, i64 %count)
  ret ptr %answer
bind:
  %function = load ptr, ptr %self->Chooser.function
  store ptr %function, ptr %operands[0]
  store ptr %positional, ptr %operands[1]
  store ptr %named, ptr %operands[2]
  %binder = load ptr, ptr %self->Chooser.bind
  %bound = call ptr @PyObject_Vectorcall(ptr %binder, ptr %operands, i64 3, ptr null)
  %unbindable = icmp eq ptr %bound, null
  br i1 %unbindable, label %fail, label %try
try:
  %bound_count = load i64, ptr %bound->Tuple.count
  %bound_answer = call ptr @try_variants(ptr %self, ptr %bound->Tuple.items, i64 %bound_count)
  call void @Py_DecRef(ptr %bound)
  ret ptr %bound_answer
refuse:
  %miss = load ptr, ptr %self->Chooser.miss
  call void @Py_IncRef(ptr %miss)
  ret ptr %miss
fail:
  ret ptr null
}

; Stands in for the jitted function's own code, as its vectorcall, until a call comes that no variant completes.
define ptr @call_jitted(ptr %jitted, ptr %values, i64 %flagged_count, ptr %names) nounwind {
entry:
  %count = and i64 %flagged_count, u0x7FFFFFFFFFFFFFFF
  %closure = call ptr @PyFunction_GetClosure(ptr %jitted)
  %cell = load ptr, ptr %closure->Tuple.items
  %dispatcher = load ptr, ptr %cell->Object.value
  %choose = load ptr, ptr %dispatcher->Object.value
  %choose_type = load ptr, ptr %choose->Object.type
  %is_native = icmp eq ptr %choose_type, @PyCFunction_Type
  %unnamed = icmp eq ptr %names, null
  %is_plain = and i1 %is_native, %unnamed
  br i1 %is_plain, label %check, label %withdraw
check:
  %self = load ptr, ptr %choose->Builtin.self
  %arity_object = load ptr, ptr %self->Chooser.arity
  %arity = call i64 @PyLong_AsLongLong(ptr %arity_object)
  %is_bound = icmp eq i64 %count, %arity
  %is_current = call i1 @is_current(ptr %self)
  %applies = and i1 %is_bound, %is_current
  br i1 %applies, label %try, label %withdraw
try:
  ; Another thread may give the dispatcher a new chooser while the plan runs.
  call void @Py_IncRef(ptr %self)
  %answer = call ptr @try_variants(ptr %self, ptr %values, i64 %count)
  call void @Py_DecRef(ptr %self)
  %failed = icmp eq ptr %answer, null
  br i1 %failed, label %done, label %inspect
inspect:
  %type = load ptr, ptr %answer->Object.type
  %is_unfinished = icmp eq ptr %type, @PyBaseObject_Type
  br i1 %is_unfinished, label %withdraw, label %done
done:
  ret ptr %answer
withdraw:
  ; A function that recurses in Python must not pass through here each time, as the C stack is the shorter.
  %unfinished = phi ptr [null, %entry], [null, %check], [%answer, %inspect]
  %original = load ptr, ptr @python_vectorcall
  store ptr %original, ptr %jitted->Function.vectorcall
  %untried = icmp eq ptr %unfinished, null
  br i1 %untried, label %start_again, label %finish
start_again:
  %own_result = call ptr %original(ptr %jitted, ptr %values, i64 %flagged_count, ptr %names)
  ret ptr %own_result
finish:
  %positional = call ptr @tuple_of(ptr %values, i64 %count)
  %named = call ptr @PyDict_New()
  %result = call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(
    ptr %dispatcher, ptr @finish_name, ptr @finish_format, ptr %unfinished, ptr %positional, ptr %named)
  ret ptr %result
}

; Whether the function still has the code that the variants were made for, and the setting is the usual one.
define internal i1 @is_current(ptr %chooser) nounwind {
  %place = alloca ptr
  %function = load ptr, ptr %chooser->Chooser.function
  %code = call ptr @PyFunction_GetCode(ptr %function)
  %expected_code = load ptr, ptr %chooser->Chooser.code
  %same_code = icmp eq ptr %code, %expected_code
  %setting = load ptr, ptr %chooser->Chooser.setting
  store ptr null, ptr %place
  call i32 @PyContextVar_Get(ptr %setting, ptr null, ptr %place)
  %state = load ptr, ptr %place
  call void @Py_DecRef(ptr %state)
  %usual = load ptr, ptr %chooser->Chooser.usual
  %usual_items = load ptr, ptr %usual->List.items
  %usual_state = load ptr, ptr %usual_items
  %same_state = icmp eq ptr %state, %usual_state
  %is_current = and i1 %same_code, %same_state
  ret i1 %is_current
}

; The first answer that is not a miss. A variant may change the list, and even take itself out of it.
define internal ptr @try_variants(ptr %chooser, ptr %values, i64 %count) nounwind {
entry:
  %function = load ptr, ptr %chooser->Chooser.function
  %variants = load ptr, ptr %chooser->Chooser.variants
  %miss = load ptr, ptr %chooser->Chooser.miss
  br label %next
next:
  %index = phi i64 [0, %entry], [%following, %look], [%following, %missed]
  %following = add i64 %index, 1
  %length = load i64, ptr %variants->List.count
  %more = icmp slt i64 %index, %length
  br i1 %more, label %look, label %exhausted
look:
  %items = load ptr, ptr %variants->List.items
  %variant = load ptr, ptr %items[%index]
  %type = load ptr, ptr %variant->Object.type
  %is_native = icmp eq ptr %type, @PyCFunction_Type
  br i1 %is_native, label %try, label %next
try:
  %self = load ptr, ptr %variant->Builtin.self
  call void @Py_IncRef(ptr %self)
  %answer = call ptr @run_variant(ptr %self, ptr %function, ptr %values, i64 %count)
  call void @Py_DecRef(ptr %self)
  %is_miss = icmp eq ptr %answer, %miss
  br i1 %is_miss, label %missed, label %done
missed:
  call void @Py_DecRef(ptr %answer)
  br label %next
exhausted:
  call void @Py_IncRef(ptr %miss)
  ret ptr %miss
done:
  ret ptr %answer
}
