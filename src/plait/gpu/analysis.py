"""What the GPU's schedule asks about statements."""

from __future__ import annotations

from collections.abc import Callable, Set

from plait.gpu.statements import Scan
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.bounds import nonnegative, slope
from plait.ir.buffer import Buffer
from plait.ir.combiner import Combiner
from plait.ir.expression import ZERO, Expr, Variable, walk
from plait.ir.rewrite import substitute
from plait.schedule.loops import declared_in, own_indices

Sums = dict[tuple[Buffer, ...], Combiner]
_IN_KERNELS = (ir.Declare, ir.Let, ir.Store, ir.Check, ir.If, ir.For, ir.Loop, ir.Block, ir.Jump, ir.Bind, ir.Return)


def stores_in(body: ir.Body) -> list[ir.Store]:
    return [each for each in ir.every_statement(body) if isinstance(each, ir.Store)]


def loops_in(body: ir.Body) -> list[ir.For]:
    return [each for each in ir.every_statement(body) if isinstance(each, ir.For)]


def arrays_in(body: ir.Body) -> list[Buffer]:
    return [each.buffer for each in ir.every_statement(body) if isinstance(each, ir.Declare) and each.buffer.shape]


def loaded_in(body: ir.Body) -> set[Buffer]:
    return set().union(*map(ir.buffers_read, ir.every_statement(body)))


def bound_in(body: ir.Body) -> set[Variable]:
    return {each.variable for each in ir.every_statement(body) if isinstance(each, ir.Let | ir.For)}


def captured_by(body: ir.Body) -> list[Variable | Buffer]:
    """What the statements use and do not make, oldest first."""
    made: set[object] = {*bound_in(body), *declared_in(body)}
    used: set[Variable | Buffer] = set()
    for each in ir.every_statement(body):
        made.update(each.references if isinstance(each, ir.Bind) else ())
        used.update(ir.variables_read(each), ir.buffers_read(each), each.written())
    return sorted(used - made, key=lambda thing: thing.serial)


def may_fail(body: ir.Body) -> bool:
    return any(
        isinstance(each, ir.Check | ir.Return) or any(node.op == "require" for node in walk(each.expressions()))
        for each in ir.every_statement(body)
    )


def trips(loop: ir.For) -> Expr:
    return index.maximum(loop.stop - loop.start, 0)


def is_known(expression: Expr, inner: Set[Variable]) -> bool:
    """Whether the host can compute it before the kernel that binds `inner`."""
    plain = not expression.buffers and inner.isdisjoint(expression.variables)
    return plain and not any(node.op == "require" for node in walk([expression]))


def largest(expression: Expr, body: ir.Body) -> Expr | None:
    """A bound that the host can compute on an integer inside these statements."""
    inner = bound_in(body)
    binders = {each.variable: each for each in ir.every_statement(body) if isinstance(each, ir.Let | ir.For)}

    def bound(value: Expr) -> Expr | None:
        if is_known(value, inner):
            return value
        if value.op in ("minimum", "maximum", "select"):
            found = [each for each in map(bound, value.args[-2:]) if each is not None]
            if value.op == "minimum":
                return found[0] if found else None
            return index.maximum(*found) if len(found) == 2 else None
        if value.buffers or inner.isdisjoint(value.variables):
            return None
        variable = max(value.variables & inner, key=lambda each: each.serial)
        binder, step = binders[variable], slope(value, variable)
        if isinstance(binder, ir.Let):
            return bound(substitute(value, {variable: binder.value}))
        if step is None or not (nonnegative(step) or nonnegative(-step)):
            return None
        return bound(substitute(value, {variable: binder.stop - 1 if nonnegative(step) else binder.start}))

    return bound(expression)


def is_exclusive(loop: ir.For, store: ir.Store) -> bool:
    """Whether no two trips of the loop store to the same element of that store's buffer."""
    places = [each.indices for each in stores_in(loop.body) if each.buffers == store.buffers]
    return store.buffers[0] in declared_in(loop.body) or bool(own_indices(loop, places))


