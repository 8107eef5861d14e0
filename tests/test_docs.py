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
import sys
from pathlib import Path

import pytest
from PIL import Image, ImageDraw, ImageFont

from imshard.configure import read_layers, resolve
from imshard.demonstration import write_samples
from imshard.features import create_descriptor
from imshard.recognition.text.fonts import shipped_folder
from tests.portraits import eye, face, save_people
from tests.support import COMMAND, build, cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, *kinds):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [code for kind, code in blocks if kind in kinds]


def having(*kinds):
    pages = [page for page in PAGES if examples(page, *kinds)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def print_text(text, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = Image.new("L", (40 + 20 * len(text), 70), 255)
    ImageDraw.Draw(picture).text((20, 15), text, 0, ImageFont.truetype(shipped_folder() / "DejaVuSans.ttf", 30))
    picture.save(path)


def furnish(folder, code):
    write_samples(folder / "photos", folder / "query.jpg")
    if "eyes/" in code:
        save_people(folder / "eyes", eye, range(3), range(2))
        save_people(folder / "people", face, range(8), range(3))
        eye(0, 5).save(folder / "probe.png")
    if "scans/" in code:
        print_text("Total 17.50 €", folder / "scans/receipt.png")
        for glyph in "€7":
            print_text(glyph, folder / f"symbols/{glyph}/1.png")


@having("sh", "python")
def test_examples_run(page, tmp_path):
    shell, python = ("".join(examples(page, kind)) for kind in ("sh", "python"))
    furnish(tmp_path, shell + python)
    for program, command, *arguments in filter(None, (shlex.split(line, comments=True) for line in shell.splitlines())):
        assert program == "imshard"
        cli(command, *arguments, *["--no-prefect"] * (command in ("index", "train")), cwd=tmp_path)
    done = subprocess.run([sys.executable, "-c", python], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@having("yaml")
def test_settings_are_valid(page, tmp_path):
    for text in examples(page, "yaml"):
        (tmp_path / "settings.yaml").write_text(text)
        config = resolve(read_layers(file=tmp_path / "settings.yaml"))
        assert config != resolve([])
        for name, options in (config.descriptors | config.teacher).items():
            create_descriptor(name, options)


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
