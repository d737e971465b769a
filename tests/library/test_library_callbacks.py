import numpy as np
from library_tables import INPUTS, agrees, refuses, rows
from oracle import check


@rows("""
    np.vectorize(lambda x: x * x if x > 0 else -x)(fortran), np.vectorize(math.hypot)(a, row)
    np.vectorize(abs)(half), -v
    np.vectorize(lambda x: 0 if x < 0 else x)(v), np.vectorize(lambda x: 0 if x < 0 else x)(-v)
    np.vectorize(lambda x: x / 3)(v32), np.vectorize(lambda x: x * 100)(small[3:4] // 50), np.vectorize(max)(ints, v[1])
    np.vectorize(lambda x: x > 0, [float])(hollow), np.vectorize(lambda x, y: x * 1j + y, otypes="D")(v, two)
    np.apply_along_axis(np.sum, 0, a), np.apply_along_axis(np.cumsum, 1, cube), np.apply_along_axis(np.diff, 0, v, n=2)
    np.apply_along_axis(lambda x, k: np.outer(x[:k], x), 1, turned, two), np.apply_along_axis(lambda x: [x[0], 1], 1, a)
    np.apply_along_axis(lambda x: x[x > 0].mean() if x[0] > 0 else 0, 1, a), np.apply_along_axis(np.argmax, -1, row)
    np.apply_along_axis(lambda x: np.multiply(x, 2, out=x)[0], 0, a), a
    np.piecewise(v, [v < 0, v > 3], [-1, np.sqrt, lambda x: x - x.mean()])
    np.piecewise(table, [mask], [lambda x: x / 2])
    np.piecewise(fortran, [a > 99, a], [lambda x: x.max(), half])
    np.fromfunction(lambda i, j, k: i * k + j, (3, nine), k=two), np.fromfunction(np.add, (2, 5), dtype=int)
""")
def test_result(row):
    agrees(row)


@rows("""
    np.vectorize(abs)(empty)
    np.vectorize(math.sqrt)(v)
    np.vectorize(lambda x: 1 / x)(v * 0)
    np.vectorize(lambda x: x * 100)(small)
    np.vectorize(max)(v, a)
    np.apply_along_axis(np.sum, 1, hollow)
    np.apply_along_axis(lambda x: x[x > 0], 1, a)
    np.piecewise(v, [flags], [1, 2, 3])
    np.piecewise(v, [knots > 0], [1])
""")
def test_error(row):
    agrees(row, raises=True)


@rows("""
    np.vectorize(lambda x: (x, -x))(v)
    np.vectorize(np.sum, signature="(n)->()")(a)
""")
def test_refusal(row):
    refuses(row)


@np.vectorize
def steps_to_one(n):
    count = 0
    while n != 1:
        n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
    return count


def test_a_vectorized_global_stays_live(monkeypatch):
    compiled = check(lambda n: steps_to_one(n).max(), np.arange(1, 50))
    monkeypatch.setattr(steps_to_one, "otypes", "f")
    check(compiled, np.arange(1, 50))
    monkeypatch.setitem(globals(), "steps_to_one", np.vectorize(lambda n: -n))
    check(compiled, np.arange(1, 50))


def test_the_function_is_called_as_often_as_numpy_calls_it():
    def counted(x, calls):
        def note(value):
            calls[0] += 1
            return value

        return np.vectorize(note)(x), np.apply_along_axis(note, 0, x)

    check(counted, INPUTS["a"], np.zeros(1))
