"""Describes the CPU, and prepares LLVM IR text for it."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

# Plans arrive vectorised and hoisted, so they need tidying only. Each name is one of llvmlite's `add_<name>_pass`.
PASSES = ("always_inliner", "global_dead_code_eliminate", "sroa", "instruction_combine", "simplify_cfg")
LEVEL = 1  # the next adds a second scheduler, which takes an eighth longer and gains nothing out of order

# Held around every use of LLVM, and across `fork`, so that a child never inherits a compiler that is in use.
LLVM_LOCK = threading.RLock()
_held_for_fork = ExitStack()


def _lock_of_llvmlite() -> Any:
    """Any thread takes it that lets go of compiled code. None until llvmlite is loaded."""
    return getattr(getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None), "_lock", None)


@contextmanager
def unlocking_after_signals() -> Iterator[None]:
    """llvmlite takes and releases its lock in Python, so a signal's exception can leave it held for good."""
    try:
        yield
    except BaseException:
        with suppress(AttributeError, RuntimeError):  # until this thread no longer holds it
            while True:
                _lock_of_llvmlite()._lock.release()
        raise


def _before_fork() -> None:
    LLVM_LOCK.acquire()
    if lock := _lock_of_llvmlite():
        _held_for_fork.enter_context(lock)


def _after_fork() -> None:
    _held_for_fork.close()
    LLVM_LOCK.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


@dataclass(frozen=True)
class Target:
    """A CPU to generate code for. `has_masked_memory` is about lanes of 32 and 64 bits."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    has_fma: bool
    has_masked_memory: bool


@cache
def llvm() -> Any:
    """`llvmlite.binding`, initialised. It is imported on first use because that takes about 100 ms."""
    with LLVM_LOCK:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        return binding


@cache
def host_target() -> Target:
    """This machine's CPU, or the one that `PLAIT_CPU` names."""
    if cpu := os.environ.get("PLAIT_CPU"):
        return target_for_cpu(cpu)
    with LLVM_LOCK:
        triple, cpu, features = llvm().get_process_triple(), llvm().get_host_cpu_name(), llvm().get_host_cpu_features()
    if not triple.startswith("x86_64"):
        return Target(triple, cpu, features.flatten(), 16, has_fma=True, has_masked_memory=False)
    has_avx2 = features.get("avx2", False)
    has_avx512 = all(features.get(f"avx512{part}") for part in ("f", "vl", "bw", "dq"))
    vector_bytes = 64 if has_avx512 else 32 if has_avx2 else 16
    return Target(triple, cpu, features.flatten(), vector_bytes, features.get("fma", False), has_avx2)


_PROBE = """
define void @probe(ptr %integers, ptr %floats) {
  %i = load <16 x i32>, ptr %integers
  %product = mul <16 x i32> %i, %i
  store <16 x i32> %product, ptr %integers
  %x = load <16 x float>, ptr %floats
  %fused = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %x, <16 x float> %x, <16 x float> %x)
  store <16 x float> %fused, ptr %floats
  ret void
}
"""


def target_for_cpu(cpu: str) -> Target:
    """The target for an LLVM CPU name of this machine's architecture, such as `x86-64` or `skylake-avx512`."""
    with LLVM_LOCK:
        triple = llvm().get_process_triple()
    if not triple.startswith("x86_64"):
        return Target(triple, cpu, "", 16, has_fma=True, has_masked_memory=False)
    # llvmlite cannot list a CPU's features, so see what LLVM emits. In 64-bit mode an unknown name would abort.
    text = assembly(_PROBE, Target("i386-unknown-linux-gnu", cpu, "", 16, False, False))
    if "pmul" not in text:
        raise ValueError(f"{cpu!r} is not LLVM's name for an x86-64 CPU; try x86-64, haswell or skylake-avx512")
    products = "".join(line for line in text.splitlines() if "pmul" in line)
    vector_bytes = 64 if "zmm" in products else 32 if "ymm" in products else 16
    return Target(triple, cpu, "", vector_bytes, has_fma="vfmadd" in text, has_masked_memory=vector_bytes > 16)


