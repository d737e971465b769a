"""Gives a thread several trips of a loop at once, and makes all their loads before it uses any.

A thread waits hundreds of cycles for memory, and a GPU holds too few threads to hide that with one small load each.
"""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.costs import cost
from plait.gpu.analysis import Analysis, bound_in, loaded_in, may_fail, stores_in, trips
from plait.gpu.statements import UINT32, WARP, Atomic, Issue, Stride
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import INT64, ONE, TRUE, ZERO, Expr, Variable, apply, branch, cast, constant, select, walk
from plait.ir.rewrite import Copier, rebuild
from plait.schedule.loops import declared_in

# None of these has been tuned on a GPU.
BATCH, WIDE_BATCH = 4, 8
_MOST_LOADS = 8  # in a trip; more keep the memory busy by themselves
_MOST_INSTRUCTIONS = 120  # a longer trip waits for arithmetic rather than for memory
_REPEATABLE = ("maximum", "minimum", "fmax", "fmin", "argmax", "argmin", "bitwise_or", "bitwise_and")

Conditions = tuple[Expr, ...]


def suits_batches(analysis: Analysis, loop: ir.For) -> bool:
    inside = list(ir.every_statement(loop.body))
    if not all(isinstance(each, ir.Store | ir.Let | ir.Declare | ir.If | Atomic) for each in inside):
        return False
    if not all(analysis.is_register(each.buffer) for each in inside if isinstance(each, ir.Declare)):
        return False
    if loop.lanes > 1 or (not loop.independent and may_fail(loop.body)):
        return False
    loads, instructions = _work(loop)
    return len(loads) <= _MOST_LOADS and instructions <= _MOST_INSTRUCTIONS


def _work(loop: ir.For) -> tuple[list[Expr], int]:
    """The loads of a trip, and about how many instructions it has."""
    roots = [expression for each in ir.every_statement(loop.body) for expression in each.expressions()]
    varying = {loop.variable, *bound_in(loop.body)}
    return [each for each in walk(roots) if each.op == "load" and varying & each.variables], cost(roots, varying)


def in_sequence(analysis: Analysis, loop: ir.For) -> ir.For:
    """For a loop that one thread runs, which keeps the order of its trips."""
    if not suits_batches(analysis, loop) or loop.stop.buffers & analysis.aliases.of_all(ir.buffers_written([loop])):
        return loop
    first, size = Variable("first"), _size(loop)
    if isinstance(loop, Stride):
        return replace(loop, body=_batch(analysis, loop, first, loop.step, size), variable=first, step=loop.step * size)
    body = _batch(analysis, loop, first, ONE, size)
    return Stride(body, first, loop.start, loop.stop, step=constant(size), lines=loop.lines)


def in_groups(analysis: Analysis, loop: ir.For, width: Expr | None) -> ir.For:
    """For a loop that threads share. `width` neighbours, a power of two, take a run of trips between them, so that
    each of their loads coalesces. With None, it is narrow enough to leave few idle in a short loop.
    """
    size, length = _size(loop), trips(loop)
    if width is None:
        width = select(length >= 2 * WARP * size, constant(WARP), select(length >= 8 * size, constant(8), 2))
    rest = length & width * size - 1
    count = apply("right_shift", length - rest, size.bit_length() - 1) + apply("minimum", rest, width)
    piece, first = Variable("piece", INT64, ZERO), Variable("first")
    start = ir.Let(first, loop.start + piece + (piece & -width) * (size - 1))
    body = [start, *_batch(analysis, loop, first, width, size, is_whole=length.is_constant and rest is ZERO)]
    return replace(loop, body=body, variable=piece, start=ZERO, stop=count)


def _size(loop: ir.For) -> int:
    """Twice the usual for a short trip that reads one narrow element. A sparse row is seldom long enough for that."""
    loads, instructions = _work(loop)
    is_light = 0 < sum(each.dtype.itemsize for each in loads) <= 4 and instructions <= _MOST_INSTRUCTIONS / 2
    return WIDE_BATCH if is_light and not loop.stop.buffers else BATCH


def _batch(analysis: Analysis, loop: ir.For, first: Expr, step: Expr, size: int, *, is_whole: bool = False) -> ir.Body:
    """A trip beyond the end loads what the first does, since `ptxas` leaves a load that has a condition by its use.

    The distances have 32 bits, which halves the instructions for an address.
    """
    left = Variable("left", UINT32)
    names: ir.Body = [ir.Let(left, cast(apply("minimum", loop.stop - first, 2**31), UINT32))]
    loads, bodies = _EarlyLoads(analysis, loop), ir.Body()
    for number in range(size):
        inside, distance = TRUE, step * number
        if number and not is_whole:
            narrow, distance = cast(distance, UINT32), Variable("distance", INT64, ZERO)
            inside = narrow < left
            names.append(ir.Let(distance, cast(select(inside, narrow, 0), INT64)))
        body = Copier({loop.variable: first + distance}).body(loop.body)
        bodies += _only_if(analysis, inside, loads.taken_from(body))
    return [*names, *loads.statements(), Issue(), *bodies]


