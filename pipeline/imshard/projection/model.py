"""A fitted projection, and how it is applied."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from imshard.errors import StoreError, UsageError
from imshard.neighbours.rows import unit_rows

Floats = NDArray[np.float32]

ROWS_AT_ONCE = 512
_HALF_PRECISION = ("axes", "examples")
_LARGEST = 1e12
"""Larger values overflow when squared."""


def half_rounded(array: NDArray[Any]) -> Floats:
    """The float32 values that survive storage as float16."""
    return array.astype(np.float16).astype(np.float32)


def likeness(coordinates: Floats, examples: Floats) -> Floats:
    """The (n, examples) kernel of the taught map."""
    return np.exp(unit_rows(coordinates, dtype=coordinates.dtype) @ examples.T - 1) - np.float32(np.exp(-1))


@dataclass(frozen=True, eq=False)
class Projection:
    """Features are centred, scaled and turned onto principal axes. A teacher's lesson then bends the result.

    Every array is float32. Without a lesson, `examples` and `answers` have no rows; nor has `blend`, without labels.
    """

    mean: Floats
    """(width,)"""
    scale: Floats
    """(width,) gives each descriptor its share of the variance."""
    axes: Floats
    """(width, count) orthonormal columns, by falling variance."""
    explained: Floats
    """The share of the scaled features' variance along each of the axes that make up a vector."""
    gains: Floats
    """The weight of each of those axes."""
    offset: Floats
    """(dimensions,) added to every vector, at right angles to the axes, so that distance from the mean counts."""
    examples: Floats
    """(sample, count) the images that the teacher saw, as unit rows on the axes."""
    answers: Floats
    """(sample, dimensions) what likeness to each example adds to a vector."""
    blend: Floats
    """(dimensions, dimensions) maps an untaught vector to its part in the one that a lesson or labels have bent."""

    @property
    def dimensions(self) -> int:
        return len(self.offset)

    def apply(self, features: NDArray[Any]) -> Floats:
        """Map (n, width) features, the descriptors' blocks side by side, to (n, dimensions) unit vectors."""
        # In single precision a row's rounding depends on its place in the batch, and k-means would magnify that.
        return self._in_steps(lambda scaled: self._vectors(scaled.astype(np.float64)), features)

    def residual(self, features: NDArray[Any]) -> Floats:
        """The share, from 0 to 1, of each row's energy about the mean that a vector's axes do not capture."""
        return self._in_steps(self._residual, features)

    def coordinates(self, features: NDArray[Any]) -> Floats:
        """The (n, count) positions of features on the axes."""
        return self._in_steps(lambda scaled: scaled @ self.axes, features)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """What `from_arrays` needs to make this projection again, exactly. None is empty."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: array.astype(np.float16) if name in _HALF_PRECISION else array
            for name, array in arrays.items()
            if array.size
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        given = dict(arrays) if "examples" in arrays else untaught() | dict(arrays)
        try:
            return cls(**{field.name: np.asarray(given[field.name], np.float32) for field in fields(cls)})
        except KeyError as error:
            raise StoreError(f"The stored projection has no array {error}. Run `imshard index --refit`.") from None

    def _in_steps(self, function: Callable[[Floats], Floats], features: NDArray[Any]) -> Floats:
        if features.ndim != 2 or features.shape[1] != len(self.mean):
            raise UsageError(f"The projection takes rows of {len(self.mean)} features, not shape {features.shape}.")
        results = []
        for start in range(0, max(len(features), 1), ROWS_AT_ONCE):
            scaled = features[start : start + ROWS_AT_ONCE].astype(np.float32)
            scaled -= self.mean
            scaled *= self.scale
            if not np.abs(scaled).max(initial=0) < _LARGEST:  # Also true of NaN.
                scaled = np.nan_to_num(scaled).clip(-_LARGEST, _LARGEST)
            results.append(function(scaled))
        return np.concatenate(results)

    def _vectors(self, scaled: NDArray[Any]) -> Floats:
        coordinates = scaled @ self.axes
        vectors = np.tile(self.offset, (len(scaled), 1)).astype(scaled.dtype)
        vectors[:, : len(self.gains)] += coordinates[:, : len(self.gains)] * self.gains
        if len(self.examples):
            taught = likeness(coordinates, self.examples) @ self.answers
            vectors = unit_rows(vectors, dtype=scaled.dtype) @ self.blend + taught
        elif len(self.blend):
            vectors = vectors @ self.blend
        return unit_rows(vectors)

    def _residual(self, scaled: Floats) -> Floats:
        # Axes without variance only keep unseen images apart: the collection's own have nothing on them.
        captured = scaled @ self.axes[:, : np.count_nonzero(self.explained)]
        energy = np.einsum("ij,ij->i", scaled, scaled)
        return np.clip((energy - np.einsum("ij,ij->i", captured, captured)) / (energy + np.float32(1e-4)), 0, 1)


def untaught() -> dict[str, Floats]:
    """The lesson's arrays where there is no lesson."""
    return dict.fromkeys(("examples", "answers", "blend"), np.empty((0, 0), np.float32))
