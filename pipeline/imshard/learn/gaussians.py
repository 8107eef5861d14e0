"""Mixtures of Gaussians and their fit by expectation-maximisation, as plain functions."""

import logging
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.learn.assign import squared_norms, tiles
from imshard.learn.blocks import RowBlocks, map_reduce
from imshard.learn.spans import Block
from imshard.learn.statistics import class_scatter

logger = logging.getLogger(__name__)

# Expanding (x - mean)^2 / variance cancels terms as large as mean^2 / variance. Past this, float32 will not do.
SINGLE_PRECISION_LIMIT = 1e4
PANEL_WIDTH = 64


@dataclass(frozen=True)
class Mixture:
    """`weights` (k,), `means` (k, width), and `covariances`: (k, width) if diagonal, or (k, width, width)."""

    weights: NDArray
    means: NDArray
    covariances: NDArray

    def density(self) -> "Density":
        return DiagonalDensity(self) if self.covariances.ndim == 2 else FullDensity(self)


class Density:
    """A mixture made ready to evaluate. Sums are taken about `anchors` (k, width), which keeps them small."""

    anchors: NDArray

    def log_joint(self, rows: NDArray) -> NDArray:
        """log(weight x density) of each component at each row, (k, n)."""
        raise NotImplementedError

    def sums(self, rows: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Each component's share of the rows, its first and second moments, and each row's log-likelihood."""
        raise NotImplementedError

    def posterior(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """Memberships (n, k) and log-likelihoods (n,) of floating-point rows."""
        parts = [_normalise(self.log_joint(rows[tile])) for tile in tiles(len(rows), sum(self.anchors.shape))]
        shares, likelihoods = (np.concatenate(each, axis=-1).astype(rows.dtype) for each in zip(*parts, strict=True))
        return shares.T, likelihoods


def _normalise(log_joint: NDArray) -> tuple[NDArray, NDArray]:
    """Turn (k, n) log joint densities into memberships, in place. Those too small to count become exactly zero."""
    top = log_joint.max(axis=0)
    log_joint -= top
    floor = np.log(np.finfo(log_joint.dtype).eps) - 2
    counts = log_joint > floor
    shares = np.exp(np.maximum(log_joint, floor, out=log_joint), out=log_joint)
    shares *= counts
    totals = shares.sum(axis=0)
    shares /= totals
    return shares, top + np.log(totals)


def _log_constants(mixture: Mixture, log_determinants: NDArray) -> NDArray:
    return np.log(mixture.weights) - 0.5 * (mixture.means.shape[1] * np.log(2 * np.pi) + log_determinants)


def _collapsed() -> UsageError:
    return UsageError("A component has collapsed onto too few different rows. Raise reg_covar or use fewer components.")


class DiagonalDensity(Density):
    """Both steps are products with the rows and their squares."""

    def __init__(self, mixture: Mixture) -> None:
        if mixture.covariances.min() <= 0:
            raise _collapsed()
        self.anchors = np.broadcast_to(mixture.weights @ mixture.means, mixture.means.shape)
        shifted = mixture.means - self.anchors
        self.factors = np.hstack([shifted / mixture.covariances, -0.5 / mixture.covariances])
        sizes = np.vecdot(shifted, shifted / mixture.covariances)
        self.constants = _log_constants(mixture, np.log(mixture.covariances).sum(axis=1)) - 0.5 * sizes
        self.tight = np.flatnonzero(sizes > SINGLE_PRECISION_LIMIT)

    def _parts(self, rows: NDArray) -> list[tuple[NDArray | slice, NDArray]]:
        """Components with the powers of the rows to use for them. A later part overrules an earlier one."""
        parts: list[tuple[NDArray | slice, NDArray]] = [(slice(None), self._powers(rows, rows.dtype))]
        if len(self.tight) and rows.dtype != np.float64:
            parts.append((self.tight, self._powers(rows, np.dtype(np.float64))))
        return parts

    def _powers(self, rows: NDArray, dtype: np.dtype) -> NDArray:
        shifted = rows - self.anchors[0].astype(dtype)
        return np.hstack([shifted, np.square(shifted)])

    def _log_joint(self, parts: list[tuple[NDArray | slice, NDArray]]) -> NDArray:
        joint = np.empty((len(self.anchors), len(parts[0][1])), parts[0][1].dtype)
        for which, powers in parts:
            terms = self.factors[which].astype(powers.dtype) @ powers.T
            joint[which] = terms + self.constants[which, None].astype(powers.dtype)
        return joint

    def log_joint(self, rows: NDArray) -> NDArray:
        return self._log_joint(self._parts(rows))

    def sums(self, rows: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        sizes, moments, likelihoods = np.zeros(len(self.anchors)), np.zeros(self.factors.shape), np.empty(len(rows))
        found = np.empty_like(moments)
        for tile in tiles(len(rows), 2 * sum(self.anchors.shape)):
            parts = self._parts(rows[tile])
            shares, likelihoods[tile] = _normalise(self._log_joint(parts))
            for which, powers in parts:
                found[which] = shares[which] @ powers
            moments += found
            sizes += shares.sum(axis=1, dtype=np.float64)
        first, second = np.hsplit(moments, 2)
        return sizes, first, second, likelihoods


class FullDensity(Density):
    """Whitens by triangular factors, and sums for each component only the rows that it has a share of."""

    def __init__(self, mixture: Mixture) -> None:
        try:
            factors = np.linalg.cholesky(mixture.covariances)
        except np.linalg.LinAlgError:
            raise _collapsed() from None
        self.anchors = mixture.means
        self.whitenings = np.linalg.inv(factors)
        self.constants = _log_constants(mixture, 2 * np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1))
        # Rounding in a float32 product must stay below the narrowest variance, or the next factoring would fail.
        conditions = np.square(self.whitenings).sum(axis=2).max(axis=1) * np.square(factors).sum(axis=2).max(axis=1)
        self.least_dtypes = [np.float32 if each < SINGLE_PRECISION_LIMIT else np.float64 for each in conditions]

    def log_joint(self, rows: NDArray) -> NDArray:
        joint = np.zeros((len(self.anchors), len(rows)), rows.dtype)
        for distances, mean, whitening in zip(joint, self.anchors.astype(rows.dtype), self.whitenings, strict=True):
            centred = rows - mean
            for start in range(0, len(mean), PANEL_WIDTH):  # Panels skip the zeros above the diagonal.
                stop = start + PANEL_WIDTH
                distances += squared_norms(centred[:, :stop] @ whitening[start:stop, :stop].T.astype(rows.dtype))
        joint *= -0.5
        joint += self.constants.astype(rows.dtype)[:, None]
        return joint

    def sums(self, rows: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        memberships, likelihoods = self.posterior(rows)
        first, second = np.empty(self.anchors.shape), np.empty(self.whitenings.shape)
        for component, shares in enumerate(memberships.T):
            members = np.flatnonzero(shares)
            dtype = np.result_type(rows.dtype, self.least_dtypes[component])
            roots = np.sqrt(shares[members], dtype=dtype)
            weighted = rows[members] - self.anchors[component].astype(dtype)
            weighted *= roots[:, None]
            first[component], second[component] = roots @ weighted, weighted.T @ weighted
        return memberships.sum(axis=0, dtype=np.float64), first, second, likelihoods


@dataclass(frozen=True)
class MixtureFit:
    """A mixture, and the mean log-likelihood of a row before its last step."""

    mixture: Mixture
    log_likelihood: float
    iterations: int
    converged: bool


def mixture_of_clusters(rows: RowBlocks, labels: NDArray, count: int, *, full: bool, ridge: float) -> Mixture:
    """One Gaussian for each of `count` hard clusters, with `ridge` added to its variances."""
    statistics = class_scatter(rows, labels, spread="full" if full else "diagonal", classes=count)
    sizes = np.maximum(statistics.counts, 1e-12)
    means = np.where(statistics.counts[:, None] > 0, statistics.means, statistics.mean)
    covariances = (statistics.squares.T / sizes).T
    if full:
        # float32 products can leave a flat cluster's covariance slightly indefinite.
        variances, axes = np.linalg.eigh(covariances)
        covariances = (axes * np.maximum(variances, 0)[:, None]) @ axes.mT
    return _regularised(sizes, means, covariances, ridge)


def _regularised(sizes: NDArray, means: NDArray, covariances: NDArray, ridge: float) -> Mixture:
    identity = np.eye(means.shape[1]) if covariances.ndim == 3 else 1
    return Mixture(sizes / sizes.sum(), means, covariances + ridge * identity)


def fit_mixture(rows: RowBlocks, mixture: Mixture, *, ridge: float, max_iter: int, tol: float) -> MixtureFit:
    """Improve a mixture until the mean log-likelihood of a row changes by less than `tol`."""
    likelihood = -np.inf
    for iteration in range(1, max_iter + 1):
        density = mixture.density()
        sizes, first, second, total = map_reduce(rows, _expect, density)
        sizes = np.maximum(sizes, 1e-12)
        moves, moments = first / sizes[:, None], (second.T / sizes).T
        if second.ndim == 2:
            covariances = np.maximum(moments - np.square(moves), 0)
        else:
            covariances = moments - moves[:, :, None] * moves[:, None, :]
        mixture = _regularised(sizes, density.anchors + moves, covariances, ridge)
        change, likelihood = total / len(rows) - likelihood, total / len(rows)
        if abs(change) < tol:
            return MixtureFit(mixture, likelihood, iteration, True)
    if tol > 0:
        logger.warning("The mixture had not converged after max_iter=%d iterations.", max_iter)
    return MixtureFit(mixture, likelihood, max_iter, False)


def _expect(block: Block, density: Density) -> tuple[NDArray, NDArray, NDArray, float]:
    sizes, first, second, likelihoods = density.sums(block.rows)
    return sizes, first, second, float(likelihoods.sum(dtype=np.float64))
