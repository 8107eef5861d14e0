import numpy as np
import pytest
from scipy import stats
from skimage import color, data

from imshard.images.decode import resize


def test_hsv_agrees_with_scikit_image_rounded_to_eight_bits(describe):
    image = resize(data.astronaut(), 128, 128)
    rounded = np.round(color.rgb2hsv(image).reshape(-1, 3) * [256, 255, 255]) % 256
    counts = np.histogramdd(rounded, bins=(12, 4, 4), range=[(0, 256)] * 3)[0]
    misplaced = np.abs(describe("hsv", image) ** 2 - counts.ravel() / counts.sum()).sum() / 2
    assert misplaced < 0.005


def test_colour_moments_agree_with_scipy(describe):
    image = resize(data.coffee(), 32, 32)
    channels = color.rgb2ypbpr(image).reshape(-1, 3)[:, [0, 2, 1]] + np.array([0, 128, 128]) / 255
    expected = np.hstack([channels.mean(axis=0), channels.std(axis=0), np.cbrt(stats.moment(channels, 3))])
    np.testing.assert_allclose(describe("colour_moments", image), expected, atol=0.003)


@pytest.mark.parametrize(("name", "side"), [("hsv", 128), ("colour_moments", 32)])
def test_colour_statistics_ignore_where_pixels_are(describe, name, side):
    image = resize(data.coffee(), side, side)
    shuffled = np.random.default_rng(0).permutation(image.reshape(-1, 3)).reshape(image.shape)
    np.testing.assert_allclose(describe(name, shuffled), describe(name, image), atol=1e-6)


def test_colour_layout_says_which_cell_is_red(describe):
    image = np.full((64, 64, 3), 128, np.uint8)
    image[:32, 32:] = 255, 0, 0
    cells = describe("colour_layout", image, grid=2).reshape(4, 3)
    assert cells[1, 1] > 1
    assert not cells[[0, 2, 3]].any()


def test_pixels_are_the_picture_from_0_to_1(describe):
    image = resize(data.camera(), 28, 28)
    np.testing.assert_allclose(describe("pixels", image, side=28, colour=False) * 255, image.ravel(), rtol=1e-6)
