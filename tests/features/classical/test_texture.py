import numpy as np
import pytest
from scipy import ndimage
from skimage import data, feature, filters

from imshard.images.decode import resize

DOWN, RIGHT = np.indices((128, 128))


@pytest.fixture(scope="module")
def grey():
    return resize(data.camera(), 128, 128)


def grating(down, right):
    """A wave with these numbers of cycles down and across the picture."""
    return np.round(128 + 100 * np.cos(2 * np.pi * (down * DOWN + right * RIGHT) / 128)).astype(np.uint8)


@pytest.mark.parametrize("radius", [1, 2, 4])
def test_lbp_agrees_with_scikit_image(describe, grey, radius):
    codes = feature.local_binary_pattern(grey, 8, radius, "uniform")[radius:-radius, radius:-radius]
    expected = np.bincount(codes.astype(int).ravel()) / codes.size
    np.testing.assert_allclose(describe("lbp", grey, radii=[radius]) ** 2, expected, atol=0.002)


def test_completed_lbp_agrees_with_its_definition(describe, grey):
    angles = np.arange(8) * np.pi / 4
    places = [[DOWN + np.round(2 * np.sin(angle), 9), RIGHT + np.round(2 * np.cos(angle), 9)] for angle in angles]
    neighbours = np.array([ndimage.map_coordinates(grey.astype(float), place, order=1) for place in places])
    differences = np.round(neighbours - grey, 6)[:, 2:-2, 2:-2]
    sign, size = (
        np.where((bits != np.roll(bits, 1, axis=0)).sum(axis=0) <= 2, bits.sum(axis=0), 9)
        for bits in (differences >= 0, np.abs(differences) > np.abs(differences).mean())
    )
    expected = np.bincount((10 * sign + size).ravel(), minlength=100) / sign.size
    np.testing.assert_allclose(describe("lbp", grey, radii=[2], completed=True) ** 2, expected, atol=0.002)


@pytest.mark.parametrize("completed", [False, True])
def test_lbp_ignores_quarter_turns_mirrors_brightness_and_contrast(describe, grey, completed):
    dim = grey // 4
    expected = describe("lbp", dim, completed=completed)
    for changed in (np.rot90(dim), dim[::-1], dim + 100, dim * 3):
        np.testing.assert_array_equal(describe("lbp", changed, completed=completed), expected)


def test_glcm_agrees_with_scikit_image(describe, grey):
    steps = [(distance * np.sqrt(1 + turn % 2), turn * np.pi / 4) for distance in (1, 4) for turn in range(4)]
    matrices = np.concatenate(
        [feature.graycomatrix(grey // 8, [length], [angle], 32, symmetric=True) for length, angle in steps], axis=3
    )
    names = ("contrast", "dissimilarity", "homogeneity", "energy", "correlation")
    contrast, dissimilarity, homogeneity, energy, correlation = (feature.graycoprops(matrices, n)[0] for n in names)
    expected = np.hstack([np.log1p(contrast), np.log1p(dissimilarity), homogeneity, np.sqrt(energy), correlation])
    np.testing.assert_allclose(describe("glcm", grey), expected, rtol=1e-5)


def test_gabor_agrees_with_scikit_image(describe):
    image = data.gravel()[:128, :128]
    found = np.expm1(describe("gabor", image)).reshape(4, 2, 6)
    for scale, turn in ((0, 0), (0, 4), (1, 1)):
        parts = filters.gabor(image - image.mean(), 0.25 / 2**scale, turn * np.pi / 6, n_stds=4, mode="wrap")
        sizes = np.hypot(*parts)
        np.testing.assert_allclose(found[scale, :, turn], [sizes.mean(), sizes.std()], rtol=0.02)


def test_the_gabor_filter_that_matches_a_grating_answers_most(describe):
    means = describe("gabor", grating(4, 0)).reshape(4, 2, 6)[:, 0]
    assert np.unravel_index(means.argmax(), means.shape) == (3, 3)


def test_wavelet_energies_add_up_to_the_variance(describe, grey):
    root_mean_squares = np.expm1(describe("wavelets", grey, levels=7)[1::2])
    assert np.square(root_mean_squares).sum() == pytest.approx(grey.var(), rel=1e-4)


def test_stripes_fall_in_one_wavelet_band(describe):
    energies = np.expm1(describe("wavelets", (RIGHT // 2 % 2 * 100).astype(np.uint8))).reshape(5, 3, 2)
    np.testing.assert_allclose(energies[1, 1], 50, rtol=1e-5)
    assert np.count_nonzero(energies) == 2


@pytest.mark.parametrize(("down", "right", "ring", "wedge"), [(0, 27, 7, 0), (27, 0, 7, 6), (38, 38, 9, 3)])
def test_a_grating_falls_in_its_ring_and_wedge(describe, down, right, ring, wedge):
    shares = describe("spectrum", grating(down, right)) ** 2
    assert shares[ring] > 0.9
    assert shares[10 + wedge] > 0.9


def test_rings_ignore_turning_and_the_spectrum_ignores_contrast(describe, grey):
    expected = describe("spectrum", grey // 3)
    np.testing.assert_allclose(describe("spectrum", np.rot90(grey // 3))[:10], expected[:10], atol=1e-4)
    np.testing.assert_allclose(describe("spectrum", grey // 3 * 2 + 40), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["gabor", "wavelets"])
def test_filter_energies_ignore_brightness(describe, grey, name):
    np.testing.assert_allclose(describe(name, grey // 2 + 90), describe(name, grey // 2), atol=1e-4)