class Analysis:
    """The questions whose answers depend on the whole program."""

    def __init__(self, program: ir.Program) -> None:
        self.aliases = Aliases(program)
        self.handled = {buffer for each in ir.every_statement(program.body) for buffer in each.handled()}

    def is_register(self, buffer: Buffer) -> bool:
        return buffer.kind == "local" and not buffer.shape and buffer not in self.handled

    def memory_written(self, body: ir.Body) -> set[Buffer]:
        return {buffer for buffer in ir.buffers_written(body) if not self.is_register(buffer)}

    def memory_read(self, body: ir.Body) -> set[Buffer]:
        return {buffer for buffer in loaded_in(body) if not self.is_register(buffer)}

    def fits_kernel(self, statement: ir.Statement) -> bool:
        """A kernel cannot leave with a result, call the host, or allocate more than was set aside for it."""
        inside, own = list(ir.every_statement([statement])), declared_in([statement])
        labels = {each.label for each in inside if isinstance(each, ir.Block)}
        loops = [each for each in inside[1:] if isinstance(each, ir.For | ir.Loop)]
        for each in inside:
            match each:
                case ir.Jump(label):
                    fits = label in labels
                case ir.Return():
                    fits = each.fails and not each.operands
                case ir.Declare(buffer):
                    fits = all(largest(extent, [statement]) is not None for extent in buffer.shape)
                case ir.Bind(windows):  # a buffer that outlives its trip would need new memory for the next
                    carried = own.intersection(window.buffer for window in windows)
                    fits = isinstance(statement, ir.For) and statement.independent
                    fits &= all(carried.isdisjoint(declared_in(loop.body)) for loop in loops)
                case _:
                    fits = type(each) in _IN_KERNELS or isinstance(each, ir.For)
            if not fits:
                return False
        return True

    def sums(self, loop: ir.For) -> Sums | None:
        """The registers from outside that the loop combines into. None if it writes one in any other way."""
        own, found = declared_in(loop.body), Sums()
        for store in stores_in(loop.body):
            outside = self.is_register(store.buffers[0]) and store.buffers[0] not in own
            if outside and (not store.combiner or found.setdefault(store.buffers, store.combiner) != store.combiner):
                return None
        loaded = loaded_in(loop.body)
        return found if all(loaded.isdisjoint(buffers) for buffers in found) else None

    def can_spread(self, statement: ir.Statement) -> bool:
        """Whether it is a loop whose trips may go to different threads. No atomic instruction updates a tuple."""
        if not isinstance(statement, ir.For) or not statement.independent or self.sums(statement) is None:
            return False
        tuples = [each for each in stores_in(statement.body) if len(each.buffers) > 1]
        return all(self.is_register(each.buffers[0]) or is_exclusive(statement, each) for each in tuples)

    def can_share(self, statement: ir.Statement) -> bool:
        """Whether it is a loop that a team can divide among its threads."""
        return isinstance(statement, Scan) or self.can_spread(statement)

    def spreads_inside(self, body: ir.Body) -> bool:
        return any(map(self.can_share, ir.every_statement(body)))

    def nest(self, loop: ir.For, joins: Callable[[ir.For], bool] | None = None) -> list[ir.For]:
        """The loop and those that are all of its body, have fixed bounds and can spread (or else pass `joins`)."""
        loops = [loop]
        while not loops[-1].across and len(loops[-1].body) == 1 and isinstance(inner := loops[-1].body[0], ir.For):
            fixed = all(is_known(end, {each.variable for each in loops}) for end in (inner.start, inner.stop))
            if not (fixed and (joins or self.can_spread)(inner)):
                break
            loops.append(inner)
        return loops


def counted(extent: Expr, body: ir.Body, variable: Variable, like: ir.Statement) -> ir.For:
    """An independent loop that the schedule makes for the same source lines as another statement."""
    return ir.For(body, variable, ZERO, extent, independent=True, generated=True, lines=like.lines)
