"""Lists the steps of a variant, which `native/steps.ll` runs: follow paths, check guards, run a plan, build a result.

Steps name registers. Negative ones hold constants, 0 the function, the next ones its values, and the rest results.
"""

from __future__ import annotations

import ctypes
import sys
from array import array
from collections.abc import Callable, Sequence
from typing import Any

from plait.runtime.entry import new_builtin, plan_address
from plait.runtime.layout import Operation, Step, Variant

_FORGIVEN = (AttributeError, LookupError, TypeError, ValueError)  # what a path raises that leads nowhere
_OPPOSITES = {"==": 3, "<=": 4, ">": 1}  # Py_NE, Py_GT and Py_LE


class Steps:
    """A failed requirement is a miss. Steps go before the plan, unless they build a result."""

    def __init__(self, value_count: int) -> None:
        self._value_count, self._register_count = value_count, 1 + value_count
        self._constants: list[Any] = []
        self._places: dict[int, int] = {}  # of the constants, by id
        self._operands: list[array[int]] = []
        self._checks: list[Step] = []
        self._plan: list[Step] = []
        self._results: list[Step] = []
        self._exits: dict[int, int] = {}  # where each one's steps start among the results

    def constant(self, value: Any) -> int:
        if id(value) not in self._places:
            self._constants.append(value)
            self._places[id(value)] = -len(self._constants)
        return self._places[id(value)]

    def _new_registers(self, count: int = 1) -> int:
        self._register_count += count
        return self._register_count - count

    def _with_operands(self, step: Step, operands: Sequence[int]) -> Step:
        self._operands.append(numbers := array("q", operands))
        step.operands, step.count = numbers.buffer_info()
        return step

    def _check(self, operation: Operation, first: int, second: int = 0, detail: int = 0, result: int = 0) -> int:
        self._checks.append(Step(operation, result, first, second, detail))
        return result

    def attribute(self, owner: int, name: str) -> int:
        return self._check(Operation.ATTRIBUTE, owner, self.constant(sys.intern(name)), result=self._new_registers())

    def item(self, owner: int, key: Any) -> int:
        return self._check(Operation.ITEM, owner, self.constant(key), result=self._new_registers())

    def converted(self, function: Callable[..., Any], *operands: int) -> int:
        result = self._check(Operation.CALL, self.constant(function), result=self._new_registers())
        self._with_operands(self._checks[-1], operands)
        return result

    def require_identity(self, first: int, second: int, answer: bool) -> None:
        self._check(Operation.IDENTITY, first, second, answer)

    def require_type(self, value: int, kind: int) -> None:
        self._check(Operation.TYPE, value, kind)

    def require_length(self, value: int, length: int) -> None:
        self._check(Operation.LENGTH, value, detail=length)

    def require_comparison(self, first: int, sign: str, second: int) -> None:
        """An object equals itself, as it does in a list."""
        self._check(Operation.COMPARE, first, second, _OPPOSITES[sign])

    def require_membership(self, container: int, member: int, answer: bool) -> None:
        self._check(Operation.CONTAINS, container, member, answer)

    def run(self, plan: Callable[..., Any], inputs: Sequence[int], most_outputs: int) -> int:
        """Calls what `load_plan` gave, or a function like it. Returns the register of the exit; the outputs follow."""
        address, result = plan_address(plan), self._new_registers(1 + most_outputs)
        step = Step(Operation.RUN if address else Operation.RUN_WRAPPED, result, self.constant(plan), 0, address)
        self._plan = [self._with_operands(step, inputs)]
        return result

    def after_exits(self, numbers: Sequence[int]) -> None:
        """The calls and tuples from here to the next `finish` are what follows these exits of the plan."""
        self._exits.update(dict.fromkeys(numbers, len(self._results)))

    def call(self, function: Callable[..., Any], operands: Sequence[int]) -> int:
        step = Step(Operation.CALL, self._new_registers(), self.constant(function))
        self._results.append(self._with_operands(step, operands))
        return self._register_count - 1

    def pack(self, operands: Sequence[int]) -> int:
        self._results.append(self._with_operands(Step(Operation.PACK, self._new_registers()), operands))
        return self._register_count - 1

    def finish(self, answer: int) -> None:
        self._results.append(Step(Operation.RETURN, 0, answer))

    def load(self, miss: object) -> Callable[..., Any]:
        """A builtin that takes a function and a tuple of values."""
        listed = [*self._checks, *self._plan, *self._results]
        steps = (Step * len(listed))(*listed)

        def address(number: int) -> int:
            return ctypes.addressof(steps) + number * ctypes.sizeof(Step)

        results = len(self._checks) + len(self._plan)
        exits = array("q", [address(results + self._exits[number]) for number in range(len(self._exits))])
        constants = array("q", map(id, reversed(self._constants)))
        variant = Variant(
            steps=address(0),
            checks_end=address(len(self._checks)),
            exits=exits.buffer_info()[0],
            constants=constants.buffer_info()[0],
            constant_count=len(constants),
            value_count=self._value_count,
            owned_count=self._register_count - 1 - self._value_count,
            words=len(constants) + self._register_count + max(map(len, self._operands), default=0),
            miss=id(miss),
            forgiven=id(_FORGIVEN),
        )
        referents = (variant, steps, exits, constants, self._operands, self._constants, miss, _FORGIVEN)
        return new_builtin("variant_method", (ctypes.addressof(variant), referents))
