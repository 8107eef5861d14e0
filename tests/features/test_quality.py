import cv2
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import arrays
from skimage import data

from imshard.features.quality import measure_quality
from imshard.images.decode import resize
from imshard.store.rows import QUALITY

FAULTS = {
    "blur": lambda pixels, amount: cv2.GaussianBlur(pixels, (0, 0), 0.7 * amount),
    "darkness": lambda pixels, amount: pixels // (2 * amount),
    "glare": lambda pixels, amount: cv2.convertScaleAbs(pixels, alpha=1 + amount),
    "emptiness": lambda pixels, amount: pixels // (4 * amount) + 100,
}


@pytest.fixture(params=["astronaut", "camera", "coffee", "coins"])
def photograph(request):
    return resize(getattr(data, request.param)(), 300, 225)


def quality(pixels):
    return dict(zip(QUALITY, measure_quality(pixels), strict=True))


@pytest.mark.parametrize("fault", QUALITY)
def test_more_of_a_fault_scores_higher(photograph, fault):
    none, some, much = (quality(each)[fault] for each in (photograph, *(FAULTS[fault](photograph, n) for n in (1, 3))))
    assert none < some < much


@pytest.mark.parametrize("smear", [(9, 1), (1, 9)])
def test_motion_along_either_axis_is_blur(photograph, smear):
    assert quality(cv2.blur(photograph, smear))["blur"] > 0.65 > quality(photograph)["blur"]


def test_low_contrast_is_not_blur(photograph):
    assert quality(photograph // 4)["blur"] == pytest.approx(quality(photograph)["blur"], abs=0.03)


def test_flat_pictures_are_empty_and_not_blurred():
    assert quality(np.zeros((50, 60), np.uint8)) == {"blur": 0, "darkness": 1, "glare": 0, "emptiness": 1}
    assert quality(np.full((1, 1, 3), 255, np.uint8)) == {"blur": 0, "darkness": 0, "glare": 1, "emptiness": 1}


@settings(derandomize=True, deadline=None)
@given(st.data(), st.integers(1, 80), st.integers(1, 12), st.sampled_from([(), (3,)]))
def test_any_picture_gets_four_floats_from_0_to_1(draw, height, width, channels):
    measures = measure_quality(draw.draw(arrays(np.uint8, (height, width, *channels))))
    assert [type(value) is float and 0 <= value <= 1 for value in measures] == [True] * 4
