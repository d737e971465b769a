"""Subscripts: integers and slices give views, and index arrays give gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from plait.graph.builder import Graph
from plait.graph.errors import Invalid, Refusal
from plait.graph.values import Array, Range, Scalar, Value, as_scalar
from plait.ir import index
from plait.ir.bounds import nonnegative
from plait.ir.buffer import Shape
from plait.ir.combiner import Combiner
from plait.ir.estimate import memory_order
from plait.ir.expression import BOOL, INT64, ONE, TRUE, UINT64, ZERO, Expr, apply, cast, select, terms
from plait.library.arguments import as_array, as_integer, compiled_in, convert
from plait.library.broadcasting import common_shape, stretch
from plait.library.coordinates import guess_inside
from plait.library.masks import nonzero
from plait.library.tables import function
from plait.library.ufuncs import assign
from plait.library.views import drop_axes

_SHORT = 16  # a slice assumes that an axis is longer than a constant bound up to this, as nearly all are


def _out_of_bounds() -> IndexError:
    return IndexError("an index is out of bounds")


def _holds(graph: Graph, condition: Expr) -> Expr:
    """The condition, folded by a guard where it only asks whether one size passes a small constant."""
    condition = graph.facts.simplified(condition)
    if not condition.is_constant:
        gap = terms(condition.args[1] - condition.args[0])
        if abs(gap.pop((), 0)) <= _SHORT and len(gap) == 1 and (answer := graph.facts.prefer(condition)) is not None:
            return TRUE if answer else ~TRUE
    return condition


def _clamp(graph: Graph, value: Expr, low: Expr, high: Expr | None = None) -> Expr:
    above = _holds(graph, index.less_equal(low, value))
    value = select(above, value, low) if above.is_constant else index.maximum(value, low)
    if high is None:
        return value
    below = _holds(graph, index.less_equal(value, high))
    return select(below, value, high) if below.is_constant else index.minimum(value, high)


def trip_count(graph: Graph, start: Expr, stop: Expr, step: Expr) -> Expr:
    """len(range(start, stop, step)), for a step that is not zero."""
    forward = index.less(0, step)
    span, stride = select(forward, stop - start, start - stop), select(forward, step, -step)
    stride = index.maximum(stride, 1)
    return index.divide(_clamp(graph, span, ZERO) + stride - 1, stride)[0]


def slice_range(graph: Graph, key: slice, extent: Expr) -> Range:
    """The indices that a slice picks from an axis."""
    step = ONE if key.step is None else compiled_in(graph, as_integer(graph, key.step))
    graph.check(~index.equal(step, 0), ValueError("slice step cannot be zero"))
    forward = graph.decide(index.less(0, step), "the direction of a slice")
    low, high = (ZERO, extent) if forward else (-ONE, extent - 1)

    def bound(given: Value, default: Expr) -> Expr:
        if given is None:
            return default
        value = as_integer(graph, given)
        negative = _holds(graph, index.less(value, 0))
        if not negative.is_constant:
            return _clamp(graph, select(negative, value + extent, value), low, high)
        return _clamp(graph, value + extent, low) if negative is TRUE else _clamp(graph, value, value, high)

    start, stop = bound(key.start, low if forward else high), bound(key.stop, high if forward else low)
    return Range(start, stop, step, trip_count(graph, start, stop, step))


def wrap(graph: Graph, position: Expr, extent: Expr) -> tuple[Expr, Expr]:
    """An index that may count from the end, as one from the start, and whether it is inside the extent."""
    if position.dtype.kind == "u":
        position = cast(position, INT64)
        if nonnegative(position):
            return position, position < extent
    position = cast(position, INT64)
    if position.buffers:
        position = select(position < 0, position + extent, position)
    else:
        position = select(graph.facts.simplified(index.less(position, 0)), position + extent, position)
        if position.op != "select":
            return position, index.less_equal(0, position) & index.less(position, extent)
    return position, cast(position, UINT64) < cast(extent, UINT64)


def checked_positions(graph: Graph, indices: Array, extent: Expr) -> Array:
    """Checks an index array. The result is inside the extent whatever the check finds, so the two can fuse."""
    if indices.dtype.kind not in "iu":
        raise Invalid(IndexError("arrays used as indices must be of integer (or boolean) type"))
    if guess_inside(graph, indices, extent):
        return graph.define(indices.shape, lambda *at: cast(indices.at(*at), INT64), indices.order())
    graph.check(index.less(0, extent) | index.equal(indices.size, 0), _out_of_bounds())
    graph.check_each(indices.shape, lambda *at: wrap(graph, indices.at(*at), extent)[1], _out_of_bounds())

    def safe(*at: Expr) -> Expr:
        position = cast(wrap(graph, indices.at(*at), extent)[0], UINT64)
        return cast(apply("minimum", position, cast(extent - 1, UINT64)), INT64)

    return graph.define(indices.shape, safe, indices.order())


@dataclass
class Selection:
    """The elements `source[place(*indices)]` over `shape`. With no `place`, it is the view `source` itself."""

    source: Array
    shape: Shape
    place: Callable[..., Sequence[Expr]] | None = None
    order: Sequence[int] | None = None
    is_element: bool = False

    def read(self, graph: Graph) -> Array:
        place = self.place
        if place is None:
            return self.source
        return graph.define(self.shape, lambda *at: self.source.at(*place(*at)), self.order)


def _parse(graph: Graph, item: Value) -> Value:
    """One part of a key as None, an ellipsis, a slice, an integer expression or an array."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    scalar = as_scalar(item)
    if scalar is not None:
        if scalar.dtype.kind in "fc":
            raise Invalid(IndexError("only integers, slices, ellipsis, None and integer or boolean arrays are indices"))
        if scalar.dtype != BOOL:
            return as_integer(graph, scalar)
    elif isinstance(item, Array | list | tuple | range | Range):
        array = as_array(graph, item, INT64 if isinstance(item, list | tuple) and not item else None)
        if array.shape or array.dtype != BOOL:
            return array
    raise Refusal("this kind of index is not supported")


