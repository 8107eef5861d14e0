"""The manual's examples run, and its links lead somewhere.

A page's `sh` blocks run, and then its `python` blocks as one script, in a folder that holds `photos/` and `query.jpg`.
Blocks of any other kind need something that a test cannot have.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from imshard.demonstration import write_samples
from tests.support import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    write_samples(tmp_path / "photos", tmp_path / "query.jpg")
    shell, python = ("".join(code for kind, code in examples(page) if kind == wanted) for wanted in ("sh", "python"))
    for program, command, *arguments in (shlex.split(line, comments=True) for line in shell.splitlines()):
        assert program == "imshard"
        cli(command, *arguments, *["--no-prefect"] * (command in ("index", "train")), cwd=tmp_path)
    done = subprocess.run([sys.executable, "-c", python], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
