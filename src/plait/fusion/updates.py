"""Finds the updates in users' loops whose order does not matter, and makes them stores with a combiner.

In a plain loop those are integer sums, flags, minima and maxima. `parallel` allows floating-point sums as well.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from plait.ir import statement as ir
from plait.ir.bounds import coefficient_of, interval, slope
from plait.ir.buffer import Buffer
from plait.ir.combiner import ADD, Combiner
from plait.ir.expression import BOOL, FALSE, FLOAT64, INT64, ONE, TRUE, ZERO, Expr, Variable, apply, cast, select
from plait.ir.rewrite import Substitution, rebuild, substitute

_SMALL_STEP = 2**15  # a count that grows by no more would need days to overflow
_EXTREMES = {"greater": "maximum", "greater_equal": "maximum", "less": "minimum", "less_equal": "minimum"}
_OPPOSITE = {"maximum": "minimum", "minimum": "maximum"}
_SET = "set"  # the update that stores one constant


def combine_updates(program: ir.Program) -> ir.Program:
    readers = Counter(v for each in ir.every_statement(program.body) for v in ir.variables_read(each))

    def visit(body: ir.Body, promised: bool) -> ir.Body:
        result: ir.Body = []
        loaded: dict[Variable, Expr] = {}
        for statement in body:
            if isinstance(statement, ir.For) and not statement.generated:
                # Outer loops go first: once a loop has its own accumulator, the loops inside carry that one.
                before, loop, after = _with_accumulators(statement)
                inside = promised or loop.independent
                result += [*before, loop.map_blocks(lambda block, inside=inside: visit(block, inside)), *after]  # type: ignore[misc]
            elif isinstance(statement, ir.Store) and statement.indices and promised:
                result.append(_element_update(statement, loaded) or statement)
            else:
                result.append(statement.map_blocks(lambda block: visit(block, promised)))
            if isinstance(statement, ir.Let) and statement.value.op == "load" and readers[statement.variable] == 1:
                loaded[statement.variable] = statement.value
            elif written := ir.buffers_written([statement]):
                loaded = {name: load for name, load in loaded.items() if load.value not in written}
        return result

    return replace(program, body=visit(program.body, promised=False))


def _as_extreme(value: Expr) -> tuple[str, Expr, Expr] | None:
    """max(a, b) in any of its spellings, as ("maximum", a, b)."""
    if value.op in _OPPOSITE:
        return value.op, value.args[0], value.args[1]
    if value.op == "select" and value.args[0].op in _EXTREMES and set(value.args[0].args) == set(value.args[1:]):
        name = _EXTREMES[value.args[0].op]
        return name if value.args[0].args[0] is value.args[1] else _OPPOSITE[name], value.args[1], value.args[2]
    return None


def _addend(value: Expr, old: Expr) -> Expr | None:
    """e, if the value is old + e, however the sum is bracketed."""
    if value.op == "sum":
        parts = coefficient_of(old, value)
        return parts[1] if parts and parts[0] is ONE else None
    if value.op not in ("add", "subtract"):
        return None
    first, second = value.args
    if first is old:
        return second if value.op == "add" else apply("negative", second)
    if (rest := _addend(first, old)) is not None:
        return apply(value.op, rest, second)
    return _addend(apply("add", second, first), old) if value.op == "add" and second is old else None


def _element_update(store: ir.Store, loaded: dict[Variable, Expr]) -> ir.Store | None:
    """b[k] = b[k] + e, and likewise with min and max."""
    if store.combiner or store.defines or store.scattered:
        return None
    [buffer], value = store.buffers, store.values[0]
    own = buffer.load(*store.indices)
    value = Substitution({name: load for name, load in loaded.items() if load is own})(value)
    if value.op == "cast" and buffer.dtype.kind == value.args[0].dtype.kind == "f":
        value = value.args[0]
    old, extreme = cast(own, value.dtype), _as_extreme(value)
    combiner, update = ADD, _addend(value, old)
    if extreme is not None and old in extreme[1:]:
        combiner, other = Combiner(extreme[0]), extreme[2] if extreme[1] is old else extreme[1]
        update = other
        if value.op == "select" and buffer.dtype.kind == "f":  # Python's max passes over a NaN that comes second
            identity = combiner.identity([other.dtype])[0]
            update = select(apply("isnan", other), identity, other) if extreme[2] is old else None
    if update is None or buffer in update.buffers:
        return None
    return replace(store, values=(cast(update, buffer.dtype),), combiner=combiner)


class _Accumulation:
    """Follows a cell's value through one trip, to see whether it is only ever updated, and in one way."""

    def __init__(self, cell: Buffer, loop: ir.For) -> None:
        self.statements = list(ir.every_statement(loop.body))
        self.holders: set[Variable | Buffer] = {cell}
        self.kinds: set[object] = set()
        self.overflow_checks: list[ir.Check] = []
        local = {each.buffer for each in self.statements if isinstance(each, ir.Declare) and not each.buffer.shape}
        count = 0
        while count < len(self.holders):
            count = len(self.holders)
            for each in self.statements:
                if isinstance(each, ir.Let) and self.holds(each.value):
                    self.holders.add(each.variable)
                elif isinstance(each, ir.Store) and each.buffers[0] in local and self.holds(each.values[0]):
                    self.holders.add(each.buffers[0])

    def holds(self, value: Expr) -> bool:
        return not (self.holders.isdisjoint(value.variables) and self.holders.isdisjoint(value.buffers))

    def _is_update(self, value: Expr) -> bool:
        if isinstance(value, Variable) or (value.op == "load" and not value.args):
            return self.holds(value)
        if value.is_constant:
            self.kinds.add((_SET, value))
            return True
        held = [arg for arg in value.args if self.holds(arg)]
        if (extreme := _as_extreme(value)) and self.holds(extreme[1]) != self.holds(extreme[2]):
            self.kinds.add(extreme[0])
            keeps_nan_out = value.op != "select" or value.dtype.kind != "f" or self.holds(extreme[2])
            return keeps_nan_out and self._is_update(extreme[1] if self.holds(extreme[1]) else extreme[2])
        if value.op == "select":
            return not self.holds(value.args[0]) and self._is_update(value.args[1]) and self._is_update(value.args[2])
        self.kinds.add(value.op if value.op.startswith("bitwise") else "add")
        adds = value.op in ("add", "bitwise_or", "bitwise_and") or (value.op == "subtract" and held == [value.args[0]])
        if value.op == "sum" and len(held) == 1 and isinstance(held[0], Variable):
            adds = slope(value, held[0]) is ONE
        return adds and len(held) == 1 and self._is_update(held[0])

    def _is_harmless(self, statement: ir.Statement) -> bool:
        if isinstance(statement, ir.Let) and statement.variable in self.holders:
            return self._is_update(statement.value)
        if isinstance(statement, ir.Store) and statement.buffers[0] in self.holders:
            return statement.combiner is None and statement.where is TRUE and self._is_update(statement.values[0])
        if isinstance(statement, ir.Check) and self.holds(statement.condition) and statement.condition.op == "invert":
            test = statement.condition.args[0]
            steps = [arg for arg in test.args if not self.holds(arg)]
            self.overflow_checks.append(statement)
            is_sum = test.op in ("add_overflows", "subtract_overflows") and len(steps) == 1
            return is_sum and max(map(abs, interval(steps[0]))) <= _SMALL_STEP
        return not any(map(self.holds, statement.expressions()))

    def kind(self) -> object:
        return next(iter(self.kinds)) if all(map(self._is_harmless, self.statements)) and len(self.kinds) == 1 else None


