"""Results that are written past the cache, from the first whole line of each row."""

import numpy as np
from oracle import check

import plait


def test_flat_results_of_two_dtypes():
    x = np.arange(3_000_003, dtype="f8")
    check(lambda x: (y := x * 2 + 1, (y - x).astype("f4")), x, exact=True)


def test_rows_that_start_anywhere_in_a_line():
    def differences(x, w):
        return (x[:, 1:] - x[:, :-1]) * w

    compiled, values = plait.jit(differences, strict=True), np.arange(5_000_000, dtype="f4") % 1001
    for columns in (1002, 38):
        x = values[: len(values) // columns * columns].reshape(-1, columns)
        check(compiled, x, values[: columns - 1], exact=True)
    if plait.runtime.host_target().triple.startswith("x86") and plait.runtime.host_target().vector_bytes >= 32:
        assert "movnt" in plait.explain(differences, x, values[: columns - 1]).ir("assembly")