def assembly(llvm_text: str, target: Target | None = None) -> str:
    """What `compile_object` would produce, as text."""
    target = target or host_target()
    with LLVM_LOCK, prepared(llvm_text, target, PASSES, LEVEL) as module:
        return str(shared_machine(target, LEVEL, 0).emit_assembly(module))


def new_machine(target: Target, level: int = 2) -> Any:
    """A fresh llvmlite `TargetMachine`. The small code model reaches constants without spending a register."""
    if target.triple != llvm().get_process_triple():
        llvm().initialize_all_targets()
        llvm().initialize_all_asmprinters()
    architecture = llvm().Target.from_triple(target.triple)
    return architecture.create_target_machine(target.cpu, target.features, level, reloc="pic", codemodel="small")


@cache
def shared_machine(target: Target, level: int, user: int) -> Any:
    """Reusing a machine keeps its tables of legal instructions, which take a millisecond to build. Only one thread
    may use it at a time: number 0 is for whoever holds `LLVM_LOCK`.
    """
    return new_machine(target, level)


# On x86-64 every external call goes straight through the offset table: LLVM's own calls by this flag, and the others
# by `nonlazybind`. The alternative, a stub, needs memory that the loader fails to reserve, and it then aborts.
_LIBRARY_CALLS_THROUGH_TABLE = '\n!llvm.module.flags = !{!999999}\n!999999 = !{i32 7, !"RtLibUseGOT", i32 1}\n'
_DECLARATION = re.compile(r"declare (?<![^\n]declare )[^@\n]*@(?!llvm\.)[^\n]*")
_open_modules: list[None] = []


@contextmanager
def prepared(llvm_text: str, target: Target, passes: Sequence[str], level: int) -> Iterator[Any]:
    """A module that is ready for instruction selection. Enter and leave with `LLVM_LOCK` held."""
    binds_eagerly = target.triple.startswith("x86_64")
    if binds_eagerly:
        llvm_text = _DECLARATION.sub(r"\g<0> nonlazybind", llvm_text) + _LIBRARY_CALLS_THROUGH_TABLE
    with _parsed(llvm_text) as module:
        machine = shared_machine(target, level, 0)
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        if passes:
            _run_passes(module, machine, passes)
        if not _open_modules:
            _set_options(ours=True)
        _open_modules.append(None)
        try:
            yield module
        finally:
            _open_modules.pop()
            if not _open_modules:
                _set_options(ours=False)


def _set_options(*, ours: bool) -> None:
    """They are process-wide, so other users of llvmlite get the defaults back."""
    # Plans hoist their own address arithmetic. LLVM's strength reduction then gains nothing, and took 250 ms on one
    # loop with 30 streams.
    llvm().set_option("", f"-disable-lsr={int(ours)}")
    # A short loop that straddles a cache line ran 1.45 times slower.
    if llvm().get_process_triple().startswith("x86_64"):
        llvm().set_option("", f"-x86-experimental-pref-innermost-loop-alignment={5 if ours else 4}")


@contextmanager
def _parsed(llvm_text: str) -> Iterator[Any]:
    """A context never forgets a constant or a type, and serves one thread, so each module gets its own.

    It frees its module too. Were llvmlite left to free either, Ctrl-C between the two could free the module twice.
    """
    context = llvm().create_context()
    context._owned = True
    module = llvm().parse_assembly(llvm_text, context)
    module._owned = True
    try:
        yield module
    finally:
        context._dispose()


def _run_passes(module: Any, machine: Any, passes: Sequence[str]) -> None:
    manager = llvm().create_new_module_pass_manager()
    try:
        for name in passes:
            getattr(manager, f"add_{name}_pass")()
        # A builder keeps pointers into its last run, so it cannot be used twice.
        with (
            llvm().create_pipeline_tuning_options() as options,
            llvm().create_pass_builder(machine, options) as builder,
        ):
            manager.run(module, builder)
    finally:
        # `close` would leak the manager: it inherits an empty `_dispose` ahead of the real one.
        llvm().newpassmanagers.NewPassManager._dispose(manager)
        manager.detach()
