import pytest
from field_programs import PROGRAMS
from oracle import check


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiles_whole_and_agrees(name):
    function, args = PROGRAMS[name]
    assert check(function, *args).cache_info().compiles
