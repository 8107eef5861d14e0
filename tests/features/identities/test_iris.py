import pickle

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from skimage import data

from imshard.errors import ImageError
from imshard.features import create_descriptor
from imshard.features.identities.boundaries import find_boundaries
from imshard.features.identities.unwrapping import ANGLES, sheet_points, unwrap
from imshard.images.decode import Picture
from imshard.recognition.identities.hamming import distances, threshold
from tests.portraits import draw_eye, eye


def describe(name, images):
    descriptor = pickle.loads(pickle.dumps(create_descriptor(name)))
    return descriptor.describe(np.stack([descriptor.prepare(Picture(image)) for image in images]))


def share_at(grey, place):
    points = sheet_points(find_boundaries(grey))[::2, ::2]
    return unwrap(grey)[1].flat[np.abs(points - place).argmin()]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(radius=st.integers(30, 300), pupil=st.floats(0.22, 0.65), left=st.floats(1.3, 4), top=st.floats(1.1, 2))
def test_both_circles_are_found_at_any_size_and_place(radius, pupil, left, top):
    x, y = left * radius, top * radius
    size = (round(x + 1.5 * radius), round(y + 1.2 * radius))
    found = find_boundaries(draw_eye(1, radius=radius, pupil=pupil, centre=(x, y), size=size))
    expected = [(x + 0.06 * radius, y, pupil * radius), (x, y, radius)]
    np.testing.assert_allclose(found, expected, atol=0.03 * radius + 0.5)


def test_a_lid_a_lash_and_a_reflection_are_masked_and_the_rest_is_not():
    grey = draw_eye(1, lid=0.55)
    grey[118:125, 205:212] = 255
    grey[85:130, 110:113] = 25
    assert [share_at(grey, place) for place in (160 + 68j, 208 + 121j, 111 + 115j, 160 + 168j)] == [0, 0, 0, 1]


def test_a_lid_that_covers_part_of_the_pupil_is_masked():
    grey = draw_eye(1, lid=0.25, pupil=0.45)
    assert [share_at(grey, place) for place in (160 + 70j, 125 + 90j, 160 + 168j)] == [0, 0, 1]


def test_what_lies_outside_the_picture_is_masked():
    assert share_at(draw_eye(1, size=(320, 170)), 160 + 178j) == 0


@pytest.mark.parametrize(
    ("grey", "reason"),
    [
        (np.full((200, 200), 128, np.uint8), "no pupil"),
        (np.where(draw_eye(1) < 60, 20, 200).astype(np.uint8), "no iris"),
        (draw_eye(1, radius=20), "pixels across"),
        (draw_eye(1, texture=0, lid=2) // 8 * 8, "no texture"),
        (draw_eye(1, lid=-0.6), "no pupil|no iris"),
        (data.coins(), "no pupil|no iris"),
        (data.text(), "no pupil|no iris"),
    ],
    ids=["blank", "a dot", "tiny", "plain", "closed", "coins", "text"],
)
def test_an_image_with_no_usable_iris_is_refused_with_the_reason(grey, reason):
    with pytest.raises(ImageError, match=reason) as refusal:
        unwrap(grey)
    assert refusal.value.status == "no_iris"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=30)), st.integers(1, 6))
def test_any_pattern_of_blocks_is_refused_cleanly(blocks, side):
    with pytest.raises(ImageError):
        unwrap(np.kron(blocks, np.ones((side, side), np.uint8)))


@pytest.mark.parametrize("name", ["iris_phase", "iris_dct"])
def test_a_code_matches_its_own_eye_alone_through_dilation_tilt_and_scale(name):
    first, second = (describe(name, [eye(person, capture) for person in range(8)]) for capture in (0, 1))
    np.testing.assert_array_equal(distances(first, second) < threshold(1e-6), np.eye(8, dtype=bool))
    assert distances(first, second, turn=0)[~np.eye(8, dtype=bool)].mean() == pytest.approx(0.5, abs=0.015)


def test_the_gabor_vector_lies_nearest_to_its_own_eye():
    first, second = (describe("iris_gabor", [eye(person, capture) for person in range(8)]) for capture in (0, 1))
    apart = np.linalg.norm((first[:, None] - second) / np.vstack([first, second]).std(axis=0), axis=2)
    assert apart.argmin(axis=1).tolist() == list(range(8))


@pytest.mark.parametrize("name", ["iris_phase", "iris_dct"])
def test_turning_the_sheet_rolls_the_code(name):
    descriptor, sheet = create_descriptor(name), unwrap(draw_eye(2))
    code, turned = descriptor.describe(np.stack([sheet, np.roll(sheet, 7, axis=2)])).reshape(2, -1, ANGLES)
    assert np.unpackbits((np.roll(code, 7, axis=1) ^ turned) & turned[-1]).mean() < 0.001


def test_descriptors_share_one_segmentation_of_a_colour_picture():
    picture = Picture(Image.fromarray(draw_eye(1)).convert("RGB"))
    assert create_descriptor("iris_phase").prepare(picture) is create_descriptor("iris_gabor").prepare(picture)
