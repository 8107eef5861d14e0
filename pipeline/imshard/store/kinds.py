"""What kind of store this is. Its descriptors decide, and whatever differs between the kinds is said here."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

VECTOR = "vector"
"""The descriptor, and the format, of rows that bring their own embedding."""
_FACE_DESCRIPTORS = {"face", "face_edges"}


class Kind(NamedTuple):
    has_pictures: bool = True
    """Whether rows are decoded. Only then are there thumbnails, sketches, a projection, and copies to confirm."""
    identities: Literal["irises", "faces"] | None = None
    """What `match` and `search` compare against a threshold."""
    shard_scale: int = 1
    """A shard may be this many times `shard_size`, for rows that take next to no work."""


PICTURES, IRISES, FACES = Kind(), Kind(identities="irises"), Kind(identities="faces")
GIVEN_VECTORS = Kind(has_pictures=False, shard_scale=64)


def kind_of(descriptors: Iterable[tuple[str, str]]) -> Kind:
    """From each descriptor's name and metric."""
    metrics = dict(descriptors)
    if VECTOR in metrics:
        return GIVEN_VECTORS
    return IRISES if "hamming" in metrics.values() else FACES if _FACE_DESCRIPTORS & metrics.keys() else PICTURES
