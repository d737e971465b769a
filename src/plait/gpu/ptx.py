"""Turns the kernels' LLVM module into PTX, which the driver compiles for whichever GPU it finds."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from plait.runtime import Target
from plait.runtime.machine import LLVM_LOCK, _parsed, llvm, new_machine

# The oldest that CUDA 13 accepts. Teams rely on its threads being scheduled independently.
TARGET = Target("nvptx64-nvidia-cuda", "sm_75", "+ptx70", 16, has_fma=True, has_masked_memory=False)
_machine = functools.cache(new_machine)


@contextmanager
def optimised(llvm_text: str, target: Target, level: int) -> Iterator[tuple[Any, Any]]:
    """A machine, and the module after LLVM's standard passes. They change no rounding."""
    with LLVM_LOCK:
        machine = _machine(target)
        header = f'target triple = "{target.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        with _parsed(header + llvm_text) as module:
            module.verify()
            with llvm().create_pipeline_tuning_options(speed_level=level) as options:
                options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
                with llvm().create_pass_builder(machine, options) as builder:
                    manager = builder.getModulePassManager()
                    manager.run(module, builder)
                    llvm().newpassmanagers.NewPassManager._dispose(manager)  # `close` would leak it
                    manager.detach()
            yield machine, module


def to_ptx(llvm_text: str) -> str:
    with optimised(llvm_text, TARGET, 2) as (machine, module):
        return str(machine.emit_assembly(module))
