"""How an outline bends, at every scale from its fine teeth to its whole form."""

import numpy as np
from numpy.typing import NDArray

from imshard.features.classical.silhouette import ShapeDescriptor, Silhouette, resample

_POINTS = 128
_REACHES = np.array([2, 4, 8, 16, 24, 32, 48])[:, None]
_BEHIND, _AHEAD = (np.arange(_POINTS) - _REACHES) % _POINTS, (np.arange(_POINTS) + _REACHES) % _POINTS
_HARMONICS = 16
_STRAIGHTNESS_WEIGHT, _QUANTILE_WEIGHT = 1.4, 0.4
"""Each part's share of a distance, beside 1 for the spectra of height."""


class Arcs(ShapeDescriptor):
    """336 values that ignore position, size, rotation, mirroring and where the outline starts.

    Each point of the outline is the middle of arcs of seven lengths. An arc has a height (the signed distance from
    that point to its chord) and a straightness (its chord), both over its length. For each length, the spectra of
    the two round the outline say how bends are arranged, and the quantiles of height how many are convex or concave.
    """

    def measure(self, shape: Silhouette) -> NDArray[np.float64]:
        # Averaging a denser sample smooths away the staircase of pixels.
        points = resample(shape.outline, 4 * _POINTS).reshape(_POINTS, 4).mean(axis=1)
        lengths = 2 * _REACHES * np.abs(points - np.roll(points, 1)).mean() + 1e-6
        behind, ahead = points[_BEHIND] - points, points[_AHEAD] - points
        chords = np.abs(ahead - behind)
        heights = 2 * (behind * ahead.conj()).imag / ((chords + 1e-6) * lengths)
        spectra = np.abs(np.fft.rfft([heights, chords / lengths], norm="forward")[..., :_HARMONICS])
        quantiles = np.sort(heights, axis=1)[:, 4::8]
        parts = [np.sqrt(spectra[0]), _STRAIGHTNESS_WEIGHT * np.sqrt(spectra[1]), _QUANTILE_WEIGHT * quantiles]
        return np.concatenate(parts, axis=None)
