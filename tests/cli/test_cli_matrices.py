import gzip
import io

import numpy as np
import pytest
import scipy.sparse as sp

from plait.cli import main
from plait.cli.matrices import read_matrix


def market(kind, body):
    return f"%%MatrixMarket matrix {kind}\n{body}\n".encode()


def general(body):
    return market("coordinate real general", body)


def archive(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def compressed_rows(column):
    return archive(format="csr", shape=[1, 2], data=[5.0], indices=[column], indptr=[0, 1])


READABLE = {
    "general.mtx": (general("1 2 1\n1 2 1.5"), [[0, 1.5]]),
    "unterminated.mtx": (general("1 2 1\n1 2 1.5 ")[:-1], [[0, 1.5]]),
    "packed.mtx.gz": (gzip.compress(general("1 2 1\n1 2 1.5")), [[0, 1.5]]),
    "pattern.mtx": (market("coordinate pattern symmetric", "2 2 1\n2 1"), [[0, 1], [1, 0]]),
    "integer.mtx": (market("coordinate integer skew-symmetric", "2 2 1\n2 1 3"), [[0, -3], [3, 0]]),
    "complex.mtx": (market("coordinate complex general", "1 1 1\n1 1 1 2"), [[1 + 2j]]),
    "dense.mtx": (market("array real general", "2 2\n1\n2\n3\n4"), [[1, 3], [2, 4]]),
    "rows.npz": (compressed_rows(1), [[0, 5]]),
}

UNREADABLE = {
    "empty.mtx": (b"", "invalid Matrix Market"),
    "table.csv": (b"a,b\n1,2\n", "invalid Matrix Market"),
    "truncated.mtx": (general("2 2 3\n1 1 1"), "Truncated"),
    "exponent.mtx": (general("2 2 3\n1 1 1e-")[:-1], "Truncated"),
    "truncated.mtx.gz": (gzip.compress(general("1 2 1\n1 2 1.5"))[:30], "invalid Matrix Market"),
    "outside.mtx": (general("2 2 1\n3 1 1"), "Line 3"),
    "rowless.mtx": (market("array real general", "0 3"), "no rows"),
    "columnless.mtx": (general("3 0 0"), "no columns"),
    "wide.mtx": (general(f"2 {10**12} 1\n1 1 1"), "limit"),
    "full.mtx": (general(f"2 2 {10**17}\n1 1 1"), "memory"),
    "empty.npz": (b"", "invalid SciPy"),
    "text.npz": (b"not an archive", "not an archive"),
    "truncated.npz": (compressed_rows(1)[:200], "invalid SciPy"),
    "dense.npz": (archive(values=np.eye(2)), "does not contain a sparse"),
    "outside.npz": (compressed_rows(7), "indices"),
    "vector.npz": (archive(format="coo", shape=[2], data=[1.0], coords=[[0]], _is_array=True), "not a matrix"),
}


@pytest.mark.parametrize("name", READABLE)
def test_files_are_read_as_compressed_rows(tmp_path, name):
    content, expected = READABLE[name]
    (tmp_path / name).write_bytes(content)
    matrix = read_matrix(tmp_path / name)
    assert isinstance(matrix, sp.csr_array)
    np.testing.assert_array_equal(matrix.toarray(), expected)


def assert_rejected(path, reason, capsys):
    assert main(["demo", str(path)]) == 2
    shown = capsys.readouterr()
    (line,) = shown.err.splitlines()
    assert line.startswith(f"plait: cannot read {path}: ")
    assert reason in line
    assert not shown.out


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_bad_file_gets_one_line(tmp_path, capsys, name):
    content, reason = UNREADABLE[name]
    (tmp_path / name).write_bytes(content)
    assert_rejected(tmp_path / name, reason, capsys)


def test_a_path_that_is_no_file_gets_one_line(tmp_path, capsys):
    assert_rejected(tmp_path / "missing.mtx", "No such file", capsys)
    assert_rejected(tmp_path, "Is a directory", capsys)