def _followers_after_loop(loop: ir.For, cell: Buffer) -> tuple[ir.Body, ir.For, ir.Body]:
    """A flag that is set whenever a running extreme is beaten is just whether it ends beaten, so it leaves the loop.

    The tag of `best = -math.inf`, which is a Python float until an element beats it, is such a flag.
    """
    header = {
        each.value.value: each.variable for each in loop.body if isinstance(each, ir.Let) and each.value.op == "load"
    }
    stores = {each.buffers[0]: each for each in loop.body if isinstance(each, ir.Store) and not each.indices}
    value, before, after = stores[cell].values[0], ir.Body(), ir.Body()
    if value.op != "select" or value.args[0].op not in ("greater", "less") or _as_extreme(value) is None:
        return before, loop, after
    beaten, start = value.args[0], Variable(cell.name, cell.dtype)
    for flag, store in stores.items():
        old = header.get(flag)
        if old is None or old.upper is not ONE or value.args[2] is not header.get(cell):
            continue
        outcomes = [
            _assuming(substitute(store.values[0], {old: was}), beaten, now)
            for now in (FALSE, TRUE)
            for was in (ZERO, ONE)
        ]
        readers = [each for each in ir.every_statement(loop.body) if old in ir.variables_read(each)]
        if (
            outcomes[:2] == [ZERO, ONE]
            and outcomes[2] is outcomes[3]
            and outcomes[2].is_constant
            and readers == [store]
        ):
            ends_beaten = substitute(_assuming(beaten, value.args[1], cell.load()), {header[cell]: start})
            before.append(ir.Let(start, cell.load()))
            after.append(ir.Store((flag,), (), (select(ends_beaten, outcomes[2], flag.load()),)))
            return before, replace(loop, body=[each for each in loop.body if each is not store]), after
    return before, loop, after


