import subprocess
import sys
from importlib.metadata import version

import pytest

from plait import runtime
from plait.cli import main


def run_module(*arguments):
    return subprocess.run([sys.executable, "-m", "plait", *arguments], capture_output=True, text=True, timeout=60)


def test_version():
    assert run_module("--version").stdout == f"plait {version('plait')}\n"


@pytest.mark.parametrize("arguments", [[], ["cache"], ["unknown"]])
def test_a_missing_or_unknown_command_shows_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert capsys.readouterr().err.startswith("usage: plait")


def test_info_counts_the_cache_and_clear_empties_it(capsys):
    runtime.cached_object("key", lambda: b"code")
    assert main(["info"]) == 0
    shown = capsys.readouterr().out
    for fact in (runtime.host_target().cpu, str(runtime.cache_directory()), "1 entry"):
        assert fact in shown
    assert main(["cache", "clear"]) == 0
    assert "removed 1 entry" in capsys.readouterr().out
    assert runtime.cache_usage() == (0, 0)


def test_a_bad_setting_gets_one_line(monkeypatch):
    monkeypatch.setenv("PLAIT_NUM_THREADS", "many")
    result = run_module("info")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert "PLAIT_NUM_THREADS" in line
