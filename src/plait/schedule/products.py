"""The kernel of a contraction: a reduction of f(left[i, k], right[k, j]), for any f and combiner.

For one block of rows and one strip of columns it goes slab by slab along k. A slab of the right side is packed into
panels that stay in the second cache, and each tile of 6 rows by one panel is summed in registers. Whatever is computed
from one side alone is computed while packing. Sums in slabs also keep the rounding error of long ones low.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from dataclasses import replace

from plait.fusion.costs import cost, is_small
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.estimate import SCATTERED, paces
from plait.ir.expression import INT64, ONE, TRUE, ZERO, Expr, Variable, apply, cast, constant, product, walk
from plait.ir.rewrite import Substitution, rebuild, substitute
from plait.runtime import Target
from plait.schedule.loops import RUN_BYTES, in_runs
from plait.schedule.streams import NARROW_TERMS, narrow_term
from plait.schedule.tiles import Cut, pieces_of, rounded_up

TILE_ROWS = 6  # by 2 or 4 vectors fills 16 or 32 registers, and 6 rows a page apart still fit an 8-way cache
_ROWS_AHEAD = 8  # the power of two that covers a tile
_TERMS_AHEAD = 4
_SLAB = 256  # terms
_CHEAP = 4  # instructions a term, up to which a tile has its full size
_LINE = 16  # elements of padding, so that the rows of a buffer do not compete for the same cache sets

Extents = dict[Variable, Expr]


class Product:
    """One reduction inside a loop over rows and a loop over columns. `summed` lists its axes, outermost first, and
    `kept` the short ones that its registers have.
    """

    def __init__(self, store: ir.Store, extents: Extents, is_left: Callable[[Expr], bool], column: Variable) -> None:
        # A float32 sum has a float64 total, but its slabs are short enough to be added up as they are.
        narrow = narrow_term(store)
        self.store, self.value = store, store.values[0] if narrow is None else narrow
        self.slab = _SLAB if narrow is None else NARROW_TERMS
        self.left: list[Expr] = []
        self.right: list[Expr] = []
        self.mixed: list[Expr] = []
        pending = [self.value]
        while pending:
            part = pending.pop()
            side = self.left if column not in part.variables else self.mixed if is_left(part) else self.right
            if part not in side:
                side.append(part)
                pending += part.args if side is self.mixed else ()
        self.kept = {axis: extents[axis] for axis in store.indices if isinstance(axis, Variable) and axis in extents}
        summed = [axis for axis in extents if axis not in self.kept]
        summed.sort(key=lambda axis: -_pace(self.left, axis))
        self.summed = {axis: extents[axis] for axis in summed}

    @property
    def can_tile(self) -> bool:
        """Packing evaluates both sides everywhere, so nothing between them may decide what is loaded."""
        guards = any(part.op in ("load", "branch", "rarely", "require") for part in self.mixed)
        plain = all(at in self.kept or at.is_constant for at in self.store.indices) and self.store.where is TRUE
        return plain and bool(self.mixed) and not guards and not all(map(is_small, self.summed.values()))

    def lanes(self, target: Target) -> tuple[int, int]:
        """Those of one vector, and of a panel."""
        native = target.vector_bytes // max(4, *(part.dtype.itemsize for part in (*self.mixed, *self.right)))
        has_32_registers = target.vector_bytes == 64 or not target.triple.startswith("x86")
        return native, native * (4 if has_32_registers and self.is_cheap else 2)

    @property
    def is_cheap(self) -> bool:
        return cost([self.value]) - cost([*self.left, *self.right]) <= _CHEAP


def products_in(nest: ir.For, row: Variable, column: Variable, row_buffers: Set[object]) -> list[Product] | None:
    """The reductions of a nest of loops, if it holds nothing else and all of them can be tiled."""

    def is_left(part: Expr) -> bool:
        return row in part.variables or not row_buffers.isdisjoint(part.buffers)

    def visit(statement: ir.Statement, extents: Extents) -> Iterator[Product | None]:
        match statement:
            case ir.For(generated=True) if statement.start is ZERO:
                for inner in statement.body:
                    yield from visit(inner, {**extents, statement.variable: statement.stop})
            case ir.Store((_,), combiner=combiner, defines=False) if combiner:
                extents = {**extents, **dict(zip(statement.axes, statement.extents))}
                varying = {row, column, *extents}
                fixed = all(not each.buffers and varying.isdisjoint(each.variables) for each in extents.values())
                yield Product(statement, extents, is_left, column) if fixed else None
            case _:
                yield None

    found = list(visit(nest, {}))
    usable = [each for each in found if each and each.can_tile]
    return usable if len(usable) == len(found) else None


def _pace(parts: list[Expr], axis: Variable) -> int:
    """The longest step that any of their loads takes along the axis."""
    loads = (each for each in walk(parts) if each.op == "load")
    return max((paces(each.value, each.args, [axis])[0] for each in loads), default=0)


def _rolled(body: ir.Body, axis: Variable, extent: Expr) -> ir.For:
    """A loop that stays one however short it is."""
    return ir.For(body, axis, ZERO, extent, generated=True, whole=extent)


class Kernel:
    """Sums a block by a strip into `place`, or else into a buffer of its own. `saved` redirects loads of the block."""

    def __init__(
        self, source: Product, rows: Cut, columns: Cut, saved: Substitution, target: Target, place: Expr | None
    ) -> None:
        self.source, self.rows, self.columns, self.saved = source, rows, columns, saved
        self.native, self.width = source.lanes(target)
        self.height = TILE_ROWS if source.is_cheap else 2
        axis = next(axis for axis, extent in source.summed.items() if not is_small(extent))
        others = product(extent for each, extent in source.summed.items() if each is not axis)
        most = pieces_of(constant(source.slab), ONE if others is ONE else apply("maximum", others, 1))
        self.slabs = Cut("slab", axis, source.summed[axis], pieces_of(source.summed[axis], most))
        self.depth = [self.slabs.size if each is axis else extent for each, extent in source.summed.items()]
        self.term = [self.slabs.place if each is axis else each for each in source.summed]
        self.panel, self.lane = Variable("panel", INT64, ZERO), Variable("lane", INT64, ZERO)
        self.buffers: list[Buffer] = []
        if place is None:
            sums = self._buffer(
                "sums", source.store.values[0], [*source.kept.values(), rows.size, columns.size + _LINE]
            )
            place = sums.load(*source.kept, rows.place, columns.place)
        self.place = place

    def statements(self) -> ir.Body:
        body = self._all_slabs()
        for axis, extent in reversed(self.source.kept.items()):
            body = [_rolled(body, axis, extent)]
        return [*self.slabs.naming, *map(ir.Declare, self.buffers), *body]

    def result(self) -> ir.Store:
        """What stands in for the reduction's loops."""
        kept = self.source.kept
        return replace(self.source.store, values=(self.place,), axes=tuple(kept), extents=tuple(kept.values()))

    def _buffer(self, name: str, value: Expr, shape: list[Expr], order: list[int] | None = None) -> Buffer:
        self.buffers.append(Buffer(name, value.dtype, shape, order))
        return self.buffers[-1]

    def _over(self, axes: list[Variable], body: ir.Body) -> ir.Body:
        for axis in reversed(axes):
            extent = self.source.summed[axis]
            if axis is self.slabs.variable:
                body = [self.slabs.within(body)]
            else:
                loop = _rolled(body, axis, extent)
                body = [replace(loop, whole=None) if axis is axes[-1] else loop]
        return body

    def _over_panels(self, body: ir.Body) -> ir.For:
        span = apply("minimum", pieces_of(self.columns.stop - self.columns.start, self.width), self.columns.size)
        return ir.For(body, self.panel, ZERO, span, generated=True)

    def _over_lanes(self, body: ir.Body, lanes: int, tail: int) -> ir.For:
        stop = apply("minimum", self.columns.stop - self.columns.start - self.panel * self.width, self.width)
        return ir.For(body, self.lane, ZERO, stop, True, generated=True, across=True, lanes=lanes, tail=tail)

    def _all_slabs(self) -> ir.Body:
        packing: ir.Body = []
        parts = {part: self._left(self.saved(part), packing) for part in self.source.left}
        parts |= {part: self._right(part, packing) for part in self.source.right}

        def term(part: Expr) -> Expr:
            if part not in parts:
                parts[part] = rebuild(part, tuple(map(term, part.args)))
            return parts[part]

        loop = self.slabs.over_pieces([*packing, self._tiles(term(self.source.value))])
        return [replace(loop, stop=apply("maximum", loop.stop, 1))]  # an empty reduction still gives its identity

    def _left(self, part: Expr, packing: ir.Body) -> Expr:
        """Rows that run along the last summed axis are read where they lie."""
        axes, rows = list(self.source.summed), self.rows
        along, down = _pace([part], axes[-1]), _pace([part], rows.variable)
        is_load = part.op == "load" and along < SCATTERED
        if rows.variable not in part.variables or part.variables.isdisjoint(axes) or (is_load and along <= _LINE):
            return part
        if 0 < down < along:
            packed = self._buffer("left", part, [*self.depth, rounded_up(rows.size, 2 * _LINE) + _LINE])
            at = (*self.term, rows.place)
            packing += self._over(axes, [rows.within([ir.Store((packed,), at, (part,))], independent=True)])
        else:
            packed, at = self._buffer("left", part, [rows.size, *self.depth]), (rows.place, *self.term)
            [last] = self._over(axes[-1:], [ir.Store((packed,), at, (part,))])
            packing.append(rows.within(self._over(axes[:-1], [replace(last, independent=True)])))  # type: ignore[call-arg]
        return packed.load(*at)

    def _right(self, part: Expr, packing: ir.Body) -> Expr:
        axes, columns = list(self.source.summed), self.columns
        shape = [pieces_of(columns.size, self.width), *self.depth, constant(self.width)]
        packed, at = self._buffer("right", part, shape), (self.panel, *self.term, self.lane)
        value = substitute(part, {columns.variable: columns.start + self.panel * self.width + self.lane})
        store: ir.Body = [ir.Store((packed,), at, (value,))]
        across = _pace([part], columns.variable)
        if across > _LINE and _pace([part], axes[-1]) == 1:
            [last] = self._over(axes[-1:], store)
            assert isinstance(last, ir.For)
            body = self._over(axes[:-1], [*in_runs(last, RUN_BYTES // max(part.dtype.itemsize, 4))])
            packing.append(self._over_panels([self._over_lanes(body, self.native, self.native)]))
        else:
            lanes = self.width if across <= 1 and cost([part]) <= _CHEAP else self.native
            # Each term's piece of the strip is too short for the hardware to fetch ahead.
            later = substitute(value, {axes[-1]: axes[-1] + _TERMS_AHEAD})
            is_plain = across == 1 and later.op == "load" and len(later.buffers) == 1 and lanes == self.width
            hints = [ir.Prefetch(later.value, later.value.offset(later.args))] if is_plain else []
            packing += self._over(axes, [self._over_panels([self._over_lanes([*hints, *store], lanes, self.native)])])
        return packed.load(*at)

    def _next_rows(self, term: Expr, tile: Variable) -> ir.Body:
        """Rows that are read where they lie are fetched a tile ahead, one for each term in turn: a tenth faster."""
        rows, last = self.rows, list(self.source.summed)[-1]
        coming = {rows.variable: rows.start + (tile + 1) * self.height + apply("bitwise_and", last, _ROWS_AHEAD - 1)}
        return [
            ir.Prefetch(part.value, substitute(part.value.offset(part.args), coming))
            for part in walk([term])
            if part.op == "load" and part in self.source.left and {rows.variable, last} <= part.variables
            if not any(at.buffers for at in part.args)
        ]

    def _tiles(self, term: Expr) -> ir.For:
        """Rows past the end of the block repeat its last one, so all old sums are read before any is stored."""
        rows, combiner = self.rows, self.source.store.combiner
        assert combiner is not None
        tile, [identity] = Variable("tile", INT64, ZERO), combiner.identity([term.dtype])
        names, opening, terms, first, reads, later = (ir.Body() for _ in range(6))
        column = self.columns.start + self.panel * self.width + self.lane
        for number in range(self.height):
            row, total = Variable("row", INT64, ZERO, rows.variable.upper), Buffer("total", term.dtype)
            names.append(ir.Let(row, apply("minimum", rows.start + tile * self.height + number, rows.stop - 1)))
            opening += [ir.Declare(total), ir.Store((total,), (), (identity,))]
            terms.append(ir.Store((total,), (), (substitute(term, {rows.variable: row}),), combiner))
            place, old = (
                substitute(self.place, {rows.variable: row, self.columns.variable: column}),
                Variable("old", self.place.dtype),
            )
            new = cast(total.load(), place.dtype)
            first.append(ir.Store((place.value,), place.args, (new,)))
            reads.append(ir.Let(old, place))
            later.append(ir.Store((place.value,), place.args, combiner.combine([old], [new])))
        closing = ir.If(apply("equal", self.slabs.piece, 0), first, reads + later)
        body = [*opening, *self._over(list(self.source.summed), [*self._next_rows(term, tile), *terms]), closing]
        panels = self._over_panels([self._over_lanes(body, self.width, self.native)])
        count = apply("minimum", pieces_of(rows.stop - rows.start, self.height), rows.size)
        return ir.For([*names, panels], tile, ZERO, count, generated=True)
