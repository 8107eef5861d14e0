"""The contract of `Descriptor`, for every descriptor that works with its default options."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from skimage import data

from imshard.features import create_descriptor
from imshard.features.classical import CLASSICAL
from imshard.images.decode import Picture

NETWORKS = ("mobilenet", "dinov2")


@pytest.fixture(scope="module", params=[*CLASSICAL, *NETWORKS])
def descriptor(request):
    return create_descriptor(request.param).pinned()


@pytest.fixture(scope="module")
def pixels(descriptor):
    return views(descriptor, [data.astronaut(), data.coins(), data.horse() * np.uint8(255), data.chelsea()])


@pytest.fixture(scope="module")
def features(descriptor, pixels):
    return descriptor.describe(pixels)


def views(descriptor, images):
    return np.stack([Picture(Image.fromarray(image)).view(*descriptor.view) for image in images])


def assert_storable(descriptor, images):
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        assert np.isfinite(descriptor.describe(views(descriptor, images)).astype(descriptor.dtype)).all()


def test_each_image_gets_its_own_float32_row(pixels, features):
    assert features.dtype == np.float32
    assert features.ndim == 2
    assert len(np.unique(features, axis=0)) == len(features) == len(pixels)


def test_a_row_is_the_same_in_any_batch(descriptor, pixels, features):
    for batch in ([0], [3, 1, 2]):
        np.testing.assert_array_equal(descriptor.describe(pixels[batch]), features[batch])


def test_a_pickled_copy_gives_the_same_rows_on_several_threads(descriptor, pixels, features):
    copy = pickle.loads(pickle.dumps(descriptor))
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(np.vstack(list(pool.map(copy.describe, np.split(pixels, 2)))), features)


def test_pixels_are_left_as_they_were(descriptor, pixels):
    given_pixels = pixels[:1].copy()
    descriptor.describe(given_pixels)
    np.testing.assert_array_equal(given_pixels, pixels[:1])


def test_flat_tiny_and_extreme_pictures_give_storable_features(descriptor):
    side = descriptor.view.side
    dot = np.zeros((side, side), np.uint8)
    dot[side // 2, side // 2] = 255
    line = np.repeat(dot.max(axis=0, keepdims=True), side, axis=0)
    chequers = (np.indices((side, side)).sum(axis=0) % 2 * 255).astype(np.uint8)
    thin = np.arange(5000).astype(np.uint8)[None]
    assert_storable(descriptor, [np.zeros_like(dot), np.full_like(dot, 255), np.uint8([[[9, 200, 40]]]), thin])
    assert_storable(descriptor, [dot, line, chequers])


@pytest.mark.parametrize("name", CLASSICAL)
@settings(derandomize=True, deadline=None, max_examples=15)
@given(image=arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=40), elements=st.integers(0, 255)))
def test_any_small_picture_gives_storable_features(name, image):
    assert_storable(create_descriptor(name), [image])
