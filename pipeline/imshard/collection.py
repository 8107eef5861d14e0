"""Read a store."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from imshard import classification, duplicates, search, snapshot
from imshard.classification import predictions
from imshard.clusters.outliers import outlier_table
from imshard.clusters.summary import cluster_table
from imshard.errors import UsageError
from imshard.recognition import identities
from imshard.snapshot.columns import Images
from imshard.snapshot.failures import error_table, failure_kinds
from imshard.snapshot.label_text import given_names
from imshard.snapshot.state import State, Stored
from imshard.snapshot.status import status
from imshard.store.annotations import LABEL, say
from imshard.store.files import Store
from imshard.store.locations import Location
from imshard.store.pages import stored_files
from imshard.store.parts import CLASSIFIER, DECISIONS, THUMBNAILS, VECTORS
from imshard.store.place_sets import PlaceSet
from imshard.store.snapshots import read_manifest, require_snapshot

if TYPE_CHECKING:
    import dask.array

    from imshard.snapshot.index import Allowed
    from imshard.snapshot.pictures import Pictures
    from imshard.snapshot.queries import Embedder, ImageLike

_PREDICTED = ("id", "path", *DECISIONS.names)


class Collection:
    """One snapshot of a store: the newest when it was opened, unless a number is given. Later runs never disturb it.

    Methods go through the edges of packages, so that a command loads only the libraries that it needs.
    """

    def __init__(self, store: Location, *, snapshot: int | None = None, config: Location | None = None) -> None:
        """`config` is a settings file other than ./config.yaml. No export replaces the files that it names."""
        self._config = config
        files = Store(os.fspath(store), cached=True)
        self._snapshot = require_snapshot(files, snapshot)
        self._state = State(files, read_manifest(files, self._snapshot), self._snapshot.config)
        self._images = Images(self._state)
        self._allowed = lru_cache(8)(self._restrict)
        if files.remote and snapshot is None:
            manifest = self._state.manifest
            seen = tuple(page for page in manifest.pages if page.held or any(map(files.is_cached, page.copies)))
            files.trim_cache(chain([self._snapshot.manifest], stored_files(files, manifest.replace(pages=seen))))

    def __len__(self) -> int:
        return self._state.manifest.indexed

    def __repr__(self) -> str:
        return f"<Collection of {len(self):,} images at {self._state.store.location}, snapshot {self.snapshot}>"

    @property
    def snapshot(self) -> int:
        return self._snapshot.number

    def search(self, image: "ImageLike | Sequence[ImageLike]" = (), k: int = 10, **options: Any) -> pa.Table:
        """The k most similar images for each query, as `query`, `rank`, `id`, `path` and `similarity`.

        `image` is a path, URL or folder, a file's bytes, a Pillow image, an array of pixels, a 1-D vector, a stored
        image's id, or a list of those. The options are those of `search_batches`.
        """
        tables = list(self.search_batches(image, k, **options))
        return pa.concat_tables(tables) if tables else search.ranking.RESULTS.empty_table()

    def search_batches(
        self,
        image: "ImageLike | Sequence[ImageLike]" = (),
        k: int = 10,
        *,
        where: str | None = None,
        like: "Sequence[ImageLike]" = (),
        unlike: "Sequence[ImageLike]" = (),
        feedback: str | None = None,
        region: str | Sequence[int] | None = None,
        exact: bool = False,
        rerank: bool = True,
        false_match_rate: float | None = None,
    ) -> Iterator[pa.Table]:
        """Results a few queries at a time, for more queries than memory would hold.

        `where` is a SQL condition on the columns of `images()`, applied before the search. `exact` compares with
        every image instead of using the index. Without `rerank`, similarity is the plain cosine. `like` and `unlike`
        are images that refine the search, by the `feedback` method "svm", "movement" or "mixture". `region` is
        (x, y, width, height) in the query's pixels, and adds a column `box` for the images that hold it.
        `false_match_rate` sets the threshold in a store of irises or faces.
        """
        asked = search.ranking.Search(
            self._state, self._embedder, k, exact, rerank, self._allowed(where) if where else None, false_match_rate
        )
        queries, marked = self._embedder.queries(image), len(like) or len(unlike)
        if region is None and not marked:
            return asked.answer(queries)
        if region is None:
            given: list[Any] = list(queries) or [None]
            return (search.refinement.search_with_feedback(asked, each, like, unlike, feedback) for each in given)
        if marked:
            raise UsageError("A region cannot be combined with liked or unliked images.")
        return (search.refinement.search_region(asked, each, region) for each in queries)

    def images(self, *, where: str | None = None) -> pa.Table:
        """One row for each indexed image: id, path, size, label, cluster, quality, and the user's own columns."""
        return self._where(where, self._images.names).drop_columns("place")

    def vectors(self) -> "dask.array.Array":
        """(images, dimensions) float32 unit vectors, in the order of `images()`."""
        return snapshot.vectors.lazy_rows(self._state, VECTORS)

    def thumbnail(self, image: Stored) -> bytes:
        """A small JPEG of a stored image."""
        self._state.require_part(THUMBNAILS)
        return self._pictures.thumbnails(np.array([self._state.require(image)]))[0] or b""

    def errors(self, count: int | None = None) -> pa.Table:
        """`path`, `status` and `reason` for each file that is not indexed, or for the first `count`. Failures lead."""
        return error_table(self._state, count)

    def error_kinds(self, count: int = 20, examples: int = 5) -> tuple[int, list[dict[str, Any]]]:
        """How many kinds of `errors()` there are, and the commonest as `status reason count paths`, failures first."""
        return failure_kinds(self._state, count, examples)

    def clusters(self, *, examples: int = 3) -> pa.Table:
        """`cluster`, `size`, `spread` and the paths of `typical` images, largest first."""
        return cluster_table(self._state, examples)

    def duplicates(self, *, similar: float | None = None, across: str | None = None) -> pa.Table:
        """Each image that has a copy: `group kind id path keep reason spare_bytes`, the most wasteful group first.

        `similar` also groups neighbours of at least that cosine. `across` is a SQL condition, such as one that picks
        a test set: only groups with images on both sides of it are given.
        """
        groups = duplicates.stored.duplicate_table(self._state, similar)
        inside = (part["id"] for part in self._parts_where(across, ["id"]))
        return duplicates.stored.crossing(groups, inside) if across else groups

    def mark_distinct(self, image: Stored, *others: Stored) -> None:
        """Remember that `image` is not a duplicate of any of the others."""
        duplicates.stored.mark_distinct(self._state, self._state.require_all([image, *others]))
        self._forget_annotations()

    def label(self, labels: Mapping[Stored, str | None]) -> None:
        """Give labels to stored images, or take them back with None or "". They are kept by id, outside snapshots."""
        if not hasattr(labels, "values"):
            raise UsageError(f"Give labels as {{image: label}}, not as a {type(labels).__name__}.")
        names, (ids, _) = given_names(labels.values()), self._state.names_at(self._state.require_all(labels))
        say(self._state.store, LABEL, pa.table({"id": ids, "value": names}))
        self._forget_annotations()

    def outliers(self, count: int = 20) -> pa.Table:
        """The most unusual images: `id path score reason`."""
        return outlier_table(self._state, count)

    def evaluate(self, *, k: int = 100, queries: int = 5000) -> dict[str, Any]:
        """The index's recall, the clusters' criteria and, with labels, precision, recall and mAP at k.

        `classifier` is what the method of that name gives.
        """
        report = search.evaluation.evaluate(
            self._state, self._embedder, self._where(None, ["label", "cluster"]), k=k, queries=queries
        )
        return report | {"classifier": self.classifier()}

    def predict(self, images: "ImageLike | Sequence[ImageLike]" = None, *, where: str | None = None) -> pa.Table:
        """`path`, `best`, `confidence` and `label`, which is null where the classifier abstains.

        `images` are as for `search`. Without them this reads the stored images' predictions, and adds their `id`.
        """
        if images is None:
            return predictions.stored_predictions(self._state, self._where(where, _PREDICTED))
        if where:
            raise UsageError("A condition chooses among stored images, so it cannot be combined with given ones.")
        return pa.concat_tables([predictions.LABELLED.empty_table(), *self.predict_batches(images)])

    def predict_batches(self, images: "ImageLike | Sequence[ImageLike]") -> Iterator[pa.Table]:
        """`predict` a few images at a time."""
        return classification.new_images.label_images(self._state, self._embedder, images)

    def classifier(self) -> dict[str, Any] | None:
        """How the classifier did on held-out images, or None if there is none.

        The keys include `accuracy`, `classes`, `per_class`, `mistakes`, `confusion`, `calibration` and `members`.
        """
        trained = CLASSIFIER in self._state.manifest.models
        return predictions.StoredClassifier.of(self._state).report() if trained else None

    def to_label(self, count: int = 50) -> pa.Table:
        """The unlabelled images whose labels would teach the classifier most: `id path best confidence`."""
        return predictions.to_label(self._state, self._images, count)

    def suspect_labels(self, count: int = 50) -> pa.Table:
        """The labels that look wrong, worst first: `id path label best confidence`."""
        return predictions.suspect_labels(self._state, self._images, count)

    def match(self, first: "ImageLike", second: "ImageLike", **options: Any) -> dict[str, Any]:
        """Whether two images show one identity: `match`, `distance` and `threshold`."""
        return identities.verification.match(self._state, self._embedder, first, second, **options)

    def status(self) -> dict[str, Any]:
        """Counts, size, sources, models, measured recall and recent history."""
        return status(self._state, self._snapshot)

    def export(self, file: str | os.PathLike[str], *, vectors: bool = False, where: str | None = None) -> int:
        """Write `images()` to a .parquet or .csv file, and return the number of rows. It never replaces an input."""
        parts = self._parts_where(where, self._images.names)
        return snapshot.export.export(self._state, parts, file, vectors=vectors, config=self._config)

    @cached_property
    def _pictures(self) -> "Pictures":
        return snapshot.pictures.Pictures(self._state)

    @cached_property
    def _embedder(self) -> "Embedder":
        return snapshot.queries.Embedder(self._state)

    def _where(self, condition: str | None, columns: Sequence[str]) -> pa.Table:
        return pa.concat_tables(self._parts_where(condition, columns))

    def _parts_where(self, condition: str | None, columns: Sequence[str]) -> Iterator[pa.Table]:
        for part in self._images.in_parts():
            table = part.table(columns)
            yield (
                table.filter(np.isin(table["place"], snapshot.conditions.places_where(part, condition)))
                if condition
                else table
            )

    def _forget_annotations(self) -> None:
        self._images.forget_labels()
        self._allowed.cache_clear()

    def _restrict(self, condition: str) -> "Allowed":
        return self._state.index.restrict(
            PlaceSet(part["place"].to_numpy() for part in self._parts_where(condition, []))
        )
