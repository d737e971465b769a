"""Runs each row of loaded length as whole vectors, on into the rows that follow.

A short row that gathers is slow as scalar code, whose last branch is mispredicted, and slower under a mask. But what
follows a row is the next one, which is just as safe to read. So every row of usual length makes the same number of
trips, and the lanes past its end add nothing. Only the last rows of a chunk, which nothing follows, stay scalar.
"""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.costs import cost, has_costly_function
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.chunks import row_start
from plait.ir.expression import INT64, TRUE, ZERO, Expr, Variable, all_of, apply, branch, cast, node, select, walk
from plait.ir.rewrite import Copier, substitute
from plait.schedule.loops import declared_in, map_loops, variables_in
from plait.schedule.rows.buffers import RowBuffer
from plait.schedule.streams import narrow_term
from plait.schedule.vectors import native_lanes

_SUMMING_LANES = 4  # gathers bound such a loop, so wider vectors only waste more of them
_SHORTEST, _SHORTEST_PREDICTABLE, _LONGEST_PADDING = 3, 7, 16  # entries
_SAMPLED_ROWS, _REMEMBERED_ROWS = 4, 4096
_LARGEST_BODY = 100  # instructions


def pad_rows(program: ir.Program, vector_bytes: int) -> ir.Program:
    aliases = Aliases(program)
    return map_loops(program, lambda loop: _padded(loop, aliases, vector_bytes))


def _padded(rows: ir.For, aliases: Aliases, vector_bytes: int) -> ir.Body:
    if not (rows.generated and rows.independent) or rows.across or rows.lanes > 1 or rows.work is not None:
        return [rows]
    before: ir.Body = []
    body: ir.Body = []
    measured: dict[Expr, tuple[Variable, Variable]] = {}
    for inner in rows.body:
        start = row_start(inner.stop, rows.variable) if isinstance(inner, ir.For) else None
        if not isinstance(inner, ir.For) or start is None or not _may_overrun(inner, start, rows, aliases):
            body.append(inner)
            continue
        if start not in measured:
            measured[start] = Variable("usual_length", INT64, ZERO), Variable("rows_end")
            before += _measuring(rows, start, *measured[start])
        stores = [each for each in inner.body if isinstance(each, ir.Store)]
        # What is stored is loaded next as whole vectors, which would wait for narrower stores to retire.
        is_wide = any(each.indices for each in stores) or has_costly_function(each.values[0] for each in stores)
        lanes = min(native_lanes(inner, vector_bytes), _LONGEST_PADDING) if is_wide else _SUMMING_LANES
        body.append(_in_whole_vectors(inner, start, lanes, *measured[start]))
    return [*before, replace(rows, body=body)]


def _may_overrun(inner: ir.For, start: Expr, rows: ir.For, aliases: Aliases) -> bool:
    """Whether it gathers, each place that it reads is one that some row is meant to read, and no write does harm."""
    if not (inner.generated and inner.independent) or inner.start is not ZERO or inner.lanes > 1:
        return False
    own, varying, changing = declared_in(inner.body), variables_in(rows), aliases.of_all(ir.buffers_written(rows.body))
    stores = [each for each in inner.body if not isinstance(each, ir.Declare)]
    if not all(isinstance(each, ir.Store) and _is_harmless(each, inner, start, rows, aliases) for each in stores):
        return False
    roots = [expression for each in stores for expression in each.expressions()]
    if cost(roots) > _LARGEST_BODY or any(each.op in ("branch", "libm") for each in walk(roots)):
        return False
    if not changing.isdisjoint(start.buffers) or not (varying - {rows.variable}).isdisjoint(start.variables):
        return False
    position, gathers = Variable("position"), False
    for each in walk(roots):
        if each.op == "load" and each.args == (inner.variable,) and isinstance(each.value, RowBuffer):
            continue
        for place in each.args if each.op == "load" else each.args[:1] if each.op == "require" else ():
            if inner.variable in place.variables or not own.isdisjoint(place.buffers):
                flat = substitute(place, {inner.variable: position - start})
                if not (varying.isdisjoint(flat.variables) and changing.isdisjoint(flat.buffers)):
                    return False
                gathers |= each.op == "load" and bool(flat.buffers)
    return gathers


