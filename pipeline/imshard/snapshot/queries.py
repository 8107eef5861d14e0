"""Turn whatever a user offers as a query into a vector in the store's space."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from imshard.config import Limits
from imshard.errors import ImageError, UsageError
from imshard.features import Descriptor, create_descriptor, features_key
from imshard.images.decode import Picture
from imshard.images.tones import to_display
from imshard.neighbours.rows import unit_rows
from imshard.projection import Projection
from imshard.snapshot.state import State
from imshard.sources.query_files import read_named
from imshard.store.locations import absolute
from imshard.store.parts import PROJECTION
from imshard.store.records import Described

log = logging.getLogger(__name__)

Result = TypeVar("Result")

ImageLike = Any
"""A path or URL, a stored image's id, a file's bytes, a Pillow image, an array of pixels, or a 1-D vector."""


@dataclass(frozen=True)
class Query:
    name: str
    content: bytes | Image.Image | NDArray[np.float32]
    """An image, or its unit vector."""
    optional: bool = False
    """Whether it was found in a folder, where one bad file should not stop the rest."""
    place: int | None = None
    """Where it is in the store, if it was named by its id."""


def each_usable(queries: Sequence[Query], work: Callable[[Query], Result]) -> list[tuple[str, Result]]:
    """Each query's name and result. An optional one whose image is of no use is logged and left out."""
    usable = []
    for query in queries:
        try:
            usable.append((query.name, work(query)))
        except ImageError as error:
            if not query.optional:
                raise
            log.warning("%s", error)
    return usable


@contextmanager
def _naming(query: Query) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        raise ImageError(f"Cannot use {query.name} as a query: {error}.", error.status) from None


