"""The pixels of stored images: thumbnails from the store, and originals from their sources."""

import io
from threading import Lock

import numpy as np
import pyarrow as pa
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from PIL import Image

from imshard.config import Limits
from imshard.errors import ImageError, ImshardError
from imshard.images.decode import Picture, shrink_to
from imshard.snapshot.state import State
from imshard.sources.query_files import read_named
from imshard.sources.reading import read_again
from imshard.store.locations import absolute
from imshard.store.parts import THUMBNAILS
from imshard.store.records import File
from imshard.store.rows import WHEREABOUTS, by_segment

_CACHED_BYTES = 256 << 20


class Pictures:
    """A checksum covers a whole segment's thumbnails, so each is read whole, and the latest are kept."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._limits = Limits.model_validate(state.config["limits"])
        cache = LRUCache[object, pa.Array](_CACHED_BYTES, getsizeof=lambda jpegs: jpegs.nbytes)
        self._jpegs = cached(cache, lock=Lock())(self._read_jpegs)

    def thumbnails(self, places: NDArray[np.int64]) -> list[bytes | None]:
        """A JPEG for each place, or None where the segment has no thumbnails."""
        wanted = {number: (positions, slots) for number, positions, slots in by_segment(places)}
        segments = [each for each in self._state.segments_at(places) if each.has(THUMBNAILS)]
        found = np.full(len(places), None, object)
        picked = self._state.store.each(
            segments, lambda each: self._jpegs(each.tables[THUMBNAILS]).take(wanted[each.number][1])
        )
        for segment, jpegs in zip(segments, picked, strict=True):
            found[wanted[segment.number][0]] = jpegs.to_numpy(zero_copy_only=False)
        return list(found)

    def original(self, place: int) -> bytes:
        """The file's bytes, if they are still those that were indexed."""
        rows = self._state.rows_at(np.array([place]), [*WHEREABOUTS, "digest"])
        (content,) = read_again(rows, self._limits)
        if isinstance(content, ImageError):
            raise ImageError(f"Cannot read {rows['path'][0]}: {content}. Run `imshard index`.", "missing")
        return content

    def preview(self, place: int, side: int) -> bytes:
        picture, encoded = Picture(self.original(place), max_pixels=self._limits.max_pixels), io.BytesIO()
        shorter = side * min(picture.width, picture.height) // max(picture.width, picture.height)
        Image.fromarray(shrink_to(picture.pixels(shorter), side)).save(encoded, "JPEG", quality=85)
        return encoded.getvalue()

    def _read_jpegs(self, file: File) -> pa.Array:
        return self._state.store.read_table(file)["jpeg"].combine_chunks()


def thumbnail_of_file(path: str) -> bytes | None:
    """A thumbnail of an image that need not be in any store; None if it cannot be read."""
    location = absolute(path)
    try:
        content = next((each for name, each in read_named(location, Limits(), store="") if name == location), None)
        return Picture(content).thumbnail() if isinstance(content, bytes) else None
    except ImshardError:
        return None
