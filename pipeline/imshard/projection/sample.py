"""Choose the images that the teacher is shown."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard.projection.fit import fit_projection
from imshard.projection.scaling import ColumnGroup

RANDOM_SHARE = 0.25
"""The part of the sample that is drawn at random, so that common subjects are shown often."""
LEAST_SAMPLE, MOST_SAMPLE = 1024, 4096
"""A lesson solves one equation for each image, so the sample grows slowly and then stops."""
ROUGH_ROWS, ROUGH_DIMENSIONS = 4096, 128
"""The projection in which rows are compared serves only this choice, so it is fitted to a few."""


def sample_size(images: int) -> int:
    """How many of a collection's images to teach on: all of 1,024, about 1,900 of 50,000, never above 4,096."""
    return min(images, MOST_SAMPLE, round(LEAST_SAMPLE * max(1, images / MOST_SAMPLE) ** 0.25))


def choose_sample(features: NDArray[Any], count: int, *, seed: int) -> NDArray[np.int64]:
    """The ascending numbers of `count` different rows of (n, width) features, or of all if there are no more.

    After a random start, each choice is the row least like all those chosen so far. Such rows are the ones that
    the student cannot place, and so gain most from the teacher.
    """
    if not 0 < count < len(features):
        return np.arange(min(max(count, 0), len(features)))
    shuffled = np.random.default_rng(seed).permutation(len(features))
    columns = [ColumnGroup(features.shape[1])]
    projection = fit_projection(features[shuffled[:ROUGH_ROWS]], columns, dimensions=ROUGH_DIMENSIONS, seed=seed)
    # Distances, not cosines: about the mean, a crowd of near copies would point in every direction.
    points = projection.coordinates(features) * projection.gains
    squares = np.einsum("ij,ij->i", points, points)
    chosen: list[int] = []
    gaps = np.full(len(points), np.inf, np.float32)
    while len(chosen) < count:
        row = int(shuffled[len(chosen)] if len(chosen) <= RANDOM_SHARE * count else gaps.argmax())
        np.minimum(gaps, squares + squares[row] - 2 * (points @ points[row]), out=gaps)
        gaps[row] = -np.inf
        chosen.append(row)
    return np.sort(chosen)
