"""Whole generated programs, compiled and uncompiled, must agree exactly. `fuzz.py` runs the same ones at length."""

import pytest
from fuzz import attempt, reduced
from generated_cases import Case
from hypothesis import given, note, settings
from hypothesis import strategies as st
from random_programs import KINDS

COSTS = {"sparse": 5, "sparse threads": 10, "objects": 2, "dtypes": 2}  # of a program, against the other kinds


@pytest.mark.parametrize("kind", KINDS)
def test_a_program_does_what_numpy_does(kind):
    @settings(max_examples=settings().max_examples // 6 // COSTS.get(kind, 1))
    @given(st.randoms(use_true_random=True))
    def agrees(random):
        case = KINDS[kind](random)
        note(repr(case))
        case.check()

    agrees()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("statement", "verdict"),
    [("x = np.sort(x)", "partly"), ("os._exit(3)", "crash"), ("x = x + next(counter)", "mismatch")],
)
def test_the_long_mode_survives_a_fault_and_reduces_it(statement, verdict):
    start = "import itertools, os\ncounter = itertools.count()\n"
    case = Case(f"{start}def function(x):\n    x[0] = 5\n    {statement}\n    return x\n", ("(grid(9),)",))
    assert attempt(case)[0] == verdict
    source = reduced(case, verdict).source
    assert statement in source
    assert "x[0]" not in source
