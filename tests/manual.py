"""Find and run the examples of a manual: today's, or a release's."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from imshard.config.layers import read_layers, resolve
from imshard.features import create_descriptor
from imshard.recognition.text.fonts import shipped_folder
from imshard.views.demonstration import write_samples
from tests.portraits import eye, face, save_people
from tests.support import cli


def pages_in(root):
    return [root / "README.md", *sorted((root / "docs").glob("*.md"))]


ROOT = Path(__file__).parent.parent
PAGES = pages_in(ROOT)


def examples(page, *kinds):
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [code for kind, code in blocks if kind in kinds]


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


def run_examples(page, folder):
    shell, python = ("".join(examples(page, kind)) for kind in ("sh", "python"))
    furnish(folder, shell + python)
    for program, command, *arguments in filter(None, (shlex.split(line, comments=True) for line in shell.splitlines())):
        assert program == "imshard"
        cli(command, *arguments, *["--no-prefect"] * (command in ("index", "train")), cwd=folder)
    done = subprocess.run([sys.executable, "-c", python], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def check_settings(page, folder):
    for text in examples(page, "yaml"):
        (folder / "settings.yaml").write_text(text)
        config = resolve(read_layers(file=folder / "settings.yaml"))
        assert config != resolve([])
        for name, options in (config.descriptors | config.teacher).items():
            create_descriptor(name, options)
