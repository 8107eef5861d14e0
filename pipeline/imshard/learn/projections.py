"""Linear maps to fewer dimensions: PCA, factor analysis and Fisher's discriminants."""

import logging
from contextlib import nullcontext
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from imshard.errors import UsageError
from imshard.learn.base import Estimator, apply_to_rows, encode_classes
from imshard.learn.blocks import as_blocks, kept
from imshard.learn.components import PrincipalComponents
from imshard.learn.parameters import (
    COUNT,
    SHARE,
    Count,
    NotNegative,
    OptionalCount,
    Rule,
    either,
    one_of,
    with_settings,
)
from imshard.learn.statistics import class_scatter, exact_axes, fix_signs, scatter

logger = logging.getLogger(__name__)

# Beyond this width, a covariance matrix and its eigenvectors cost more than a few passes over the rows.
COVARIANCE_WIDTH = 4096
# The randomized solver pays for each axis, so for a share of the variance it starts with this many and adds more.
FIRST_AXES = 64

COMPONENTS: Rule = either(COUNT, (lambda value: SHARE[0](value) and 0 < value < 1, "a share"), one_of(None))


class LinearMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A model whose transform is `(X - mean_) @ projection_`."""

    mean_: NDArray
    projection_: NDArray

    def transform(self, X: Any) -> Any:
        """Coordinates (n, n_components)."""
        return self._map(X, LinearMap._project)

    def _project(self, rows: NDArray) -> NDArray:
        return (rows - self.mean_.astype(rows.dtype)) @ self.projection_.astype(rows.dtype)

    @property
    def _n_features_out(self) -> int:
        return self.projection_.shape[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _component_count(wanted: int | None, most: int, limit: str) -> int:
    if wanted is not None and wanted > most:
        raise UsageError(f"n_components={wanted} is more than the {most} that {limit} allow.")
    return wanted or most


@with_settings
class PCA(LinearMap):
    """Principal components, with signs fixed as in scikit-learn.

    `n_components` is a count, a share of the variance to exceed, or None for all. The "covariance" solver is exact
    and reads the rows once. The "randomized" one reads them seven times and never forms a width x width matrix;
    "auto" takes it above 4,096 columns.
    """

    n_components: Annotated[float | None, COMPONENTS] = None
    _: KW_ONLY
    whiten: bool = False
    svd_solver: Annotated[str, one_of("auto", "covariance", "randomized")] = "auto"
    random_state: int | None = 0

    def fit(self, X: Any, y: None = None) -> Self:
        rows = self._training_rows(X)
        wanted = int(self.n_components) if isinstance(self.n_components, Integral) else None
        share = None if wanted else self.n_components
        count = _component_count(wanted, min(rows.shape), f"n_samples={len(rows)} and n_features={rows.width}")
        randomized = self.svd_solver == "randomized" or (self.svd_solver == "auto" and rows.width > COVARIANCE_WIDTH)
        with kept(rows) if randomized else nullcontext(rows) as rows:
            found = PrincipalComponents(rows, "randomized" if randomized else "covariance", ddof=1)
            self.mean_, total = found.mean, found.variances.sum()
            tried = min(count, FIRST_AXES) if share and randomized else count
            variances, axes = found.axes(tried, seed=self.random_state)
            while tried < count and variances.sum() < share * total:
                tried = min(count, 3 * tried)
                variances, axes = found.axes(tried, seed=self.random_state)
        ratios = variances / (total or 1)
        if share:
            count = min(len(ratios), int(np.searchsorted(np.cumsum(ratios), share, side="right")) + 1) if total else 1
        self.n_components_, self.n_samples_ = count, len(rows)
        self.components_ = axes[:count]
        self.explained_variance_, self.explained_variance_ratio_ = variances[:count], ratios[:count]
        self.singular_values_ = np.sqrt(variances[:count] * (len(rows) - 1))
        self.noise_variance_ = max(float(total - variances[:count].sum()), 0) / max(min(rows.shape) - count, 1)
        self.projection_ = self.components_.T / self._scales()
        return self

    def _scales(self) -> NDArray:
        # An axis with no variance holds only rounding error, which whitening must not blow up.
        variances = self.explained_variance_
        return np.sqrt(np.where(bool(self.whiten) & (variances > 1e-12 * variances[0]), variances, 1))

    def inverse_transform(self, X: Any) -> Any:
        """The rows (n, n_features) that coordinates (n, n_components) stand for."""
        check_is_fitted(self)
        coordinates = as_blocks(X)
        if coordinates.width != self.n_components_:
            raise UsageError(f"X has {coordinates.width} columns, but this PCA has {self.n_components_} components.")
        return apply_to_rows(X, coordinates, self._reconstruct)

    def _reconstruct(self, rows: NDArray) -> NDArray:
        return rows @ (self.components_ * self._scales()[:, None]).astype(rows.dtype) + self.mean_.astype(rows.dtype)


@with_settings
class FactorAnalysis(LinearMap):
    """Hidden factors plus noise of its own in each column, by maximum likelihood from one pass's covariance.

    It stops when the log-likelihood of all rows gains less than `tol`. `transform` gives the factors' expected values.
    """

    n_components: OptionalCount = None
    _: KW_ONLY
    max_iter: Count = 1000
    tol: NotNegative = 0.01

    def fit(self, X: Any, y: None = None) -> Self:
        rows = self._training_rows(X)
        count = _component_count(self.n_components, rows.width, f"n_features={rows.width}")
        statistics = scatter(rows)
        covariance = statistics.matrix / len(rows)
        variances = np.diag(covariance)
        # Starting from each column's own variance makes the fit independent of the columns' units.
        floor = np.where(variances > 0, 1e-9 * variances, 1e-12)
        noise, likelihood = np.maximum(variances, floor), -np.inf
        for self.n_iter_ in range(1, self.max_iter + 1):  # noqa: B020
            loadings, cost = _best_loadings(covariance, noise, count)
            gain, likelihood = -cost * len(rows) - likelihood, -cost * len(rows)
            if gain < self.tol:
                break
            noise = np.maximum(variances - np.square(loadings).sum(axis=0), floor)
        else:
            logger.warning("Factor analysis had not converged after max_iter=%d iterations.", self.max_iter)
        self.mean_, self.components_, self.noise_variance_ = statistics.mean, fix_signs(loadings), noise
        self.log_likelihood_ = float(likelihood)
        weighted = self.components_ / noise
        self.projection_ = np.linalg.solve(np.eye(count) + weighted @ self.components_.T, weighted).T
        return self


def _best_loadings(covariance: NDArray, noise: NDArray, count: int) -> tuple[NDArray, float]:
    """The most likely loadings (count, width) for this noise, and the negative log-likelihood of a row."""
    scales = np.sqrt(noise)
    scaled = covariance / np.outer(scales, scales)
    variances, axes = exact_axes(scaled, count)
    common = np.maximum(variances - 1, 0)
    cost = np.log(2 * np.pi * noise).sum() + np.log1p(common).sum() + np.trace(scaled) - common.sum()
    return np.sqrt(common)[:, None] * axes * scales, cost / 2


@with_settings
class FisherLDA(LinearMap):
    """The directions that best separate class means, scaled to unit variance within classes.

    `shrinkage` blends the within-class covariance with a sphere, which lets it work with fewer rows than columns.
    "auto" is the oracle approximating shrinkage of Chen, Wiesel, Eldar and Hero.
    """

    n_components: OptionalCount = None
    _: KW_ONLY
    shrinkage: Annotated[float | str, either(SHARE, one_of("auto"))] = "auto"

    def fit(self, X: Any, y: Any) -> Self:
        rows = self._training_rows(X)
        self.classes_, labels = encode_classes(y, len(rows))
        classes, width = len(self.classes_), rows.width
        count = _component_count(self.n_components, min(classes - 1, width), f"{classes} classes in {width} columns")
        statistics = class_scatter(rows, labels, spread="pooled")
        degrees = max(len(rows) - classes, 1)
        variances, axes = exact_axes(statistics.squares / degrees, width)
        self.shrinkage_ = _oracle_shrinkage(variances, degrees) if self.shrinkage == "auto" else float(self.shrinkage)
        sphere = variances.mean() or 1.0
        shrunk = np.maximum((1 - self.shrinkage_) * variances + self.shrinkage_ * sphere, 1e-10 * sphere)
        whitening = axes.T / np.sqrt(shrunk)
        self.mean_, self.means_ = statistics.mean, statistics.means
        between = np.sqrt(statistics.counts)[:, None] * (self.means_ - self.mean_) @ whitening
        _, separations, directions = np.linalg.svd(between, full_matrices=False)
        self.explained_variance_ratio_ = separations[:count] ** 2 / (np.sum(separations**2) or 1)
        self.projection_ = fix_signs(directions[:count] @ whitening.T).T
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _oracle_shrinkage(variances: NDArray, count: int) -> float:
    """The share of a sphere to blend into a covariance with these eigenvalues, estimated from `count` rows."""
    squares, squared_trace = np.square(variances).sum(), variances.sum() ** 2
    spread = (count + 1) * (squares - squared_trace / len(variances))
    return float(min((squares + squared_trace) / spread, 1)) if spread > 0 else 1.0
