import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

from plait.cli import demo, main
from plait.cli.examples import sparse_examples


@pytest.fixture
def run_on(tmp_path, monkeypatch, capsys):
    """Runs only the sparse examples on a matrix, and returns the status and the output."""
    monkeypatch.setattr(demo, "dense_examples", lambda random: [])

    def run(values):
        sp.save_npz(tmp_path / "matrix.npz", sp.csr_array(np.asarray(values)))
        return main(["demo", str(tmp_path / "matrix.npz")]), capsys.readouterr().out

    return run


def test_every_program_compiles_and_agrees_on_generated_data(capsys):
    assert main(["demo"]) == 0
    shown = capsys.readouterr().out
    assert "All 5 programs" in shown
    assert shown.count("kernel for") >= 5


@pytest.mark.parametrize(
    "values",
    [scipy.linalg.hilbert(30), [[0, 3], [3, -1]], [[1e-320]], [[1e200, 0], [0, 1e-200]], np.eye(3, dtype=bool)],
    ids=["ill-conditioned", "indefinite", "subnormal", "badly scaled", "pattern"],
)
def test_any_symmetric_matrix_is_solved(run_on, values):
    status, shown = run_on(values)
    assert status == 0
    assert "All 2 programs" in shown


def test_the_solver_converges():
    _, example = sparse_examples(np.random.default_rng(0), sp.csr_array(-scipy.linalg.hilbert(30)))
    system, b, *_ = example.arguments
    np.testing.assert_allclose(system @ example.program(*example.arguments), b, atol=1e-10)


@pytest.mark.parametrize(
    ("values", "skipped", "reason"),
    [
        ([[1, 2, 3], [4, 5, 6]], 1, "not square"),
        ([[1, 2], [3, 4]], 1, "not symmetric"),
        ([[1j]], 2, "is complex"),
        (np.zeros((0, 0)), 2, "no nonzero"),
        (np.zeros((3, 3)), 2, "no nonzero"),
        ([[np.nan]], 2, "NaN or infinity"),
        ([[1e308, 1e308]], 2, "overflow"),
    ],
)
def test_what_does_not_suit_is_skipped_with_the_reason(run_on, values, skipped, reason):
    status, shown = run_on(values)
    assert status == 0
    assert shown.count("skipped") == shown.count(reason) == skipped


@pytest.mark.parametrize("spoil", [lambda x: x * (1 + 1e-7), lambda x: x * np.nan, np.float32, lambda x: x[None]])
def test_a_wrong_result_fails_the_demo(run_on, monkeypatch, spoil):
    monkeypatch.setattr(demo, "jit", lambda program, strict: lambda *arguments: spoil(program(*arguments)))
    status, shown = run_on([[2, 1], [1, 2]])
    assert status == 1
    assert "2 of 2 programs FAILED" in shown
