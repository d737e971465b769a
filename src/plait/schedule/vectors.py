"""Chooses the loops that run as vectors, and their widths. The code generator then widens what they hold."""

from __future__ import annotations

from dataclasses import replace

from plait.fusion.costs import cost, has_costly_function, is_small
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.bounds import slope
from plait.ir.expression import ZERO, Expr, apply, constant, terms, walk
from plait.ir.rewrite import Copier
from plait.schedule.loops import declared_in, has_loop
from plait.schedule.steps import Steps

WIDEST_INTERLEAVING = 16  # elements between lanes, up to which whole vectors are loaded and shuffled
_LARGEST_LANE_BUFFER = 256
_MOST_LANES = 64
_MOST_STRIDED = 16  # lanes that are loaded one by one; more only lengthen the code and the scalar tail
_NARROWEST_MASKED = 32  # bytes: narrower vectors have no masked loads
_TRIVIAL_BODY, _SHORT_BODY, _LONG_BODY = 16, 200, 400  # instructions; memory bounds the first, compile time the last


def choose_vectors(program: ir.Program, vector_bytes: int) -> ir.Program:
    aliases = Aliases(program)

    def visit(body: ir.Body, most: int = 4) -> ir.Body:
        result: ir.Body = []
        for each in body:
            if isinstance(each, ir.For) and each.lanes > 1:
                result.append(each)
            elif isinstance(each, ir.For) and _suits_vectors(each):
                result += _in_one_sweep(_widened(each, vector_bytes, aliases, most))
            elif isinstance(each, ir.If) and ir.THREAD_COUNT in each.condition.variables:
                # The copy for a few very long rows seldom runs, and memory bounds it, so it gets the least code.
                result.append(replace(each, then=visit(each.then, 1), otherwise=visit(each.otherwise, most)))
            else:
                result.append(each.map_blocks(lambda block: visit(block, most)))
        return result

    return replace(program, body=visit(program.body))


def _can_widen(statement: ir.Statement) -> bool:
    if isinstance(statement, ir.Declare):
        return statement.buffer.size.is_constant and statement.buffer.size.value <= _LARGEST_LANE_BUFFER
    return not statement.handled()


def _accesses(loop: ir.For) -> list[Expr]:
    own = declared_in(loop.body)
    return [access for access in ir.accesses(loop.body) if access.args and access.value not in own]


def _expressions(loop: ir.For) -> list[Expr]:
    return [
        expression
        for statement in ir.every_statement(loop.body)
        for expression in (statement.values if isinstance(statement, ir.Store) else statement.expressions())
    ]


def _suits_vectors(loop: ir.For) -> bool:
    statements = list(ir.every_statement(loop.body))
    if not loop.independent or loop.work is not None or is_small(loop.stop) or not all(map(_can_widen, statements)):
        return False
    if not loop.across and any(
        isinstance(each, ir.For) and (each.independent or each.generated) for each in statements
    ):
        return False
    own = declared_in(loop.body) | {each.variable for each in statements if isinstance(each, ir.Let)}
    together = apart = 0
    runs = set()  # neighbours that are strided alike are loaded together and transposed
    for access in _accesses(loop):
        offset = access.value.offset(access.args)
        step = slope(offset, loop.variable)
        if step is None or not own.isdisjoint(access.buffers | access.variables):
            apart += 1
        elif step.is_constant and abs(step.value) <= WIDEST_INTERLEAVING * access.dtype.itemsize:
            together += step is not ZERO
        else:
            runs.add((access.value, offset - terms(offset).get((), 0)))
    written = ir.buffers_written(loop.body)
    strided = sum(buffer not in written for buffer, _ in runs)  # such a load is about as dear as one of a scalar loop
    apart += len(runs) - strided
    if loop.across and has_loop(loop.body):
        return True  # even lanes that are loaded one by one break the chain of a sum
    sums = sum(isinstance(each, ir.Store) and bool(each.combiner) and not each.indices for each in loop.body)
    return cost(_expressions(loop)) + together + sums * bool(strided) >= 3 * apart + strided


