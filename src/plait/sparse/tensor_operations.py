"""Elementwise operations on sparse tensors: the operators, and the user's own for each case of presence."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value, as_scalar, supported
from plait.ir.expression import BOOL, FALSE, INT64, DType, all_of, cast, constant, select
from plait.library.arguments import require_shape
from plait.library.tables import method
from plait.sparse.kernels import to_sparse
from plait.sparse.matrix import Matrix
from plait.sparse.notation import Apply, Dense, Entry, Index, Needs, Node
from plait.sparse.storage import (
    Storage,
)
from plait.sparse.tensor import Tensor, access, as_operand, stored_operand
from plait.sparse.tracing import Traced


def _applied(
    graph: Graph, operands: Sequence[Tensor | Matrix | Array], entry: Callable[..., Entry], needs: Needs, dtype: DType,
    *, with_indices: bool = False,
) -> Tensor:  # fmt: skip
    """An elementwise operation, in the format of the first tensor."""
    like = next(each for each in operands if isinstance(each, Tensor))
    for operand in operands:
        require_shape(graph, operand.shape or like.shape, like.shape, "the operands have different shapes")
    indices = [Index(extent) for extent in like.shape]
    order = [indices[axis] for axis in like.layout.order]

    def node(operand: Tensor | Matrix | Array) -> Node:
        if isinstance(operand, Array):
            return Dense(tuple(indices[: operand.rank]), operand.at, operand.dtype)
        return access(graph, stored_operand(graph, operand), indices, order)

    def make() -> Storage:
        places = [Dense((each,), lambda at: at, INT64) for each in indices if with_indices]
        root = Apply((*map(node, operands), *places), entry, needs, dtype)
        return to_sparse(graph, root, order, indices, like.layout.format)

    return Tensor.computed(graph, like.layout, make)


def _by_presence(
    graph: Graph, operands: Sequence[Tensor | Matrix | Array], cases: dict[tuple[int, ...], Value]
) -> Tensor:
    """`cases` has a function, or a number, for each set of operands that may be the ones present."""
    traced = {group: case for group, case in cases.items() if case is not None}
    numbers = {group: as_scalar(case) for group, case in traced.items()}
    functions = {
        group: Traced(graph, case, [operands[k].dtype for k in group])
        for group, case in traced.items()
        if numbers[group] is None
    }
    constants = {group: number for group, number in numbers.items() if number is not None}
    kinds = [each.dtype for each in functions.values()] + [
        each.type() if each.python else each.dtype for each in constants.values()
    ]
    dtype = supported(np.result_type(*kinds)) if kinds else operands[0].dtype

    def entry(*entries: Entry) -> Entry:
        value, stored = constant(0, dtype), FALSE
        for group in traced:
            applies = all_of(each.stored if k in group else ~each.stored for k, each in enumerate(entries))
            if group in constants:
                own = constants[group].expression
            else:
                own = functions[group](*(entries[k].value for k in group), only_if=applies)
            value, stored = (
                cast(own, dtype) if stored is FALSE else select(applies, cast(own, dtype), value),
                stored | applies,
            )
        return Entry(value, stored)

    return _applied(graph, operands, entry, tuple(traced), dtype)


@method("map", Tensor)
def _map(graph: Graph, tensor: Tensor, present: Value, absent: Value = None) -> Tensor:
    if absent is not None and as_scalar(absent) is None:
        raise Invalid(TypeError("`absent` must be a number or None"))
    return _by_presence(graph, [tensor], {(0,): present, (): absent})


@method("combine", Tensor)
def _combine(
    graph: Graph, tensor: Tensor, other: Value, both: Value = None, left: Value = None, right: Value = None
) -> Tensor:
    return _by_presence(graph, [tensor, as_operand(graph, other)], {(0, 1): both, (0,): left, (1,): right})


@method("select", Tensor)
def _select(graph: Graph, tensor: Tensor, keep: Value) -> Tensor:
    test = Traced(graph, keep, [tensor.dtype, *[INT64] * len(tensor.shape)])

    def entry(own: Entry, *indices: Entry) -> Entry:
        return Entry(own.value, own.stored & cast(test(own.value, *(each.value for each in indices)), BOOL))

    return _applied(graph, [tensor], entry, ((0,),), tensor.dtype, with_indices=True)


@method("__operate__", Tensor)
def _operate(graph: Graph, python_operator: Any, *operands: Value) -> Tensor:
    """A sum stores the union of the patterns, and a product the intersection."""
    tensor = next(each for each in operands if isinstance(each, Tensor))
    if python_operator is operator.neg or (
        python_operator is operator.mul and any(as_scalar(each) is not None for each in operands)
    ):
        values = graph.call(python_operator, *(tensor.values if each is tensor else each for each in operands))
        return Tensor.computed(graph, tensor.layout, lambda: tensor.storage(graph).with_values(values))
    if python_operator is not operator.mul and not (
        python_operator in (operator.add, operator.sub) and operands[0] is tensor
    ):
        raise Refusal("sparse tensors have the operators +, - and *")
    sides = [as_operand(graph, each) for each in operands]
    operation = Traced(graph, python_operator, [each.dtype for each in sides])

    def entry(a: Entry, b: Entry) -> Entry:
        if python_operator is operator.mul:
            return Entry(operation(a.value, b.value), a.stored & b.stored)
        return Entry(operation(a.or_zero, b.or_zero), a.stored | b.stored)

    return _applied(
        graph, sides, entry, ((0, 1),) if python_operator is operator.mul else ((0,), (1,)), operation.dtype
    )
