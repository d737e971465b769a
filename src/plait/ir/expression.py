"""Scalar expressions: immutable, interned nodes, so that equal means identical.

An operation named like a NumPy or `scipy.special` ufunc means what that ufunc means. Operands already have the
dtype that the operation works in; conversions are explicit casts. On int64, the operators `+`, `-` and `*` build
polynomials in a normal form, which is what indices and extents are made of.
"""

from __future__ import annotations

import itertools
import operator
import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from plait.ir.refusal import Refusal

if TYPE_CHECKING:
    from plait.ir.buffer import Buffer

DType = np.dtype[Any]
Monomial = tuple["Expr", ...]
Terms = dict[Monomial, int]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)

COMPARISONS = frozenset({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"})
PREDICATES = COMPARISONS | {"isnan", "isinf", "isfinite", "signbit"}
PREDICATES |= {"add_overflows", "subtract_overflows", "multiply_overflows"}
_ON_INTEGERS: dict[str, Callable[[int, int], Any]] = {  # a tenth of the time of NumPy's ufuncs
    "less": operator.lt, "less_equal": operator.le, "equal": operator.eq, "minimum": min, "maximum": max
}  # fmt: skip

_NOTHING: frozenset[Any] = frozenset()
_FEWEST_SWEPT = 10_000  # entries, which is more than most compilations make

_interned: dict[tuple[Any, ...], weakref.ref[Expr]] = {}  # the dead are swept out in bulk, which is far cheaper
_recent: dict[Any, Expr] = {}  # integers, and the results of arithmetic on indices, since the last sweep
_next_sweep = _FEWEST_SWEPT


class Serials:
    """Numbers things in program order. The gaps are for what is made later but belongs at an earlier place."""

    def __init__(self) -> None:
        self.counter = itertools.count(step=1 << 20)

    def __next__(self) -> int:
        return next(self.counter)


serials = Serials()


class Expr:
    """One node. `variables` and `buffers` hold everything that it reads, at any depth."""

    __slots__ = ("__weakref__", "_order", "args", "buffers", "depth", "dtype", "op", "value", "variables")
    variables: frozenset[Variable]
    buffers: frozenset[Buffer]
    depth: int

    def __init__(self, op: str, dtype: DType, args: tuple[Expr, ...], value: Any) -> None:
        self.op, self.dtype, self.args, self.value = op, dtype, args, value
        self._order: tuple[Any, ...] | None = None
        variables: frozenset[Variable] = _NOTHING
        buffers: frozenset[Buffer] = frozenset((value,)) if op == "load" else _NOTHING
        depth = 0
        for arg in args:
            if not arg.variables <= variables:
                variables = arg.variables if variables <= arg.variables else variables | arg.variables
            if not arg.buffers <= buffers:
                buffers = buffers | arg.buffers if buffers else arg.buffers
            if arg.depth >= depth:
                depth = arg.depth + 1
        self.variables, self.buffers, self.depth = variables, buffers, depth

    @property
    def order(self) -> tuple[Any, ...]:
        """A sort key that does not depend on addresses, so that every process prints the same IR."""
        if self._order is None:
            detail = self.value.serial if self.op == "load" else repr(self.value)
            self._order = (1, self.op, self.dtype.num, detail, *(arg.order for arg in self.args))
        return self._order

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    def __add__(self, other: Operand) -> Expr:
        return _arithmetic("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return _arithmetic("add", constant(other, self.dtype), self)

    def __sub__(self, other: Operand) -> Expr:
        return _arithmetic("subtract", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return _arithmetic("subtract", constant(other, self.dtype), self)

    def __mul__(self, other: Operand) -> Expr:
        return _arithmetic("multiply", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return _arithmetic("multiply", constant(other, self.dtype), self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply("divide", other, self)

    def __neg__(self) -> Expr:
        return self * -1 if self.dtype == INT64 else apply("negative", self)

    def __and__(self, other: Operand) -> Expr:
        return apply("bitwise_and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return apply("bitwise_or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return apply("bitwise_xor", self, other)

    def __invert__(self) -> Expr:
        return apply("invert", self)

    def __lt__(self, other: Operand) -> Expr:
        return apply("less", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("greater", self, other)

    def __ge__(self, other: Operand) -> Expr:
        return apply("greater_equal", self, other)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value until it runs")

    def __repr__(self) -> str:
        from plait.ir.printer import format_expression

        return format_expression(self)


Operand = Expr | bool | int | float | complex


class Variable(Expr):
    """A value bound once: an input, a loop index or a `Let`. Integers may carry inclusive bounds."""

    __slots__ = ("lower", "name", "serial", "upper")

    def __init__(self, name: str, dtype: DType = INT64, lower: Expr | None = None, upper: Expr | None = None) -> None:
        super().__init__("variable", dtype, (), None)
        self.name, self.lower, self.upper, self.serial = name, lower, upper, next(serials)
        self.variables = frozenset((self,))
        self._order = (0, self.serial)


def node(op: str, dtype: DType, args: tuple[Expr, ...], value: Any = None) -> Expr:
    """The one node with these parts, with no simplification."""
    key = (op, dtype.num, args, repr(value) if type(value) in (float, complex) else value)
    reference = _interned.get(key)
    found = None if reference is None else reference()
    if found is None:
        if len(_interned) + len(_recent) > _next_sweep:
            sweep()
        found = Expr(op, dtype, args, value)
        _interned[key] = weakref.ref(found)
    return found


def sweep() -> None:
    """Lets go of the nodes that nothing uses. The newest go first, as a key is often all that holds an older one."""
    global _next_sweep
    _recent.clear()
    keys = list(_interned)
    while keys:
        _remove_dead_weakref(_interned, keys.pop())  # in one step, whatever other threads do
    _next_sweep = 2 * len(_interned) + _FEWEST_SWEPT


def constant(value: Any, dtype: DType = INT64) -> Expr:
    """A constant, rounded or wrapped to `dtype`."""
    if type(value) is not int or dtype is not INT64:
        return _constant(value, dtype)
    found = _recent.get(value)
    if found is None:
        found = _recent[value] = _constant(value, dtype)
    return found


def _constant(value: Any, dtype: DType) -> Expr:
    if dtype.kind in "fc":
        if dtype != FLOAT64:
            with np.errstate(all="ignore"):
                value = dtype.type(value)
        value = float(value) if dtype.kind == "f" else complex(value)
    elif dtype.kind == "b":
        value = bool(value)
    else:
        half = 1 << (8 * dtype.itemsize - 1) if dtype.kind == "i" else 0
        value = (int(value) + half) % (1 << 8 * dtype.itemsize) - half
    return node("constant", dtype, (), value)


ZERO, ONE = constant(0), constant(1)
TRUE, FALSE = constant(True, BOOL), constant(False, BOOL)


def as_expression(operand: Operand, dtype: DType = INT64) -> Expr:
    return operand if isinstance(operand, Expr) else constant(operand, dtype)


def _same_dtype(operands: tuple[Operand, ...]) -> tuple[Expr, ...]:
    for first in operands:
        if isinstance(first, Expr):
            return tuple([each if isinstance(each, Expr) else constant(each, first.dtype) for each in operands])
    return tuple(map(constant, operands))


def apply(op: str, *operands: Operand) -> Expr:
    """An operation on operands of one dtype; Python numbers take the dtype of the others."""
    args = _same_dtype(operands)
    if op in _ON_PARTS:
        return _ON_PARTS[op](*args)
    dtype = BOOL if op in PREDICATES else part_dtype(args[0].dtype) if op == "absolute" else args[0].dtype
    is_constant = args[-1].op == "constant" and all(arg.op == "constant" for arg in args)
    if is_constant and args[0].dtype is INT64 and op in _ON_INTEGERS:
        return constant(_ON_INTEGERS[op](*(constant(arg.value).value for arg in args)), dtype)
    if is_constant and isinstance(ufunc := getattr(np, op, None), np.ufunc):
        with np.errstate(all="ignore"):
            return constant(ufunc(*(arg.dtype.type(constant(arg.value, arg.dtype).value) for arg in args)), dtype)
    if dtype.kind == "f" and (op == "square" or (op == "power" and args[1].is_constant and args[1].value == 2)):
        return node("multiply", dtype, (args[0], args[0]))  # so that a sum of squares can use FMA
    if args[0].dtype == BOOL and (folded := _fold_logic(op, args)) is not None:
        return folded
    return node(op, dtype, args)


def part_dtype(dtype: DType) -> DType:
    """The dtype of a number's real part."""
    return dtype if dtype.kind != "c" else FLOAT32 if dtype == COMPLEX64 else FLOAT64


def _part(op: str, value: Expr) -> Expr:
    if value.op == "complex":
        return value.args[op == "imag"]
    dtype = part_dtype(value.dtype)
    return constant(getattr(value.value, op), dtype) if value.is_constant else node(op, dtype, (value,))


def real(value: Expr) -> Expr:
    return _part("real", value) if value.dtype.kind == "c" else value


def imag(value: Expr) -> Expr:
    return _part("imag", value) if value.dtype.kind == "c" else constant(0, value.dtype)


def complex_of(first: Expr, second: Expr) -> Expr:
    """The number with these parts, which are both float32 or both float64."""
    dtype = COMPLEX64 if first.dtype == FLOAT32 else COMPLEX128
    if first.is_constant and second.is_constant:
        return constant(complex(first.value, second.value), dtype)
    return node("complex", dtype, (first, second))


_ON_PARTS: dict[str, Callable[..., Expr]] = {"real": real, "imag": imag, "complex": complex_of}


def _fold_logic(op: str, args: tuple[Expr, ...]) -> Expr | None:
    if op == "invert" and args[0].op == "invert":
        return args[0].args[0]
    if op in ("bitwise_and", "bitwise_or"):
        neutral = TRUE if op == "bitwise_and" else FALSE
        for one, other in (args, args[::-1]):
            if one is neutral or one is other:
                return other
            if one.is_constant:
                return one
    return None


def all_of(conditions: Iterable[Expr]) -> Expr:
    result = TRUE
    for condition in conditions:
        result = result & condition
    return result


def _choice(op: str, condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    first, second = _same_dtype((then, otherwise))
    if condition is TRUE or first is second:
        return first
    if condition is FALSE:
        return second
    if first is TRUE and second is FALSE:
        return condition
    return node(op, first.dtype, (condition, first, second))


def select(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    """Evaluates both sides and keeps one."""
    return _choice("select", condition, then, otherwise)


def branch(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    """Evaluates only the chosen side, so the other may load out of bounds."""
    return _choice("branch", condition, then, otherwise)


def rarely(condition: Expr, slow: Expr, usual: Expr) -> Expr:
    """Like `select`, but `slow` is evaluated only when the condition holds in some lane."""
    return _choice("rarely", condition, slow, usual)


def require(condition: Expr, value: Expr, exit_number: int) -> Expr:
    """`value`, once the condition is seen to hold; otherwise the plan leaves by that exit."""
    return value if condition is TRUE else node("require", value.dtype, (condition, value), exit_number)


def cast(operand: Expr, dtype: DType) -> Expr:
    """The conversion that `astype` makes."""
    if operand.dtype == dtype:
        return operand
    if operand.dtype.kind == "c" and dtype.kind not in "cb":  # where NumPy drops the imaginary part, it warns
        raise Refusal("a complex number is used as a real one")
    if operand.is_constant:
        with np.errstate(all="ignore"):
            return constant(np.array(constant(operand.value, operand.dtype).value, operand.dtype).astype(dtype), dtype)
    if operand.op == "cast" and _is_exact(operand.args[0].dtype, operand.dtype) and dtype == operand.args[0].dtype:
        return operand.args[0]
    return node("cast", dtype, (operand,))


def _is_exact(source: DType, target: DType) -> bool:
    return source == BOOL or (part_dtype(target).itemsize > source.itemsize and bool(np.can_cast(source, target)))


def bitcast(operand: Expr, dtype: DType) -> Expr:
    """The same bits, read as another dtype of the same size."""
    if operand.is_constant and operand.dtype.kind != "f" and dtype.kind != "f":
        return constant(operand.value, dtype)
    return operand if operand.dtype == dtype else node("bitcast", dtype, (operand,))


def libm(name: str, *args: Expr) -> Expr:
    """A call of the C library's function of that name, lane by lane."""
    return node("libm", args[0].dtype, args, name)


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Each node below `roots` once, parents before the children that only they reach."""
    stack = list(roots)[::-1]
    seen: set[Expr] = set()
    while stack:
        current = stack.pop()
        if current not in seen:
            seen.add(current)
            yield current
            stack.extend(current.args[::-1])


def terms(expression: Expr) -> Terms:
    """An int64 expression as a map from monomials, which are sorted tuples of other nodes, to coefficients."""
    if expression.op == "constant":
        return {(): expression.value} if expression.value else {}
    if expression.op == "product":
        return {expression.args: 1}
    if expression.op != "sum":
        return {(expression,): 1}
    offset, coefficients = expression.value
    result: Terms = {(): offset} if offset else {}
    for arg, coefficient in zip(expression.args, coefficients):
        result[arg.args if arg.op == "product" else (arg,)] = coefficient
    return result


def _order(expression: Expr) -> tuple[Any, ...]:
    return expression._order or expression.order


def polynomial(parts: Terms) -> Expr:
    """The inverse of `terms`."""
    scaled = {
        monomial[0] if len(monomial) == 1 else node("product", INT64, monomial): coefficient
        for monomial, coefficient in parts.items()
        if monomial and coefficient
    }
    offset = parts.get((), 0)
    if not scaled:
        return node("constant", INT64, (), offset)  # not wrapped, since proofs compute with bounds beyond int64
    args = tuple(sorted(scaled, key=_order) if len(scaled) > 1 else scaled)
    coefficients = tuple([scaled[arg] for arg in args])
    if not offset and coefficients == (1,):
        return args[0]
    return node("sum", INT64, args, (offset, coefficients))


def add_terms(total: Terms, other: Terms, scale: int = 1, factor: Monomial = ()) -> None:
    """total += scale * factor * other"""
    for monomial, coefficient in other.items():
        if factor:
            monomial = tuple(sorted(monomial + factor, key=_order)) if monomial else factor
        if updated := total.get(monomial, 0) + scale * coefficient:
            total[monomial] = updated
        else:
            total.pop(monomial, None)


def _arithmetic(op: str, left: Expr, other: Operand) -> Expr:
    if left.dtype != INT64:
        return apply(op, left, other)
    right = other if isinstance(other, Expr) else constant(other)
    found = _recent.get(key := (op, left, right))
    if found is None:
        found = _recent[key] = _index_arithmetic(op, left, right)
    return found


def _index_arithmetic(op: str, left: Expr, right: Expr) -> Expr:
    if op != "multiply":
        if right is ZERO:
            return left
        total = terms(left)
        add_terms(total, terms(right), 1 if op == "add" else -1)
        return polynomial(total)
    if left is ONE or right is ONE:
        return right if left is ONE else left
    total, factors = {}, terms(right)
    for monomial, coefficient in terms(left).items():
        add_terms(total, factors, coefficient, monomial)
    return polynomial(total)


def product(factors: Iterable[Expr]) -> Expr:
    result = ONE
    for factor in factors:
        result = result * factor
    return result
