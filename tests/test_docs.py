"""The manual's examples run, and its links lead somewhere.

A page's `sh` blocks run, and then its `python` blocks as one script, in a folder with the pictures that it names.
Its `yaml` blocks are valid settings, and its `curl` requests are answered. The other `console` blocks install
packages or start servers; tests/deploy and .ci/run cover those that can run here.
"""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

from imshard.views.demonstration import write_samples
from tests.manual import PAGES, ROOT, check_settings, examples, run_examples
from tests.support import COMMAND, build


def having(*kinds):
    pages = [page for page in PAGES if examples(page, *kinds)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@having("sh", "python")
def test_examples_run(page, tmp_path):
    run_examples(page, tmp_path)


@having("yaml")
def test_settings_are_valid(page, tmp_path):
    check_settings(page, tmp_path)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_requests_are_answered(tmp_path, store):
    write_samples(tmp_path / "photos", tmp_path / "query.jpg")
    build(tmp_path / "photos", store, labels="folders")
    requests = re.findall(r"^\$ (curl .*)", (ROOT / "docs/views.md").read_text(), re.MULTILINE)
    command = [*COMMAND, "serve", "--store", os.fspath(store), "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = json.loads(server.stdout.readline())["url"]
            words = [[*shlex.split(each.replace("localhost:8000/", address)), "--noproxy", "*"] for each in requests]
            found, listed = (json.loads(subprocess.check_output(each, cwd=tmp_path)) for each in words)
        finally:
            server.terminate()
    assert (len(found["results"]), len(listed["images"])) == (5, 3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if heading else [""]
        assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
