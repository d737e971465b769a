"""The manual's examples run, and its links lead somewhere.

A page's `python` blocks run in order as one script. A fragment that is not meant to run is marked `py`.
"""

import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {str(page.relative_to(ROOT)): page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def missing_for(code):
    """An extra or a device that the code needs and this machine lacks."""
    if re.search(r"""["']cuda["']|\.cuda\(""", code) and not shutil.which("nvidia-smi"):
        return "a GPU"
    imported = re.findall(r"^\s*(?:import|from) (\w+)", code, re.MULTILINE)
    return next((name for name in imported if importlib.util.find_spec(name) is None), None)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if BLOCK.search(page.read_text("utf-8"))])
def test_the_examples_run(name, tmp_path):
    text, script, missing = PAGES[name].read_text("utf-8"), "", None
    for block in BLOCK.finditer(text):
        if missing := missing_for(block[1]):
            break
        # Each line keeps its number, so a traceback points into the page.
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    (tmp_path / "examples.py").write_text(script, "utf-8")
    done = subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "uncompiled" not in done.stderr
    if missing:
        pytest.skip(f"the rest of the page needs {missing}")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_the_links_lead_somewhere(name):
    prose = re.sub(r"```.*?```|`[^`]*`", "", PAGES[name].read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = PAGES[name].parent / file if file else PAGES[name]
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
