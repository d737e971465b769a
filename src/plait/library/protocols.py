"""What Python's operators, attributes, subscripts and calls mean on symbolic values. Capture enters here."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal, as_the_program_would
from plait.graph.values import (
    PYTHON_DTYPES,
    Array,
    Composite,
    Items,
    Method,
    Range,
    Scalar,
    Transparent,
    Value,
    as_scalar,
    is_static,
    python_number,
)
from plait.ir import index
from plait.ir.bounds import fits_int64
from plait.ir.expression import BOOL, COMPARISONS, INT64, ONE, ZERO, Expr, cast, product
from plait.library import indexing, numbers
from plait.library.arguments import as_integer, as_shape, describe
from plait.library.complex_numbers import set_part
from plait.library.contractions import matmul
from plait.library.operations import is_known_ufunc
from plait.library.reductions import reduce_ufunc, truth_of_array
from plait.library.tables import (
    ATTRIBUTES,
    FUNCTIONS,
    FUNCTIONS_BY_NAME,
    METHODS,
    OVERRIDES,
    Definition,
    function,
    method,
)
from plait.library.ufuncs import call_operator, call_ufunc, narrow_integers
from plait.markers import parallel

OPERATORS: dict[Any, str] = {
    operator.add: "add", operator.sub: "subtract", operator.mul: "multiply", operator.truediv: "divide",
    operator.floordiv: "floor_divide", operator.mod: "remainder", operator.pow: "power", operator.matmul: "matmul",
    operator.lshift: "left_shift", operator.rshift: "right_shift", operator.and_: "bitwise_and",
    operator.or_: "bitwise_or", operator.xor: "bitwise_xor", operator.lt: "less", operator.le: "less_equal",
    operator.gt: "greater", operator.ge: "greater_equal", operator.eq: "equal", operator.ne: "not_equal",
    operator.neg: "negative", operator.pos: "positive", operator.invert: "invert", abs: "absolute",
}  # fmt: skip

_OF_PYTHON_NUMBERS = ("real", "imag", "conjugate")

method("reduce", np.ufunc)(reduce_ufunc)


def _special(value: Composite, name: str) -> Definition:
    if (type(value), name) not in METHODS:
        raise Refusal(f"this operation on {describe(value)} is not supported")
    return METHODS[type(value), name]


def operate(python_operator: Any, graph: Graph, *operands: Value) -> Value:
    name = OPERATORS[python_operator]
    for operand in operands:
        if isinstance(operand, Composite):
            return _special(operand, "__operate__")(graph, python_operator, *operands)
    if name == "matmul":
        return matmul(graph, *operands)
    operands = narrow_integers(name, operands)
    scalars = [scalar for scalar in map(as_scalar, operands) if scalar is not None]
    if any(operand is None for operand in operands) and name not in ("equal", "not_equal") and scalars:
        raise Invalid(TypeError(f"unsupported operand type for {name}: 'NoneType'"))
    if len(scalars) < len(operands):
        if not any(isinstance(operand, Array) for operand in operands):
            raise Refusal(
                f"{name} is not supported on {' and '.join(map(describe, operands))}", array_work=holds_arrays(operands)
            )
    elif all(scalar.python for scalar in scalars):
        return numbers.unary(graph, name, *scalars) if len(scalars) == 1 else numbers.binary(graph, name, *scalars)
    elif (
        len(scalars) == 2
        and (result := _index_arithmetic(name, *(scalar.expression for scalar in scalars))) is not None
    ):
        return graph.scalar(result)
    return call_operator(graph, name, *operands)


def _index_arithmetic(name: str, left: Expr, right: Expr) -> Expr | None:
    """int64 scalars join the index algebra wherever they provably do not wrap."""
    if left.dtype == right.dtype == INT64:
        if name in COMPARISONS:
            return numbers.compare_integers(name, left, right)
        if name in ("add", "subtract") and fits_int64(result := left + right if name == "add" else left - right):
            return result
    return None


for _operator in OPERATORS:
    FUNCTIONS[_operator] = functools.partial(operate, _operator)


def update(python_operator: Any, graph: Graph, target: Array | Composite, operand: Value) -> Value:
    """`target op= operand` on something mutable."""
    if isinstance(target, Composite):
        return _special(target, "__update__")(graph, python_operator, target, operand)
    if python_operator is operator.matmul:
        if not isinstance(operand, Array) or operand.rank < 2:
            raise Refusal("@= is supported with a matrix on the right")
        return matmul(graph, target, operand, target)
    name = OPERATORS[python_operator]
    return call_operator(graph, name, *narrow_integers(name, (target, operand)), out=target)


def holds_arrays(value: Value) -> bool:
    if isinstance(value, tuple | list):
        return any(map(holds_arrays, value))
    return isinstance(value, Array | Composite) or getattr(value, "is_array", False) is True


def truth(graph: Graph, value: Value) -> Expr:
    if isinstance(value, Array):
        return truth_of_array(graph, value)
    if isinstance(value, Range):
        return index.less(0, value.count)
    if isinstance(value, Scalar):
        return ~index.equal(value.expression, 0) if value.dtype == INT64 else cast(value.expression, BOOL)
    raise Refusal(f"the truth of {describe(value)} is not supported", array_work=False)


@function(range)
def make_range(graph: Graph, *args: Value, promised: bool = False) -> Value:
    if not 1 <= len(args) <= 3:
        raise Invalid(TypeError("range expects 1 to 3 arguments"))
    given = [as_integer(graph, arg) for arg in args]
    start, stop, step = (ZERO, given[0], ONE) if len(given) == 1 else (*given, ONE)[:3]
    graph.check(~index.equal(step, 0), ValueError("range() arg 3 must not be zero"))
    if all(end.is_constant for end in given) and not promised:
        return range(start.value, stop.value, step.value)
    numbers.checked(graph, "subtract", stop, start)
    return Range(start, stop, step, indexing.trip_count(graph, start, stop, step), promised)


function(parallel)(lambda graph, *args: make_range(graph, *args, promised=True))


@function(np.ndindex)
def ndindex(graph: Graph, *shape: Value) -> Items:
    extents = as_shape(graph, shape[0] if len(shape) == 1 else shape)
    return Items(product(extents), lambda at: tuple(map(python_number, index.delinearize(at, extents))))


@function(np.errstate)
def errstate(graph: Graph, **modes: Value) -> Transparent:
    if not set(modes) <= {"all", "divide", "over", "under", "invalid"} or not set(modes.values()) <= {"ignore", "warn"}:
        raise Refusal("code under an errstate that raises or calls runs uncompiled", array_work=False)
    return Transparent()


def _at_compile_time(original: Any, graph: Graph, *args: Value) -> Value:
    """Questions about dtypes, asked of NumPy itself."""
    known = [arg.dtype if original is np.result_type and _is_typed(arg) else arg for arg in args]
    if not is_static(tuple(known)):
        raise Refusal(f"{original.__name__} is supported on dtypes", array_work=False)
    with as_the_program_would():
        return original(*known)


def _is_typed(value: Value) -> bool:
    return isinstance(value, Array) or (isinstance(value, Scalar) and not value.python)


for _original in (np.dtype, np.finfo, np.iinfo, np.result_type, np.promote_types, np.issubdtype, np.can_cast):
    FUNCTIONS[_original] = functools.partial(_at_compile_time, _original)


def get_attribute(graph: Graph, value: Value, name: str) -> Value:
    if isinstance(value, np.dtype | np.finfo | np.iinfo) and is_static(found := getattr(value, name, NotImplemented)):
        return as_scalar(found) if isinstance(found, np.generic) else found
    if isinstance(value, np.generic) or (type(value) in PYTHON_DTYPES and name in _OF_PYTHON_NUMBERS):
        value = as_scalar(value)
    if not (isinstance(value, Scalar) and value.python) or name in _OF_PYTHON_NUMBERS:
        if (type(value), name) in ATTRIBUTES:
            return ATTRIBUTES[type(value), name](graph, value)
        if (type(value), name) in METHODS:
            return Method(METHODS[type(value), name], value)
    array_work = holds_arrays(value) or isinstance(value, np.ufunc)
    raise Refusal(f"the attribute {name} of {describe(value)} is not supported", array_work=array_work)


def set_attribute(graph: Graph, owner: Value, name: str, value: Value) -> None:
    if isinstance(owner, Array):
        indexing.set_item(graph, set_part(graph, owner, name), ..., value)
        return
    if not isinstance(owner, Composite):
        raise Refusal("attributes are assigned in Python", array_work=False)
    _special(owner, "__setattr__")(graph, owner, name, value)


def get_item(graph: Graph, value: Value, key: Value) -> Value:
    if isinstance(value, Composite):
        return _special(value, "__getitem__")(graph, value, key)
    if isinstance(value, Array):
        return indexing.get_item(graph, value, key)
    if (subscript := METHODS.get((getattr(value, "type", object), "__getitem__"))) is not None:  # such as np.mgrid
        return subscript(graph, value, key)
    raise Refusal(f"subscripts of {describe(value)} are not supported", array_work=holds_arrays(value))


def set_item(graph: Graph, target: Value, key: Value, value: Value) -> None:
    if (type(target), "__setitem__") in METHODS:
        METHODS[type(target), "__setitem__"](graph, target, key, value)
        return
    if not isinstance(target, Array):
        raise Refusal(f"items of {describe(target)} are assigned in Python", array_work=holds_arrays(target))
    indexing.set_item(graph, target, key, value)


def definition_for(original: object) -> Definition | None:
    """The library's definition of a callable, found by identity."""
    try:
        if original in FUNCTIONS:
            return FUNCTIONS[original]
    except TypeError:  # unhashable, so not one of ours
        return None
    if isinstance(original, np.ufunc) and is_known_ufunc(original):
        return lambda graph, *args, **options: invoke(graph, call_ufunc, (original, *args), options, original.__name__)
    for dotted, definition in FUNCTIONS_BY_NAME.items():
        module, _, name = dotted.rpartition(".")
        parent, _, kind = module.rpartition(".")
        owner = sys.modules.get(module) or getattr(sys.modules.get(parent), "__dict__", {}).get(kind)  # or a class
        if getattr(owner, name, None) is original is not None:
            return definition
    return None


def override_for(original: object, args: tuple[Value, ...]) -> Definition | None:
    """What a NumPy function means when it is handed a composite first, as in `np.sqrt(A)`."""
    is_composite = bool(args) and isinstance(args[0], Composite) and isinstance(original, Hashable)
    return OVERRIDES.get((type(args[0]), original)) if is_composite and not isinstance(original, Method) else None


def invoke(
    context: object, definition: Definition, args: tuple[Value, ...], options: dict[str, Value], name: str
) -> Value:
    """Calls a definition. Arguments that it does not name are left to NumPy, which either knows them or raises."""
    try:
        return definition(context, *args, **options)
    except TypeError:
        try:
            inspect.signature(definition).bind(context, *args, **options)
        except TypeError:
            raise Refusal(f"{name} is not supported with these arguments", array_work=holds_arrays(args)) from None
        raise