def native_lanes(loop: ir.For, vector_bytes: int) -> int:
    """Those of one vector of the narrowest float that the loop computes with, or else of its widest element."""
    floats = [node.dtype.itemsize for node in walk(_expressions(loop)) if node.dtype.kind == "f" and node.args]
    return vector_bytes // min(floats or [max([access.dtype.itemsize for access in _accesses(loop)], default=8)])


def _widened(loop: ir.For, vector_bytes: int, aliases: Aliases, most: int) -> ir.For:
    """A short body gets several vectors a trip, which hides the latency of its chain and of its sums."""
    roots, accesses = _expressions(loop), _accesses(loop)
    native, work = native_lanes(loop, vector_bytes), cost(roots) + len(accesses)
    sums = sum(isinstance(each, ir.Store) and each.combiner is not None for each in ir.every_statement(loop.body))
    # Where each lane sums in a register, handing that sum over starts no chain.
    chains = sums - sum(isinstance(each, ir.Store) and bool(each.combiner) for each in loop.body if loop.across)
    interleaved = any(
        slope(access.value.offset(access.args), loop.variable) not in (ZERO, constant(access.dtype.itemsize))
        for access in accesses
    )
    vectors = 2
    takes_steps = any(isinstance(each, Steps) for each in loop.body)
    if (interleaved and not takes_steps) or work > _LONG_BODY or (sums > 2 and not loop.across):
        vectors = 1
    elif (
        work <= _SHORT_BODY
        and (chains == 1 or takes_steps or work > _TRIVIAL_BODY)
        and not (loop.across and _walks_lists(loop))
    ):
        vectors = 4
    if not loop.across and any(isinstance(each, ir.Store) and each.combiner and each.indices for each in loop.body):
        most = min(most, 2)  # sums in memory form no chain
    if loop.stop.buffers:
        vectors = min(vectors, 2 if work <= _TRIVIAL_BODY else 1)
        # A row that mostly gathers gains from whole vectors, which break the chain of its sum, but not from a mask.
        interleaved = vector_bytes < _NARROWEST_MASKED or (interleaved and not has_costly_function(roots))
    steps = (slope(access.value.offset(access.args), loop.variable) for access in accesses)
    if any(step is not None and not step.is_constant for step in steps):
        native = min(native, _MOST_STRIDED)
    lanes = min(native * min(vectors, most), _MOST_LANES)
    # A piece of a loop that holds other loops may be cut anywhere.
    extent = loop.stop - loop.start if loop.whole is None or (has_loop(loop.body) and not loop.across) else loop.whole
    if index.exact_quotient(extent, constant(native)) is not None:
        while index.exact_quotient(extent, constant(lanes)) is None:
            lanes //= 2
    divisible = index.exact_quotient(extent, constant(lanes)) is not None
    statements = list(ir.every_statement(loop.body))
    loaded = {load.value for each in statements for load in ir.loads(each)} - declared_in(loop.body)
    idempotent = not sums and loaded.isdisjoint(aliases.of_all(ir.buffers_written(loop.body)))
    # A third copy of the body pays only where its stores dominate.
    repeats = idempotent and work <= _TRIVIAL_BODY and not loop.stop.buffers and not has_loop(loop.body)
    # Under a mask, interleaved elements move one by one anyway, and scalar code for that is less to compile.
    return replace(loop, lanes=lanes, tail=0 if divisible else 1 if interleaved else native, repeats=repeats)


def _walks_lists(loop: ir.For) -> bool:
    return any(isinstance(each, ir.For) and each.stop.buffers for each in ir.every_statement(loop.body))


def _in_one_sweep(loop: ir.For) -> ir.Body:
    """Each trip across walks a list of gathered rows, so a loop of twice the lanes goes first and makes fewer walks."""
    lanes = 2 * loop.lanes
    if not (loop.across and _walks_lists(loop)) or lanes > _MOST_LANES or cost(_expressions(loop)) > _SHORT_BODY:
        return [loop]
    middle = loop.start + apply("bitwise_and", apply("maximum", loop.stop - loop.start, 0), -lanes)
    wide = replace(loop, stop=middle, lanes=lanes, tail=0)
    return [Copier({}).statement(wide), replace(loop, start=middle)]
