"""Lets a kernel that outgrows the cache write its results past it, which saves reading each line first.

Only whole, aligned cache lines can go that way. A long row therefore starts with a scalar loop up to the first.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from plait.fusion.costs import cost
from plait.ir import statement as ir
from plait.ir.aliasing import Aliases
from plait.ir.bounds import slope
from plait.ir.buffer import Buffer
from plait.ir.expression import BOOL, ZERO, Expr, Variable, apply, constant, select
from plait.ir.rewrite import Copier, substitute
from plait.runtime import Target
from plait.schedule.loops import CACHE_LINE, declared_in

_CACHE_BYTES = 32 << 20
_LEAST_RESULT, _LEAST_TEMPORARY = 4 << 20, 24 << 20  # bytes; below them, what comes next finds much of it in cache
_LONG_ROW = 2048  # bytes
_CHEAP_BODY, _BUSY_BODY = 24, 64  # instructions: worth a scalar copy of the loop, and no longer bound by memory


class StreamedStore(ir.Store):
    """Goes past the cache if `is_large` holds. The pool's atomic operations order it before other threads' loads."""

    def __init__(self, store: ir.Statement, is_large: Expr) -> None:
        vars(self).update(vars(store))
        self.is_large = is_large

    def expressions(self) -> tuple[Expr, ...]:
        return (*super().expressions(), self.is_large)


def stream_large_results(program: ir.Program, target: Target) -> ir.Program:
    aliases, readers = Aliases(program), _readers(program.body)

    def visit(body: ir.Body) -> ir.Body:
        result: ir.Body = []
        for each in body:
            is_launch = isinstance(each, ir.For) and each.work is not None
            result += (
                _launch(each, aliases, readers) if isinstance(each, ir.For) and is_launch else [each.map_blocks(visit)]
            )
        return result

    has_streams = target.triple.startswith("x86") and target.vector_bytes >= 32
    return replace(program, body=visit(program.body)) if has_streams else program


def _readers(body: ir.Body) -> Counter[Buffer]:
    return Counter(
        buffer for each in ir.every_statement(body) for part in each.expressions() for buffer in part.buffers
    )


def _bytes(buffer: Buffer) -> Expr:
    return buffer.size * buffer.dtype.itemsize


def _launch(launch: ir.For, aliases: Aliases, readers: Counter[Buffer]) -> ir.Body:
    statements = list(ir.every_statement(launch.body))
    # Several passes over a row would write in bursts, which took a quarter longer than prefetching the row.
    if any(
        isinstance(each, ir.Prefetch) or (isinstance(each, ir.Declare) and each.buffer.shape) for each in statements
    ):
        return [launch]
    own = declared_in(launch.body).union(*(each.references for each in statements if isinstance(each, ir.Bind)))
    loops = (each for each in statements if isinstance(each, ir.For) and each.lanes > 1)
    stores = (each for loop in loops for each in loop.body if isinstance(each, ir.Store))
    just_made = {each.buffers[0].load(*each.indices) for each in stores}  # and so still in a register
    read = {load.value for each in statements for load in ir.loads(each) if load not in just_made}
    read.update(*(each.buffers for each in statements if isinstance(each, ir.Store) and each.combiner))
    written = ir.buffers_written(launch.body) - own
    results = {each for each in written if each.kind == "local" and aliases.of(each).isdisjoint(read)}
    results = {each for each in results if not each.size.is_constant and not each.size.buffers}
    is_large, streamed = Variable("is_large", BOOL), dict[Buffer, None]()

    def visit(body: ir.Body) -> ir.Body:
        result: ir.Body = []
        for each in body:
            if not isinstance(each, ir.For) or each.lanes == 1:
                result.append(each.map_blocks(visit))
            elif stores := {old: StreamedStore(old, is_large) for old in each.body if _fills_lines(old, each, results)}:
                streamed.update(dict.fromkeys(store.written()[0] for store in stores))
                marked: ir.Body = [stores.get(old, old) for old in each.body]
                result += _aligned(replace(each, body=marked), is_large)
            else:
                result.append(each)
        return result

    body = visit(launch.body) if results else launch.body
    if not streamed:
        return [launch]
    assert launch.work is not None
    made = sum(map(_bytes, streamed), ZERO)
    inputs = (each for each in read - own - written if not each.size.buffers and each.kind != "reference")
    carried = (each for each in read - own - written if each.kind == "reference")
    touched = made + sum((_bytes(each) for each in inputs), ZERO) + (made if any(carried) else ZERO)
    covers = launch.work > next(iter(streamed)).size  # unlike a step that writes one row of its history
    is_read_next = not aliases.of_all(streamed).isdisjoint(readers - _readers(launch.body))
    least = _LEAST_TEMPORARY if is_read_next else _LEAST_RESULT
    return [ir.Let(is_large, (touched > _CACHE_BYTES) & (made > least) & covers), replace(launch, body=body)]


def _fills_lines(store: ir.Statement, loop: ir.For, results: set[Buffer]) -> bool:
    if not (isinstance(store, ir.Store) and store.buffers[0] in results) or loop.stop.buffers:
        return False
    offset = store.buffers[0].offset(store.indices)
    step = None if offset.buffers else slope(offset, loop.variable)
    size = store.buffers[0].dtype.itemsize
    return step is constant(size) and not size * loop.lanes % CACHE_LINE and _cost(loop) <= _BUSY_BODY


def _aligned(loop: ir.For, is_large: Expr) -> ir.Body:
    """Arrays start on a line, and so do the chunks of a flat loop."""
    store = next(each for each in loop.body if isinstance(each, StreamedStore))
    offset, size = store.buffers[0].offset(store.indices), store.buffers[0].dtype.itemsize
    if offset is loop.variable * size or not loop.tail or _cost(loop) > _CHEAP_BODY:
        return [loop]
    ahead = apply("bitwise_and", -substitute(offset, {loop.variable: loop.start}), CACHE_LINE - 1)
    head = select(is_large & ((loop.stop - loop.start) * size >= _LONG_ROW), ahead, 0)
    middle = loop.start + apply("right_shift", head, size.bit_length() - 1)
    return [Copier({}).statement(replace(loop, stop=middle, lanes=1, tail=0)), replace(loop, start=middle)]


def _cost(loop: ir.For) -> int:
    return cost(value for each in ir.every_statement(loop.body) if isinstance(each, ir.Store) for value in each.values)
