"""Keeps what runs in Python about as fast as it is without `jit`.

Nothing here is timed, so a program runs the same code, and gives the same bits, on every run. Running in Python is
always right, so the guards of a variant without a program only decide when compiling is tried again.
"""

from __future__ import annotations

import itertools

import numpy as np

from plait.capture.inputs import Inputs
from plait.capture.region import Captured, builds_matrix
from plait.ir import statement as ir
from plait.ir.expression import product
from plait.runtime.cuda_arrays import DeviceArray

# Going into a region and out again takes as long as one or two NumPy operations on small arrays.
_FEW_OPERATIONS = 1
_REDUCTION = 3  # NumPy takes that many operations' time to set one up
_FEW_ELEMENTS = 2048
_MOST_GUARDS = 12  # of about 40 ns each
_MOST_VALUES = 6


def is_trifling(captured: Captured) -> bool:
    """Whether NumPy would be done with the region's work before a call of it was."""
    assert captured.program is not None
    facts, operations = captured.inputs.facts, 0
    for statement in ir.every_statement(captured.program.body):
        if isinstance(statement, ir.For | ir.Loop):
            return False
        if isinstance(statement, ir.Store) and statement.axes:
            size = product(statement.extents)
            elements = facts.example(size) if facts.arguments.isdisjoint(size.variables) else None
            if elements is None or elements > _FEW_ELEMENTS:
                return False
            is_copy = not statement.defines or statement.values[0].op == "load"  # a write comes with one
            operations += _REDUCTION if statement.combiner else not is_copy
    return operations <= _FEW_OPERATIONS and not builds_matrix(captured.exits)


def guard_cheaply(inputs: Inputs, *, arguments_only: bool) -> None:
    """Leaves a few guards, which tell apart the kinds of value and small arrays from large ones."""
    inputs.guards = dict(itertools.islice(inputs.guards.items(), 0 if arguments_only else _MOST_GUARDS))
    values = inputs.arguments if arguments_only else inputs.objects | inputs.arguments
    arrays_first = sorted(values.items(), key=lambda item: type(item[1]) is not np.ndarray)
    inputs.objects = {}
    for path, value in arrays_first[:_MOST_VALUES]:
        inputs.guard(path, "type", type(value.source if isinstance(value, DeviceArray) else value))
        if type(value) is np.ndarray:
            inputs.guard(path.attribute("dtype"), "equals", value.dtype)
            inputs.guard(path.attribute("ndim"), "equals", value.ndim)
            if value.size > _FEW_ELEMENTS:
                inputs.guard(path.attribute("size"), "above", _FEW_ELEMENTS)
            else:  # an array of one element may have taken a path with no work
                inputs.guard(path.attribute("size"), "at most", _FEW_ELEMENTS if value.size > 1 else 1)
