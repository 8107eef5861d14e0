import cv2
import numpy as np
import pytest
from skimage import data, feature

from imshard.images.decode import resize


def glyph(*, shift=0.0, size=1.0, slant=0.0, points=((-5, -8), (5, -8), (-1, 8))):
    """A drawn 7, light on dark."""
    x, y = np.array(points).T * size
    corners = np.round(4 * (np.c_[x + slant * y, y] + 14 + shift)).astype(np.int32)
    return resize(cv2.polylines(np.zeros((112, 112), np.uint8), [corners], False, 255, round(10 * size)), 28, 28)


@pytest.mark.parametrize(("side", "cell", "orientations"), [(128, 8, 9), (128, 21, 9), (28, 4, 8)])
def test_hog_agrees_with_scikit_image(describe, side, cell, orientations):
    image = resize(data.camera(), side, side)
    expected = feature.hog(image, orientations, (cell, cell), (2, 2))
    found = describe("hog", image, side=side, cell=cell, orientations=orientations)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["hog", "strokes", "straight_strokes"])
def test_a_negative_has_the_same_gradients(describe, name):
    image = resize(glyph(), 128, 128) if name == "hog" else glyph()
    np.testing.assert_allclose(describe(name, 255 - image), describe(name, image), atol=1e-5)


def test_strokes_ignore_the_tones_of_ink_and_paper(describe):
    np.testing.assert_allclose(
        describe("strokes", 200 - glyph() // 4), describe("strokes", glyph() // 4 * 4), atol=2e-3
    )


def test_the_two_sides_of_a_bar_face_opposite_ways(describe):
    bar = np.zeros((28, 28), np.uint8)
    bar[:, 10:18] = 255
    middle_row = describe("strokes", bar, directions=4).reshape(4, 7, 7)[:, 3]
    assert (middle_row[2].argmax(), middle_row[0].argmax()) == (2, 4)
    assert middle_row[[1, 3]].max() < 0.01


@pytest.mark.parametrize("change", [{"shift": 3}, {"size": 0.7}, {"slant": 0.4}])
def test_straightening_undoes_shift_size_and_slant(describe, change):
    def distance(other):
        return np.linalg.norm(describe("straight_strokes", other) - describe("straight_strokes", glyph()))

    assert distance(glyph(**change)) < distance(glyph(points=((-5, -8), (5, -8), (-5, 8), (5, 8)))) / 3