def _is_harmless(store: ir.Store, inner: ir.For, start: Expr, rows: ir.For, aliases: Aliases) -> bool:
    """A sum can be given its identity. What lands in the next row's elements is replaced before that row reads it."""
    [buffer, *others] = store.buffers
    if not store.indices:
        return not others and (store.combiner is not None or buffer in declared_in(inner.body))
    if store.combiner is not None or isinstance(buffer, RowBuffer):
        return store.combiner is None and store.indices == (inner.variable,)
    if store.indices != (start + inner.variable,) or inner.stop.op == "select" or aliases.of(buffer) != {buffer}:
        return False
    first = next(each for each in ir.every_statement(rows.body) if buffer in ir.buffers_touched(each))
    return first is store and buffer.kind == "local" and buffer not in ir.buffers_read(store)


def _measuring(rows: ir.For, start: Expr, usual: Variable, end: Variable) -> ir.Body:
    """Rows are padded to the usual length, as long as they stop by `end`. That is none where scalar code does better:
    on the shortest rows, and on short ones whose branches can be predicted, as they are few or all alike.
    """

    def start_of(row: Expr) -> Expr:
        return substitute(start, {rows.variable: row})

    count, mean, middle = rows.stop - rows.start, Variable("mean_length", INT64, ZERO), Variable("middle_row")
    lengths = [start_of(middle + k + 1) - start_of(middle + k) for k in range(_SAMPLED_ROWS)]
    are_alike = all_of(apply("equal", lengths[0], each) for each in lengths[1:])
    is_few = ((rows.stop if rows.whole is None else rows.whole) < _REMEMBERED_ROWS) | (count < 2 * _SAMPLED_ROWS)
    pays = mean >= select(branch(is_few, TRUE, are_alike), _SHORTEST_PREDICTABLE, _SHORTEST)
    entries = start_of(rows.stop) - start_of(rows.start)
    return [
        ir.Let(middle, rows.start + apply("right_shift", count * 211, 9)),  # halfway is often the edge of a grid
        ir.Let(mean, branch(count > 0, node("quotient", INT64, (entries + count - 1, count)), 0)),
        ir.Let(usual, apply("minimum", mean, _LONGEST_PADDING)),
        ir.Let(end, branch(pays, start_of(rows.stop) - usual - _LONGEST_PADDING, -1)),
    ]


def _in_whole_vectors(inner: ir.For, start: Expr, lanes: int, usual: Variable, end: Variable) -> ir.If:
    length, padded = Variable("length", INT64, ZERO), Variable("padded_length", INT64, ZERO)
    entry = Variable(inner.variable.name, INT64, ZERO)
    body = [_unless_beyond(each, entry < length) for each in Copier({inner.variable: entry}).body(inner.body)]
    vectors = replace(inner, body=body, variable=entry, stop=padded, lanes=lanes, tail=0)
    wanted, entries = inner.stop.args[:2] if inner.stop.op == "select" else (TRUE, inner.stop)
    padding: ir.Body = [
        ir.Let(length, entries),
        ir.Let(padded, apply("bitwise_and", apply("maximum", length, usual) + lanes - 1, -lanes)),
        vectors,
    ]
    row = ir.If(start + entries <= end, padding, [replace(inner, stop=entries, independent=False)])
    return row if wanted is TRUE else ir.If(wanted, [row])


def _unless_beyond(statement: ir.Statement, is_inside: Expr) -> ir.Statement:
    if not isinstance(statement, ir.Store) or statement.combiner is None:
        return statement
    [value], narrow = statement.values, narrow_term(statement)
    term = value if narrow is None else narrow
    [identity] = statement.combiner.identity([term.dtype])
    return replace(statement, values=(cast(select(is_inside, term, identity), value.dtype),))
