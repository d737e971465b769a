"""Shape facts: what a variant assumes about its integer inputs, each backed by a guard at its entry.

A question about sizes is answered from the call being compiled and recorded as a guard, so the answer holds
everywhere in the variant. An equality also replaces a symbol, which takes effect when capture runs again.
"""

from __future__ import annotations

import math

from plait.ir import index
from plait.ir.bounds import coefficient_of, interval, narrow, nonnegative
from plait.ir.expression import FALSE, INT64, ONE, TRUE, ZERO, Expr, Variable, apply, constant, terms, walk
from plait.ir.rewrite import Substitution
from plait.ir.statement import Body, Check, Let, Statement

GUARD_MISS = -1
LARGEST_EXTENT = 2**48


class Facts:
    def __init__(self, *, general: bool, doubts: frozenset[str] = frozenset()) -> None:
        self.general = general  # past the bound on variants, assume only what the meaning depends on
        self.doubts = doubts  # the kinds of guess about data that the graph must do without
        self.trusting = True  # whether arrays may be taken to stay as they are, until a write proves otherwise
        self.inputs: set[Variable] = set()  # everything bound at entry; the integers among them have examples
        self.arguments: set[Variable] = set()  # the inputs that are numbers rather than sizes of arrays
        self.examples: dict[Variable, Expr] = {}
        self.replacements: dict[Variable, Expr] = {}
        self.guards: Body = []
        self.stale = False  # whether the graph being built may hold a symbol that has been replaced
        self._answers: dict[Expr, bool] = {}
        self._passing: set[Statement] = set()

    def symbol(self, name: str, example: int, lower: int | None = None, upper: int | None = None) -> Variable:
        variable = Variable(name, INT64, *(None if end is None else constant(end) for end in (lower, upper)))
        self.examples[variable] = constant(example)
        self.inputs.add(variable)
        return variable

    def resolve(self, expression: Expr) -> Expr:
        if self.replacements.keys().isdisjoint(expression.variables):
            return expression
        return Substitution(self.replacements)(expression)

    def example(self, expression: Expr) -> int | None:
        """The value in the call being compiled, if it is known at entry."""
        if expression.is_constant:
            return int(expression.value)
        if expression.buffers or not expression.variables <= self.examples.keys():
            return None
        value = Substitution({variable: self.examples[variable] for variable in expression.variables})(expression)
        return int(value.value) if value.is_constant else None

    def start_again(self) -> None:
        """Forgets the answers that taught nothing, as the next capture may not ask those questions."""
        self.guards = [guard for guard in self.guards if guard not in self._passing]
        self._answers, self._passing, self.stale = {}, set(), False

    def known(self, condition: Expr) -> bool | None:
        """What the guards so far say about a condition."""
        condition = self.resolve(condition)
        if condition.op == "invert":
            answer = self.known(condition.args[0])
            return None if answer is None else not answer
        return bool(condition.value) if condition.is_constant else self._answers.get(condition)

    def decide(self, condition: Expr) -> bool | None:
        """Whether the condition holds, at the price of a guard; None if that depends on data."""
        if (answer := self.known(condition)) is not None:
            return answer
        if (example := self.example(condition)) is None:
            return None
        condition = self.resolve(condition)
        if example and condition.op == "bitwise_and":
            return all(self.decide(part) for part in condition.args)
        self.guards.append(guard := Check(condition if example else ~condition, GUARD_MISS))
        if not self._learn(condition, bool(example)):
            self._passing.add(guard)
        return bool(example)

    def adopt(self, condition: Expr) -> None:
        """Assumes a helpful condition if it holds in this call, and otherwise nothing at all."""
        if self.example(condition):
            self.prefer(condition)

    def simplified(self, condition: Expr) -> Expr:
        """A comparison that involves loop indices, as a constant if a guard at entry settles it for every trip."""
        if condition.op == "bitwise_and":
            return self.simplified(condition.args[0]) & self.simplified(condition.args[1])
        if condition.op not in ("less", "less_equal") or condition.args[0].dtype != INT64:
            return condition
        if condition.variables <= self.inputs or condition.buffers or self.general:
            return condition

        def ask(at_least_zero: Expr) -> bool | None:
            example = self.example(at_least_zero)
            return None if example is None else example >= 0 and bool(self.decide(index.less_equal(0, at_least_zero)))

        gap = condition.args[1] - condition.args[0] - int(condition.op == "less")
        return TRUE if nonnegative(gap, ask=ask) else FALSE if nonnegative(-gap - 1, ask=ask) else condition

    def assume(self, condition: Expr) -> None:
        """Guards a condition that holds in this call, without drawing conclusions from it."""
        if condition is not TRUE:
            self.guards.append(Check(condition, GUARD_MISS))

    def assume_moderate(self, expression: Expr) -> None:
        """Guards that the sizes behind an expression are below 2**31, so that their products cannot overflow."""
        for variable in sorted(expression.variables, key=lambda variable: variable.serial):
            if variable in self.examples:
                self.prefer(index.less(-(2**31), variable) & index.less(variable, 2**31))
            else:
                for end in (variable.lower, variable.upper):
                    self.assume_moderate(ZERO if end is None else end)

    def prefer(self, condition: Expr) -> bool | None:
        """Like `decide`, for a caller that can do without an answer."""
        return self.known(condition) if self.general else self.decide(condition)

    def pin(self, expression: Expr) -> int | None:
        """Specialises the variant on the value."""
        value = self.example(expression)
        if value is not None:
            self.decide(index.equal(expression, value))
        return value

    def _learn(self, condition: Expr, holds: bool) -> bool:
        """Records an answer, and says whether it changed a bound or a symbol."""
        self._answers[condition] = holds
        if condition.op == "invert":
            return self._learn(condition.args[0], not holds)
        if condition.op not in ("equal", "less", "less_equal") or condition.args[0].dtype != INT64:
            return False
        gap = condition.args[1] - condition.args[0]
        if condition.op != "equal":
            gap -= int(condition.op == "less")
            return self._tighten(gap if holds else -gap - 1)
        if holds:
            return self._merge(gap)
        self._answers[apply("equal", *condition.args[::-1])] = False
        return any(nonnegative(side) and self._tighten(side - 1) for side in (gap, -gap))

    def _tighten(self, at_least_zero: Expr) -> bool:
        parts = terms(at_least_zero)
        offset = parts.pop((), 0)
        match list(parts.items()):
            case [((Variable() as symbol,), scale)] if scale > 0:
                narrow(symbol, constant(max(interval(symbol)[0], -(offset // scale))), symbol.upper)
            case [((Variable() as symbol,), scale)]:
                narrow(symbol, symbol.lower, constant(min(interval(symbol)[1], offset // -scale)))
            case _:
                return False
        return True

    def _merge(self, zero: Expr) -> bool:
        """Solves zero == 0 for its newest symbol that allows it, after cancelling factors that cannot be zero."""
        symbols = sorted(zero.variables, key=lambda variable: -variable.serial)
        for factor in (*symbols, constant(math.gcd(*terms(zero).values()))):
            if interval(factor)[0] > 0 and (reduced := index.exact_quotient(zero, factor)) is not None:
                zero = reduced
        if any(
            atom.op in ("quotient", "modulus") and self._factor(atom.args[0], atom.args[1], zero)
            for atom in walk([zero])
        ):
            return True
        for symbol in symbols:
            parts = coefficient_of(symbol, zero)
            if parts and parts[0] in (ONE, -ONE) and symbol not in parts[1].variables:
                self._replace(symbol, -parts[0] * parts[1])
                return True
        return False

    def _factor(self, dividend: Expr, divisor: Expr, zero: Expr) -> bool:
        """n % d == 0, however it is spelled, turns n into d * q for a new symbol q."""
        if not isinstance(dividend, Variable) or dividend in divisor.variables:
            return False
        whole, rest = index.divide(dividend, divisor)
        if index.exact_quotient(zero, rest) is None and index.exact_quotient(zero, dividend - whole * divisor) is None:
            return False
        if self.decide(index.less(ZERO, divisor)) is not True or self.example(rest) != 0:
            return False
        if self.known(index.equal(rest, ZERO)) is None:
            self.assume(index.equal(rest, ZERO))
        factor = self.symbol(f"{dividend.name}_part", self.example(whole) or 0, 0, LARGEST_EXTENT)
        self.guards.append(Let(factor, whole))
        self.adopt(index.less(0, factor))
        self._replace(dividend, factor * divisor)
        return True

    def _replace(self, symbol: Variable, value: Expr) -> None:
        self._tighten(value - interval(symbol)[0])
        if self.known(index.equal(symbol, ONE)) is False:
            self._answers[index.equal(value, ONE)] = False
        self.stale = True
        change = Substitution({symbol: value})
        self.replacements = {old: change(new) for old, new in self.replacements.items()} | {symbol: value}
