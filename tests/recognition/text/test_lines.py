import cv2
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from imshard.recognition.text.lines import read_lines
from imshard.recognition.text.linking import single_link
from imshard.recognition.text.regions import stable_regions

TEXT = "Parking permit 4827\nMinimum charge: 3.50\nJust bring this ticket"
quick = settings(derandomize=True, deadline=None, max_examples=30)


@pytest.fixture
def text_of(model):
    return lambda page: "\n".join(line.text for line in read_lines(np.asarray(page), model))


@pytest.mark.parametrize("size", [18, 28, 120])
def test_reads_dotted_letters_and_punctuation_at_any_size(draw, text_of, size):
    assert text_of(draw(TEXT, size=size)) == TEXT


@pytest.mark.parametrize("angle", [-20, -2, 7])
def test_reads_a_skewed_page(draw, text_of, angle):
    assert text_of(Image.fromarray(draw(TEXT)).rotate(angle, Image.Resampling.BICUBIC, True, fillcolor=255)) == TEXT


def test_follows_a_curled_line(draw, text_of):
    text = "Customers must show this ticket and their season card at the door"
    page = draw(text)
    down, across = np.indices(page.shape, np.float32)
    curled = cv2.remap(
        page, across, down - 18 * (2 * across / page.shape[1] - 1) ** 2, cv2.INTER_LINEAR, borderValue=255
    )
    assert text_of(curled) == text


@pytest.mark.parametrize("text", ["common sense", "Same name"])
def test_tells_small_letters_from_capitals_with_no_ascender_to_measure(draw, text_of, text):
    assert text_of(draw(text)) == text


def test_reads_light_print_on_a_dark_page_or_banner(draw, text_of):
    page = draw(TEXT)
    assert text_of(255 - page) == TEXT
    page[106:150, 40:-30] = 255 - page[106:150, 40:-30]
    assert text_of(page) == TEXT


def test_reads_faint_print_in_uneven_light(draw, text_of):
    page = draw(TEXT)
    shaded = (0.65 + 0.35 * page / 255) * np.linspace(110, 240, page.shape[1])
    assert text_of((shaded + np.random.default_rng(0).normal(0, 2, page.shape)).astype(np.uint8)) == TEXT


def test_cuts_touching_letters_apart(draw, text_of):
    page = draw("Postcode", size=40)
    page = np.pad(page[:, page.min(axis=0) < 60], ((0, 0), (40, 40)), constant_values=255)
    assert cv2.connectedComponents((page < 160).view(np.uint8))[0] - 1 <= 4
    assert text_of(page) == "Postcode"


def test_ignores_the_rules_of_a_form(draw, text_of):
    page = draw(TEXT)
    cv2.rectangle(page, (45, 20), (page.shape[1] - 20, 140), 0, 2)
    page[203:205, np.arange(page.shape[1]) % 8 < 4] = 0
    assert text_of(page) == TEXT


def test_joins_distant_phrases_on_one_baseline(draw, text_of):
    assert text_of(draw("Bread" + " " * 30 + "2.45\nButter" + " " * 20 + "3.75")) == "Bread 2.45\nButter 3.75"


@pytest.mark.parametrize("angle", [0, 10])
def test_a_box_holds_its_lines_ink(draw, model, angle):
    page = np.asarray(Image.fromarray(draw("Parking permit", size=70)).rotate(angle, expand=True, fillcolor=255))
    (line,) = read_lines(page, model)
    np.testing.assert_allclose(line.box, cv2.boundingRect((page < 128).view(np.uint8)), atol=30 if angle else 8)


@quick
@given(st.integers(1, 90), st.integers(1, 90), st.integers(0, 255))
def test_a_blank_page_of_any_shape_has_no_lines(model, height, width, grey):
    assert read_lines(np.full((height, width), grey, np.uint8), model) == []


@quick
@given(st.integers(1, 200), st.integers(1, 200), st.integers(1, 30))
def test_boxes_stay_inside_a_picture_of_blotches(model, height, width, cells):
    blotches = cv2.resize(np.random.default_rng(cells).integers(0, 256, (cells, cells), np.uint8), (width, height))
    for _, (x, y, across, down) in read_lines(blotches, model):
        assert 0 <= x <= x + across <= width and 0 <= y <= y + down <= height


def test_letters_joined_by_a_faint_smear_are_separate_regions():
    ink = np.zeros((30, 60), np.uint8)
    ink[8:22, 5:30] = 70
    ink[5:25, 5:12] = ink[5:25, 23:30] = 255
    ink[5:25, 45:50] = 100
    assert sorted(stable_regions(ink).tolist()) == [[5, 5, 12, 25], [23, 5, 30, 25], [45, 5, 50, 25]]


@quick
@given(st.integers(0, 1000))
def test_single_link_agrees_with_scipy(seed):
    pairs = np.random.default_rng(seed).integers(0, 40, (2, 30))
    expected = connected_components(coo_array((np.ones(30), tuple(pairs)), (40, 40)), directed=False)[1]
    np.testing.assert_array_equal(np.unique(single_link(40, *pairs), return_inverse=True)[1], expected)
