"""Turns a captured region into a variant: a builtin that checks its guards and runs its machine code."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from plait import runtime
from plait.capture.paths import Reader
from plait.capture.region import FUNCTION, Captured
from plait.capture.results import Outcome
from plait.driver.machine_code import machine_code
from plait.driver.printing import with_printing
from plait.driver.state import MISS, UNCOMPILED, Statistics
from plait.graph.builder import Failure, WrongGuess
from plait.ir import statement as ir
from plait.ir.aliasing import exits_after_visible_writes
from plait.ir.expression import Variable
from plait.runtime.cuda_arrays import DeviceArray

Variant = Callable[..., Any]


def runs_on_gpu(captured: Captured, device: str | None) -> bool:
    return device not in (None, "cpu") or any(
        isinstance(each, DeviceArray) for each in captured.inputs.objects.values()
    )


def _slots(captured: Captured) -> tuple[list[runtime.Slot], list[tuple[runtime.Slot, ...]]]:
    inputs = []
    for path, item in captured.inputs.native.items():
        if isinstance(item, Variable):
            is_python = type(captured.inputs.objects[path]) in (bool, int, float, complex)
            inputs.append(runtime.Slot("python" if is_python else "numpy", item.dtype))
        else:
            inputs.append(runtime.Slot("array", item.buffer.dtype, len(item.shape)))
    return inputs, [each.slots if isinstance(each, Outcome) else () for each in captured.exits]


def _load(
    captured: Captured, program: ir.Program, statistics: Statistics, device: str | None, report: Callable[[str], None]
) -> Callable[..., Any] | None:
    """None if the region's arrays are on a GPU that cannot run it."""
    if runs_on_gpu(captured, device):
        from plait.driver import devices
        from plait.gpu.errors import Unsupported

        try:
            return with_printing(lambda: devices.load(captured, device, _slots(captured), statistics), captured.exits)
        except Unsupported as refusal:
            report(str(refusal))
        if runs_on_gpu(captured, None):
            return None
    code, from_disk = machine_code(program)
    statistics.disk_hits += from_disk
    statistics.compiles += not from_disk
    return with_printing(lambda: runtime.load_plan(code, *_slots(captured)), captured.exits)


def _failing(
    captured: Captured, program: ir.Program, on_wrong_guess: Callable[..., None], device: str | None
) -> Callable[[int], Any]:
    # NumPy's IndexError names the index and the size. Python would take too long to get there through a loop.
    statements = list(ir.every_statement(program.body))
    has_loop = not all(each.generated for each in statements if isinstance(each, ir.For | ir.Loop))
    checks = () if has_loop or runs_on_gpu(captured, device) else statements
    for_numpy = {each.exit for each in checks if isinstance(each, ir.Check)}
    too_late = exits_after_visible_writes(program)
    failures = {number: each for number, each in enumerate(captured.exits) if isinstance(each, Failure)}
    guesses = {number: each.kind for number, each in enumerate(captured.exits) if isinstance(each, WrongGuess)}

    def fail(number: int) -> Any:
        if number in guesses:
            on_wrong_guess(guesses[number])
            return MISS
        error, (file, line) = failures[number].error, failures[number].location
        if (error is None or (number in for_numpy and type(error) is IndexError)) and number not in too_late:
            return UNCOMPILED
        error = copy.copy(error) or OverflowError(
            f"{file}:{line}: a Python number went beyond 64 bits in compiled code that may have written to an argument"
        )
        raise_at(error, failures[number].location)

    return fail


def raise_at(error: BaseException, location: ir.Location) -> None:
    """Raises from a frame that shows the user's line in the traceback."""
    code = compile("raise error", location.file, "exec").replace(co_firstlineno=location.line, co_name="<compiled>")
    exec(code, {"error": error})


def build_variant(
    captured: Captured,
    names: tuple[str, ...],
    answer: Any,
    statistics: Statistics,
    on_wrong_guess: Callable[..., None],
    device: str | None,
    report: Callable[[str], None],
) -> Variant:
    """`answer` is what the variant returns if the region has no program. `report` is told why one cannot run
    on a GPU.
    """
    reader, program = Reader((FUNCTION, *names)), captured.program
    steps = reader.steps
    for guard in captured.inputs.guards.values():
        reader.check(guard)
    plan = None if program is None else _load(captured, program, statistics, device, report)
    if program is None or plan is None:
        for path, value in captured.inputs.objects.items():
            reader.check_like(path, value.source if isinstance(value, DeviceArray) else value)
        steps.finish(steps.constant(answer if program is None else UNCOMPILED))
        return steps.load(MISS)
    outcomes = {number: each for number, each in enumerate(captured.exits) if isinstance(each, Outcome)}
    most_outputs = max((len(each.slots) for each in outcomes.values()), default=0)
    taken = steps.run(plan, [*map(reader.read, captured.inputs.native)], most_outputs)
    for number, outcome in outcomes.items():
        steps.after_exits([number])
        value = outcome.build(reader, taken + 1)
        steps.finish(steps.call(raise_at, [value, steps.constant(outcome.location)]) if outcome.raises else value)
    steps.after_exits([number for number in range(len(captured.exits)) if number not in outcomes])
    steps.finish(steps.call(_failing(captured, program, on_wrong_guess, device), [taken]))
    return steps.load(MISS)
