"""Statistics of pairs: covariances, correlations and distances."""

from __future__ import annotations

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Value
from plait.ir import index
from plait.ir.combiner import ADD
from plait.ir.expression import FLOAT64, ONE, ZERO, Expr, apply, cast, complex_of, imag, real, select
from plait.library.arguments import as_array, as_flag, as_wide_integer
from plait.library.broadcasting import elementwise
from plait.library.complex_numbers import conjugate
from plait.library.contractions import matmul
from plait.library.creation import asarray
from plait.library.joining import concatenate
from plait.library.statistics import average
from plait.library.tables import function, function_named
from plait.library.ufuncs import call_ufunc
from plait.library.views import squeeze, transpose, with_rank


def _observations(graph: Graph, m: Value, y: Value, rowvar: Value) -> Array:
    """A row for each variable."""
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
    return as_array(graph, concatenate(graph, rows, dtype=dtype) if rows[1:] else asarray(graph, rows[0], dtype))


def _as_weights(graph: Graph, given: Value, count: Expr, *, whole: bool) -> Array:
    weights = asarray(graph, given, FLOAT64)
    if weights.rank != 1:
        raise Refusal("the weights of a covariance must be a vector")
    if whole:
        error = TypeError("fweights must be integer")
        graph.check_each(weights.shape, lambda i: apply("equal", weights.at(i), apply("rint", weights.at(i))), error)
    graph.check(index.equal(weights.size, count), RuntimeError("incompatible numbers of samples and weights"))
    graph.check_each(weights.shape, lambda i: ~(weights.at(i) < 0), ValueError("weights cannot be negative"))
    return weights


def _covariances(graph: Graph, data: Array, spent: Expr, fweights: Value = None, aweights: Value = None) -> Array:
    counts, trust = (
        None if given is None else _as_weights(graph, given, data.shape[1], whole=whole)
        for given, whole in ((fweights, True), (aweights, False))
    )
    weights = trust if counts is None else counts if trust is None else call_ufunc(graph, np.multiply, counts, trust)
    centre, totals = average(graph, data, 1, weights, True, keepdims=True)
    total, lost = cast(real(totals.at(ZERO, ZERO)), FLOAT64), cast(spent, FLOAT64)
    if trust is not None:
        lost = select(index.equal(spent, 0), 0, lost * as_array(graph, matmul(graph, weights, trust)).at() / total)
    scale = graph.let(cast(1 / apply("maximum", total - lost, 0), data.dtype))
    centred = call_ufunc(graph, np.subtract, data, centre)
    weighted = centred if weights is None else call_ufunc(graph, np.multiply, centred, weights)
    products = matmul(graph, centred, transpose(graph, conjugate(graph, weighted)))
    return as_array(graph, elementwise(graph, lambda item: item * scale, products))


@function(np.cov)
def cov(
    graph: Graph, m: Value, y: Value = None, rowvar: Value = True, bias: Value = False, ddof: Value = None,
    fweights: Value = None, aweights: Value = None,
) -> Array:  # fmt: skip
    spent = as_wide_integer(graph, int(not as_flag(graph, bias)) if ddof is None else ddof)
    return squeeze(graph, _covariances(graph, _observations(graph, m, y, rowvar), spent, fweights, aweights))


def _within_one(value: Expr) -> Expr:
    if value.dtype.kind == "c":
        return complex_of(_within_one(real(value)), _within_one(imag(value)))
    return apply("minimum", apply("maximum", value, -1), 1)


@function(np.corrcoef)
def corrcoef(graph: Graph, x: Value, y: Value = None, rowvar: Value = True) -> Value:
    matrix = squeeze(graph, _covariances(graph, _observations(graph, x, y, rowvar), ONE))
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