def _assuming(expression: Expr, part: Expr, value: Expr) -> Expr:
    if expression is part or not (expression.args and part.variables <= expression.variables):
        return value if expression is part else expression
    return rebuild(expression, tuple(_assuming(arg, part, value) for arg in expression.args))


def _with_accumulators(loop: ir.For) -> tuple[ir.Body, ir.For, ir.Body]:
    """Each trip starts a carried scalar from the identity, and combines what it ends with into the real one."""
    before: ir.Body = []
    after: ir.Body = []
    stores = [each for each in loop.body if isinstance(each, ir.Store) and not each.indices and not each.combiner]
    inside = list(ir.every_statement(loop.body))
    declared = {each.buffer for each in inside if isinstance(each, ir.Declare)}
    blocks = {each.label for each in inside if isinstance(each, ir.Block)}
    if any(isinstance(each, ir.Jump) and each.label not in blocks for each in inside):
        return before, loop, after
    for cell in [
        store.buffers[0] for store in stores if store.buffers[0] not in declared and store.buffers[0].kind == "local"
    ]:
        if not any(each.written() == (cell,) for each in loop.body):
            continue
        opening, loop, closing = _followers_after_loop(loop, cell)
        before, after = before + opening, after + closing
        accumulation = _Accumulation(cell, loop)
        kind, target = accumulation.kind(), cell
        is_float_sum = kind == "add" and cell.dtype.kind == "f"
        if kind is None or (is_float_sum and not loop.independent):
            continue
        if isinstance(kind, tuple):
            if cell.dtype not in (BOOL, INT64):
                continue
            combiner = Combiner("maximum" if kind[1].value or cell.dtype == INT64 else "minimum")
        else:
            combiner = Combiner(str(kind))
        [identity] = combiner.identity([cell.dtype])
        if isinstance(kind, tuple) and cell.dtype == INT64:
            target = Buffer(cell.name, INT64)
            before += [ir.Declare(target), ir.Store((target,), (), (identity,))]
            after.append(ir.Store((cell,), (), (select(target.load() > identity, kind[1], cell.load()),)))
        room = apply("absolute", cast(cell.load(), FLOAT64)) < 2.0**62
        before += [ir.Check(room, check.exit) for check in accumulation.overflow_checks]
        loop = replace(loop, body=_combining(loop.body, cell, target, combiner, accumulation.overflow_checks))
    return before, loop, after


def _combining(body: ir.Body, cell: Buffer, target: Buffer, combiner: Combiner, dropped: list[ir.Check]) -> ir.Body:
    from_identity = Substitution(loads={cell: lambda: combiner.identity([cell.dtype])[0]})
    result: ir.Body = []
    for statement in (each.map_expressions(from_identity) for each in body if each not in dropped):
        if isinstance(statement, ir.Store) and statement.buffers == (cell,):
            statement = replace(statement, buffers=(target,), combiner=combiner)
        result.append(statement.map_blocks(lambda block: _combining(block, cell, target, combiner, dropped)))
    return result
