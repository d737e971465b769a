"""`print` inside run-time loops. Native code hands the numbers to Python, which formats and writes them at once."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.capture import mapped
from plait.capture.frame import Frame
from plait.capture.objects import Deferred, Either
from plait.graph.errors import Refusal
from plait.graph.values import Array, Scalar, Value, is_static
from plait.ir import statement as ir
from plait.ir.expression import DType, Expr, constant
from plait.library.complex_numbers import imag, real

_LARGEST_ARRAY = 64
Maker = Callable[[Sequence[Any]], Any]


@dataclass(frozen=True)
class Printing:
    """`run` takes NumPy scalars of these dtypes."""

    dtypes: tuple[DType, ...]
    run: Maker


def _joined(first: Any, second: Any) -> Any:
    whole = np.array(first, np.result_type(first, 1j))
    whole.imag = second
    return whole if type(first) is np.ndarray else whole.item() if type(first) is float else whole[()]


def print_values(frame: Frame, *values: Value, **options: Value) -> None:
    graph, operands = frame.graph, list[Expr]()
    if frame.flow.certain_since < 0 or not options.keys() <= {"sep", "end", "flush"}:
        raise Refusal("print runs in Python", array_work=False)

    def maker(value: Value) -> Maker:
        start = len(operands)
        if isinstance(value, Scalar | Array) and value.dtype.kind == "c":  # each number is handed over in one word
            halves = [maker(part(graph, value)) for part in (real, imag)]
            return lambda numbers: _joined(*(half(numbers) for half in halves))
        if isinstance(value, Scalar):
            operands.append(value.expression)
            return lambda numbers: numbers[start].item() if value.python else numbers[start]
        if isinstance(value, Array):
            mapped.require_plain(value)
            size = graph.facts.example(value.size)
            if size is None or size > _LARGEST_ARRAY:
                raise Refusal(f"an array of more than {_LARGEST_ARRAY} elements is printed in Python")
            shape = [graph.facts.pin(extent) or 0 for extent in value.shape]
            operands.extend(graph.let(value.at(*map(constant, at))) for at in itertools.product(*map(range, shape)))
            return lambda numbers: np.array(numbers[start : start + size], value.dtype).reshape(shape)
        if is_static(value):
            return lambda _: value
        if isinstance(value, Either) and not any(isinstance(option, Array) for option in value.alternatives):
            value = Deferred(lambda tag, *options: options[tag], (Scalar(value.tag), *value.alternatives))
        elif type(value) is tuple or isinstance(value, list):
            kind = list if isinstance(value, list) else tuple
            value = Deferred(lambda *items: kind(items), tuple(value))
        if not isinstance(value, Deferred):
            raise Refusal("this value is printed in Python", array_work=False)
        function, parts = value.function, [maker(arg) for arg in value.args]
        return lambda numbers: function(*(part(numbers) for part in parts))

    if not is_static(tuple(options.values())):
        raise Refusal("print runs in Python with these options", array_work=False)
    run = maker(Deferred(functools.partial(print, **options), values))
    graph.emit(ir.Print(tuple(operands), graph.add_exit(Printing(tuple(each.dtype for each in operands), run))))
