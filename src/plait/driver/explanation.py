"""`explain`: what the compiler makes of a function for some arguments."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from plait.driver.jit import as_python_function
from plait.driver.state import Statistics, Uncompiled, compiler_lock

if TYPE_CHECKING:
    from plait.driver.reports import Kernel, RegionReport

STAGES = ("graph", "fused", "loops", "scheduled", "llvm", "assembly")


@dataclass(frozen=True)
class Explanation:
    """`uncompiled` lists the array work and the loops that run in Python; it is empty when `strict` would pass."""

    name: str
    regions: list[RegionReport]
    uncompiled: list[Uncompiled]

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for region in self.regions for kernel in region.kernels]

    @property
    def facts(self) -> list[str]:
        """What the compiled code assumes about sizes. A call that breaks one compiles another variant."""
        return [fact for region in self.regions for fact in region.facts]

    def ir(self, stage: str = "scheduled") -> str:
        """The text of every region at one of the stages: graph, fused, loops, scheduled, llvm or assembly."""
        if stage not in STAGES:
            raise ValueError(f"unknown stage {stage!r}; the stages are {', '.join(STAGES)}")
        with compiler_lock():
            return "\n\n".join(region.text(stage) for region in self.regions)

    def __str__(self) -> str:
        count = len(self.kernels)
        lines = [f"{self.name}: {count} kernel{'s' * (count != 1)}"]
        lines += [f"kernel {number}: {kernel}" for number, kernel in enumerate(self.kernels, 1)]
        if self.facts:
            lines += ["shapes:", *(f"  {fact}" for fact in self.facts)]
        if self.uncompiled:
            lines += ["runs in Python:", *(f"  {each}" for each in self.uncompiled)]
        return "\n".join(lines)

    __repr__ = __str__


def explain(fn: Callable[..., Any], /, *args: Any, **options: Any) -> Explanation:
    """Explains a plain or jitted function. If it is one region nothing runs; otherwise it runs on copies of `args`."""
    from plait.driver.regions import FunctionRegions, Session
    from plait.driver.reports import RegionReport

    function, seen = as_python_function(fn), list[Any]()
    with compiler_lock():
        regions = FunctionRegions(Session(False, Statistics(), seen.append), function)
        values = regions.bind(function, args, options)
        whole = None if regions.definition is None else regions.capture(function, values, general=False)
    if whole is not None and whole.program is not None:
        seen.append(whole)
    elif whole is not None and whole.refusal is not None:
        args, options = _copied((args, options))
        regions.call(function, *args, **options)
    with compiler_lock():
        reports = [RegionReport(each) for each in seen if not isinstance(each, Uncompiled)]
    return Explanation(
        function.__qualname__, reports, list(dict.fromkeys(each for each in seen if isinstance(each, Uncompiled)))
    )


def _copied(arguments: Any) -> Any:
    try:
        return copy.deepcopy(arguments)
    except TypeError as error:
        raise TypeError(f"explain has to run this function, on copies of its arguments: {error}") from None
