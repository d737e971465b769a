"""The GPU's passes, in order. They start from the fused program."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from plait.fusion.lifetimes import free_after_last_use
from plait.gpu.analysis import Analysis
from plait.gpu.columns import interchange_recurrences
from plait.gpu.mapping import map_to_kernels
from plait.gpu.products import offer_to_cublas
from plait.gpu.scalars import place_scalars
from plait.gpu.scans import find_scans, lower_compactions
from plait.ir.statement import Program
from plait.schedule.dependence import find_independent_loops
from plait.schedule.domains import split_axes
from plait.schedule.loops import map_loops, merge_contiguous_loops
from plait.schedule.nesting import build_loop_nests
from plait.schedule.recurrences import carry_in_registers
from plait.schedule.scalarize import scalarize


def stages(program: Program) -> Iterator[tuple[str, Program]]:
    yield "fused", (program := offer_to_cublas(program))

    program = map_loops(program, lambda loop: [replace(loop, work=None)])  # which marks one for the thread pool
    program = carry_in_registers(find_independent_loops(lower_compactions(program)))
    program = interchange_recurrences(build_loop_nests(split_axes(program)))
    program = find_scans(scalarize(merge_contiguous_loops(program)))
    yield "loops", program

    analysis = Analysis(program)
    yield "scheduled", free_after_last_use(place_scalars(map_to_kernels(program, analysis), analysis))
