from importlib.resources import files

import numpy as np
import pytest
from PIL import Image, ImageDraw

import imshard
from imshard.errors import UsageError
from imshard.images.decode import Picture
from imshard.images.scene_objects import Scene
from tests.support import assert_each_finds_itself, build, column, encoded, statuses, write


def scene(shapes, ground=200, slope=0, size=(400, 300)):
    """Ellipses given as (x, y, width, height, grey), on a ground that may brighten to the right."""
    image = Image.new("L", size, ground)
    for x, y, width, height, grey in shapes:
        ImageDraw.Draw(image).ellipse((x, y, x + width - 1, y + height - 1), fill=grey)
    noise = np.random.default_rng(0).normal(0, 3, size[::-1])
    return Image.fromarray(
        (np.asarray(image) + np.linspace(-slope, slope, size[0]) + noise).clip(0, 255).astype(np.uint8)
    )


def boxes(image):
    return [each.box for each in Scene(Picture(image)).objects]


@pytest.mark.parametrize(("ground", "greys", "slope"), [(200, (20, 120), 0), (40, (230, 120), 0), (128, (20, 230), 40)])
def test_objects_are_found_whichever_way_they_differ_from_the_ground(ground, greys, slope):
    shapes = [(30, 20, 140, 30, greys[0]), (250, 150, 50, 90, greys[1])]
    np.testing.assert_allclose(boxes(scene(shapes, ground, slope)), [shape[:4] for shape in shapes], atol=3)


def test_touching_objects_are_parted_and_a_long_one_is_not():
    found = boxes(scene([(30, 30, 60, 60, 20), (86, 30, 60, 60, 20), (20, 200, 350, 24, 20)]))
    np.testing.assert_allclose(sorted(found), [(20, 200, 350, 24), (30, 30, 58, 60), (88, 30, 58, 60)], atol=4)


def test_measures_are_in_the_scenes_own_pixels():
    (found,) = Scene(Picture(scene([(900, 600, 800, 200, 51)], size=(3000, 2000)))).objects
    np.testing.assert_allclose([found.length, found.breadth, found.area], [800, 200, np.pi * 400 * 100], rtol=0.06)
    assert found.lightness == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("size", [(1, 1), (1, 500), (200, 200)])
def test_an_empty_scene_has_no_objects(size):
    assert boxes(scene([], size=size)) == []


def test_every_coin_of_a_photograph_is_found():
    assert len(boxes((files("skimage") / "data/coins.png").read_bytes())) == 24


def test_objects_are_rows_with_boxes_and_follow_their_scene(tmp_path, store):
    root = tmp_path / "belt"
    first = write(root / "1.png", encoded(scene([(30, 20, 140, 30, 20), (250, 150, 50, 90, 90)]), "PNG"))
    write(root / "2.png", encoded(scene([(100, 100, 70, 70, 60)]), "PNG"))
    write(root / "empty.png", encoded(scene([]), "PNG"))
    write(root / "broken.png", b"")
    assert imshard.index(root, store=store, profile="objects", workers=1).indexed == 3
    assert statuses(store) == {"empty.png": "skipped", "broken.png": "corrupt"}
    (long,) = imshard.open(store).images(where="length > 100").to_pylist()
    assert (long["parent"], long["path"]) == (str(first), f"{first}#xywh={','.join(map(str, long['box']))}")
    assert_each_finds_itself(store, list(column(store, "id")))
    assert imshard.index(store=store, workers=1).snapshot == 1

    first.rename(root / "moved.png")
    night = imshard.index(store=store, workers=1)
    assert (night.moved, night.decoded) == (2, 0)
    (moved,) = imshard.open(store).images(where="length > 100").to_pylist()
    assert (moved["id"], moved["parent"]) == (long["id"], str(root / "moved.png"))
    assert None not in column(store, "lightness").values()
    with pytest.raises(UsageError, match="either whole pictures or their objects"):
        build(None, store, settings={"objects": False})
