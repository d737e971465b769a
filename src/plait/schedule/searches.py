"""Runs `any`, `all` and the `argmax` of narrow values block by block, and stops once the answer is known.

Positions are wider than such values and would set the pace. So `argmax` finds the block first, and looks only there.
"""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.costs import is_small
from plait.ir import statement as ir
from plait.ir.buffer import Buffer
from plait.ir.combiner import Combiner
from plait.ir.expression import BOOL, INT64, ZERO, Expr, Variable, apply, serials, walk
from plait.ir.rewrite import Copier

_BLOCK = 2048
_OPPOSITE = {"maximum": "minimum", "minimum": "maximum"}


def search_in_blocks(program: ir.Program) -> ir.Program:
    def visit(body: ir.Body) -> ir.Body:
        result: ir.Body = []
        for each in body:
            if isinstance(each, ir.For) and (each.lanes > 1 or each.across):
                result.append(each)
            else:
                result += (isinstance(each, ir.For) and _searched(each)) or [each.map_blocks(visit)]
        return result

    return replace(program, body=visit(program.body))


def _searched(loop: ir.For) -> ir.Body | None:
    if not (loop.generated and loop.independent and loop.work is None) or loop.stop.buffers or is_small(loop.stop):
        return None
    match loop.body:
        case [ir.Store((total, *_), (), (value, *_), Combiner(name) as combiner) as store]:
            if total in value.buffers or any(each.op == "require" for each in walk(store.values)):
                return None
        case _:
            return None
    if name in ("argmax", "argmin") and value.dtype.itemsize <= 2 and value.dtype.kind in "biu":
        position = store.values[1].args[0] if store.values[1].op == "cast" else store.values[1]
        return _first_extreme(loop, value, combiner) if position is loop.variable else None
    if value.dtype == BOOL and name != "bitwise_xor":
        block, [identity] = Variable("block", INT64, ZERO), combiner.identity([BOOL])
        return [_until(apply("not_equal", total.load(), identity), loop, block, [_piece(loop, block)])]
    return None


def _piece(loop: ir.For, block: Expr) -> ir.For:
    start = loop.start + block * _BLOCK
    whole = loop.stop if loop.start is ZERO else loop.whole
    return replace(loop, start=start, stop=apply("minimum", start + _BLOCK, loop.stop), whole=whole)


def _until(done: Expr, loop: ir.For, block: Variable, body: ir.Body) -> ir.Block:
    count, end = apply("right_shift", loop.stop - loop.start + _BLOCK - 1, _BLOCK.bit_length() - 1), next(serials)
    return ir.Block([ir.For([*body, ir.If(done, [ir.Jump(end)])], block, ZERO, count, generated=True)], end)


def _first_extreme(loop: ir.For, value: Expr, combiner: Combiner) -> ir.Body:
    plain, block = Combiner(combiner.name[3:] + "imum"), Variable("block", INT64, ZERO)
    best, where, extreme = Buffer("best", value.dtype), Buffer("where", INT64), Buffer("extreme", value.dtype)
    [least], [unbeatable] = plain.identity([value.dtype]), Combiner(_OPPOSITE[plain.name]).identity([value.dtype])
    body = [
        ir.Declare(extreme),
        ir.Store((extreme,), (), (least,)),
        Copier({}).statement(replace(_piece(loop, block), body=[ir.Store((extreme,), (), (value,), plain)])),
        ir.Store((best, where), (), (extreme.load(), block), combiner),
    ]
    found = Variable("block", INT64, ZERO)
    return [
        *(ir.Declare(best), ir.Store((best,), (), (least,)), ir.Declare(where), ir.Store((where,), (), (ZERO,))),
        ir.If(loop.stop - loop.start > _BLOCK, [_until(apply("equal", best.load(), unbeatable), loop, block, body)]),
        ir.Let(found, where.load()),
        _piece(loop, found),
    ]
