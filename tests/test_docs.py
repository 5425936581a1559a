"""The code in the manual and the examples runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
CODE_BLOCK_PATTERN = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
ALL_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXECUTABLE_PAGES = [page for page in ALL_PAGES if CODE_BLOCK_PATTERN.search(page.read_text("utf-8"))]


@pytest.mark.parametrize("page", EXECUTABLE_PAGES, ids=lambda page: page.name)
def test_manual_page_runs(page, monkeypatch):
    plt.switch_backend("agg")
    monkeypatch.chdir(ROOT)
    namespace = {}
    for block in CODE_BLOCK_PATTERN.findall(page.read_text("utf-8")):
        exec(compile(block, str(page), "exec"), namespace)
    plt.close("all")
    assert "xned" in namespace


def test_manual_has_no_unexecuted_python_blocks():
    for page in ALL_PAGES:
        assert set(re.findall(r"^```(\w+)", page.read_text("utf-8"), re.MULTILINE)) <= {"python", "sh"}, page.name


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_example_script_runs_and_saves_figure(script, tmp_path):
    environment = os.environ | {"MPLBACKEND": "agg"}
    process = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0 and process.stdout, process.stderr
    assert (tmp_path / script.name).with_suffix(".png").exists()
