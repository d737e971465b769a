"""`explain`: what the compiler makes of a function for some arguments."""

from __future__ import annotations

import copy
import os
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from plait.driver.jit import as_python_function, call_on_chunks, takes_dask_arrays
from plait.driver.state import Statistics, Uncompiled, compiler_lock

if TYPE_CHECKING:
    from plait.capture.region import Captured
    from plait.driver.reports import Kernel, RegionReport

STAGES = ("graph", "fused", "loops", "scheduled", "llvm", "assembly")


@dataclass(frozen=True)
class Explanation:
    """`uncompiled` lists the array work and the loops that run in Python; it is empty when `strict` would pass."""

    name: str
    place: tuple[str, int]  # where the function starts
    regions: list[RegionReport]
    uncompiled: list[Uncompiled]

    @classmethod
    def of(
        cls, name: str, code: types.CodeType, events: Iterable[Captured | Uncompiled], device: str | None = None
    ) -> Explanation:
        with compiler_lock():
            reports = [each if isinstance(each, Uncompiled) else _report(each, device) for each in events]
        regions = [each for each in reports if not isinstance(each, Uncompiled)]
        uncompiled = dict.fromkeys(each for each in reports if isinstance(each, Uncompiled))
        return cls(name, (code.co_filename, code.co_firstlineno), regions, list(uncompiled))

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for region in self.regions for kernel in region.kernels]

    @property
    def facts(self) -> list[str]:
        """What the compiled code assumes about sizes. A call that breaks one compiles another variant."""
        facts = dict.fromkeys(fact for region in self.regions for fact in region.facts)
        return sorted(facts, key=lambda fact: ":" not in fact)  # the types first

    @property
    def bytes_saved(self) -> int:
        """The size in this call of the intermediate arrays that fusion keeps out of memory.

        An array in a loop counts once, and one whose size depends on data does not count.
        """
        return sum(region.bytes_saved for region in self.regions)

    def ir(self, stage: str = "scheduled") -> str:
        """The text of every region at one of the stages: graph, fused, loops, scheduled, llvm, assembly or ptx."""
        if stage not in (*STAGES, "ptx"):
            raise ValueError(f"unknown stage {stage!r}; the stages are {', '.join(STAGES)} and, on a GPU, ptx")
        with compiler_lock():
            if stage == "ptx":
                from plait.driver.device_reports import ptx_of

                return ptx_of(self.regions)
            return "\n\n".join(region.text(stage) for region in self.regions)

    def __str__(self) -> str:
        count = len(self.kernels)
        lines = [f"{self.name}: {count} kernel{'s' * (count != 1)}"]
        lines += [f"kernel {number}: {kernel}" for number, kernel in enumerate(self.kernels, 1)]
        if self.bytes_saved:
            lines.append(f"temporaries avoided: {readable_size(self.bytes_saved)}")
        if self.facts:
            lines += ["shapes:", *(f"  {fact}" for fact in self.facts)]
        if self.uncompiled:
            lines += ["runs in Python:", *(f"  {each}" for each in self.uncompiled)]
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from plait.driver.page import fragment

        return fragment(self, STAGES[:4])  # machine code would make a notebook's file ten times as large

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the explanation as one HTML file, which needs no other file and no scripts."""
        from plait.driver.page import save_page

        save_page([self], path)


def _report(captured: Captured, device: str | None) -> RegionReport | Uncompiled:
    from plait.driver.reports import RegionReport
    from plait.driver.variants import runs_on_gpu

    if not runs_on_gpu(captured, device):
        return RegionReport(captured)
    from plait.driver.device_reports import device_report

    return device_report(captured)


def readable_size(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size * 0.9995:
            return f"{count / size:,.{int(count < 10 * size)}f} {unit}"
    return f"{count} bytes"


def explain(fn: Callable[..., Any], /, *args: Any, **options: Any) -> Explanation:
    """Explains a plain or jitted function. If it is one region nothing runs; otherwise it runs on copies of `args`."""
    function = as_python_function(fn)
    return Explanation.of(
        function.__qualname__, function.__code__, _events(function, args, options), getattr(fn, "device", None)
    )


def _events(
    function: types.FunctionType, args: tuple[Any, ...], options: dict[str, Any]
) -> list[Captured | Uncompiled]:
    from plait.driver.regions import FunctionRegions, Session

    seen: list[Captured | Uncompiled] = []
    session = Session(False, Statistics(), seen.append)
    if takes_dask_arrays(args, options):
        stages: dict[Any, tuple[Any, ...]] = {}
        args, options = _copied((args, options))
        call_on_chunks(function, session, args, options, stages.setdefault)
        return [*seen, *(each for stage, chunks in stages.items() for each in _events(stage.function(), chunks, {}))]
    with compiler_lock():
        regions = FunctionRegions(session, function)
        values = regions.bind(function, args, options)
        whole = None if regions.definition is None else regions.capture(function, values, general=False)
    if whole is not None and whole.program is not None:
        seen.append(whole)
    elif whole is not None and whole.refusal is not None:
        args, options = _copied((args, options))
        regions.call(function, *args, **options)
    return seen


def _copied(arguments: Any) -> Any:
    try:
        return copy.deepcopy(arguments)
    except TypeError as error:
        raise TypeError(f"explain has to run this function, on copies of its arguments: {error}") from None
