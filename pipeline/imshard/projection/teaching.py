"""Bend a projection towards a better descriptor, by kernel ridge regression on a sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard.learn.statistics import exact_axes
from imshard.neighbours.rows import unit_rows
from imshard.projection.model import Floats, Projection, half_rounded, likeness

RIDGE = 0.05
OWN_WEIGHT = 0.4
"""The length of the untaught vector beside the teacher's. It keeps the detail that a sample cannot teach."""
SPARE_AXES_PULL = 1e-4
"""Added to the student's variances, so that axes which the sample leaves spare go to it."""


def teach(student: Projection, features: NDArray[Any], targets: Floats) -> dict[str, Floats]:
    """The lesson's arrays, given a sample's (n, width) features and the teacher's (n, d) unit vectors for it."""
    coordinates = student.coordinates(features)
    examples = half_rounded(unit_rows(coordinates))
    kernel = likeness(coordinates, examples)
    answers = np.linalg.solve(kernel + RIDGE * np.eye(len(kernel)), targets).astype(np.float32)

    # Both vectors side by side are reduced to the length of one.
    dimensions = student.dimensions
    own = np.full(dimensions, OWN_WEIGHT, np.float32)
    own[np.flatnonzero(student.explained == 0)] = 1  # These alone show that a query is unlike a tiny collection.
    joined = np.hstack([own * student.apply(features), kernel @ answers]).astype(np.float64)
    moments = joined.T @ joined / len(joined)
    moments[np.diag_indices(dimensions)] += SPARE_AXES_PULL
    axes = exact_axes(moments, dimensions)[1].T.astype(np.float32)
    return {"examples": examples, "answers": answers @ axes[dimensions:], "blend": own[:, None] * axes[:dimensions]}