def _only_if(analysis: Analysis, condition: Expr, body: ir.Body) -> ir.Body:
    """A trip that only adds to sums adds nothing instead, and so needs no branch."""
    own = declared_in(body)
    outer = [each for each in stores_in(body) if each.buffers[0] not in own]
    if condition is TRUE:
        return body
    if not all(each.combiner and analysis.is_register(each.buffers[0]) for each in outer):
        return [ir.If(condition, body)]
    if not ir.buffers_written(outer).isdisjoint(loaded_in(body)):
        return [ir.If(condition, body)]

    def masked(store: ir.Statement) -> ir.Statement:
        if not (isinstance(store, ir.Store) and store.combiner and store in outer):
            return store.map_blocks(lambda block: list(map(masked, block)))
        if store.combiner.name in _REPEATABLE:
            return store
        [value], [nothing] = store.values, store.combiner.identity([store.buffers[0].dtype])
        return replace(store, values=(select(condition, value, nothing),))

    return list(map(masked, body))


class _EarlyLoads:
    """A load moves, with the conditions around it, if nothing that its trip does first could change it."""

    def __init__(self, analysis: Analysis, loop: ir.For) -> None:
        self.analysis = analysis
        written = ir.buffers_written(loop.body)
        self.shared = set() if loop.independent else analysis.aliases.of_all(written)
        self.shared |= set(filter(analysis.is_register, written))
        self.changed: set[Buffer] = set()
        self.unbound: set[Variable] = set()
        self.moved: list[tuple[int, ir.Statement]] = []
        self.depths: dict[object, int] = {}  # how many loads must have arrived, one after another
        self.done: dict[tuple[Expr, Conditions, frozenset[Buffer]], Expr] = {}

    def statements(self) -> ir.Body:
        return [statement for _, statement in sorted(self.moved, key=lambda pair: pair[0])]

    def taken_from(self, body: ir.Body) -> ir.Body:
        self.changed = self.shared | set(filter(self.analysis.is_register, ir.buffers_written(body)))
        self.unbound |= bound_in(body)
        return self._body(body, ())

    def _body(self, body: ir.Body, conditions: Conditions) -> ir.Body:
        result: ir.Body = []
        for old in body:
            new = old.map_expressions(lambda value: self._value(value, conditions))
            if isinstance(new, ir.Let) and new.variable.dtype == INT64 and self._is_ready(new.value):
                value, depth = self._guarded(new.value, conditions)
                self.moved.append((depth, replace(new, value=value)))
                self.depths[new.variable] = depth
                self.unbound.remove(new.variable)
                continue
            if isinstance(new, ir.If) and self._is_ready(test := new.condition):
                sides = self._body(new.then, (*conditions, test)), self._body(new.otherwise, (*conditions, ~test))
                new = replace(new, then=sides[0], otherwise=sides[1])
            elif isinstance(new, Atomic):
                new = replace(new, body=self._body(new.body, conditions))
            self.changed |= self.analysis.aliases.of_all(ir.buffers_written([new]))
            result.append(new)
        return result

    def _is_ready(self, value: Expr) -> bool:
        return self.changed.isdisjoint(value.buffers) and self.unbound.isdisjoint(value.variables)

    def _guarded(self, value: Expr, conditions: Conditions) -> tuple[Expr, int]:
        for condition in reversed(conditions):
            value = branch(condition, value, constant(0, value.dtype))
        return value, max((self.depths.get(each, 0) for each in (*value.buffers, *value.variables)), default=0)

    def _value(self, value: Expr, conditions: Conditions) -> Expr:
        if not value.buffers or (value.op == "load" and self.analysis.is_register(value.value)):
            return value
        memory = frozenset(value.buffers & self.changed)
        for count in range(len(conditions) + 1):
            if (found := self.done.get((value, conditions[:count], memory))) is not None:
                return found
        if value.op == "branch":
            test, then, otherwise = self._value(value.args[0], conditions), *value.args[1:]
            if self._is_ready(test):
                then, otherwise = self._value(then, (*conditions, test)), self._value(otherwise, (*conditions, ~test))
            new = branch(test, then, otherwise)
        else:
            args = tuple(self._value(arg, conditions) for arg in value.args)
            new = value if args == value.args else rebuild(value, args)
        if value.op == "load" and self._is_ready(new):
            early, depth = self._guarded(new, conditions)
            register = Buffer(value.value.name, value.dtype)
            self.moved += [(depth, ir.Declare(register)), (depth, ir.Store((register,), (), (early,)))]
            self.depths[register], new = depth + 1, register.load()
        self.done[value, conditions, memory] = new
        return new
