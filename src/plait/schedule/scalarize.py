"""Turns small tensors into scalars. Their loops and axes are unrolled, and a local that is then only indexed by
constants becomes one register for each element. One that is indexed at run time, or handed over, stays in memory.
"""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import replace

from plait.fusion.costs import is_small
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.expression import FALSE, TRUE, Expr, constant
from plait.ir.rewrite import Copier, Substitution, map_body

_MOST_REGISTERS = 256


def scalarize(program: ir.Program) -> ir.Program:
    body = _unroll(program.body)
    return replace(program, body=_without_constants(_Registers(body).body(body)))


def _without_constants(body: ir.Body) -> ir.Body:
    """A register that only ever holds one integer, such as an element of a table of offsets, becomes that integer."""
    statements = list(ir.every_statement(body))
    uses = Counter(buffer for each in statements for buffer in (*each.written(), *each.handled()))
    fixed = {
        each.buffers[0]: each.values[0]
        for each in statements
        if isinstance(each, ir.Store) and not (each.indices or each.combiner) and each.values[0].is_constant
    }
    fixed = {
        cell: value
        for cell, value in fixed.items()
        if uses[cell] == 1 and cell.kind == "local" and cell.dtype.kind == "i"
    }

    def kept(block: ir.Body) -> ir.Body:
        touched = ((each, [each.buffer] if isinstance(each, ir.Declare) else each.written()) for each in block)
        return [each.map_blocks(kept) for each, buffers in touched if fixed.keys().isdisjoint(buffers)]

    change = Substitution(loads={cell: lambda value=value: value for cell, value in fixed.items()})
    return map_body(kept(body), change) if fixed else body


def _unroll(body: ir.Body) -> ir.Body:
    result: ir.Body = []
    for statement in body:
        if (
            isinstance(statement, ir.For)
            and statement.generated
            and statement.whole is statement.work is None
            and is_small(statement.stop)
        ):
            for trip in range(statement.stop.value):
                result += _unroll(Copier({statement.variable: constant(trip)}).body(statement.body))
        elif isinstance(statement, ir.Store):
            single = replace(statement, axes=(), extents=(), defines=False)
            for point in itertools.product(*(map(constant, range(extent.value)) for extent in statement.extents)):
                store = single.map_expressions(Substitution(dict(zip(statement.axes, point)))) if point else single
                if store.where is not FALSE:
                    result.append(store if store.where is TRUE else ir.If(store.where, [replace(store, where=TRUE)]))
        else:
            result.append(statement.map_blocks(_unroll))
    return result


class _Registers:
    def __init__(self, body: ir.Body) -> None:
        statements = list(ir.every_statement(body))
        declared = [each.buffer for each in statements if isinstance(each, ir.Declare) and each.buffer.shape]
        self.cells: dict[Buffer, dict[Expr, Buffer]] = {  # by offset, as merged loops run past the end of an axis
            buffer: {} for buffer in declared if buffer.size.is_constant and buffer.size.value <= _MOST_REGISTERS
        }
        for statement in statements if self.cells else ():
            accesses = [(load.value, load.args) for load in ir.loads(statement)]
            if isinstance(statement, ir.Store):
                accesses += [(buffer, statement.indices) for buffer in statement.buffers]
            for buffer, indices in accesses:
                if not all(at.is_constant for at in indices):
                    self.cells.pop(buffer, None)
                elif buffer in self.cells and buffer.offset(indices) not in self.cells[buffer]:
                    name = "_".join([buffer.name, *(str(at.value) for at in indices)])
                    self.cells[buffer][buffer.offset(indices)] = Buffer(name, buffer.dtype)
            for buffer in statement.handled():
                self.cells.pop(buffer, None)
        for statement in statements:
            if not all(buffer in self.cells for buffer in statement.written()):
                for buffer in statement.written():
                    self.cells.pop(buffer, None)
        self.change = Substitution(
            loads={buffer: lambda *at, buffer=buffer: self._cell(buffer, at).load() for buffer in self.cells}
        )

    def _cell(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Buffer:
        return self.cells[buffer][buffer.offset(indices)]

    def body(self, body: ir.Body) -> ir.Body:
        result: ir.Body = []
        for statement in body if self.cells else ():
            if isinstance(statement, ir.Declare) and statement.buffer in self.cells:
                result += map(ir.Declare, self.cells[statement.buffer].values())
                continue
            if isinstance(statement, ir.Store) and statement.buffers[0] in self.cells:
                cells = tuple(self._cell(buffer, statement.indices) for buffer in statement.buffers)
                statement = replace(statement, buffers=cells, indices=())
            result.append(statement.map_expressions(self.change).map_blocks(self.body))
        return result if self.cells else body
