"""Apply the stored classifier to images that need not be in the store."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard.classification.predictions import LABELLED, StoredClassifier, input_names
from imshard.neighbours.threads import in_parallel
from imshard.snapshot.queries import Embedder, ImageLike, Query
from imshard.snapshot.state import State

_IMAGES_AT_ONCE = 128
_BYTES_AT_ONCE = 32 << 20


def label_images(state: State, embedder: Embedder, images: ImageLike) -> Iterator[pa.Table]:
    """`path best confidence label`, a batch at a time and in order."""
    classifier = StoredClassifier.of(state)
    if state.config["classifier"]["input"] == "features":
        embedder = _Describer(state)

    def label(queries: list[Query]) -> pa.Table:
        names, rows = embedder.embed(queries)
        # Rounded as stored vectors are, so that a stored image gets its stored prediction.
        table = classifier.decide(rows if isinstance(embedder, _Describer) else rows.astype(np.float16))
        return table.add_column(0, "path", pa.array(names, pa.large_string())).rename_columns(LABELLED.names)

    return in_parallel(label, _batches(embedder.queries(images)))


def _batches(queries: Iterator[Query]) -> Iterator[list[Query]]:
    """Small images come in large batches, which suit matrix products, and large ones in few bytes."""
    batch, size = [], 0
    for query in queries:
        batch.append(query)
        size += len(query.content) if isinstance(query.content, bytes) else 0
        if len(batch) == _IMAGES_AT_ONCE or size > _BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class _Describer(Embedder):
    """Stops short of the projection, for a classifier that takes the features themselves."""

    @cached_property
    def _names(self) -> list[str]:
        return input_names(self._state.manifest, "features")

    @cached_property
    def dimensions(self) -> int:
        return sum(self._state.first_segment.arrays[name].shape[1] for name in self._names)

    def _rows_of(self, features: NDArray[Any]) -> NDArray[np.float32]:
        return features.astype(np.float32)

    def _stored(self, image: int | str | os.PathLike[str]) -> Query:
        state, places = self._state, np.array([self._state.require(image)])
        return Query(state.names_at(places)[1][0], state.arrays_at(places, self._names)[0])
