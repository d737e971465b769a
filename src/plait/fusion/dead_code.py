"""Removes what nobody can observe. Exits, jumps and writes to inputs are observed, and so is all that they need."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.buffer import Buffer
from plait.ir.expression import TRUE


def remove_dead_code(program: ir.Program) -> ir.Program:
    aliases = Aliases(program)
    makers: defaultdict[object, list[ir.Statement]] = defaultdict(list)
    parents: dict[ir.Statement, ir.Statement] = {}
    pending: list[object] = []
    for statement in ir.every_statement(program.body):
        parents.update((inner, statement) for block in statement.blocks() for inner in block)
        for buffer in aliases.of_all(statement.written()):
            makers[buffer].append(statement)
        match statement:
            case ir.Let(variable):
                makers[variable].append(statement)
            case ir.Bind(references=references):
                for reference in references:
                    makers[reference].append(statement)
            case ir.Check(condition) if condition is TRUE:
                pass
            case ir.Check() | ir.Return() | ir.Print() | ir.Jump() | ir.Loop():
                pending.append(statement)
    pending += [item.buffer for item in program.inputs if isinstance(item, ir.Window)]

    live: set[object] = set()
    while pending:
        thing = pending.pop()
        if thing not in live:
            live.add(thing)
            pending += makers.get(thing, ())
            if isinstance(thing, Buffer):
                pending += [variable for extent in thing.shape for variable in extent.variables]
            if isinstance(thing, ir.Statement):
                pending += [*ir.buffers_read(thing), *thing.written(), *ir.variables_read(thing), parents.get(thing)]

    def keep(body: ir.Body) -> ir.Body:
        kept = (each for each in body if (each.buffer if isinstance(each, ir.Declare) else each) in live)
        return [statement.map_blocks(keep) for statement in kept]

    return replace(program, body=keep(program.body))
