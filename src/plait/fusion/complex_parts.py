"""Splits complex numbers into their parts, so that no later stage meets one.

A buffer whose memory is seen gets a last axis of extent 2. Any other becomes two buffers, which fuse and die apart.
A complex scalar takes two words among the inputs and outputs.
"""

from __future__ import annotations

from dataclasses import replace

from plait.elementary import complex_numbers
from plait.ir import statement as ir
from plait.ir.buffer import Buffer, Shape
from plait.ir.combiner import ADD
from plait.ir.expression import (
    BOOL,
    ONE,
    ZERO,
    Expr,
    Variable,
    cast,
    complex_of,
    constant,
    imag,
    part_dtype,
    real,
    walk,
)
from plait.ir.rewrite import rebuild

_TWO = constant(2)
_PARTS = {"real": real, "imag": imag}


def split_complex_numbers(program: ir.Program) -> ir.Program:
    statements = list(ir.every_statement(program.guards + program.body))
    things: list[Expr | Buffer] = [item if isinstance(item, Variable) else item.buffer for item in program.inputs]
    things += [each.buffer for each in statements if isinstance(each, ir.Declare)]
    things += walk(expression for each in statements for expression in each.expressions())
    if all(thing.dtype.kind != "c" for thing in things):
        return program
    split = _Splitter({buffer for each in statements for buffer in each.handled()})
    inputs: list[Variable | ir.Window] = []
    for item in program.inputs:
        inputs += split.names(item) if isinstance(item, Variable) else [item._replace(buffer=split.whole(item.buffer))]
    return replace(
        program,
        inputs=inputs,
        guards=split.body(program.guards),
        body=split.body(program.body),
        overlaps=[(split.whole(first), split.whole(second)) for first, second in program.overlaps],
        disjoint=[(split.whole(first), split.whole(second)) for first, second in program.disjoint],
        writeable=[*map(split.whole, program.writeable)],
    )


def _parts(value: Expr) -> list[Expr]:
    return [real(value), imag(value)] if value.dtype.kind == "c" else [value]


def _planes(like: Buffer, shape: Shape) -> list[Buffer]:
    planes = [Buffer(f"{like.name}_{part}", part_dtype(like.dtype), shape, like.order) for part in _PARTS]
    for number, plane in enumerate(planes):
        plane.serial = like.serial + number
    return planes


