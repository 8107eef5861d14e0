import shutil
import subprocess
import sys
import zipfile
from functools import partial

import numpy as np
import pytest
from PIL import Image

from imshard.errors import ImageError, ImshardError, UsageError
from imshard.recognition.text import fonts, training
from imshard.recognition.text.cache import cached_arrays
from imshard.recognition.text.reading import read
from tests.support import build, cli, records


@pytest.fixture
def page(draw, tmp_path):
    (tmp_path / "pages").mkdir()
    Image.fromarray(draw("Parking permit\nNumber 4827")).save(tmp_path / "pages" / "a.png")
    return tmp_path / "pages" / "a.png"


def test_the_default_model_is_built_once_and_reads_many_faces(draw, cache, tmp_path):
    text = "The ferry leaves at 7:30 (weekdays).\nTickets cost $12.75, or more by post!"
    faces = ["DejaVuSerif.ttf", "DejaVuSansMono-Bold.ttf", "STIXGeneral.ttf"]
    files = [tmp_path / f"{face}.png" for face in faces]
    for face, file in zip(faces, files, strict=True):
        Image.fromarray(draw(text, font=face)).save(file)
    assert "Building a model" in cli("read", files[0]).stderr
    assert cli("read", files[0]).stderr == ""
    assert [line["text"] for line in records("read", *files)] == text.split("\n") * len(faces)


def test_takes_a_page_in_any_form(installed, page, tmp_path):
    with zipfile.ZipFile(tmp_path / "pages.zip", "w") as archive:
        archive.write(page, "a.png")
    image = Image.open(page).convert("RGB")
    table = read([page, page.parent, tmp_path / "pages.zip", page.read_bytes(), image, np.asarray(image)])
    assert table.column_names == ["path", "line", "text", "box"]
    assert table["text"].to_pylist() == ["Parking permit", "Number 4827"] * 6
    assert table["line"].to_pylist() == [1, 2] * 6
    assert table["path"].to_pylist()[:8:2] == [str(page), str(page), f"{tmp_path}/pages.zip#a.png", "<page 3>"]


def test_a_bad_file_is_an_error_only_if_it_was_named(installed, page, caplog):
    bad = page.with_name("b.png")
    bad.write_bytes(b"not a picture")
    assert len(read(page.parent)) == 2
    assert "b.png" in caplog.text
    with pytest.raises(ImageError, match=r"b\.png: not a picture"):
        read(bad)


@pytest.mark.parametrize("wrong", [3, np.zeros((9, 9)), np.zeros(9, np.uint8), "absent.png"])
def test_refuses_what_is_not_a_page_before_building_a_model(cache, wrong):
    with pytest.raises(ImshardError):
        read(wrong)
    assert not cache.exists()


def test_reading_a_file_loads_no_heavy_library(installed, page):
    script = f"import sys, imshard; imshard.read({str(page)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"sklearn", "scipy", "numba", "dask", "matplotlib", "pydantic"} & set(loaded)


def test_learns_the_glyphs_of_a_labelled_store(draw, cache, store, tmp_path, monkeypatch):
    monkeypatch.setattr(fonts, "shipped_faces", lambda: [fonts.wide_face(fonts.ASCII)])
    monkeypatch.setattr(fonts, "machine_faces", lambda known: [])
    monkeypatch.setattr(training, "train_model", partial(training.train_model, lines=400))
    for label, glyph in {"Ω": "Ω", "<star>": "★"}.items():
        (tmp_path / "glyphs" / label).mkdir(parents=True)
        Image.fromarray(draw(glyph, size=60)[100:200, 100:200]).save(tmp_path / "glyphs" / label / "1.png")
    build(tmp_path / "glyphs", store, labels="folders")
    assert read(draw("Rated 47Ω and ★ grade"), store=store)["text"].to_pylist() == ["Rated 47Ω and <star> grade"]


def test_a_store_without_labels_is_refused(page, store, cache):
    build(page.parent, store)
    with pytest.raises(UsageError, match="no labels"):
        read(page, store=store)


def test_a_damaged_cache_is_built_again(cache):
    cached_arrays("trial", lambda: {"x": np.arange(3)})
    (file,) = cache.rglob("*.npz")
    assert len(cached_arrays("trial", lambda: {"x": np.arange(4)})["x"]) == 3
    file.write_bytes(file.read_bytes()[:100])
    assert len(cached_arrays("trial", lambda: {"x": np.arange(5)})["x"]) == 5


def test_symbol_fonts_damaged_files_and_copies_are_not_learned(faces, tmp_path):
    for name in ("cmsy10", "cmex10", "STIXSizOneSymReg", "LastResortHE-Regular", "DejaVuSans"):
        for file in fonts.shipped_folder().glob(f"{name}.ttf"):
            shutil.copy(file, tmp_path)
    (tmp_path / "broken.ttf").write_bytes(b"no font")
    assert fonts.machine_faces(faces, [tmp_path, tmp_path / "absent"]) == []
    shutil.copy(fonts.shipped_folder() / "cmti10.ttf", tmp_path)
    assert len(fonts.machine_faces(faces, [tmp_path])) == 1
