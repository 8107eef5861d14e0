"""A collection with what people need in order to look through it: pictures by id, filters, and the map."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, wraps
from threading import Lock
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from imshard.collection import Collection
from imshard.errors import ImshardError, UsageError
from imshard.search.browsing import DETAILS, Catalogue, Filter
from imshard.snapshot.overwrite_guard import output_location, write_output
from imshard.snapshot.pictures import thumbnail_of_file
from imshard.snapshot.state import Places, Stored
from imshard.snapshot.status import HISTORY
from imshard.store.annotations import list_entries
from imshard.store.locations import Location
from imshard.store.parts import CLUSTERS, PROJECTION
from imshard.store.place_sets import PlaceSet
from imshard.store.snapshots import latest_snapshot, read_snapshot

__all__ = ["Filter", "Gallery", "Page", "thumbnail_of_file"]

Method = TypeVar("Method", bound=Callable[..., Any])


def _remembered_in(memory: str) -> Callable[[Method], Method]:
    """Keep a method's results in the gallery's dictionary of this name. Many are a pass over the whole collection."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def remembering(gallery: "Gallery", *arguments: Any, **options: Any) -> Any:
            known, key = getattr(gallery, memory), (method, arguments, *options.items())
            return known[key] if key in known else known.setdefault(key, method(gallery, *arguments, **options))

        return cast(Method, remembering)

    return decorate


_lasting, _until_annotated = _remembered_in("_lasting"), _remembered_in("_until_annotated")


class Page(NamedTuple):
    """Some images, with the columns of `Gallery.details`, out of `total`."""

    total: int
    images: pa.Table


