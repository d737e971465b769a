"""What `explain` says about a region that runs on a GPU. It needs no GPU to say it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from plait.capture.region import Captured
from plait.driver import devices
from plait.driver.dataflow import edges
from plait.driver.reports import Kernel, RegionReport, steps_taken
from plait.driver.state import Uncompiled
from plait.gpu.analysis import loops_in
from plait.gpu.device_code import device_module
from plait.gpu.errors import Unsupported
from plait.gpu.host_code import host_module
from plait.gpu.ptx import to_ptx
from plait.gpu.statements import Launch, format_schedule
from plait.ir import statement as ir
from plait.ir.expression import Expr
from plait.ir.printer import format_program
from plait.ir.rewrite import substitute


def device_report(captured: Captured) -> RegionReport | Uncompiled:
    """The report, or why the region cannot run on a GPU."""
    try:
        return DeviceReport(captured)
    except Unsupported as refusal:
        assert captured.program is not None
        first = next(line for each in ir.every_statement(captured.program.body) for line in each.lines)
        return Uncompiled(*first, str(refusal))


def ptx_of(reports: Sequence[RegionReport]) -> str:
    """One module for the kernels of all the regions."""
    if not all(isinstance(each, DeviceReport) for each in reports):
        raise ValueError("only a function that runs on a GPU has PTX: explain jit(fn, device='cuda')")
    return to_ptx(device_module([each.programs["scheduled"] for each in reports]))


def _has_work(step: ir.Statement) -> bool:
    """A launch that only moves scalars about is not listed."""
    is_loop = isinstance(step, Launch) and any(each.lines for each in loops_in(step.body))
    return is_loop or isinstance(step, ir.MatrixProduct)


class DeviceReport(RegionReport):
    def __init__(self, captured: Captured) -> None:
        super().__init__(captured)
        assert captured.program is not None
        self.programs = dict(devices.stages(captured.program))
        scheduled = self.programs["scheduled"]
        self._llvm = device_module([scheduled])
        statements = list(ir.every_statement(scheduled.body))
        self._results = {b for each in statements if isinstance(each, ir.Return) for b in each.handled()}
        self._definitions = {each.variable: each.value for each in statements if isinstance(each, ir.Let)}
        steps = list(steps_taken(scheduled.body, lambda each: isinstance(each, Launch), self._value))
        nests = list(filter(_has_work, steps))
        self.kernels, self.edges = list(map(self._kernel, nests)), edges(scheduled, steps, nests)

    def text(self, stage: str) -> str:
        if stage == "assembly":
            return ptx_of([self])
        if stage == "llvm":
            return f"; device\n{self._llvm}\n; host\n{host_module(self.programs['scheduled'])}"
        return (format_schedule if stage == "scheduled" else format_program)(self.programs[stage])

    def _value(self, value: Expr) -> int | None:
        """In the call being explained."""
        while named := value.variables & self._definitions.keys():
            value = substitute(value, {variable: self._definitions[variable] for variable in named})
        return self._facts.example(value)

    def _kernel(self, nest: ir.Statement) -> Kernel:
        """An array that the kernel places itself belongs to a team or a thread."""
        binds = (each for each in ir.every_statement([nest]) if isinstance(each, ir.Bind))
        placed = dict.fromkeys(buffer for each in binds for buffer in each.references if buffer.kind == "local")
        self._results.update(placed)
        kernel = super()._kernel(nest)
        return replace(kernel, row_buffers=(*kernel.row_buffers, *(self._temporary(b, row=True) for b in placed)))

    def _threads(self, nest: ir.Statement) -> int:
        """0 if their number depends on data."""
        return self._value(nest.grid * nest.threads) or 0 if isinstance(nest, Launch) else 1
