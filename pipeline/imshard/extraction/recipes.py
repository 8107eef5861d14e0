"""Which descriptors a run computes, and the keys that keep different features apart."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from imshard.config import Limits, Options
from imshard.errors import UsageError
from imshard.features import create_descriptor, features_key
from imshard.store.kinds import PICTURES, VECTOR, Kind
from imshard.store.parts import SKETCHES, THUMBNAILS
from imshard.store.records import Described, Manifest

DESCRIBING = "imshard.extraction.describing"
"""The module that follows a recipe. Only sandboxes import it."""


@dataclass(frozen=True)
class Recipe:
    """What to compute for each image."""

    descriptors: tuple[Described, ...]
    limits: Limits
    survey: bool = False
    """Whether to add the thumbnail, the sketch and the quality measures."""
    kind: Kind = PICTURES
    lasting: bool = False
    """Whether the rows join the store. Otherwise only what is computed for them is kept."""

    @classmethod
    def whole(cls, manifest: Manifest, limits: Limits) -> Self:
        """All that a new image needs."""
        return cls(manifest.descriptors, limits, manifest.kind.has_pictures, manifest.kind, lasting=True)

    @property
    def parts(self) -> list[str]:
        """The arrays and tables that it gives a segment."""
        return [each.key for each in self.descriptors] + [SKETCHES, THUMBNAILS] * self.survey

    @property
    def loaded(self) -> tuple[Described, ...]:
        """The descriptors that a worker must load."""
        return self.descriptors if self.kind.has_pictures else ()

    def identity(self) -> list[Any]:
        return [[each.key for each in self.descriptors], self.limits.model_dump(exclude={"retries"}), self.survey]


def given_vectors(width: int) -> tuple[Described, ...]:
    return (Described(name=VECTOR, key=f"{VECTOR}-{width}", options={"width": width}),)


def pin_descriptors(chosen: Mapping[str, Options]) -> tuple[Described, ...]:
    """Fetch and check each descriptor's model, and key it by all that decides its output."""
    if not chosen:
        raise UsageError("No descriptor is chosen. Name one under 'descriptors', or use a profile.")
    described = []
    for name in sorted(chosen):
        descriptor = create_descriptor(name, chosen[name]).pinned()
        options = descriptor.model_dump(mode="json")
        described.append(
            Described(name=name, key=features_key(name, descriptor), options=options, metric=descriptor.metric)
        )
    return tuple(described)