class Gallery(Collection):
    """Threads may share one. Its `search` also takes a `Filter` as `where`."""

    def __init__(self, store: Location, *, snapshot: int | None = None, config: Location | None = None) -> None:
        super().__init__(store, snapshot=snapshot, config=config)
        self._annotating = Lock()
        self._annotations = list_entries(self._state.store)
        self._lasting: dict[Any, Any] = {}
        self._until_annotated: dict[Any, Any] = {}

    def __contains__(self, image: Stored) -> bool:
        return bool(self._state.find_all([image])[0] >= 0)

    @property
    def location(self) -> str:
        return self._state.store.location

    @property
    def has_pictures(self) -> bool:
        """False for a store of given vectors, and for an empty one."""
        return bool(len(self)) and self._state.manifest.kind.has_pictures

    def write(self, file: Location, make: Callable[[], bytes]) -> int:
        """Write what `make` gives, unless the file is one that imshard reads. Gives its size."""
        location, content = output_location(self._state, file, self._config), make()
        write_output(location, [content])
        return len(content)

    def is_outdated(self) -> bool:
        """Whether the store's newest snapshot is another than this, as it also is if the store was built afresh."""
        return latest_snapshot(self._state.store) not in (None, self._snapshot)

    def warm(self) -> None:
        """Load what a first search would wait for. A part that is absent is left for that search to report."""
        first = self._details_at(self._state.of_pages(self._state.pages[:1]).places[:1])["id"].to_pylist()
        with suppress(ImshardError):
            self.search(first)
            self.search([jpeg for jpeg in self.thumbnails(first) if jpeg])

    def changes(self) -> dict[str, Any]:
        """The `action` that made this snapshot, and the counts of its summary."""
        return {"action": self._snapshot.action, **self._snapshot.summary.model_dump()}

    def stage_seconds(self) -> dict[str, float]:
        """How long each stage took in the latest recent run that read the sources, and in any run since."""
        seconds: dict[str, float] = {}
        for number in range(self.snapshot, max(0, self.snapshot - HISTORY), -1):
            seconds = read_snapshot(self._state.store, number).summary.stages | seconds
            if "scan" in seconds:
                break
        return seconds

    def details(self, ids: Sequence[int]) -> pa.Table:
        """`id path width height size label cluster` for each id, in order."""
        return self._details_at(self._state.require_all(ids))

    def ids_of(self, paths: Sequence[str]) -> list[int | None]:
        """The id at each stored path, or None."""
        places = self._state.places_of_paths(pa.array(paths, pa.large_string()))
        ids = iter(self._state.names_at(places[places >= 0])[0].tolist())
        return [next(ids) if place >= 0 else None for place in places]

    def thumbnails(self, ids: Sequence[int]) -> list[bytes | None]:
        """A small JPEG for each id, or None if the store has none. Each segment is read once."""
        return self._pictures.thumbnails(self._state.require_all(ids))

    def original(self, image: Stored) -> bytes:
        """The bytes of an image's file. Raises ImageError if it has gone or changed since it was indexed."""
        return self._pictures.original(self._state.require(image))

    def preview(self, image: Stored, side: int = 512) -> bytes:
        """The original as an upright JPEG of at most `side` pixels a side."""
        return self._pictures.preview(self._state.require(image), side)

    def browse(self, only: Filter | None = None, *, offset: int = 0, count: int = 60) -> Page:
        """Images that pass the filter: within a cluster or a cell the most typical first, otherwise shuffled."""
        total, places = self._catalogue.leading(only or Filter(), offset + count)
        return Page(total, self._details_at(places[offset:]))

    @_until_annotated
    def counts(self, column: str) -> pa.Table:
        """Each `value` of "label" or "cluster" that occurs, in order, with its `count`."""
        return self._catalogue.counts(column)

    @_until_annotated
    def mosaic(self) -> tuple[int, pa.Table]:
        """The map's side, and for each `cell` that holds images their `count` and the details of a typical one."""
        self._state.require_part(CLUSTERS)
        cells = self._catalogue.mosaic()
        table = self._details_at(cells["place"].to_numpy())
        return self._catalogue.side, table.append_column("cell", cells["cell"]).append_column("count", cells["count"])

    @_until_annotated
    def flagged(self, count: int = 12) -> dict[str, Page]:
        """The worst images with each fault, such as "blurred"."""
        faults = self._catalogue.flagged(count)
        return {fault: Page(total, self._details_at(places)) for fault, (total, places) in faults.items()}

    @_until_annotated
    def typical_unlabelled(self, count: int) -> pa.Table:
        """Images to label before there is a classifier: typical ones, spread over the clusters."""
        return self._details_at(self._catalogue.unlabelled_typical(count))

    def explained_variance(self) -> NDArray[np.float32]:
        """The share of the features' variance along each of the projection's axes."""
        arrays = self._state.model(PROJECTION).arrays
        if "explained" not in arrays:
            raise UsageError("This store's vectors are not projected. `imshard index FOLDER` fits PCA to pictures.")
        return self._state.store.read_array(arrays["explained"])

    status, clusters = _lasting(Collection.status), _lasting(Collection.clusters)
    outliers, classifier = _lasting(Collection.outliers), _lasting(Collection.classifier)
    duplicates, to_label = _until_annotated(Collection.duplicates), _until_annotated(Collection.to_label)
    suspect_labels, error_kinds = _until_annotated(Collection.suspect_labels), _lasting(Collection.error_kinds)

    def take_up_annotations(self) -> None:
        """Read labels and reviews again if any process has saved some since they were last read."""
        if list_entries(self._state.store) != self._annotations:
            self._forget_annotations()

    def _forget_annotations(self) -> None:
        with self._annotating:
            self._annotations = list_entries(self._state.store)
            self._images.forget_labels()
            self._catalogue.forget_labels()
            self._allowed.cache_clear()
            self._until_annotated = {}

    @cached_property
    def _catalogue(self) -> Catalogue:
        clusters = self._state.manifest.models.get(CLUSTERS)
        return Catalogue(self._images, clusters.facts["map_side"] if clusters else 1)

    def _details_at(self, places: Places) -> pa.Table:
        return self._images.at(places, DETAILS).drop_columns("place")

    def _restrict(self, condition: str | Filter) -> Any:
        if isinstance(condition, str):
            return super()._restrict(condition)
        return self._state.index.restrict(PlaceSet(self._catalogue.matching(condition)))
