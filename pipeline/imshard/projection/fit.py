"""Fit a projection from one pass over the features."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard.config import ProjectionSettings
from imshard.errors import UsageError
from imshard.learn.blocks import RowBlocks, as_blocks
from imshard.learn.components import PrincipalComponents
from imshard.projection.columns import best_columns, inverse_noise
from imshard.projection.model import Projection, half_rounded, untaught
from imshard.projection.scaling import ColumnGroup, Doubles, column_scales
from imshard.projection.teaching import teach

FADING = 0.95
"""The most of its variance that an axis loses for being as weak as noise."""
TAUGHT_AXES = 256
"""A lesson draws on more axes than a vector has: what tells the teacher's classes apart may have little variance."""
NOISE = 1e-7
"""A variance below this, of a total of 1, is the rounding of float32."""
WHITENING_FLOOR = 0.01
"""A share of the mean variance that is added to each, so that whitening does not blow up the faintest axes."""


def fit_projection(
    rows: RowBlocks | NDArray[Any],
    blocks: Sequence[ColumnGroup],
    *,
    dimensions: int,
    seed: int,
    lesson: tuple[NDArray[Any], NDArray[Any]] | None = None,
    settings: ProjectionSettings | None = None,
    scores: Doubles | None = None,
) -> Projection:
    """Fit to (n, width) features, n >= 1, whose columns are `blocks` side by side.

    `lesson` holds a sample's features and, row for row, a better descriptor's features of the same images.
    Vectors always have `dimensions` columns; with fewer features than that, the spare columns are zero. `settings`
    gives the method, whitening, variance target and share of columns to keep: those of highest `scores`, or variance.
    """
    _check(rows.shape, blocks, dimensions)
    images, components = len(rows), PrincipalComponents(as_blocks(rows), "quickest")
    settings = settings or ProjectionSettings()
    spread = components.variances
    units = best_columns(spread if scores is None else scores, blocks, settings.keep).astype(np.float64)
    if settings.method == "factor":
        units *= inverse_noise(rows, spread, dimensions - 1)
        blocks = [block._replace(standardise=False) for block in blocks]
    scale = units * column_scales(components.mean * units, spread * units**2, images, blocks)
    total = float(spread @ scale**2)

    kept = min(dimensions - 1, len(scale))
    count = kept if lesson is None else max(kept, min(TAUGHT_AXES, len(scale), images - 1))
    variances, axes = components.axes(min(count + 1, len(scale), images - 1), seed=seed, scale=scale)
    variances = np.pad(variances[variances > NOISE], (0, kept + 1))
    rank, dropped, variances = min(count, np.count_nonzero(variances)), variances[kept], variances[:kept]
    gains = _gains(variances, dropped, len(scale), images, settings.whitening)
    if settings.variance < 1:
        beyond = np.cumsum(variances) - variances >= settings.variance * total
        beyond[0] = False
        gains[beyond], variances = 0, np.where(beyond, 0, variances)
    projection = Projection(
        mean=components.mean.astype(np.float32),
        scale=scale.astype(np.float32),
        axes=half_rounded(np.ascontiguousarray(_completed(axes[:rank], count, seed).T)),
        explained=(variances / max(total, NOISE)).astype(np.float32),
        gains=gains.astype(np.float32),
        offset=np.eye(dimensions, dtype=np.float32)[kept] * np.float32(_offset(variances * gains**2, total)),
        **untaught(),
    )
    if lesson is None:
        return projection
    features, teacher_features = lesson
    if len(features) != len(teacher_features):
        raise UsageError(f"The lesson has {len(features)} rows of features but {len(teacher_features)} of the teacher.")
    teacher = fit_projection(
        teacher_features, [ColumnGroup(teacher_features.shape[1])], dimensions=dimensions, seed=seed
    )
    return replace(projection, **teach(projection, features, teacher.apply(teacher_features)))


def _check(shape: tuple[int, ...], blocks: Sequence[ColumnGroup], dimensions: int) -> None:
    width = sum(block.width for block in blocks)
    if len(shape) != 2 or shape[1] != width:
        raise UsageError(f"The blocks hold {width} features in all, but the rows have shape {shape}.")
    if dimensions < 2:
        raise UsageError(f"A vector needs at least 2 dimensions, not {dimensions}.")


def _completed(axes: Doubles, count: int, seed: int) -> Doubles:
    """Add random axes where the collection has too few of its own, to see how a query differs from all of it."""
    spare = np.random.default_rng(seed).standard_normal((count - len(axes), axes.shape[1]))
    spare -= spare @ axes.T @ axes
    return np.concatenate([axes, np.linalg.qr(spare.T)[0].T])


def _gains(variances: Doubles, dropped: float, width: int, images: int, whitening: float) -> Doubles:
    """Whiten in part, so that the few strongest axes do not decide every search.

    Each axis is divided by its deviation to the power `whitening`.
    The strongest axis that is `dropped` gives the level of noise, and axes fade out as they come near it.
    """
    rank = np.count_nonzero(variances)
    gains = np.ones(len(variances))
    if rank:
        seen = variances[:rank]
        trust = images / (images + len(variances))  # A few images give unreliable variances.
        gains[:rank] = (seen + WHITENING_FLOOR * seen.mean()) ** (-trust * whitening / 2)
        gains[:rank] *= np.sqrt(1 - trust * FADING * dropped / seen)
        gains[:rank] *= np.sqrt(seen.sum() / (seen @ gains[:rank] ** 2))
    if rank < len(variances):  # Each random axis stands for many directions.
        gains[rank:] = np.sqrt((width - rank) / (len(variances) - rank))
    return gains


def _offset(variances: Doubles, total: float) -> float:
    """The constant coordinate of every vector.

    Cosines of centred rows ignore distance from the mean, which is all that a few dimensions have to offer, and
    mean nothing among near copies. So the offset has an axis's typical variance, plus whatever the rows lack.
    """
    typical = variances @ variances / max(variances.sum(), NOISE)
    return float(np.sqrt(typical + max(1 - total, 0)))
