"""Statistics of pairs: covariances, correlations and distances."""

from __future__ import annotations

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value
from plait.ir import index
from plait.ir.combiner import ADD
from plait.ir.expression import FLOAT64, ONE, Expr, apply, cast, complex_of, imag, real
from plait.library.arguments import as_array, as_flag, as_integer
from plait.library.broadcasting import elementwise
from plait.library.complex_numbers import conjugate
from plait.library.contractions import matmul
from plait.library.creation import asarray
from plait.library.joining import concatenate
from plait.library.statistics import mean
from plait.library.tables import function, function_named
from plait.library.ufuncs import call_ufunc
from plait.library.views import squeeze, transpose, with_rank


def _covariances(graph: Graph, m: Value, y: Value, rowvar: Value, spent: Expr) -> Array:
    given = [as_array(graph, each) for each in (m, y) if each is not None]
    if any(each.rank > 2 for each in given):
        raise Invalid(ValueError("an operand has more than 2 dimensions"))
    if not all(
        each.shape and graph.decide(index.less(0, each.size), "whether there are observations") for each in given
    ):
        raise Refusal("a covariance is supported on arrays that are not empty")
    rows = [with_rank(each, 2) for each in given]
    if not as_flag(graph, rowvar):  # a vector is one variable either way, and so is a second operand with one row
        turns = [given[0].rank == 2, *(graph.decide(~index.equal(each.shape[0], 1), "the layout") for each in rows[1:])]
        rows = [transpose(graph, each) if turned else each for each, turned in zip(rows, turns)]
    dtype = np.result_type(*(each.dtype for each in rows), FLOAT64)
    data = concatenate(graph, rows, dtype=dtype) if rows[1:] else asarray(graph, rows[0], dtype)
    centred = call_ufunc(graph, np.subtract, data, mean(graph, data, 1, keepdims=True))
    scale = graph.let(cast(1 / cast(index.maximum(data.shape[1] - spent, 0), FLOAT64), dtype))
    products = matmul(graph, centred, transpose(graph, conjugate(graph, centred)))
    return as_array(graph, elementwise(graph, lambda item: item * scale, products))


@function(np.cov)
def cov(
    graph: Graph, m: Value, y: Value = None, rowvar: Value = True, bias: Value = False, ddof: Value = None
) -> Array:
    spent = as_integer(graph, int(not as_flag(graph, bias)) if ddof is None else ddof)
    return squeeze(graph, _covariances(graph, m, y, rowvar, spent))


def _within_one(value: Expr) -> Expr:
    if value.dtype.kind == "c":
        return complex_of(_within_one(real(value)), _within_one(imag(value)))
    return apply("minimum", apply("maximum", value, -1), 1)


@function(np.corrcoef)
def corrcoef(graph: Graph, x: Value, y: Value = None, rowvar: Value = True) -> Value:
    matrix = squeeze(graph, _covariances(graph, x, y, rowvar, ONE))
    if not matrix.shape:
        return call_ufunc(graph, np.divide, matrix, matrix)
    spreads = graph.define(matrix.shape[:1], lambda i: cast(apply("sqrt", real(matrix.at(i, i))), matrix.dtype))
    return graph.define(matrix.shape, lambda i, j: _within_one(matrix.at(i, j) / spreads.at(i) / spreads.at(j)))


@function_named("scipy.spatial.distance.cdist")
def cdist(graph: Graph, XA: Value, XB: Value, metric: Value = "euclidean") -> Array:
    first, second = as_array(graph, XA), as_array(graph, XB)
    if metric not in ("euclidean", "sqeuclidean", "cityblock"):
        raise Refusal("cdist is supported for the metrics euclidean, sqeuclidean and cityblock")
    error = ValueError("XA and XB must be matrices with the same number of columns")
    if first.rank != 2 or second.rank != 2:
        raise Invalid(error)
    graph.check(index.equal(first.shape[1], second.shape[1]), error)

    def term(i: Expr, j: Expr, k: Expr) -> Expr:
        return apply(
            "absolute" if metric == "cityblock" else "square",
            cast(first.at(i, k), FLOAT64) - cast(second.at(j, k), FLOAT64),
        )

    totals = graph.reduce([first.shape[0], second.shape[0]], first.shape[1:], term, ADD)
    return as_array(graph, call_ufunc(graph, np.sqrt, totals)) if metric == "euclidean" else totals
