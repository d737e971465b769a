"""Arrays of other kinds, and library calls that stay in Python."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import assert_same, check, grid

import plait


@pytest.fixture
def mapped(tmp_path):
    def make(name):
        array = np.memmap(tmp_path / name, np.float64, "w+", shape=(6, 6))
        array[:] = grid(6, 6)
        return array

    return make


def test_a_memory_mapped_array_compiles_and_is_written_through(mapped, tmp_path):
    def update(m, rows):
        m[1:] += np.sqrt(m[:-1]) * 2
        return m, (m - m.mean(axis=0)) / m.std(), m[rows] @ m, np.dot(m[0], m[1]), np.asarray(m).sum(axis=1)

    ours, theirs, rows = mapped("ours"), mapped("theirs"), np.array([1, 0])
    compiled = plait.jit(update, strict=True)
    assert_same(result := compiled(ours, rows), update(theirs, rows))
    assert result[0] is ours
    ours.flush()
    assert_same(np.fromfile(tmp_path / "ours").reshape(6, 6), np.asarray(theirs))
    with pytest.raises(ValueError, match="read-only"):
        compiled(np.memmap(tmp_path / "ours", np.float64, "r", shape=(6, 6)), rows)


@pytest.mark.parametrize(
    "function",
    [
        lambda m: (m + 1, m[1:], m.T),
        lambda m: (m + 1, np.asarray(m)),
        lambda m: (m + 1, m.copy(), np.zeros_like(m), m.astype(int)),
        lambda m: (m + 1, np.dot(m, m), m.cumsum(0), m.argmax(0)),
        lambda m: (m + 1, m if m[0, 0] > 5 else m[::-1], type(m)),
        lambda m: (m[m > 9], m[[0, 2]], m[:, [1]], -m, m @ m, np.where(m > 9, m, 0)),
        lambda m: (m.sum(0), m.prod(1), np.min(m, 0), m.max(0, keepdims=True), m.mean(0), m.var(0), m.any(0)),
        lambda m: (np.add(m, 1, out=m), m.sum(0, out=m[0].copy())),
    ],
)
def test_results_from_a_memory_mapped_array_have_numpys_class(mapped, function):
    assert_same(plait.jit(function)(mapped("ours")), function(mapped("theirs")))


class Doubling(np.ndarray):
    def __mul__(self, other):
        return np.asarray(self) * other * 2


def foreign_arrays():
    with warnings.catch_warnings(action="ignore"):
        yield pytest.param(np.matrix(grid(3, 3)), id="matrix")
    yield pytest.param(np.ma.masked_greater(grid(3, 3), 50), id="masked")
    yield pytest.param(grid(3, 3, dtype=int).astype(object) * 2**70, id="objects")
    yield pytest.param(grid(3, 3).view(Doubling), id="subclass")
    yield pytest.param(grid(3, 3).astype(np.longdouble), id="longdouble")


def mixed(a, x):
    y = np.sqrt(x) + 1
    total = a * a
    for _ in range(3):
        total = total + a * 2
    total += a
    return total, (y * a).sum(axis=0), np.maximum(a, 3), y


@pytest.mark.parametrize("value", list(foreign_arrays()))
def test_an_array_with_its_own_meaning_gives_the_uncompiled_answer(value):
    compiled = check(mixed, grid(3, 3), grid(3, 3), strict=False)
    assert repr(compiled(value, grid(3, 3))) == repr(mixed(value, grid(3, 3)))


def test_pandas_objects_give_the_uncompiled_answer():
    pandas = pytest.importorskip("pandas")
    compiled, frame = plait.jit(mixed), pandas.DataFrame(grid(3, 3), index=[5, 3, 1], columns=list("abc"))
    for value, x in ((frame, grid(3, 3)), (frame["a"], grid(3))):
        assert repr(compiled(value, x)) == repr(mixed(value, x))


def test_a_sparse_matrix_whose_dtype_depends_on_the_path():
    def chosen(matrix, x):
        if x[0, 0] > 0:
            matrix = sp.csr_array(x.astype(int) % 2)
        return matrix @ x[0]

    check(chosen, sp.csr_array(grid(6, 7) % 3), grid(6, 7))


@pytest.mark.parametrize("trips", [0, 2])
def test_a_sparse_matrix_keeps_its_identity_where_paths_meet(trips):
    def carried(a, local, trips):
        a = b = a * 3 if local else a
        for _ in range(trips):
            b = b * 2
        return a, b

    for local in (False, True):
        matrix = sp.csr_array(grid(6, 7) % 3)
        a, b = result = plait.jit(carried, strict=True)(matrix, local, trips)
        assert_same(result, carried(matrix, local, trips))
        assert (b is a) == (trips == 0)


def spectral_steps(x, steps):
    generator, history = np.random.default_rng(1), []
    for _ in range(steps):
        x = np.tanh(x * 0.1) + 0.5 * generator.normal(size=x.shape)
        try:
            x = np.fft.irfft(np.fft.rfft(x * x + 1)) / x.max()
            x[len(x)] = 0
        except IndexError:
            x = np.sort(x - x.mean()) * 2 + 1
        history.append(x.sum())
    return x, history


def test_random_numbers_transforms_and_sorts_run_between_compiled_parts():
    assert sum(check(spectral_steps, grid(4096), 3, strict=False).cache_info()) >= 5
