import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
import yaml
from PIL import Image

from imshard.errors import UsageError
from imshard.features import create_descriptor, descriptor_names
from imshard.features.classical import CLASSICAL
from imshard.images.decode import Picture

PLUGIN = """
from imshard.features import Descriptor, View

class RowMeans(Descriptor):
    rows: int = 8

    @property
    def view(self):
        return View(self.rows, colour=False)

    def describe(self, pixels):
        return pixels.mean(axis=2, dtype="float32") / 255
"""


def test_another_package_registers_a_descriptor_through_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "row_means.py").write_text(PLUGIN)
    record = tmp_path / "row_means-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: row-means\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[imshard.descriptors]\nrow_means = row_means:RowMeans\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "row_means" in descriptor_names()
    assert create_descriptor("row_means", {"rows": 3}).view.side == 3


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("zernicke", {}, "Did you mean 'zernike'"),
        ("hog", {"cells": 8}, "Did you mean 'descriptors.hog.cell'"),
        ("hog", {"side": 28}, "no room for two cells of 16"),
        ("lbp", {"radii": [64]}, "descriptors.lbp.radii"),
        ("glcm", {"distances": []}, "descriptors.glcm.distances"),
        ("hsv", {"weight": 0}, "descriptors.hsv.weight"),
    ],
)
def test_a_wrong_name_or_option_is_refused_with_its_cause(name, options, message):
    with pytest.raises(UsageError, match=message):
        create_descriptor(name, options)


@pytest.mark.parametrize("profile", ["classic", "textures", "shapes", "glyphs"])
def test_a_classical_profile_needs_no_model_and_stays_narrow(profile):
    chosen = yaml.safe_load((files("imshard.config") / "profiles" / f"{profile}.yaml").read_text())["descriptors"]
    assert set(chosen) <= set(CLASSICAL)
    picture = Picture(Image.effect_mandelbrot((60, 40), (-2, -1, 1, 1), 50))
    descriptors = [create_descriptor(name, options) for name, options in chosen.items()]
    assert np.hstack([each.describe(picture.view(*each.view)[None]) for each in descriptors]).size <= 2000


def test_a_second_process_compiles_nothing():
    program = """
import numpy as np
from numba.core.event import install_recorder
from imshard.features import create_descriptor
with install_recorder("numba:compile") as compiled:
    for name in ("lbp", "glcm", "hog", "strokes"):
        descriptor = create_descriptor(name)
        descriptor.describe(np.zeros((1, descriptor.view.side, descriptor.view.side), np.uint8))
print(len(compiled.buffer))
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "0"
