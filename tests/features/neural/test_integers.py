"""Rounding to 8 bits, against the same layers in floating point."""

import hashlib

import numpy as np
import onnx
import pytest
from hypothesis import given, settings, strategies as st

from imshard.features import create_descriptor
from imshard.features.neural.mobilenet_graph import layout_patterns
from imshard.features.neural.quantise import DENSE_LIMIT, calibration_pictures, round_with_feedback
from imshard.system.environment import cache_folder


def test_the_integer_trunk_follows_the_float_one(photographs, float_trunk, cosines):
    descriptor = create_descriptor("mobilenet")
    pixels = photographs(descriptor)
    layout = (layout_patterns(6) @ float_trunk(pixels).reshape(len(pixels), 36, -1)).reshape(len(pixels), -1)
    layout *= 0.4 / np.linalg.norm(layout, axis=1, keepdims=True)
    assert cosines(descriptor.describe(pixels)[:, 1280:], layout).min() > 0.95


@pytest.mark.parametrize("name", ["mobilenet", "dinov2"])
def test_no_dense_product_can_overflow_sixteen_bits(name):
    descriptor = create_descriptor(name).pinned()
    (path,) = (cache_folder() / "networks").glob(f"*-v{descriptor.version}-{descriptor.sha256}-{descriptor.size}.onnx")
    arrays = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    dense = [array for array in arrays if array.dtype == np.int8 and array.ndim > 1 and array.shape[1] > 1]
    assert len(dense) > 25
    assert 2 * 255 * max(np.abs(array.astype(int)).max() for array in dense) < 2**15


@pytest.mark.parametrize("name", ["mobilenet", "dinov2"])
def test_a_cropped_and_mirrored_picture_is_nearest_to_its_original(name, photographs):
    descriptor = create_descriptor(name)
    pixels = photographs(descriptor)
    kept = np.linspace(12, descriptor.size - 12, descriptor.size).astype(int)
    edited = pixels[:, kept][:, :, kept[::-1]]
    assert (descriptor.describe(edited) @ descriptor.describe(pixels).T).argmax(axis=1).tolist() == list(range(6))


@settings(derandomize=True, deadline=None, max_examples=20)
@given(seed=st.integers(0, 1000), width=st.integers(8, 40))
def test_feedback_beats_plain_rounding_on_correlated_inputs(seed, width):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(500, 2)) @ random.normal(size=(2, width)) + 0.1 * random.normal(size=(500, width))
    rows = random.uniform(-DENSE_LIMIT, DENSE_LIMIT, (50, width))
    codes = round_with_feedback(rows, np.cov(inputs, rowvar=False))
    assert np.abs(codes).max() <= DENSE_LIMIT
    np.testing.assert_array_equal(codes, np.rint(codes))
    assert np.linalg.norm((codes - rows) @ inputs.T) < np.linalg.norm((np.rint(rows) - rows) @ inputs.T)


def test_the_calibration_pictures_never_change():
    """Other pictures give other features: raise MobileNet.version along with this hash."""
    assert hashlib.sha256(calibration_pictures(24, 128)).hexdigest()[:16] == "81dfaddf878bab89"
