"""Duplicates and the neighbour graph, through whole runs."""

import shutil
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import imshard
from imshard.errors import UsageError
from imshard.snapshot.graph import read_graph
from tests.support import build, encoded, fill, write

NAMES = ["astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "ihc.png", "rocket.jpg", "brick.png"]


def sample(name):
    with (files("skimage") / "data" / name).open("rb") as file:
        return Image.open(file).convert("RGB")


def run(source, store, **options):
    return imshard.index(source, store=store, profile="fast", workers=1, **options)


def groups(store, **options):
    found = {}
    for row in imshard.open(store).duplicates(**options).to_pylist():
        found.setdefault((row["group"], row["kind"]), set()).add(Path(row["path"]).name)
    return sorted((kind, sorted(names)) for (_, kind), names in found.items())


@pytest.fixture
def album(tmp_path):
    for name in NAMES:
        write(tmp_path / "album/train" / name, encoded(sample(name), "PNG"))
    fill(tmp_path / "album/train", range(20))
    return tmp_path / "album"


def test_copies_are_found_night_by_night_and_each_pair_is_opened_once(album, store):
    assert (run(album, store).indexed, groups(store)) == (28, [])
    cat = sample("chelsea.png")
    write(album / "test/small.jpg", encoded(cat.resize((300, 200)), quality=60))
    write(album / "test/mirrored.jpg", encoded(ImageOps.mirror(cat)))
    write(album / "test/cmyk.jpg", encoded(sample("coffee.png").convert("CMYK")))
    shutil.copy(album / "train/coins.png", album / "train/twin.png")
    assert run(None, store).reread > 0
    cats, others = ["chelsea.png", "mirrored.jpg", "small.jpg"], [("copy", ["cmyk.jpg", "coffee.png"])]
    assert groups(store) == [("copy", cats), *others, ("identical", ["coins.png", "twin.png"])]
    kept = {Path(row["path"]).name: row for row in imshard.open(store).duplicates().to_pylist() if row["keep"]}
    assert (set(kept), kept["chelsea.png"]["reason"]) == ({"chelsea.png", "coffee.png", "twin.png"}, "lossless format")
    assert kept["chelsea.png"]["spare_bytes"] == sum((album / "test" / name).stat().st_size for name in cats[1:])
    assert groups(store, across="folder LIKE '%/test'") == [("copy", cats), *others]

    (album / "train/twin.png").unlink()
    (album / "test/small.jpg").rename(album / "test/tiny.jpg")
    assert run(None, store).moved == 1
    assert run(None, store, refit=True).reread == 0
    (album / "train/chelsea.png").unlink()
    write(album / "test/cmyk.jpg", 500)
    run(None, store)
    assert groups(store) == [("copy", ["mirrored.jpg", "tiny.jpg"])]


def test_the_original_is_kept_before_larger_copies_until_it_is_deleted(album, store):
    cat = sample("chelsea.png")
    write(album / "bordered.png", encoded(ImageOps.expand(cat, 30, "white"), "PNG"))
    write(album / "enlarged.png", encoded(cat.resize((902, 600)), "PNG"))
    write(album / "grey.png", encoded(cat.convert("L"), "PNG"))

    def reasons():
        run(album, store)
        return [(Path(row["path"]).stem, row["reason"]) for row in imshard.open(store).duplicates().to_pylist()]

    assert reasons() == [
        ("chelsea", "no border"),
        ("bordered", "added border"),
        ("enlarged", "enlarged"),
        ("grey", "grey"),
    ]
    (album / "train/chelsea.png").unlink()
    assert reasons() == [("bordered", "not enlarged"), ("enlarged", "enlarged"), ("grey", "grey")]


def test_not_a_duplicate_is_remembered_through_renames_and_rollback(album, store):
    copy = write(album / "copy.jpg", encoded(sample("rocket.jpg")))
    run(album, store)
    assert groups(store) == [("copy", ["copy.jpg", "rocket.jpg"])]
    imshard.open(store).mark_distinct(copy, album / "train/rocket.jpg")
    copy.rename(album / "renamed.jpg")
    run(None, store, refit=True)
    assert groups(store) == []
    imshard.rollback(store)
    assert groups(store) == groups(store, similar=0.99) == []


def test_a_slow_pan_makes_no_giant_group_and_is_similar_only_when_asked(tmp_path, store):
    wide = sample("coffee.png").resize((1200, 800))
    for frame in range(100):
        write(tmp_path / f"pan/{frame:03d}.jpg", encoded(wide.crop((8 * frame, 200, 8 * frame + 320, 440))))
    run(tmp_path / "pan", store)
    assert max([0, *(len(names) for _, names in groups(store))]) <= 3
    similar = groups(store, similar=0.5)
    assert {kind for kind, _ in similar} == {"similar"} and max(len(names) for _, names in similar) < 30


def test_different_scans_and_drawings_are_not_duplicates(tmp_path, store):
    for number, name in enumerate(NAMES[:4]):
        grey = np.asarray(sample(name).convert("L"))
        write(tmp_path / f"in/{number}.tif", encoded(Image.fromarray(grey.astype(np.uint16) * 16), "TIFF"))
        drawing = Image.new("RGBA", grey.shape[::-1])
        drawing.putalpha(Image.fromarray(np.roll(grey, 200, axis=0) > 128).convert("L"))
        write(tmp_path / f"in/{number}.png", encoded(drawing, "PNG"))
    assert (run(tmp_path / "in", store).indexed, groups(store)) == (8, [])


def test_the_search_can_be_turned_off_and_on(album, store):
    write(album / "copy.jpg", encoded(sample("rocket.jpg")))
    assert run(album, store, settings={"duplicates.find": False}).reread == 0
    with pytest.raises(UsageError, match=r"duplicates\.find=true"):
        groups(store)
    assert run(None, store, settings={"duplicates.find": True}).decoded == 0
    assert groups(store) == [("copy", ["copy.jpg", "rocket.jpg"])]


def test_the_graph_follows_additions_and_deletions(tmp_path, store):
    stored = fill(tmp_path / "in", range(400))
    build(tmp_path / "in", store)
    fill(tmp_path / "in", range(400, 420))
    for file in stored[:10]:
        file.unlink()
    build(None, store)
    collection = imshard.open(store)
    vectors, graphs = collection.vectors().compute(), [graph for _, graph in read_graph(collection._state)]
    places, distances = map(np.concatenate, zip(*graphs, strict=True))
    rows, known = collection._state.places.searchsorted(places), places >= 0
    cosines = vectors @ vectors.T - 2 * np.eye(len(vectors))
    assert len(collection._state.manifest.tiers) == 2
    assert (rows[:, 0] == cosines.argmax(axis=1)).mean() > 0.99
    np.testing.assert_allclose(distances[known], 1 - np.take_along_axis(cosines, rows, axis=1)[known], atol=3e-3)
