import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from imshard.recognition.text import fonts, training
from imshard.recognition.text.cache import cached_arrays


@pytest.fixture(scope="session")
def faces():
    return fonts.shipped_faces()


@pytest.fixture(scope="session")
def model():
    """A small model of the one face that `draw` uses."""
    return training.train_model([fonts.wide_face(fonts.ASCII)], lines=450)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def installed(model, cache):
    """The small model, in the default one's place."""
    cached_arrays("ascii", model.to_arrays)


@pytest.fixture(scope="session")
def draw():
    def draw(text, *, size=28, font="DejaVuSans.ttf"):
        face = ImageFont.truetype(fonts.shipped_folder() / font, size)
        lines = text.split("\n")
        page = Image.new("L", (int(max(map(face.getlength, lines))) + 4 * size, (2 * len(lines) + 3) * size), 255)
        for row, line in enumerate(lines):
            ImageDraw.Draw(page).text((2 * size, (2 * row + 2) * size), line, 0, face)
        return np.array(page)

    return draw