class Embedder:
    """Applies the snapshot's own descriptors and projection. Threads may share it."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.limits = Limits.model_validate(state.config["limits"])
        self._kind = state.manifest.kind

    def queries(self, images: ImageLike | Sequence[ImageLike]) -> Iterator[Query]:
        """One query for each image. A folder or a container stands for every image in it."""
        many = isinstance(images, list | tuple) and not (images and isinstance(images[0], float | np.floating))
        for number, image in enumerate(images if many else [images]):
            if isinstance(image, int | np.integer):
                yield self._stored(int(image))
            elif isinstance(image, str | os.PathLike):
                yield from self._named(image)
            elif isinstance(image, bytes | bytearray | memoryview):
                yield Query(f"<query {number}>", bytes(image))
            else:
                yield Query(f"<query {number}>", image if isinstance(image, Image.Image) else self._from_array(image))

    def picture(self, query: Query) -> Picture:
        if isinstance(query.content, np.ndarray):
            raise UsageError(f"{query.name} is a vector or an id, and a picture is needed here.")
        with _naming(query):
            return Picture(query.content, max_pixels=self.limits.max_pixels)

    def prepare(self, query: Query, descriptors: Sequence[Descriptor]) -> list[NDArray[Any]]:
        """Each descriptor's input."""
        picture = self.picture(query)
        with _naming(query):
            return [descriptor.prepare(picture) for descriptor in descriptors]

    def descriptor(self, described: Described) -> Descriptor:
        """One of the store's, provided that it still gives the features that were stored."""
        descriptor = create_descriptor(described.name, described.options)
        if features_key(described.name, descriptor) != described.key:
            raise UsageError(
                f"The store was built by another version of '{described.name}'. Run `imshard index` to update it."
            )
        return descriptor

    def embed(self, queries: Sequence[Query]) -> tuple[list[str], NDArray[np.float32]]:
        """The names of the usable queries, and their (n, dimensions) unit vectors."""
        usable: list[tuple[str, Any]] = each_usable(
            queries,
            lambda query: (
                query.content if isinstance(query.content, np.ndarray) else self.prepare(query, self._descriptors)
            ),
        )
        described = iter(self._vectors([views for _, views in usable if isinstance(views, list)]))
        vectors = [next(described) if isinstance(each, list) else each for _, each in usable]
        return [name for name, _ in usable], np.array(vectors, np.float32).reshape(len(usable), self.dimensions)

    def embed_picture(self, picture: Picture) -> NDArray[np.float32]:
        return np.asarray(self._vectors([[descriptor.prepare(picture) for descriptor in self._descriptors]])[0])

    @cached_property
    def dimensions(self) -> int:
        if not self._state.manifest.tiers:
            raise self._state.incomplete("index")
        return self._state.manifest.tiers[0].dimensions

    @cached_property
    def _descriptors(self) -> list[Descriptor]:
        if not self._kind.has_pictures:
            raise UsageError("This store holds given vectors. Search it by a vector, or by a stored path or id.")
        return [self.descriptor(each) for each in self._state.manifest.projected]

    @cached_property
    def _projection(self) -> Projection:
        return Projection.from_arrays(self._state.store.read_arrays(self._state.model(PROJECTION).arrays))

    def _vectors(self, views: list[list[NDArray[np.uint8]]]) -> NDArray[np.float32]:
        if not views:
            return np.empty((0, self.dimensions), np.float32)
        blocks = []
        for descriptor, pixels in zip(self._descriptors, zip(*views, strict=True), strict=True):
            batches = (np.stack(pixels[at : at + descriptor.batch]) for at in range(0, len(pixels), descriptor.batch))
            # Rounded as stored features are, so that a stored image gives its stored vector.
            blocks.append(np.concatenate([descriptor.describe(batch) for batch in batches]).astype(descriptor.dtype))
        return self._rows_of(np.hstack(blocks))

    def _rows_of(self, features: NDArray[Any]) -> NDArray[np.float32]:
        return self._projection.apply(features)

    def _stored(self, image: int | str | os.PathLike[str]) -> Query:
        places = self._state.require_all([image])
        return Query(
            self._state.names_at(places)[1][0],
            unit_rows(self._state.vectors_at(places)[0]),
            place=int(places[0]),
        )

    def _named(self, image: str | os.PathLike[str]) -> Iterator[Query]:
        text = os.fspath(image)
        if not self._kind.has_pictures or (text.isdigit() and not os.path.exists(text)):
            yield self._stored(image)
            return
        location, found = absolute(image), False
        for path, content in read_named(
            location, self.limits, store=self._state.store.location, objects=self._state.config["objects"]
        ):
            if not isinstance(content, ImageError):
                found = True
                yield Query(path, content, optional=path != location)
            elif path == location:
                raise ImageError(f"Cannot use {path} as a query: {content}.", content.status)
            else:
                log.warning("Cannot use %s as a query: %s.", path, content)
        if not found:
            raise UsageError(f"There is no image at {location}.")

    def _from_array(self, values: Any) -> Image.Image | NDArray[np.float32]:
        array = np.asarray(values)
        if array.dtype.kind not in "biuf" or not array.size:
            raise UsageError(
                f"A query is a path, bytes, a Pillow image, an array or an id, not {type(values).__name__}."
            )
        if array.ndim == 1:
            if len(array) != self.dimensions or not 0 < np.linalg.norm(array.astype(np.float64)) < np.inf:
                raise UsageError(
                    f"A query vector needs {self.dimensions} finite values, not all zero; this has {len(array)}."
                )
            return unit_rows(array.astype(np.float64))
        array = array[..., 0] if array.shape[2:] == (1,) else array
        if array.shape[2:] not in ((), (3,), (4,)):
            raise UsageError(f"Pixels must have shape (height, width) or (height, width, 3 or 4), not {array.shape}.")
        if array.dtype == np.uint8:
            return Image.fromarray(array)
        if array.ndim == 2:
            return Image.fromarray(array.astype(np.float32))
        # Laid side by side as one grey picture, so that all channels get one scale.
        flat = np.asarray(to_display(Image.fromarray(array.astype(np.float32).reshape(len(array), -1))))
        return Image.fromarray(flat.reshape(array.shape))
