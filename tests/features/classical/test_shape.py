from math import comb, factorial

import cv2
import numpy as np
import pytest
from scipy import special
from skimage import measure

from imshard.features.classical import hahn, silhouette
from imshard.features.classical.silhouette import CANVAS, SIDE

SHAPE = ["hu", "zernike", "hahn", "chain_code", "fourier_contour", "arcs", "skeleton"]
ARROW = [(-70, -14), (10, -20), (0, -55), (75, 0), (20, 45), (15, 14), (-60, 25)]
OTHERS = [
    [(-60, -60), (-25, -60), (-25, 25), (60, 25), (60, 60), (-60, 60)],
    [(-70, 50), (70, 50), (10, -60)],
    [(-70, -25), (70, -25), (70, 25), (-70, 25)],
]


def figure(corners, *, angle=0, size=1.0, shift=0, mirror=False):
    points = np.array(corners) @ [1, -1j if mirror else 1j] * size * np.exp(1j * np.deg2rad(angle))
    placed = np.round(np.c_[points.real, points.imag] + SIDE / 2 + shift).astype(np.int32)
    return cv2.fillPoly(np.zeros((SIDE, SIDE), np.uint8), [placed], 255)


def disc(radius):
    return cv2.circle(np.zeros((SIDE, SIDE), np.uint8), (SIDE // 2, SIDE // 2), radius, 255, -1)


def canvas(image):
    return silhouette.Silhouette(image, image // 255, cv2.moments(image // 255)).canvas()


@pytest.mark.parametrize("name", SHAPE)
def test_tones_and_polarity_do_not_matter(describe, name):
    light = figure(ARROW)
    for other in (255 - light, 200 - light // 4):
        np.testing.assert_array_equal(describe(name, other), describe(name, light))


@pytest.mark.parametrize("name", [*SHAPE, "region"])
def test_position_does_not_matter(describe, name):
    np.testing.assert_allclose(describe(name, figure(ARROW, shift=25)), describe(name, figure(ARROW)), atol=2e-3)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        *[(name, {"size": 0.6}) for name in SHAPE],
        *[(name, {"angle": angle}) for name in ("hu", "zernike", "fourier_contour", "arcs") for angle in (37, 200)],
        *[(name, {"mirror": True}) for name in ("zernike", "fourier_contour", "arcs")],
        ("skeleton", {"angle": 90}),
        ("region", {"angle": 37}),
    ],
)
def test_a_changed_figure_stays_far_nearer_than_any_other(describe, name, change):
    def distance(image):
        return np.linalg.norm(describe(name, image) - describe(name, figure(ARROW)))

    assert distance(figure(ARROW, **change)) < min(distance(figure(other)) for other in OTHERS) / 2


@pytest.mark.parametrize("name", ["chain_code", "fourier_contour", "arcs"])
def test_specks_do_not_change_the_outline(describe, name):
    speckled = figure(ARROW)
    speckled[5:8, 5:8] = speckled[200, 30] = 255
    np.testing.assert_array_equal(describe(name, speckled), describe(name, figure(ARROW)))


def test_a_picture_is_segmented_once_for_all_descriptors(describe):
    silhouette._silhouette.cache_clear()
    for name in SHAPE:
        describe(name, figure(ARROW))
    assert silhouette._silhouette.cache_info().misses == 1


def test_hu_agrees_with_scikit_image(describe):
    image = figure(ARROW)
    expected = measure.moments_hu(measure.moments_normalized(measure.moments_central(image.T / 255)))
    degrees = np.array([1, 2, 2, 2, 4, 3, 4])
    np.testing.assert_allclose(np.sinh(describe("hu", image) * degrees) / 50**degrees, expected, rtol=1e-4)


def test_zernike_agrees_with_jacobi_polynomials(describe):
    coverage = canvas(figure(ARROW))
    y, x = (np.indices(coverage.shape) + 0.5) * 2 / CANVAS - 1
    radius = np.hypot(x, y)
    expected = []
    for n in range(13):
        for m in range(n % 2, n + 1, 2):
            polynomial = (x + 1j * y) ** m * special.eval_jacobi((n - m) // 2, m, 0, 1 - 2 * radius**2)
            expected.append(np.sqrt(n + 1) * abs((coverage * polynomial)[radius <= 1].sum()) / coverage.sum())
    np.testing.assert_allclose(describe("zernike", figure(ARROW)) ** 2, expected, atol=1e-5)


def test_hahn_agrees_with_the_hypergeometric_series(describe):
    focus, last, x = hahn.FOCUS, CANVAS - 1, np.arange(CANVAS)

    def rising(start, count):
        return np.prod([start + step for step in range(count)], axis=0, dtype=float)

    def term(n, k):
        above = rising(-n, k) * rising(n + 2 * focus + 1, k) * rising(-x, k)
        return above / (rising(focus + 1, k) * rising(-last, k) * factorial(k))

    root_weight = np.sqrt([comb(focus + at, at) * comb(focus + last - at, last - at) for at in x])
    rows = [root_weight * sum(term(n, k) for k in range(n + 1)) for n in range(7)]
    rows = [row / np.linalg.norm(row) for row in rows]
    coverage = canvas(figure(ARROW))
    expected = [rows[p] @ coverage @ rows[q] / CANVAS for p in range(7) for q in range(7 - p)]
    np.testing.assert_allclose(describe("hahn", figure(ARROW), degree=6), expected, atol=1e-6)


def test_the_chain_code_of_a_rectangle_is_its_sides_and_four_left_turns(describe):
    steps = describe("chain_code", figure(OTHERS[2])) ** 2 * 380
    np.testing.assert_allclose(steps, [140, 0, 50, 0, 140, 0, 50, 0, 376, 0, 4, 0, 0, 0, 0, 0], atol=1e-3)


def test_a_circle_has_one_harmonic(describe):
    magnitudes = describe("fourier_contour", disc(90)) ** 2
    assert magnitudes[0] == pytest.approx(1, abs=0.01)
    assert magnitudes[1:].max() < 0.01


def test_the_arcs_of_a_circle_have_the_heights_and_chords_that_geometry_gives(describe):
    half_angles = 2 * np.pi * np.array([2, 4, 8, 16, 24, 32, 48]) / 128
    heights, chords, _ = describe("arcs", disc(100)).reshape(3, 7, 16)
    np.testing.assert_allclose(heights[:, 0] ** 2, (1 - np.cos(half_angles)) / half_angles, atol=0.005)
    np.testing.assert_allclose((chords[:, 0] / 1.4) ** 2, np.sin(half_angles) / half_angles, atol=0.005)


def test_the_skeleton_counts_ends_forks_and_holes(describe):
    cross = np.zeros((SIDE, SIDE), np.uint8)
    cross[105:116, 30:190] = cross[30:190, 105:116] = 255
    np.testing.assert_allclose(np.expm1(describe("skeleton", cross)[:3]), [4, 1, 0], atol=1e-5)
    np.testing.assert_allclose(np.expm1(describe("skeleton", disc(80) - disc(65))[:3]), [0, 0, 1], atol=1e-5)


def test_region_measures_of_a_grey_rectangle(describe):
    image = np.where(figure(OTHERS[2]), 51, 255).astype(np.uint8)
    length, width, diagonal = 141, 51, SIDE * np.sqrt(2)
    size = [length / diagonal, width / diagonal, length * width / SIDE**2]
    form = [width / length, 1, 1, np.pi * length * width / (length + width) ** 2]
    np.testing.assert_allclose(describe("region", image), [*size, 0.2, 0, *form], atol=1e-5)
