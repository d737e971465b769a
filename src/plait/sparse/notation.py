"""Index notation: expressions over sparse and dense operands. Each yields a value, and whether it is stored."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plait.ir.expression import BOOL, FALSE, TRUE, DType, Expr, apply, bitcast, cast, constant, select
from plait.sparse.storage import Storage

Needs = tuple[tuple[int, ...], ...]


class Entry(NamedTuple):
    """The value means nothing where it is not stored."""

    value: Expr
    stored: Expr = TRUE

    @classmethod
    def unless_zero(cls, value: Expr) -> Entry:
        return cls(value, cast(value, BOOL))

    @property
    def or_zero(self) -> Expr:
        value, dtype = self.value, self.value.dtype
        if self.stored is FALSE:
            return constant(0, dtype)
        if self.stored is TRUE or self.stored is cast(value, BOOL):
            return value
        if dtype.kind != "f":
            return select(self.stored, value, constant(0, dtype))
        bits = np.dtype(f"i{dtype.itemsize}")  # x86 selects between floats by branching, which a merge mispredicts
        return bitcast(bitcast(value, bits) & apply("negative", cast(self.stored, bits)), dtype)


@dataclass(frozen=True, eq=False)
class Index:
    extent: Expr


class Node:
    seldom_cancels = True  # whether it stores something at nearly all the coordinates that its lattice visits

    @property
    def operands(self) -> Sequence[Node]:
        return ()

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    @cached_property
    def free(self) -> frozenset[Index]:
        return frozenset().union(*(operand.free for operand in self.operands))

    def walk(self, enters: Callable[[Node], bool] = lambda _: True) -> Iterator[Node]:
        """Operands come before what is made of them."""
        for operand in self.operands if enters(self) else ():
            yield from operand.walk(enters)
        yield self


@dataclass(frozen=True, eq=False)
class Access(Node):
    """A sparse operand with one index for each level. Its levels must be dense or compressed, and not blocked."""

    storage: Storage
    indices: tuple[Index, ...]

    @property
    def dtype(self) -> DType:
        return self.storage.values.dtype

    @cached_property
    def free(self) -> frozenset[Index]:
        return frozenset(self.indices)


@dataclass(frozen=True, eq=False)
class Dense(Node):
    """Stored everywhere, and any function of the indices: so its subscripts may be affine, or anything else."""

    indices: tuple[Index, ...]
    element: Callable[..., Expr]
    element_dtype: DType

    @property
    def dtype(self) -> DType:
        return self.element_dtype

    @cached_property
    def free(self) -> frozenset[Index]:
        return frozenset(self.indices)


@dataclass(frozen=True, eq=False)
class Apply(Node):
    """An operation on the operands' entries. It can store something only where all of one group in `needs` do.

    It is `moderate` if its size is at most that of the product of its operands' sizes, each plus one.
    """

    arguments: tuple[Node, ...]
    function: Callable[..., Entry]
    needs: Needs
    result_dtype: DType
    moderate: bool = False
    seldom_cancels: bool = False

    @property
    def operands(self) -> Sequence[Node]:
        return self.arguments

    @property
    def dtype(self) -> DType:
        return self.result_dtype


@dataclass(frozen=True, eq=False)
class Reduce(Node):
    """Combines what the body stores over some indices. It stores nothing for no terms, nor zeros that it `drops`.

    One that has a workspace may `then` combine other operands into it, which store each coordinate at most once.
    """

    body: Node
    over: tuple[Index, ...]
    combine: Callable[[Expr, Expr], Expr]
    identity: Expr
    drops: bool = False
    then: tuple[Node, ...] = ()

    @property
    def operands(self) -> Sequence[Node]:
        return (self.body, *self.then)

    @property
    def dtype(self) -> DType:
        return self.identity.dtype

    @cached_property
    def free(self) -> frozenset[Index]:
        return self.body.free - set(self.over)


def intersection(operands: Sequence[Node], function: Callable[..., Expr], dtype: DType) -> Apply:
    """Stored where all operands are."""

    def entry(*entries: Entry) -> Entry:
        stored = TRUE
        for each in entries:
            stored &= each.stored
        return Entry(function(*(each.value for each in entries)), stored)

    return Apply(tuple(operands), entry, (tuple(range(len(operands))),), dtype, moderate=False)
