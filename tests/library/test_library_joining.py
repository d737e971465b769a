import numpy as np
import pytest
from library_tables import INPUTS, agrees, build, refuses, rows, signed
from oracle import check

import plait


@rows("""
    np.concatenate([v, ints, empty, v32]), np.concatenate((a, row, hollow)), np.concatenate([a, column, strided], -1)
    np.concatenate([fortran, fortran]), np.concatenate([a, cube], None), np.concatenate([v, w], dtype=np.float32)
    np.concatenate([v[flags], w[~flags], [1, 2]]), np.concatenate([turned, turned], 1), np.concatenate([a], out=b)
    np.concatenate([np.broadcast_to(column, (6, 7)), fortran]), np.concatenate([np.broadcast_to(row, (6, 7))] * 2)
    np.tile(v[flags], 2), np.repeat(v[v > 99], two), np.pad(v[flags], 3, "reflect"), np.array_split(v[flags], 3)
    np.repeat(v, labels[0] * 0), np.tile(v, labels[1]), np.roll(v, ints[0]), np.pad(v, labels[2], "wrap")
    v[:] = np.roll(v, 1); a[:] = np.roll(a, 1, 0); None
    np.stack([v, w, ints]), np.stack([a, b], -1), np.stack([fortran, fortran], 1), np.stack([half, two])
    np.hstack([v, 1, w]), np.hstack([a, column]), np.vstack([v, w]), np.vstack([a, a[0]]), np.dstack([a, b])
    np.dstack([v, w]), np.column_stack([v, w]), np.column_stack([a, a[:, 0]]), np.append(v32, 1), np.append(a, row, 0)
    np.split(a, 3), np.split(v, [2, nine, -1]), np.array_split(v, 4), np.array_split(a, two, axis=-1)
    np.hsplit(a, [3]), np.vsplit(a, 2), np.hsplit(v, 1), np.dsplit(cube, [5, 2]), np.array_split(single, 3)
    x, y = np.split(a * 2, 2); x += y; x, y
    np.atleast_1d(half), np.atleast_1d(v, point), np.atleast_2d(v), np.atleast_3d(v), np.atleast_3d(a, point, cube)
    x, y = np.broadcast_arrays(row, column); x + y, x.shape, np.broadcast_arrays(a, b)
    np.meshgrid(v, ints[:5]), np.meshgrid(v, w[:3], a, indexing="ij"), np.meshgrid(v, w[:5], sparse=True)
    np.indices((nine, 5)), np.indices(a.shape, np.float32), np.indices((two, 6), sparse=True)
    np.fliplr(a), np.flipud(v), np.rot90(a), np.rot90(a, two), np.rot90(cube, -1, (2, 0)), np.rot90(a, 4)
    np.roll(v, 1), np.roll(v, -2), np.roll(v, 40), np.roll(v, minus), np.roll(empty, 1), np.roll(single, nine)
    np.roll(a, 2), np.roll(fortran, 1), np.roll(fortran, -1, 0), np.roll(cube, (1, minus), (1, 2)), np.roll(point, 1)
    np.roll(a, 1, (0, 1)), np.roll(a, (1, 2), 1), np.roll(turned, nine, 1), np.roll(hollow, 2, 0), np.roll(v[flags], 2)
    np.tile(v, 3), np.tile(v, (two, nine)), np.tile(a, 2), np.tile(fortran, 1), np.tile(fortran, (2, 1, 2))
    np.tile(empty, 2), np.tile(v, zero), np.tile(half, 3), np.tile(column, (1, 5)), np.tile(v, nine)[5:-3] * 2
    np.repeat(v, 3), a.repeat(nine, 1), np.repeat(fortran, 2, 0), np.repeat(a, two), np.repeat(v, zero), np.repeat(3, 4)
    np.repeat(v, labels), np.repeat(a, labels[:6], 0), np.repeat(fortran, labels[:7], 1), np.repeat(v, [2])
    np.repeat(empty, nothing), np.repeat(np.arange(19), labels).sum(), np.repeat(v, flags), np.repeat(v, nine)[4:] + 1
    np.pad(v, 2), np.pad(a, ((1, 2), (0, two))), np.pad(fortran, 1, constant_values=half), np.pad(hollow, (1, 2))
    np.pad(table, 1, constant_values=((1, 2), (3, 4.5))), np.pad(flags, 1, constant_values=2), np.pad(octets, nine)
    np.pad(cube, 1, "edge"), np.pad(fortran, 2, "wrap"), np.pad(strided, (1, 3), "reflect"), np.pad(a, 2, "symmetric")
""")
def test_result(row):
    agrees(row, exact=True)


@rows("""
    np.concatenate([a, column])
    np.concatenate([a, v])
    np.concatenate([a, b], 2)
    np.concatenate([point, point])
    np.concatenate([v, w], dtype=int)
    np.stack([v, single])
    np.vstack([])
    np.split(v, 2)
    np.vsplit(v, 1)
    np.fliplr(v)
    np.rot90(v)
    np.roll(a, 1, 2)
    np.roll(a, (1, 2, 3), (0, 1))
    np.tile(v, minus)
    np.repeat(v, minus)
    np.repeat(v, picks)
    np.repeat(a, labels, 0)
    np.pad(v, minus)
    np.pad(empty, 1, "edge")
""")
def test_error(row):
    agrees(row, raises=True)


@rows("""
    np.pad(v, 2, "mean")
    np.pad(v, 2, "reflect", reflect_type="odd")
    np.split(v, np.array([2, 5]))
""")
def test_refusal(row):
    refuses(row)


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect", "symmetric"])
def test_padding_may_be_wider_than_the_array(mode):
    def function(array, before, after):
        return np.pad(array, (before, after), mode)

    for extent, before, after in [(5, 4, 4), (5, 5, 2), (5, 13, 22), (6, 0, 31), (2, 7, 3), (1, 2, 3)]:
        function = check(function, signed(extent), before, after, exact=True)


def test_sizes_and_shifts_stay_symbolic():
    def function(array, count):
        return np.roll(array, count), np.tile(array, count), np.repeat(array, count), np.pad(array, count, "edge")

    for extent, count in [(20, 7), (33, 50), (1000, 5)]:
        function = check(function, signed(extent), count)
    assert function.cache_info().compiles <= 1


@rows("""
    np.roll(a, 1, 0) + np.roll(a, -1, 1) - a
    np.pad(a, 1, "wrap") * 2
    np.repeat(v, nine) * 2
    np.tile(v, nine) * 2
    np.concatenate([v * 2, w + 1]) * 2
""")
def test_fuses_without_a_temporary_or_a_division(row):
    names = ("a", "v", "w", "nine")
    loops = plait.explain(build(row, names), *map(INPUTS.get, names)).ir("loops").partition("body:")[2]
    assert loops.count("declare") == 1
    assert " // " not in loops and " % " not in loops