def _axes_used(item: Value) -> int:
    return item.rank if isinstance(item, Array) and item.dtype == BOOL else int(item is not None and item is not ...)


def select_elements(graph: Graph, array: Array, key: Value) -> Selection:
    items = [_parse(graph, item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = array.rank - sum(map(_axes_used, items))
    ellipses = sum(item is ... for item in items)
    if spare < 0 or ellipses > 1:
        raise Invalid(IndexError("too many indices for array"))
    advanced = [number for number, item in enumerate(items) if isinstance(item, Array | Expr)]
    shape: list[Expr] = []
    parts: list[tuple[Expr, Expr, int]] = []  # for each axis of the array: start, step, and the view's axis
    gathered: dict[int, Array] = {}
    first_advanced = 0
    for number, item in enumerate(items if ellipses else [*items, ...]):
        if advanced and number == advanced[0]:
            first_advanced = len(shape)
        extents = array.shape[len(parts) :]
        if item is None:
            shape.append(ONE)
        elif isinstance(item, Expr):
            position, inside = wrap(graph, item, extents[0])
            graph.check(inside, _out_of_bounds())
            parts.append((position, ZERO, 0))
        elif isinstance(item, slice):
            picked = slice_range(graph, item, extents[0])
            parts.append((picked.start, picked.step, len(shape)))
            shape.append(picked.count)
        else:
            if item is not ...:
                gathered.update(enumerate(_positions(graph, item, extents), len(shape)))
            for extent in extents[: spare if item is ... else _axes_used(item)]:
                parts.append((ZERO, ONE, len(shape)))
                shape.append(extent)
    view = array.view(shape, lambda *at: [start if step is ZERO else start + step * at[k] for start, step, k in parts])
    if not gathered:
        return Selection(view, view.shape, is_element=not shape and not ellipses)
    adjacent = advanced == list(range(advanced[0], advanced[-1] + 1))
    selection = _gather(graph, view, gathered, first_advanced if adjacent else 0)
    selection.is_element = not selection.shape and not ellipses
    return selection


def _positions(graph: Graph, item: Array, extents: Shape) -> Sequence[Array]:
    if item.dtype != BOOL:
        return [checked_positions(graph, item, extents[0])]
    for own, extent in zip(item.shape, extents):
        graph.check(index.equal(own, extent), IndexError("boolean index did not match indexed array"))
    positions: Sequence[Array] = graph.once(item, lambda: nonzero(graph, item))
    return positions


def _gather(graph: Graph, view: Array, gathered: dict[int, Array], insert_at: int) -> Selection:
    error = IndexError("shape mismatch: indexing arrays could not be broadcast together")
    common = common_shape(graph, [positions.shape for positions in gathered.values()], error)
    stretched = {axis: stretch(graph, positions, common) for axis, positions in gathered.items()}
    others = [axis for axis in range(view.rank) if axis not in gathered]
    extents = [view.shape[axis] for axis in others]
    stop = insert_at + len(common)

    def place(*at: Expr) -> list[Expr]:
        rest = iter((*at[:insert_at], *at[stop:]))
        return [
            stretched[axis].at(*at[insert_at:stop]) if axis in gathered else next(rest) for axis in range(view.rank)
        ]

    # NumPy lays the index arrays' axes out first, wherever they stand in the shape.
    outer = memory_order([positions.paces() for positions in stretched.values()], len(common))
    inner = drop_axes(view, list(gathered)).order()
    if any(extent is not ONE for extent in extents):
        outer = tuple(range(len(common)))
    order = [insert_at + axis for axis in outer] + [axis + len(common) * (axis >= insert_at) for axis in inner]
    return Selection(view, (*extents[:insert_at], *common, *extents[insert_at:]), place, order)


def get_item(graph: Graph, array: Array, key: Value) -> Value:
    selection = select_elements(graph, array, key)
    result = selection.read(graph)
    return graph.scalar(result.at()) if selection.is_element else result


def slice_along(graph: Graph, array: Array, axis: int, start: Value, stop: Value) -> Array:
    return select_elements(graph, array, (*[slice(None)] * (axis % array.rank), slice(start, stop))).source


def as_source(graph: Graph, value: Value, target: Array, rank: int) -> Array | Scalar:
    scalar = as_scalar(value)
    if scalar is not None:
        return Scalar(convert(graph, scalar, target.dtype))
    source = as_array(graph, value, target.dtype)
    extra = range(max(source.rank - rank, 0))
    if extra and isinstance(value, list | tuple):
        raise Refusal("a sequence is nested more deeply than its target")  # an error only for some kinds of key
    for axis in extra:
        graph.check(index.equal(source.shape[axis], 1), ValueError("could not broadcast the value into the target"))
    return drop_axes(source, extra)


def set_item(graph: Graph, array: Array, key: Value, value: Value) -> None:
    if not array.writeable:
        raise Invalid(ValueError("assignment destination is read-only"))
    selection = select_elements(graph, array, key)
    if selection.is_element and isinstance(value, Array | list | tuple) and as_array(graph, value).shape:
        raise Refusal("a sequence is assigned to one element")
    if isinstance(key, Array) and key.dtype == BOOL and key.rank == array.rank and getattr(value, "rank", 0) > 1:
        raise Invalid(TypeError("boolean array indexing assignment requires a 0 or 1-dimensional input"))
    source = as_source(graph, value, array, len(selection.shape))
    if selection.place is not None:
        scatter(graph, selection, source)
    elif not (isinstance(source, Array) and _same_elements(graph, source, selection.source)):
        assign(graph, selection.source, source)


@function(np.ix_)
def open_mesh(graph: Graph, *sequences: Value) -> tuple[Array, ...]:
    arrays = [as_array(graph, sequence) for sequence in sequences]
    if not all(array.rank == 1 and array.dtype.kind in "iu" for array in arrays):
        raise Refusal("ix_ is supported on integer vectors")

    def along(axis: int, array: Array) -> Array:
        return array.view([array.shape[0] if k == axis else ONE for k in range(len(arrays))], lambda *at: [at[axis]])

    return tuple(along(axis, array) for axis, array in enumerate(arrays))


def _same_elements(graph: Graph, first: Array, second: Array) -> bool:
    """The last step of `x[a:b] += y` assigns a view to itself."""
    axes = graph.axes(first.shape)
    return first.shape == second.shape and first.at(*axes) is second.at(*axes)


def scatter(graph: Graph, selection: Selection, value: Value, combiner: Combiner | None = None) -> None:
    source = stretch(graph, as_array(graph, value), selection.shape)
    target = selection.source
    graph.write(target, selection.shape, lambda *at: cast(source.at(*at), target.dtype), selection.place, combiner)
