"""`plait.einsum`: contractions over any mix of dense and sparse operands, in any semiring."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid
from plait.graph.values import Array, Value, as_scalar, supported
from plait.ir.combiner import ADD, Combiner
from plait.ir.expression import ONE, DType, Expr, all_of, apply, cast
from plait.library.arguments import as_shape, convert
from plait.library.reductions import COMBINERS, combiner_for
from plait.library.tables import function_named
from plait.sparse.assembly import assembled
from plait.sparse.entries import Entries
from plait.sparse.kernels import to_dense, to_sparse
from plait.sparse.notation import Apply, Dense, Entry, Index, Node, Reduce
from plait.sparse.storage import COMPRESSED, Format, Storage
from plait.sparse.subscripts import Subscript, extents_of, parse, solved
from plait.sparse.tensor import Tensor, access, as_layout, as_operand, stored_operand
from plait.sparse.tracing import Traced


@dataclass(eq=False)
class _Factor:
    operand: Storage | Array
    subscripts: list[Subscript]

    @property
    def letters(self) -> list[str]:
        """In the order in which it is stored."""
        axes = self.operand.format.axes if isinstance(self.operand, Storage) else self.operand.order()
        return list(dict.fromkeys(letter for axis in axes for letter in self.subscripts[axis].scales))

    def element(self, places: Mapping[str, Expr]) -> Expr:
        assert isinstance(self.operand, Array)
        return self.operand.at(*(subscript.at(places) for subscript in self.subscripts))


class _Semiring:
    """`combiner` is set if the reduction is one that a `Store` can make."""

    def __init__(self, graph: Graph, dtypes: Sequence[DType], combine: Value, reduce: Value, identity: Value) -> None:
        self.traced = None if combine is None else Traced(graph, combine, dtypes)
        self.dtype = supported(np.result_type(*dtypes)) if self.traced is None else self.traced.dtype
        name = "add" if reduce is None else reduce.__name__ if isinstance(reduce, np.ufunc) else ""
        known, start = combiner_for(name, self.dtype) if name in COMBINERS else None, as_scalar(identity)
        if start is None and (known is None or identity is not None):
            raise Invalid(TypeError("einsum: this reduction needs a number as its identity"))
        if start is not None:
            self.dtype = supported(np.result_type(self.dtype, start.type() if start.python else start.dtype))
            self.identity = convert(graph, start, self.dtype)
        elif known is not None:
            [self.identity] = known.identity([self.dtype])
        self.combiner: Combiner | None = known if known and known.identity([self.dtype]) == (self.identity,) else None
        self.add: Callable[[Expr, Expr], Expr]
        if known is None:
            own = Traced(graph, reduce, [self.dtype] * 2)
            self.add = lambda total, term: cast(own(total, term), self.dtype)
        else:
            self.add = lambda total, term: known.combine([total], [term])[0]

    def term(self, *entries: Entry) -> Entry:
        values, stored = [each.value for each in entries], all_of(each.stored for each in entries)
        if self.traced is not None:
            return Entry(cast(self.traced(*values, only_if=stored), self.dtype), stored)
        return Entry(
            functools.reduce(functools.partial(apply, "multiply"), (cast(v, self.dtype) for v in values)), stored
        )


def _is_sparse(factor: _Factor) -> bool:
    return isinstance(factor.operand, Storage)


def _as_store(
    graph: Graph, factors: list[_Factor], result: Sequence[str], extents: Mapping[str, Expr], ring: _Semiring
) -> Array:
    """With at most one sparse operand, every other is located."""
    entries, places = Entries((), (), (), (), ONE, lambda step: step), dict[str, Expr]()
    for factor in filter(_is_sparse, factors):
        assert isinstance(factor.operand, Storage)
        entries, places = solved(graph, Entries.of(graph, factor.operand), factor.subscripts, extents, result)
    for letter in dict.fromkeys((*result, *(letter for factor in factors for letter in factor.letters))):
        if letter not in places:
            entries, places[letter] = entries.spread(graph, extents[letter])
    value = ring.term(*(Entry(entries.value if _is_sparse(each) else each.element(places)) for each in factors)).value
    placed = entries.with_value(value).placed([extents[k] for k in result], [places[k] for k in result])
    return placed.combined(graph, ring.combiner or ADD)


def _shortened(
    graph: Graph, factors: list[_Factor], result: str, extents: Mapping[str, Expr], ring: _Semiring
) -> list[_Factor]:
    """Sums a letter away early where that leaves a dense array with no more axes, as in A @ (B @ x)."""
    for letter in (letter for letter in extents if letter not in result):
        group = [each for each in factors if letter in each.letters]
        others = [each for each in factors if each not in group]
        needed = {*result, *(k for each in others for k in each.letters)}
        kept = [k for k in dict.fromkeys(k for each in group for k in each.letters) if k in needed]
        ranks = [len(each.letters) for each in group if not _is_sparse(each)]
        if any(map(_is_sparse, others)) and sum(map(_is_sparse, group)) <= 1 and ranks and len(kept) <= max(ranks):
            part = _Factor(_as_store(graph, group, kept, extents, ring), [Subscript({k: 1}, 0) for k in kept])
            return _shortened(graph, [*others, part], result, extents, ring)
    return factors


def _loop_order(graph: Graph, factors: list[_Factor], result: Sequence[str]) -> list[str]:
    """Each operand in turn adds its letters in its own order, and hangs on those before it, so that no two loops
    pair up unrelated entries. Larger operands go first, which leaves the cheaper ones to be transposed.
    """
    waiting = [each for each in factors if isinstance(each.operand, Storage)]
    waiting.sort(key=lambda each: -(graph.facts.example(each.operand.values.size) or 0))  # type: ignore[union-attr]
    order = dict.fromkeys(result[:1])
    while waiting:
        leading = (each for each in waiting if each.letters[0] in order)
        touching = (each for each in waiting if not order.keys().isdisjoint(each.letters))
        waiting.remove(chosen := next(leading, None) or next(touching, waiting[0]))
        order.update(dict.fromkeys(chosen.letters))
    return list(order | dict.fromkeys(letter for factor in factors for letter in factor.letters))


def _node(graph: Graph, factor: _Factor, indices: Mapping[str, Index], result: str) -> Node:
    """`indices` are in the order of the loops. A sparse operand with affine subscripts is stored anew."""
    letters = [letter for letter in indices if letter in factor.letters]
    own, storage = tuple(indices[letter] for letter in letters), factor.operand
    if isinstance(storage, Array):
        return Dense(own, lambda *at: factor.element(dict(zip(letters, at))), storage.dtype)
    plain = [subscript.letter for subscript in factor.subscripts]
    if None not in plain and len(set(plain)) == len(plain):
        return access(graph, storage, [indices[str(letter)] for letter in plain], list(indices.values()))
    if not letters:
        raise Invalid(ValueError("einsum: a sparse operand needs a letter among its subscripts"))
    extents = {letter: each.extent for letter, each in indices.items()}
    entries, places = solved(graph, Entries.of(graph, storage), factor.subscripts, extents, result)
    entries = entries.placed([each.extent for each in own], [places[letter] for letter in letters])
    storage = assembled(graph, entries, Format.of([COMPRESSED] * len(own), range(len(own))), unique=True)
    return access(graph, storage, own, own)


@function_named("plait.tensors.einsum")
def _einsum(
    graph: Graph, subscripts: Value, *given: Value, format: Value = None, order: Value = None, blocks: Value = None,
    shape: Value = None, combine: Value = None, reduce: Value = None, identity: Value = None,
) -> Value:  # fmt: skip
    if not isinstance(subscripts, str):
        raise Invalid(TypeError("einsum: the subscripts must be a string"))
    operands = [as_operand(graph, each) for each in given]
    parsed, result = parse(subscripts, [len(each.shape) for each in operands])
    asked = () if shape is None else as_shape(graph, shape)
    if shape is not None and len(asked) != len(result):
        raise Invalid(ValueError(f"einsum: the shape needs an extent for each of {result!r}"))
    axes = [pair for own, operand in zip(parsed, operands) for pair in zip(own, operand.shape)]
    extents = extents_of(graph, axes, dict(zip(result, asked)))
    ring = _Semiring(graph, [each.dtype for each in operands], combine, reduce, identity)
    layout = None if format is None else as_layout(graph, tuple(extents[k] for k in result), format, order, blocks)

    def stored() -> list[_Factor]:
        return [
            _Factor(o if isinstance(o, Array) else stored_operand(graph, o), own) for o, own in zip(operands, parsed)
        ]

    def expression(factors: list[_Factor], leading: Sequence[str]) -> tuple[Reduce, list[Index], list[Index]]:
        indices = {letter: Index(extents[letter]) for letter in _loop_order(graph, factors, leading)}
        nodes = tuple(_node(graph, factor, indices, result) for factor in factors)
        terms = Apply(nodes, ring.term, (tuple(range(len(nodes))),), ring.dtype)
        over = tuple(each for letter, each in indices.items() if letter not in result)
        return Reduce(terms, over, ring.add, ring.identity), list(indices.values()), [indices[k] for k in result]

    def make() -> Storage:
        assert layout is not None
        root, loops, kept = expression(stored(), [result[axis] for axis in layout.order])
        return to_sparse(graph, root if root.over else root.body, loops, kept, layout.format)

    if layout is not None:
        return Tensor.computed(graph, layout, make)
    with graph.at(graph.placeholder()):
        factors = stored()
        if combine is None and ring.combiner == ADD:
            factors = _shortened(graph, factors, result, extents, ring)
        is_store = ring.combiner is not None and (ring.traced is None or ring.traced.is_pure)
        if (is_store and sum(map(_is_sparse, factors)) <= 1) or not extents:
            dense = _as_store(graph, factors, result, extents, ring)
        else:
            dense = to_dense(graph, *expression(factors, ()))
    return graph.result(dense)
