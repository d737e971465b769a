"""Code generation, linking, and calls into NumPy's loops."""

import math
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from plait import runtime
from plait.runtime import Slot
from plait.runtime.support import expand

FLOAT = Slot("python", np.dtype(np.float64))
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86-64 CPUs")

MULTIPLY_ADD = """
define void @f(ptr %p) {
  %x = load <16 x float>, ptr %p
  %product = fmul <16 x float> %x, %x
  %sum = fadd <16 x float> %product, %x
  store <16 x float> %sum, ptr %p
  ret void
}"""


@x86_only
@pytest.mark.parametrize(
    ("cpu", "traits", "register"),
    [("x86-64", (16, False, False), "xmm"), ("haswell", (32, True, True), "ymm"), ("skx", (64, True, True), "zmm")],
)
def test_vectors_use_full_registers_and_are_never_fused(cpu, traits, register):
    target = runtime.target_for_cpu(cpu)
    assert (target.vector_bytes, target.has_fma, target.has_masked_memory) == traits
    text = runtime.assembly(MULTIPLY_ADD, target)
    assert register in text and "fmadd" not in text


@x86_only
def test_an_unknown_cpu_is_an_error():
    with pytest.raises(ValueError, match="abacus"):
        runtime.target_for_cpu("abacus")


def test_code_can_be_generated_for_another_architecture():
    target = runtime.Target("aarch64-unknown-linux-gnu", "generic", "", 16, True, False)
    assert "fmul\tv" in runtime.assembly(MULTIPLY_ADD, target)


@pytest.mark.parametrize("text", ["nonsense", "define i32 @f() {\n%x = add i32 %x, 1\nret i32 %x\n}"])
def test_invalid_ir_raises(text):
    with pytest.raises(RuntimeError):
        runtime.compile_object(text)


def test_a_missing_symbol_raises_instead_of_crashing(make_plan):
    with pytest.raises(LookupError, match="nowhere"):
        make_plan("call void @nowhere()\nret i32 0", functions="declare void @nowhere()")


def test_plans_reach_libm_and_compile_on_any_thread(make_plan):
    def run(n):
        body = f"""
          %x = load double, ptr %in
          %remainder = frem double %x, {n}.0
          %y = call double @llvm.sin.f64(double %remainder)
          store double %y, ptr %out
          ret i32 0"""
        return make_plan(body, [FLOAT], [[FLOAT]])(9.5)[1]

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(run, range(1, 9))) == [math.sin(9.5 % n) for n in range(1, 9)]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mappings")
def test_dead_plans_are_unmapped(compile_plan):
    def executable_bytes():
        lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        spans = [span.split("-") for span, permissions, *_ in lines if "x" in permissions]
        return sum(int(end, 16) - int(start, 16) for start, end in spans)

    code = compile_plan("ret i32 0")
    runtime.load_plan(code, [], [[]])
    before = executable_bytes()
    for _ in range(20):
        runtime.load_plan(code, [], [[]])
    assert executable_bytes() <= before


@x86_only
@pytest.mark.parametrize(("source", "result"), [("half", "float"), ("float", "half"), ("double", "half")])
def test_float16_converts_without_hardware_support(source, result):
    dtypes = {"half": np.dtype("f2"), "float": np.dtype("f4"), "double": np.dtype("f8")}
    text = f"""define i32 @plan(ptr %in, ptr %out, ptr %call) {{
    entry:
      %from = load ptr, ptr %in[1]
      %count = load i64, ptr %in[3]
      %to = load ptr, ptr %in[6]
      br label %loop
    loop:
      %n = phi i64 [0, %entry], [%next, %loop]
      %source = getelementptr {source}, ptr %from, i64 %n
      %result = getelementptr {result}, ptr %to, i64 %n
      %x = load {source}, ptr %source
      %y = {"fpext" if source == "half" else "fptrunc"} {source} %x to {result}
      store {result} %y, ptr %result
      %next = add i64 %n, 1
      %more = icmp ult i64 %next, %count
      br i1 %more, label %loop, label %done
    done:
      ret i32 0
    }}"""
    code = runtime.compile_object(expand(text), runtime.target_for_cpu("x86-64"))
    plan = runtime.load_plan(code, [Slot("array", dtypes[source], 1), Slot("array", dtypes[result], 1)], [[]])
    with np.errstate(all="ignore"):
        halves = np.arange(1 << 16, dtype=np.uint16).view("f2").astype(dtypes[source])
        ties = np.append((halves[1:] + halves[:-1]) / 2, np.array([65520, 1e30, 1e-30]).astype(halves.dtype))
        values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        expected = values.astype(dtypes[result])
    actual = np.empty_like(expected)
    plan(values, actual)
    numbers = ~np.isnan(expected)
    assert actual[numbers].tobytes() == expected[numbers].tobytes() and np.isnan(actual[~numbers]).all()


