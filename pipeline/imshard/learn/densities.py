"""Estimators of where rows are dense: Gaussian mixtures, and outlier detection."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import DensityMixin, OutlierMixin

from imshard.learn import outliers
from imshard.learn.base import Estimator, apply_to_rows
from imshard.learn.blocks import kept, sample_rows
from imshard.learn.gaussians import Density, Mixture, fit_mixture, mixture_of_clusters
from imshard.learn.lloyd import fit_centres
from imshard.learn.parameters import ARRAY, Count, NotNegative, Share, either, one_of, with_settings

START_ITERATIONS = 10
OUTLIER_COMPONENTS = 32
ROWS_A_COMPONENT = 100
OUTLIER_RIDGE = 0.01
"""Of the mean variance. With few components and this broad floor, an outlier gets no narrow one of its own."""
LEAST_SHARE, LEAST_ROWS = 0.1, 10
"""A component under both this part of an even share and this many rows holds outliers, and is dropped."""


@with_settings
class GaussianMixture(DensityMixin, Estimator):
    """A mixture of Gaussians, fitted by expectation-maximisation from k-means clusters.

    `means_init` starts that k-means. `reg_covar` is added to every variance. It stops when the mean log-likelihood
    of a row changes by less than `tol`.
    """

    n_components: Count = 1
    _: KW_ONLY
    covariance_type: Annotated[str, one_of("diag", "full")] = "full"
    reg_covar: NotNegative = 1e-6
    max_iter: Count = 100
    tol: NotNegative = 1e-3
    means_init: Annotated[Any, either(ARRAY, one_of(None))] = None
    random_state: int | None = 0

    def fit(self, X: Any, y: None = None) -> Self:
        count, full = self.n_components, self.covariance_type == "full"
        with kept(self._training_rows(X)) as rows:
            random = np.random.default_rng(self.random_state)
            iterations = START_ITERATIONS if self.means_init is None else 0
            labels = fit_centres(rows, count, seed=random, init=self.means_init, max_iter=iterations).labels
            start = mixture_of_clusters(rows, labels, count, full=full, ridge=self.reg_covar)
            fit = fit_mixture(rows, start, ridge=self.reg_covar, max_iter=self.max_iter, tol=self.tol)
        self.weights_, self.means_, self.covariances_ = fit.mixture.weights, fit.mixture.means, fit.mixture.covariances
        self.lower_bound_, self.n_iter_, self.converged_ = fit.log_likelihood, fit.iterations, fit.converged
        return self

    def _evaluate(self, X: Any, function: Any) -> Any:
        rows = self._rows(X)
        return apply_to_rows(
            X, rows, partial(function, Mixture(self.weights_, self.means_, self.covariances_).density())
        )

    def predict(self, X: Any) -> Any:
        """The int32 number of each row's likeliest component."""
        return self._evaluate(X, _likeliest)

    def fit_predict(self, X: Any, y: None = None) -> Any:
        return self.fit(X).predict(X)

    def predict_proba(self, X: Any) -> Any:
        """Memberships (n, n_components), adding up to 1 in each row."""
        return self._evaluate(X, _memberships)

    def score_samples(self, X: Any) -> Any:
        """Each row's log-likelihood."""
        return self._evaluate(X, _likelihoods)

    def score(self, X: Any, y: None = None) -> float:
        """The mean log-likelihood of a row."""
        return float(self.score_samples(X).mean(dtype=np.float64))

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion. Lower is better."""
        rows = len(self._rows(X))
        count, width = self.means_.shape
        spreads = width * (width + 1) // 2 if self.covariances_.ndim == 3 else width
        return (count * (1 + width + spreads) - 1) * float(np.log(rows)) - 2 * rows * self.score(X)


def _memberships(density: Density, rows: NDArray) -> NDArray:
    return density.posterior(rows)[0]


def _likeliest(density: Density, rows: NDArray) -> NDArray:
    return _memberships(density, rows).argmax(axis=1).astype(np.int32)


def _likelihoods(density: Density, rows: NDArray) -> NDArray:
    return density.posterior(rows)[1]


@with_settings
class OutlierDetector(OutlierMixin, Estimator):
    """Scores rows by the density of a sample of the training rows around them.

    `method` is "neighbours" (mean distance to the nearest), "parzen" (Gaussian windows) or "mixture" (the likelihood
    under diagonal Gaussians). `predict` marks about the `contamination` share of the training rows.
    """

    method: Annotated[str, one_of("neighbours", "parzen", "mixture")] = "neighbours"
    _: KW_ONLY
    n_neighbors: Count = outliers.NEIGHBOURS
    max_samples: Count = 8192
    contamination: Share = 0.01
    random_state: int | None = 0

    def fit(self, X: Any, y: None = None) -> Self:
        sample = sample_rows(self._training_rows(X), self.max_samples, seed=np.random.default_rng(self.random_state))
        if self.method == "mixture":
            count = int(np.clip(len(sample) // ROWS_A_COMPONENT, 1, OUTLIER_COMPONENTS))
            ridge = OUTLIER_RIDGE * float(sample.var(axis=0).mean()) or 1.0
            model = GaussianMixture(count, covariance_type="diag", reg_covar=ridge, random_state=self.random_state)
            model.fit(sample)
            shared = model.weights_ >= min(LEAST_SHARE / count, LEAST_ROWS / len(sample))
            self.weights_ = model.weights_[shared] / model.weights_[shared].sum()
            self.means_, self.covariances_ = model.means_[shared], model.covariances_[shared]
        else:
            self.reference_, self.bandwidth_ = sample, outliers.choose_bandwidth(sample)
        self.offset_ = float(np.quantile(self._normality(sample), self.contamination))
        return self

    def _normality(self, rows: NDArray) -> NDArray:
        if self.method == "mixture":
            return _likelihoods(Mixture(self.weights_, self.means_, self.covariances_).density(), rows)
        if self.method == "parzen":
            return -outliers.parzen_scores(rows, self.reference_, bandwidth=self.bandwidth_)
        return -outliers.neighbour_scores(rows, self.reference_, neighbours=self.n_neighbors)

    def score_samples(self, X: Any) -> Any:
        """Each row's score. As in scikit-learn, lower is more unusual."""
        return self._map(X, OutlierDetector._normality)

    def decision_function(self, X: Any) -> Any:
        """Scores shifted so that outliers are negative."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Any:
        """-1 for an outlier and 1 for any other row."""
        return 1 - 2 * (self.decision_function(X) < 0)
