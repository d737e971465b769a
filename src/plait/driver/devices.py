"""Compiles a region for a GPU or for its simulator. Nothing imports this until one of them is needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from plait import runtime
from plait.capture.region import Captured
from plait.driver.pipeline import fuse
from plait.driver.state import Statistics
from plait.fusion.complex_parts import split_complex_numbers
from plait.gpu import launcher, schedule, simulator
from plait.gpu.cuda import open_gpu
from plait.gpu.device_code import device_module
from plait.gpu.errors import DeviceError
from plait.gpu.host_code import host_module
from plait.gpu.ptx import to_ptx
from plait.ir import statement as ir
from plait.ir.printer import format_program
from plait.runtime.cuda_arrays import DeviceArray

_LENGTH_BYTES = 8


def stages(program: ir.Program) -> Iterator[tuple[str, ir.Program]]:
    yield "graph", (program := split_complex_numbers(program))
    yield from schedule.stages(fuse(program))


def _compiled(program: ir.Program, device: str) -> bytes:
    """The length of the host's code, that code, and the device's."""
    *_, (_, scheduled) = stages(program)
    kernels, host = device_module([scheduled]), runtime.compile_object(host_module(scheduled))
    code = simulator.simulated_code(kernels) if device == "cuda-sim" else to_ptx(kernels).encode()
    return len(host).to_bytes(_LENGTH_BYTES) + host + code


def _raising(reason: str, on_cpu: list[int]) -> Callable[..., None]:
    def plan(*values: Any) -> None:
        if all(type(values[k]) is np.ndarray for k in on_cpu):
            raise DeviceError(reason)

    return plan


def load(
    captured: Captured,
    device: str | None,
    slots: tuple[Sequence[runtime.Slot], Sequence[Sequence[runtime.Slot]]],
    statistics: Statistics,
) -> Callable[..., Any]:
    """What `runtime.load_plan` gives for the CPU. Raises `Unsupported` if the region cannot run on a GPU."""
    program, inputs = captured.program, captured.inputs
    assert program is not None
    arrays = {k: inputs.objects[path] for k, path in enumerate(inputs.native) if slots[0][k].kind == "array"}
    lent = {k: array.source for k, array in arrays.items() if isinstance(array, DeviceArray)}
    copied = [k for k in arrays if k not in lent]
    if lent and device not in (None, "cuda"):
        return _raising(f"a CUDA array was passed to a function compiled with device={device!r}", copied)
    if device is None and copied:
        name = list(inputs.native)[copied[0]].label
        return _raising(f"{name} is on the CPU and other arrays are on a GPU; device='cuda' would move it", copied)
    device = device or "cuda"
    code, from_disk = runtime.cached_object(f"{device} {format_program(program)}", lambda: _compiled(program, device))
    statistics.disk_hits += from_disk
    statistics.compiles += not from_disk
    end = _LENGTH_BYTES + int.from_bytes(code[:_LENGTH_BYTES])
    written = [
        k for k, item in enumerate(program.inputs) if isinstance(item, ir.Window) and item.buffer in program.writeable
    ]
    open_device = (lambda _: simulator.simulator()) if device == "cuda-sim" else open_gpu
    return launcher.Program(open_device, (code[_LENGTH_BYTES:end], code[end:]), slots, lent, written)