def call_loop(make_plan, ufunc, types, operands, dimensions):
    """Runs a loop on one set of operands, without the GIL."""
    name = runtime.ufunc_symbol(ufunc, types)
    steps = [0] * len(operands) + [stride for operand in operands for stride in operand.strides]
    arguments = [np.array(words) for words in ([operand.ctypes.data for operand in operands], [1, *dimensions], steps)]
    body = f"""
      call void @plait_release_gil(ptr %call)
      %operands = load ptr, ptr %in[1]
      %dimensions = load ptr, ptr %in[6]
      %steps = load ptr, ptr %in[11]
      call void @{name}(ptr %operands, ptr %dimensions, ptr %steps, ptr null)
      ret i32 0"""
    slots = [Slot("array", np.dtype(np.int64), 1)] * 3
    assert make_plan(body, slots, functions=f"declare void @{name}(ptr, ptr, ptr, ptr)")(*arguments) == (0,)


@pytest.mark.parametrize("code", "fd")
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda x: x[::-1, ::-1]])
def test_numpys_matmul_loop(make_plan, code, layout):
    random = np.random.default_rng(0)
    a, b, product = layout(random.random((70, 50), code)), random.random((50, 30), code), np.empty((70, 30), code)
    call_loop(make_plan, np.matmul, f"{code}{code}->{code}", [a, b, product], [70, 50, 30])
    np.testing.assert_array_equal(product, a @ b)


def test_numpys_solve_loop(make_plan):
    random = np.random.default_rng(0)
    a, b, solution = random.random((9, 9)), random.random((9, 2)), np.empty((9, 2))
    call_loop(make_plan, np.linalg._umath_linalg.solve, "dd->d", [a, b, solution], [9, 2])
    np.testing.assert_array_equal(solution, np.linalg.solve(a, b))


@pytest.mark.parametrize("types", ["fd->d", "OO->O"])
def test_unusable_loops_are_refused(types):
    with pytest.raises(LookupError):
        runtime.ufunc_symbol(np.matmul, types)


@pytest.mark.parametrize("threads", [1, 4])
def test_pieces_link_to_each_other_whoever_compiles_them(threads):
    before, pieces = runtime.get_num_threads(), runtime.Pieces()
    runtime.set_num_threads(threads)
    try:
        pieces.add("define double @f0(double %x) {\nret double %x\n}")
        for n in range(1, 9):
            body = f"%y = call double @f{n - 1}(double %x)\n%z = fadd double %y, {n}.0\nret double %z"
            pieces.add(f"declare double @f{n - 1}(double)\ndefine double @f{n}(double %x) {{\n{body}\n}}", level=n % 2)
        body = "%x = load double, ptr %in\n%y = call double @f8(double %x)\nstore double %y, ptr %out\nret i32 0"
        pieces.add(f"declare double @f8(double)\ndefine i32 @plan(ptr %in, ptr %out, ptr %call) {{\n{body}\n}}")
        assert runtime.load_plan(pieces.result(), [FLOAT], [[FLOAT]])(0.5) == (0, 36.5)
    finally:
        runtime.set_num_threads(before)


def test_a_fork_or_an_exit_may_come_while_a_helper_compiles(run_python):
    script = """
        import os, numpy as np, plait
        plait.set_num_threads(2)
        plait.runtime.start_building_support()
        if not os.fork():
            print(plait.jit(lambda x: (x * 2).sum(), strict=True)(np.ones(9)))
        else:
            assert os.wait()[1] == 0
    """
    assert run_python(script) == "18.0"


def test_a_fork_waits_for_a_thread_that_is_inside_llvmlite(run_python):
    script = """
        import os, signal, threading, time, numpy as np, plait
        from llvmlite.binding import ffi

        def dispose_slowly():
            with ffi.lib._lock:
                inside.set()
                time.sleep(0.2)

        inside = threading.Event()
        threading.Thread(target=dispose_slowly).start()
        inside.wait()
        if not os.fork():
            signal.alarm(30)
            print(plait.jit(lambda x: (x * 2).sum(), strict=True)(np.ones(9)), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
    """
    assert run_python(script) == "18.0"


def test_ctrl_c_inside_llvmlites_lock_leaves_other_threads_free_to_compile(run_python):
    script = """
        import os, threading, numpy as np, plait
        from llvmlite.binding import ffi

        def interrupt():
            if pending and threading.current_thread() is threading.main_thread():
                raise pending.pop()

        pending = [KeyboardInterrupt]
        ffi.register_lock_callback(interrupt, lambda: None)
        try:
            plait.jit(lambda x: x * 3, strict=True)(np.ones(9))
        except KeyboardInterrupt:
            other = threading.Thread(target=lambda: print(plait.jit(lambda x: (x * 2).sum())(np.ones(9)), flush=True))
            other.start()
            other.join(30)
        os._exit(0)
    """
    assert run_python(script) == "18.0"
