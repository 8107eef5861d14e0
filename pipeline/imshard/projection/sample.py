"""Choose the images that the teacher is shown."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def sample_size(images: int) -> int:
    """How many of a collection's images to teach on: all of 1,024, about 1,900 of 50,000, never above 4,096."""
    return min(images, 4096, round(1024 * max(1, images / 4096) ** 0.25))


def choose_sample(features: NDArray[Any], count: int, *, seed: int) -> NDArray[np.int64]:
    """The ascending numbers of `count` different rows of (n, width) features, or of all if there are no more."""
    return np.sort(np.random.default_rng(seed).permutation(len(features))[:count])
