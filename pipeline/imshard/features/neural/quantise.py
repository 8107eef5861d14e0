"""Round weights to 8-bit integers, in a way that gives the same codes and products on any processor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

DENSE_LIMIT = 64
"""Without VNNI, x86 adds two neighbouring byte products in 16 bits. Codes up to this size cannot overflow that."""
DAMPING = 0.1


def steps_of(rows: NDArray[Any], limit: int = DENSE_LIMIT) -> NDArray[Any]:
    """For each of (outputs, inputs) rows, the step that brings its largest weight to `limit`."""
    return np.maximum(np.abs(rows).max(axis=1), 1e-12) / limit


def round_with_feedback(rows: Doubles, covariance: Doubles) -> Doubles:
    """Round (outputs, inputs) weights so that the errors of correlated inputs cancel.

    Each column's error is passed on to the columns not yet rounded, as in GPTQ (Frantar and others, 2022).
    """
    damped = covariance + (DAMPING * covariance.diagonal().mean() + 1e-9) * np.eye(len(covariance))
    factor = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]
    feedback = np.ascontiguousarray((factor / factor.diagonal()).T)
    codes, errors = np.empty(rows.T.shape), np.empty(rows.T.shape)
    for number, column in enumerate(rows.T):
        codes[number] = np.rint(column + feedback[number, :number] @ errors[:number]).clip(-DENSE_LIMIT, DENSE_LIMIT)
        errors[number] = column - codes[number]
    return codes.T


def calibration_pictures(count: int, side: int) -> NDArray[np.uint8]:
    """(count, side, side, 3) heaps of shaded discs: the "dead leaves" that have the statistics of photographs.

    They are made here, from a generator whose stream NumPy never changes, so that every machine sees the same.
    """
    random = np.random.RandomState(0)
    pictures = np.full((count, side, side, 3), 128.0)
    rows, columns = np.ogrid[:side, :side]
    for picture in pictures:
        colourfulness, contrast, grain = random.uniform([0, 20, 0], [50, 110, 8])
        for radius in side / np.arange(1, 200) ** random.uniform(0.6, 0.9):
            down, across = rows - random.uniform(0, side), columns - random.uniform(0, side)
            inside = down**2 * random.uniform(0.3, 3) + across**2 < radius**2
            shade = (down * random.normal() + across * random.normal())[inside] * 15 / radius
            picture[inside] = random.normal(120, contrast) + random.normal(0, colourfulness, 3) + shade[:, None]
        picture += random.normal(0, grain, (side, side, 1))
    return np.rint(pictures.clip(0, 255)).astype(np.uint8)
