"""Estimators that describe rows by centres: k-means, fuzzy c-means and the self-organising map."""

from dataclasses import KW_ONLY
from numbers import Real
from operator import attrgetter
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags

from imshard.learn import fuzzy, kohonen
from imshard.learn.assign import distances_to, nearest_labels, squared_distances
from imshard.learn.base import Estimator
from imshard.learn.blocks import kept, map_rows
from imshard.learn.lloyd import TOLERANCE, fit_centres, starting_centres
from imshard.learn.parameters import ARRAY, Count, NotNegative, OptionalCount, Rule, either, one_of, with_settings
from imshard.neighbours.rows import unit_rows

# With scikit-learn already loaded, the kernels' start-up matters less than it does to `fit_centres` alone.
PRUNING_WORK = 1e8
START = either(one_of("k-means||"), ARRAY)

ABOVE_ONE: Rule = (lambda value: isinstance(value, Real) and float(value) > 1, "a number above 1")


class Clusterer(Estimator):
    """A model that labels a row with the nearest of its `cluster_centers_`."""

    cluster_centers_: NDArray

    def predict(self, X: Any) -> Any:
        """The int32 number of each row's nearest centre."""
        return self._map(X, type(self)._nearest)

    def _nearest(self, rows: NDArray) -> NDArray:
        return nearest_labels(rows, self.cluster_centers_)


@with_settings
class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Clusterer):
    """k-means. From the same start it takes the same steps as scikit-learn's, but measures far fewer distances.

    `spherical` clusters by angle: rows and centres are scaled to length one. With a `batch_size`, centres follow
    random mini-batches, 16 an iteration, until they stop improving; `tol` then has no part.
    """

    n_clusters: Count = 8
    _: KW_ONLY
    init: Annotated[Any, START] = "k-means||"
    n_init: Count = 1
    max_iter: Count = 300
    tol: NotNegative = TOLERANCE
    spherical: bool = False
    batch_size: OptionalCount = None
    random_state: int | None = 0

    def fit(self, X: Any, y: None = None) -> Self:
        rows = self._training_rows(X)
        random = np.random.default_rng(self.random_state)
        init = None if isinstance(self.init, str) else self.init
        tries = (
            fit_centres(
                rows,
                self.n_clusters,
                seed=random,
                init=init,
                max_iter=self.max_iter,
                tol=self.tol,
                spherical=self.spherical,
                batch_size=self.batch_size,
                pruning_work=PRUNING_WORK,
            )
            for _ in range(self.n_init if init is None else 1)
        )
        best = min(tries, key=attrgetter("inertia"))
        self.cluster_centers_, self.labels_ = best.centres, best.labels
        self.inertia_, self.n_iter_ = best.inertia, best.iterations
        return self

    def transform(self, X: Any) -> Any:
        """Each row's distance from every centre, (n, n_clusters)."""
        return self._map(X, KMeans._distances)

    def score(self, X: Any, y: None = None) -> float:
        """Minus the inertia of X."""
        return -float(self._map(X, KMeans._costs).sum(dtype=np.float64))

    def _placed(self, rows: NDArray) -> NDArray:
        return unit_rows(rows, dtype=rows.dtype) if self.spherical else rows

    def _nearest(self, rows: NDArray) -> NDArray:
        return super()._nearest(self._placed(rows))

    def _distances(self, rows: NDArray) -> NDArray:
        return np.sqrt(squared_distances(self._placed(rows), self.cluster_centers_))

    def _costs(self, rows: NDArray) -> NDArray:
        return distances_to(self._placed(rows), self.cluster_centers_, self._nearest(rows))

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@with_settings
class FuzzyCMeans(ClusterMixin, Clusterer):
    """Fuzzy c-means: every row belongs in part to every cluster.

    The fuzziness `m` is above 1, which would be k-means. The usual 2 draws all centres to the mean in many
    dimensions, so "auto" lowers it from there until they stay apart. `m_` is the value used.
    """

    n_clusters: Count = 8
    _: KW_ONLY
    m: Annotated[float | str, either(ABOVE_ONE, one_of("auto"))] = "auto"
    init: Annotated[Any, START] = "k-means||"
    max_iter: Count = 300
    tol: NotNegative = TOLERANCE
    random_state: int | None = 0

    def fit(self, X: Any, y: None = None) -> Self:
        with kept(self._training_rows(X)) as rows:
            if isinstance(self.init, str):
                # A centre that starts on a row is pinned there in many dimensions, so k-means moves it off first.
                start = fit_centres(rows, self.n_clusters, seed=np.random.default_rng(self.random_state), max_iter=3)
                centres = start.centres
            else:
                centres = starting_centres(self.init, self.n_clusters, rows)
            fit = fuzzy.fit_fuzzy_centres(rows, centres, m=self.m, max_iter=self.max_iter, tol=self.tol)
            self.labels_ = map_rows(rows, nearest_labels, fit.centres)
        self.cluster_centers_, self.n_iter_, self.m_ = fit.centres, fit.iterations, fit.m
        self.objective_, self.partition_coefficient_ = fit.objective, fit.partition_coefficient
        return self

    def predict_proba(self, X: Any) -> Any:
        """Memberships (n, n_clusters), adding up to 1 in each row."""
        return self._map(X, FuzzyCMeans._memberships)

    def _memberships(self, rows: NDArray) -> NDArray:
        return fuzzy.memberships(rows, self.cluster_centers_, self.m_)


@with_settings
class SelfOrganizingMap(TransformerMixin, Clusterer):
    """A grid of `n_rows` x `n_columns` centres in which neighbours are alike. `predict` numbers cells row by row."""

    n_rows: Count = 10
    n_columns: Count = 10
    _: KW_ONLY
    n_epochs: Count = kohonen.EPOCHS
    random_state: int | None = 0

    def fit(self, X: Any, y: None = None) -> Self:
        rows, random = self._training_rows(X), np.random.default_rng(self.random_state)
        self.cluster_centers_ = kohonen.fit_map(rows, (self.n_rows, self.n_columns), seed=random, epochs=self.n_epochs)
        return self

    def transform(self, X: Any) -> Any:
        """The int32 row and column of each row's cell, (n, 2)."""
        return self._map(X, SelfOrganizingMap._places)

    def _places(self, rows: NDArray) -> NDArray:
        return np.column_stack(np.divmod(self._nearest(rows), self.n_columns))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags
