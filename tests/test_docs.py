"""Runs each page's `sh` and `python` blocks, in order, in a folder that holds the examples."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHELL = 'set -e; python() { "$PYTHON" "$@"; }; toco-py() { python -m toco_py "$@"; }\n'


@pytest.mark.parametrize("page", [name for name, path in PAGES.items() if BLOCK.search(path.read_text())])
def test_commands_and_snippets_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    steps = [
        code if language == "python" else f"subprocess.run(['bash', '-c', {SHELL + code!r}], check=True)\n"
        for language, code in BLOCK.findall(PAGES[page].read_text())
    ]
    (tmp_path / "page.py").write_text("import subprocess\n" + "\n".join(steps))
    environment = {**os.environ, "PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", PAGES[page].read_text())
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []
