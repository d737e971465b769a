"""A user's function of numbers, captured once and then placed wherever a kernel needs it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Scalar, Value, as_scalar, supported
from plait.ir import index
from plait.ir import statement as ir
from plait.ir.expression import TRUE, DType, Expr, Variable, cast, constant, select
from plait.ir.rewrite import Copier, Substitution
from plait.library.loops import Carried


def _as_expression(value: Value) -> Expr:
    if isinstance(value, Array) and not value.shape:
        return value.at()
    options = [as_scalar(each) for each in getattr(value, "alternatives", [value])]  # its type may depend on the path
    scalars = [each for each in options if each is not None]
    if len(scalars) < len(options):
        raise Invalid(TypeError("an operation on the entries of a sparse tensor must return a number"))
    dtype = supported(np.result_type(*(each.type() if each.python else each.dtype for each in scalars)))
    result = cast(scalars[0].expression, dtype)
    for position, scalar in enumerate(scalars[1:], 1):
        result = select(index.equal(value.tag, position), cast(scalar.expression, dtype), result)
    return result


class Traced:
    """One that `is_pure` is a single expression. Any other has statements, which may branch, loop or raise."""

    def __init__(self, graph: Graph, function: Value, dtypes: Sequence[DType]) -> None:
        self.graph, self.parameters, self.body = graph, [Variable("value", dtype) for dtype in dtypes], ir.Body()
        with graph.inside(self.body):
            self.result = _as_expression(graph.call(function, *map(Scalar, self.parameters)))
        own = {each.buffer for each in ir.every_statement(self.body) if isinstance(each, ir.Declare)}
        if not ir.buffers_written(self.body) <= own:
            raise Refusal("an operation on the entries of a sparse tensor may not write to an array")
        self.is_pure = all(isinstance(each, ir.Let) and not each.value.buffers for each in self.body)

    @property
    def dtype(self) -> DType:
        return self.result.dtype

    def __call__(self, *values: Expr, only_if: Expr = TRUE) -> Expr:
        names = {name: cast(value, name.dtype) for name, value in zip(self.parameters, values)}
        if self.is_pure:
            for each in self.body:
                assert isinstance(each, ir.Let)
                names[each.variable] = Substitution(names)(each.value)
            return Substitution(names)(self.result)
        copier = Copier({name: self.graph.let(value) for name, value in names.items()})
        result = Carried(self.graph, constant(0, self.dtype))
        with self.graph.when(only_if):
            self.graph.body += copier.body(self.body)
            result.set(copier.change(self.result))
        return result.get()
