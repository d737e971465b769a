import pytest

from plait.cli import main

SCRIPT = """
import sys
import numpy as np
import plait

@plait.jit
def fused(x):
    return np.exp(x) + 1

@plait.jit
def mixed(x):
    print("ran")
    return (x * 2).tobytes()

@plait.jit
def unused(x):
    return x

if __name__ == "__main__":
    fused(np.ones(9)), fused(np.ones(9, "f4")), mixed(np.ones(9))
    print(sys.argv[1:])
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    return tmp_path / "script.py"


def test_the_script_runs_once_and_each_function_that_it_called_is_reported(script, capsys):
    page = script.with_name("report.html")
    assert main(["run", "--explain", "--html", str(page), str(script), "--html", "x"]) == 0
    shown = capsys.readouterr()
    assert shown.out == "ran\n['--html', 'x']\n"
    assert [part.split(",")[0].split("\n")[0] for part in shown.err.split("\n\n")] == [
        "fused: 1 kernel",
        "mixed: 1 kernel",
    ]
    assert f"{script}:13: " in shown.err
    assert page.read_text().count("<h2>") == 2


@pytest.mark.parametrize(("ending", "status", "message"), [("sys.exit(3)", 3, ""), ("1 / 0", 1, "ZeroDivisionError")])
def test_a_script_that_fails_keeps_its_status_and_is_still_reported(script, capsys, ending, status, message):
    script.write_text(SCRIPT + ending)
    assert main(["run", "--explain", str(script)]) == status
    shown = capsys.readouterr().err
    assert message in shown
    assert "fused: 1 kernel" in shown
    assert "runpy" not in shown


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["missing.py"], "not a file"),
        (["--html", "script.py", "script.py"], "must end in .html"),
        (["--html", "missing/page.html", "script.py"], "folder does not exist"),
    ],
)
def test_a_bad_path_gets_one_line_before_anything_runs(script, monkeypatch, capsys, arguments, reason):
    monkeypatch.chdir(script.parent)
    assert main(["run", *arguments]) == 2
    shown = capsys.readouterr()
    assert (shown.out, len(shown.err.splitlines())) == ("", 1)
    assert reason in shown.err


MOVING = """
import functools, os, sys
import numpy as np
import plait

class Rod:
    @plait.jit
    def step(self, u, rate=1.0):
        return u * 2 + rate

def shift(x, by):
    for _ in range(2):
        x = x + by  # in the page
    return x

os.chdir("..")
plait.jit(Rod().step)(np.ones(9)), plait.jit(functools.partial(shift, by=2), strict=True)(np.ones(9))
print(sys.argv[0], os.path.isabs(__file__))
"""


def test_a_script_may_change_folder_and_jit_methods_and_partials(script, capsys, monkeypatch):
    script.write_text(MOVING)
    monkeypatch.chdir(script.parent)
    assert main(["run", "--explain", "--html", "page.html", "script.py"]) == 0
    shown = capsys.readouterr()
    assert shown.out == "script.py True\n"
    assert [part.split(":")[0] for part in shown.err.split("\n\n")] == ["Rod.step", "shift"]
    assert "# in the page" in script.with_name("page.html").read_text()
