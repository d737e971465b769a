"""Reads values from outside the region: arrays and numbers become inputs, and everything else becomes a guard."""

from __future__ import annotations

import importlib
import itertools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.capture import mapped
from plait.capture.objects import Bound, External, Unread
from plait.capture.paths import Guard, Path
from plait.graph.errors import Refusal
from plait.graph.facts import LARGEST_EXTENT, Facts
from plait.graph.values import PYTHON_DTYPES, Array, Composite, Record, Scalar, Value, python_number, supported
from plait.ir import index
from plait.ir.buffer import Buffer, dense_strides
from plait.ir.expression import INT64, ONE, ZERO, Expr, Variable, all_of, apply, product
from plait.ir.statement import Window
from plait.library.arguments import SMALL_EXTENT
from plait.library.protocols import definition_for
from plait.library.tables import LIFTERS
from plait.runtime.cuda_arrays import layout_of
from plait.source import UNBOUND

LONGEST_SEQUENCE = 256
_USUAL_INT = 2**40  # an int argument this small can be added to indices with no check for overflow


class Inputs:
    """Lasts through every capture of one variant, so that a path keeps its symbols."""

    def __init__(self, facts: Facts, names: Sequence[str], values: Sequence[Any]) -> None:
        self.facts = facts
        self.guards: dict[tuple[Path, str, Any], Guard] = {}
        self.native: dict[Path, Variable | Window] = {}
        self.arguments = {Path(None, "argument", name): value for name, value in zip(names, values)}
        self.objects: dict[Path, Any] = {}  # behind the native inputs
        self.origins: dict[int, Path] = {}  # by id: the values that stand for a whole outside object
        self._values: dict[Path, Value] = {}

    def start_again(self) -> None:
        self._values, self.origins = {}, {}

    def unread(self) -> dict[str, Value]:
        return {path.key: Unread(path) for path in self.arguments}

    def release(self) -> None:
        """Lets go of the caller's arrays now: the evaluator's frames form cycles, and so outlive the call."""
        self.arguments, self.objects, self._values = {}, {}, {}

    def guard(self, path: Path, test: str, expected: Any) -> None:
        is_one_of_many = test in ("lacks", "has") or isinstance(expected, Path)
        self.guards.setdefault((path, test, expected if is_one_of_many else None), Guard(path, test, expected))

    def are_same(self, first: External, second: External) -> bool:
        same = first.object is second.object
        if first.path != second.path and first.type is second.type:
            self.guard(first.path, "is" if same else "is not", second.path)
        return same

    def force(self, value: Value) -> Value:
        return self.lift(self.arguments[value.path], value.path) if isinstance(value, Unread) else value

    def lift(self, value: Any, path: Path) -> Value:
        if path not in self._values:
            lifted = self._values[path] = self._lift(value, path)
            if isinstance(lifted, Array | Scalar | Composite) or (isinstance(lifted, tuple) and lifted):
                self.origins[id(lifted)] = path
        return self._values[path]

    def _lift(self, value: Any, path: Path) -> Value:
        kind = type(value)
        home = (value if kind is types.FunctionType or isinstance(value, type) else kind).__module__
        if isinstance(home, str) and home.startswith(("scipy.sparse", "cupyx.scipy.sparse", "plait.tensors")):
            importlib.import_module("plait.sparse")  # which dense programs need not wait for
        fixed = value is None or value is ... or value is UNBOUND or kind is bool or isinstance(value, type | np.ufunc)
        if fixed or _is_builtin(value) or (callable(value) and definition_for(value) is not None):
            self.guard(path, "is", value)
            return value
        if kind is types.ModuleType:
            self.guard(path, "is", value)
            return External(value, Path(None, "constant", value))
        try:
            if kind is np.ndarray:
                return self._array(value, path)
            if kind is np.memmap:
                self.guard(path, "type", kind)
                return mapped.mark(self._array(np.asarray(value), path.plain()))
            if (layout := layout_of(value)) is not None:
                self.guard(path, "type", kind)
                return self._array(layout, path)
            if kind in PYTHON_DTYPES or isinstance(value, np.generic):
                return self._scalar(value, path)
        except Refusal:
            self.guard(path, "type", kind)
            if kind is not int:
                self.guard(path.attribute("dtype"), "equals", value.dtype)
                return External(value, path, is_array=hasattr(kind, "__dlpack__"))
        self.guard(path, "type", kind)
        if kind is int or (kind is str and repr(path) not in self.facts.doubts) or isinstance(value, np.dtype):
            self.guard(path, "equals", value)
            return value
        return self._compound(value, path)

    def _compound(self, value: Any, path: Path) -> Value:
        def part(name: str) -> Value:
            return self.lift(getattr(value, name), path.attribute(name))

        def flag(name: str) -> Callable[[], Expr]:
            """A bool that is read on each call, but only if something asks for it."""
            return lambda: self._scalar(getattr(value, name, False) is True, path.flag(name)).expression

        kind = type(value)
        is_tuple = kind is tuple or (is_named_tuple(kind) and not getattr(value, "__dict__", None))
        if is_tuple and len(value) <= LONGEST_SEQUENCE:
            if kind.__dictoffset__:
                self.guard(path.attribute("__dict__"), "length", 0)
            return Record.of(kind, self.items(value, path))
        if kind is slice:
            return slice(part("start"), part("stop"), part("step"))
        if kind is types.MethodType:
            return Bound(part("__func__"), part("__self__"))
        lifter = LIFTERS.get((kind.__module__.partition(".")[0], kind.__name__))
        if lifter is not None and (composite := lifter(self.facts, kind, part, flag)) is not None:
            return composite
        return External(value, path, is_array=hasattr(kind, "__array__") or hasattr(kind, "tocoo"))

    def items(self, sequence: Any, path: Path) -> list[Value]:
        if len(sequence) > LONGEST_SEQUENCE:
            raise Refusal(f"a sequence has more than {LONGEST_SEQUENCE} items")
        self.guard(path, "length", len(sequence))
        return [self.lift(item, path.item(position)) for position, item in enumerate(sequence)]

    def _scalar(self, value: Any, path: Path) -> Value:
        python = type(value) in PYTHON_DTYPES
        dtype = PYTHON_DTYPES[type(value)] if python else supported(value.dtype)
        if (python and dtype == INT64 and not -(2**63) <= value < 2**63) or (
            not python and type(value) is not dtype.type
        ):
            raise Refusal("the number is not supported")
        if path not in self.native:
            variable = self.facts.symbol(path.label, int(value)) if dtype == INT64 else Variable(path.label, dtype)
            self.native[path], self.objects[path] = variable, value
            self.facts.inputs.add(variable)
            self.facts.arguments.add(variable)
            if dtype == INT64:
                self.facts.prefer(index.less_equal(-_USUAL_INT, variable) & index.less_equal(variable, _USUAL_INT))
        expression = self.native[path]
        assert isinstance(expression, Variable)
        return python_number(self.facts.resolve(expression)) if python else Scalar(self.facts.resolve(expression))

    def _array(self, array: np.ndarray[Any, Any], path: Path) -> Array:
        dtype, facts, name = supported(array.dtype), self.facts, path.label
        known = self.native.get(path)
        if isinstance(known, Window):
            raw_shape, raw_strides = known.shape, known.strides
        else:
            raw_shape = tuple(facts.symbol(f"{name}_{k}", n, 0, LARGEST_EXTENT) for k, n in enumerate(array.shape))
            raw_strides = tuple(facts.symbol(f"{name}_stride{k}", step) for k, step in enumerate(array.strides))
        self._specialise_extents(array, raw_shape)
        shape = tuple(map(facts.resolve, raw_shape))
        flags, forward = array.flags, tuple(range(array.ndim))
        if flags.c_contiguous or flags.f_contiguous:
            order = forward if flags.c_contiguous else forward[::-1]
            strides = dense_strides(shape, order, dtype.itemsize)
            if known is None:
                matches = (
                    index.equal(raw, stride) | index.equal(extent, 1) if facts.general else index.equal(raw, stride)
                    for raw, stride, extent in zip(raw_strides, strides, shape)
                    if extent is not ONE
                )
                facts.assume(all_of(matches) | index.equal(product(shape), 0))
        else:
            order = tuple(sorted(forward, key=lambda axis: -abs(array.strides[axis])))
            self._specialise_strides(array, raw_strides, [axis for axis in order if array.shape[axis] != 1])
            strides = tuple(ZERO if extent is ONE else facts.resolve(raw) for raw, extent in zip(raw_strides, shape))
        buffer = Buffer(name, dtype, shape, order, "input", strides)
        self.native[path], self.objects[path] = Window(buffer, ZERO, raw_shape, raw_strides), array
        return Array(buffer, shape)

    def _specialise_extents(self, array: np.ndarray[Any, Any], symbols: tuple[Expr, ...]) -> None:
        """Extents of 1 broadcast. Small ones are compiled in, except that of a batch: a first axis that is not the
        innermost in memory, unless the array is a small matrix.
        """
        is_small_matrix = array.ndim == 2 and max(array.shape) <= SMALL_EXTENT
        is_transposed = array.flags.f_contiguous and not array.flags.c_contiguous
        for axis, (symbol, extent) in enumerate(zip(symbols, array.shape)):
            if extent == 1 or ((axis or is_small_matrix or is_transposed) and 0 < extent <= SMALL_EXTENT):
                self.facts.prefer(index.equal(symbol, extent))
            else:
                self.facts.prefer(index.less(SMALL_EXTENT, symbol) if axis and extent else index.equal(symbol, 1))

    def _specialise_strides(self, array: np.ndarray[Any, Any], symbols: tuple[Expr, ...], order: list[int]) -> None:
        """The layout class: which strides are zero, whether the smallest is one item, and their order."""
        moving = [axis for axis in order if not self.facts.decide(index.equal(symbols[axis], 0))]
        if moving:
            self.facts.decide(index.equal(symbols[moving[-1]], array.itemsize))
        for outer, inner in itertools.pairwise(moving):
            self.facts.decide(apply("absolute", symbols[inner]) <= apply("absolute", symbols[outer]))


def _is_builtin(value: object) -> bool:
    """A function such as `len` or `math.prod`; unlike a bound method, it is the same object each time."""
    return isinstance(value, types.BuiltinFunctionType) and isinstance(value.__self__, types.ModuleType)


def is_named_tuple(kind: type) -> bool:
    if not (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return False
    reads_fields = all(type(getattr(kind, name, None)).__name__ == "_tuplegetter" for name in kind._fields)
    protocol = ("__getitem__", "__iter__", "__len__", "__contains__", "__getattribute__", "__bool__", "__array__")
    return reads_fields and all(getattr(kind, name, None) is getattr(tuple, name, None) for name in protocol)
