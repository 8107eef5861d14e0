"""The labels that a projection is fitted with, and the distances between strangers' faces in it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from imshard.classification.label_import import images_with_labels
from imshard.errors import UsageError
from imshard.execution.job import Job
from imshard.execution.samples import gathered_rows
from imshard.recognition.identities.faces import LEAST_PEOPLE, measure_impostors
from imshard.recognition.identities.rates import sample_people
from imshard.store.kinds import FACES
from imshard.store.records import Manifest

if TYPE_CHECKING:
    from imshard.projection.fitter import Fitter

_LABELLED_IMAGES = 20_000
_CALIBRATING_IMAGES = 2000


@dataclass(frozen=True)
class Supervision:
    job: Job
    manifest: Manifest
    places: NDArray[np.int64]
    classes: NDArray[np.int64]
    """For each place; -1 where there is no label."""
    key: str
    """Changes when any image gains, loses or changes a label."""

    @classmethod
    def of(cls, job: Job, manifest: Manifest) -> Self | None:
        """None where the projection makes no use of labels."""
        config = job.config
        faces, learns = manifest.kind == FACES, config.projection.learns_from_labels and manifest.kind.has_pictures
        if not (faces or learns):
            return None
        if faces and config.teacher:
            raise UsageError("Face descriptors cannot have a teacher. Take out the setting 'teacher'.")
        images = images_with_labels(job, manifest, unlabelled=faces).sort_by("id")
        classes = np.asarray(images["label"].combine_chunks().dictionary_encode().indices.fill_null(-1), np.int64)
        key = xxhash.xxh3_64_hexdigest(np.stack([images["id"].to_numpy(), classes])[:, classes >= 0].tobytes())
        return cls(job, manifest, images["place"].to_numpy(), classes, key)

    def without(self, places: NDArray[np.int64]) -> Self:
        """As if the images at these places had no labels."""
        return replace(self, classes=np.where(np.isin(self.places, places), -1, self.classes))

    def examples(self) -> tuple[NDArray[Any], NDArray[np.int64]] | None:
        """The features and classes of some labelled images."""
        labelled = np.flatnonzero(self.classes >= 0)
        return self._sample(labelled, _LABELLED_IMAGES) if len(labelled) else None

    def facts(self, fitter: "Fitter") -> dict[str, Any]:
        """What to keep with the projection."""
        labelled = np.flatnonzero(self.classes >= 0)
        facts: dict[str, Any] = {"labels": self.key, "labelled": len(labelled)}
        if self.manifest.kind == FACES:
            enough = len(np.unique(self.classes[labelled])) >= LEAST_PEOPLE
            rows = labelled if enough else np.arange(len(self.classes))
            impostors = measure_impostors(*self._sample(rows, _CALIBRATING_IMAGES), fitter)
            facts["impostors"] = impostors._asdict() if impostors else None
        return facts

    def _sample(self, rows: NDArray[np.int64], most: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
        rows = rows[sample_people(self.classes[rows], most, self.job.config.seed)]
        names = [each.key for each in self.manifest.projected]
        return gathered_rows(self.job, self.manifest.pages, names, self.places[rows]), self.classes[rows]
