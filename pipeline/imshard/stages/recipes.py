"""Which descriptors a run computes, and the keys that keep different features apart."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from imshard.config import Limits, Options
from imshard.errors import UsageError
from imshard.features import create_descriptor, features_key
from imshard.images.listing import VECTOR
from imshard.store.records import Described
from imshard.store.rows import SKETCHES, THUMBNAILS

DESCRIBING = "imshard.stages.describing"
"""The module that follows a recipe. Only sandboxes import it."""


@dataclass(frozen=True)
class Recipe:
    """What to compute for each image. A `survey` adds the thumbnail, the sketch and the quality measures."""

    descriptors: tuple[Described, ...]
    limits: Limits
    survey: bool

    @classmethod
    def whole(cls, descriptors: tuple[Described, ...], limits: Limits) -> Self:
        """All that a new image needs."""
        return cls(descriptors, limits, survey=not is_given(descriptors))

    @property
    def given(self) -> bool:
        return is_given(self.descriptors)

    @property
    def parts(self) -> list[str]:
        """The arrays and tables that it gives a segment."""
        return [each.key for each in self.descriptors] + [SKETCHES, THUMBNAILS] * self.survey

    def identity(self) -> list[Any]:
        return [[each.key for each in self.descriptors], self.limits.model_dump(exclude={"retries"}), self.survey]


def is_given(descriptors: tuple[Described, ...]) -> bool:
    """Whether the rows bring their own vectors."""
    return any(each.name == VECTOR for each in descriptors)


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