class _Splitter:
    """A complex expression comes out as a constant or as `complex_of` two real ones."""

    def __init__(self, handled: set[Buffer]) -> None:
        self.handled = handled
        self._buffers: dict[Buffer, list[Buffer]] = {}
        self._done: dict[Expr, Expr] = {}

    def buffers(self, old: Buffer) -> list[Buffer]:
        if old not in self._buffers:
            shape, strides = (tuple(map(self.expression, part)) for part in (old.shape, old.strides))
            dtype, order, new = part_dtype(old.dtype), old.order, old
            if dtype != old.dtype:
                if old.kind == "local" and old not in self.handled:
                    return self._buffers.setdefault(old, _planes(old, shape))
                shape, strides, order = (*shape, _TWO), (*strides, constant(dtype.itemsize)), (*order, len(order))
            if (shape, strides) != (old.shape, old.strides):
                new = Buffer(old.name, dtype, shape, order, old.kind, strides)
                new.serial = old.serial
            self._buffers[old] = [new]
        return self._buffers[old]

    def whole(self, old: Buffer) -> Buffer:
        [new] = self.buffers(old)
        return new

    def places(self, old: Buffer, indices: Shape) -> list[tuple[Buffer, Shape]]:
        """Where the parts of a complex element are."""
        new = self.buffers(old)
        return [(each, indices) for each in new] if new[1:] else [(new[0], (*indices, k)) for k in (ZERO, ONE)]

    def names(self, variable: Variable) -> list[Variable]:
        return [part for part in _parts(self.expression(variable)) if isinstance(part, Variable)]

    def expression(self, old: Expr) -> Expr:
        if old not in self._done:
            self._done[old] = self._split(old, tuple([self.expression(arg) for arg in old.args]))
        return self._done[old]

    def _split(self, old: Expr, args: tuple[Expr, ...]) -> Expr:
        is_complex = old.dtype.kind == "c"
        if old.op == "load":
            if is_complex:
                return complex_of(*(buffer.load(*at) for buffer, at in self.places(old.value, args)))
            return self.whole(old.value).load(*args)
        if isinstance(old, Variable) and is_complex:
            return complex_of(*(Variable(f"{old.name}_{part}", part_dtype(old.dtype)) for part in _PARTS))
        if old.op == "cast" and is_complex:
            dtype = part_dtype(old.dtype)
            return complex_of(*(cast(part, dtype) for part in (*_parts(args[0]), ZERO)[:2]))
        if all(arg.dtype.kind != "c" for arg in args):
            return old if args == old.args else rebuild(old, args)
        if old.op == "cast":
            return cast(real(args[0]), BOOL) | cast(imag(args[0]), BOOL)
        if old.op in ("select", "branch", "require"):
            return complex_of(*(rebuild(old, (args[0], *map(part, args[1:]))) for part in _PARTS.values()))
        return complex_numbers.DEFINITIONS[old.op](*args)

    def body(self, body: ir.Body) -> ir.Body:
        result: ir.Body = []
        for statement in body:
            for new in self._statement(statement.map_expressions(self.expression)):
                new.lines = statement.lines
                result.append(new)
        return result

    def _statement(self, statement: ir.Statement) -> ir.Body:
        match statement:
            case ir.Declare(buffer):
                return [replace(statement, buffer=new) for new in self.buffers(buffer)]
            case ir.Let(variable, value):
                return [*map(ir.Let, self.names(variable), _parts(value))]
            case ir.Store() if statement.buffers[0].dtype.kind == "c":
                return self._store(statement)
            case ir.Return(operands) | ir.Print(operands):
                words = (_parts(item) if isinstance(item, Expr) else [item] for item in operands)
                statement = replace(statement, operands=tuple(word for item in words for word in item))
            case ir.Bind(operands, references):
                windows = tuple(map(_with_parts, operands, references))
                statement = replace(statement, operands=windows, references=tuple(map(self.whole, references)))
        return [statement.map_buffers(self.whole).map_blocks(self.body)]

    def _store(self, store: ir.Store) -> ir.Body:
        """A store to `z.real` or `z.imag` has one index more than the buffer has axes."""
        if store.combiner not in (None, ADD) and store.values[0].dtype.kind == "c":
            raise NotImplementedError(f"{store.combiner} on complex numbers")
        [old], values = store.buffers, _parts(store.values[0])
        indices, only = store.indices[: len(old.shape)], store.indices[len(old.shape) :]
        places = self.places(old, indices)
        interleaved, before = places[0][0] is places[1][0], ir.Body()
        if interleaved and store.defines and store.combiner:
            planes = _planes(old, self.whole(old).shape[:-1])
            for plane, value in zip(planes, values):
                before += [ir.Declare(plane), replace(store, buffers=(plane,), values=(value,))]
            kept = [
                (axis, n) for axis, n in zip(store.axes, store.extents) if any(axis in at.variables for at in indices)
            ]
            store = ir.Store((), (), (), None, tuple(axis for axis, _ in kept), tuple(extent for _, extent in kept))
            values = [plane.load(*indices) for plane in planes]
        elif not store.axes and values[-1].buffers and not store.defines:  # it may read what the first store writes
            before.append(ir.Let(held := Variable(old.name, values[-1].dtype), values[-1]))
            values[-1] = held
        defines = store.defines and not interleaved
        return before + [
            replace(store, buffers=(buffer,), indices=at, values=(value,), defines=defines)
            for (buffer, at), value in zip([places[only[0].value]] if only else places, values)
        ]


def _with_parts(window: ir.Window, reference: Buffer) -> ir.Window:
    if reference.dtype.kind != "c":
        return window
    step = constant(reference.dtype.itemsize // 2)
    return window._replace(shape=(*window.shape, _TWO), strides=(*window.strides, step))
