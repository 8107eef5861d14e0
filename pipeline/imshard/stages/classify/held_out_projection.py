"""Fit the projection again without the images that a classifier is tested on, so that they are as new ones would be."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imshard import learn, projection
from imshard.execution.job import Job
from imshard.execution.samples import sample_places
from imshard.learn.spans import Loader
from imshard.projection import Projection
from imshard.snapshot.state import State
from imshard.stages.project.supervision import Supervision
from imshard.store.lookups import CONTENTS, places_of_contents
from imshard.store.pages import segments_at
from imshard.store.records import Manifest
from imshard.store.rows import content_keys
from imshard.store.selection import blocks_of

_ROWS_A_BLOCK = 2048
_IMAGES_A_DIMENSION = 4
"""A projection of fewer images than this fits each of them much more closely than it would a new one."""
_LABELLED_SHARE = 0.9
"""With fewer labels, the classifier is mostly for stored images, which the projection has seen as well."""


def owes_to_projection(job: Job, manifest: Manifest, labelled: int) -> bool:
    """Whether the labelled images' stored vectors owe much to the projection's having seen them, or their labels."""
    settings = job.config.projection
    close = manifest.indexed < min(labelled / _LABELLED_SHARE, _IMAGES_A_DIMENSION * settings.dimensions)
    return manifest.kind.has_pictures and (settings.learns_from_labels or close)


@dataclass(frozen=True)
class HeldOutProjection:
    """An ensemble's `respace`, for the labelled images at `places`. It opens no image."""

    job: Job
    manifest: Manifest
    places: NDArray[np.int64]

    def __call__(self, held: NDArray[np.bool_]) -> "learn.RowBlocks":
        config, hidden = self.job.config, self.places[held]
        features = self._features(np.setdiff1d(self._sample, hidden))
        examples = self._supervision.without(hidden).examples() if self._supervision else None
        fitted = projection.Fitter.of(self.job.store, self.manifest, config.recorded()).fit(
            features, examples, self._lesson_without(hidden)
        )
        rows = self._features(self.places)
        loaders = [partial(_vectors, fitted, load) for load in rows.loaders]
        return learn.RowBlocks(loaders, rows.lengths, fitted.dimensions, rows.client)

    @cached_property
    def _names(self) -> list[str]:
        return [each.key for each in self.manifest.projected]

    @cached_property
    def _sample(self) -> NDArray[np.int64]:
        size = self.job.config.projection.sample_size(self.manifest.indexed)
        return sample_places(self.job, self.manifest.pages, size)

    @cached_property
    def _supervision(self) -> Supervision | None:
        return Supervision.of(self.job, self.manifest)

    @cached_property
    def _lesson(self) -> tuple[NDArray[np.int64], NDArray[Any], NDArray[Any]]:
        """The places of the taught images that the store still has, their features, and the teacher's."""
        store, (lesson,) = self.job.store, self.manifest.lessons
        state = State(store, self.manifest, self.job.config.recorded())
        found = places_of_contents(store, state.lookup(CONTENTS), content_keys(store.read_table(lesson.rows)))
        places, answers = found[found >= 0], store.read_array(lesson.features)[found >= 0]
        return places, state.arrays_at(places, self._names) if len(places) else answers, answers

    def _lesson_without(self, hidden: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[Any]] | None:
        if not self.manifest.lessons:
            return None
        places, features, answers = self._lesson
        shown = ~np.isin(places, hidden)
        return (features[shown], answers[shown]) if shown.any() else None

    def _features(self, places: NDArray[np.int64]) -> "learn.RowBlocks":
        segments = segments_at(self.job.store, self.manifest.pages, places)
        loaders = blocks_of(self.job.store, segments, self._names, places, _ROWS_A_BLOCK)
        return learn.RowBlocks.of(loaders, self.job.workers.client)


def _vectors(fitted: Projection, features: Loader) -> NDArray[np.float32]:
    return fitted.apply(features())
