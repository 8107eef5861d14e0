"""What is learned once from a sample and then applied to every shard: a list and a short code for each vector.

A vector is rotated at random, which spreads its variance evenly, and joins the list of its nearest centroid. What
remains is coded in pairs of dimensions, four bits a pair. Together they give an estimate y of the vector.

Nearness to y ranks much better than the inner product with it, but FAISS would need new look-up tables for each list
probed. Since -|q - y|^2 / 2 = q.y - |y|^2 / 2 + constant, the code instead ends with four digits that spell out
-|y|^2 / 2, and queries end with ones. An inner product then ranks by distance, with one set of tables a query.
"""

# FAISS's type stubs omit its pointer interface.
# mypy: disable-error-code="attr-defined, call-arg"

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from imshard.errors import UsageError
from imshard.neighbours.fingerprints import fingerprint
from imshard.neighbours.rows import blocks, checked_unit_rows, widen

MAX_LISTS = 4096  # Assigning rows to lists is most of a large build.
SAMPLE_ROWS_A_LIST = 32
LEVELS = 16
GRID, GRID_REACH = 256, 4.0  # Pairs are coded by look-up in a square grid that reaches this many deviations.

# FAISS rounds all tables to 8 bits on the scale of the widest, so three digits share the range and one refines it.
DIGIT_WEIGHTS = np.array([LEVELS, LEVELS, LEVELS, 1])
LENGTH_STEPS = (LEVELS - 1) * int(DIGIT_WEIGHTS.sum())
TAIL = 2 * len(DIGIT_WEIGHTS)


@dataclass(frozen=True, eq=False)
class Codec:
    """All fields are float32. The coded space has w dimensions: d, rounded up to a multiple of 8, within 32..1024."""

    rotation: NDArray  # (d, w)
    centroids: NDArray  # (lists, w), of unit length
    deviations: NDArray  # (w,): of the remainders
    codebook: NDArray  # (16, 2): for every pair, in deviations
    length_range: NDArray  # (2,): the least and greatest -|y|^2 / 2 that the digits can spell

    @staticmethod
    def sample_size(total: int) -> int:
        """How many rows, drawn at random from `total`, `train` should be given."""
        return min(total, _list_count(total) * SAMPLE_ROWS_A_LIST)

    @classmethod
    def train(cls, sample: NDArray, total: int, *, seed: int = 0) -> Self:
        """Learn from unit rows (m, d) a codec for a collection of `total` rows."""
        sample = checked_unit_rows(sample, "vectors")
        if not len(sample):
            raise UsageError("An index needs at least one vector.")
        random = np.random.default_rng(seed)
        rotation = _random_rotation(sample.shape[1], random)
        rotated = sample @ rotation
        centroids = fit_centres(rotated, min(_list_count(total), len(sample)), random, rounds=8, spherical=True)
        faiss.normalize_L2(centroids)
        rotated = random.permutation(rotated)[:8192]
        bases = centroids[nearest_centres(rotated, centroids)]
        deviations = np.sqrt(np.square(rotated - bases).mean(axis=0)) + np.float32(1e-4)
        pairs = random.choice(((rotated - bases) / deviations).reshape(-1, 2), 4096)
        codebook = fit_centres(pairs.clip(-GRID_REACH, GRID_REACH), LEVELS, random, rounds=25, spherical=False)
        draft = cls(rotation, centroids, deviations, codebook, np.zeros(2, np.float32))
        low, high = np.quantile(draft._quantise(rotated, bases)[1], [0.0005, 0.9995])
        margin = 0.05 * (high - low) + 1e-4
        return replace(draft, length_range=np.array([low - margin, high + margin], np.float32))

    @property
    def width(self) -> int:
        return len(self.rotation)

    @property
    def code_bytes(self) -> int:
        return (self.rotation.shape[1] + TAIL) // 4

    def encode(self, vectors: NDArray) -> dict[str, NDArray]:
        """Code unit rows (n, d): `lists` uint16 (n,), `codes` uint8 (n, code_bytes), `fingerprints` uint64 (n,)."""
        count = vectors.shape[0]
        lists, fingerprints = np.empty(count, np.uint16), np.empty(count, np.uint64)
        codes = np.empty((count, self.code_bytes), np.uint8)
        for block in blocks(count, self.rotation.shape[1]):
            halves = np.ascontiguousarray(vectors[block], np.float16)
            rows = checked_unit_rows(widen(halves), "vectors", width=self.width, first_row=block.start)
            rotated = rows @ self.rotation
            lists[block] = nearest_centres(rotated, self.centroids)
            digits, lengths = self._quantise(rotated, self.centroids[lists[block]])
            digits = np.hstack([digits, self._spell(lengths)])
            codes[block] = digits[:, 0::2] | digits[:, 1::2] << 4
            fingerprints[block] = fingerprint(halves)
        return {"lists": lists, "codes": codes, "fingerprints": fingerprints}

    def arrays(self) -> dict[str, NDArray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> Self:
        """The inverse of `arrays`. Other keys are ignored, so an index's arrays will do."""
        return cls(*(np.array(arrays[field.name], np.float32) for field in fields(cls)))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_arrays, (self.arrays(),)

    def transform(self, queries: NDArray) -> NDArray:
        """Take contiguous float32 (q, d) to the coded space, and append the ones that meet the length digits."""
        # By FAISS, because NumPy's threads would go on spinning and take cores from the FAISS call that follows.
        transformed = np.empty((len(queries), len(self.deviations) + TAIL), np.float32)
        self._linear_map.apply_noalloc(len(queries), faiss.swig_ptr(queries), faiss.swig_ptr(transformed))
        return transformed

    def empty_faiss_index(self) -> faiss.IndexIVFPQFastScan:
        """An index that can scan this codec's codes with transformed queries."""
        width = self.rotation.shape[1] + TAIL
        centroids = faiss.IndexFlatIP(width)
        centroids.add(np.pad(self.centroids, ((0, 0), (0, TAIL))))
        index = faiss.IndexIVFPQFastScan(centroids, width, centroids.ntotal, width // 2, 4, faiss.METRIC_INNER_PRODUCT)
        lengths = np.zeros((len(DIGIT_WEIGHTS), LEVELS, 2), np.float32)
        lengths[..., 0] = np.outer(DIGIT_WEIGHTS, np.arange(LEVELS)) * np.ptp(self.length_range) / LENGTH_STEPS
        pairs = self.deviations.reshape(-1, 1, 2) * self.codebook
        faiss.copy_array_to_vector(np.concatenate([pairs, lengths]).ravel(), index.pq.centroids)
        index.by_residual = index.is_trained = True
        return index

    @cached_property
    def _linear_map(self) -> faiss.LinearTransform:
        matrix = np.pad(self.rotation, ((0, 0), (0, TAIL)))
        linear_map = faiss.LinearTransform(*matrix.shape, True)
        faiss.copy_array_to_vector(matrix.T.ravel(), linear_map.A)
        faiss.copy_array_to_vector(np.pad(np.ones(TAIL, np.float32), (len(self.deviations), 0)), linear_map.b)
        linear_map.is_trained = True
        return linear_map

    @cached_property
    def _grid(self) -> NDArray:
        """The nearest codebook entry to each cell, by the cell's two bytes read as one little-endian number."""
        ticks = (np.arange(GRID, dtype=np.float32) + 0.5) * (2 * GRID_REACH / GRID) - GRID_REACH
        cells = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
        return faiss.knn(cells, self.codebook, 1)[1].ravel().astype(np.uint8)

    def _quantise(self, rotated: NDArray, bases: NDArray) -> tuple[NDArray, NDArray]:
        """Each pair's digit, uint8 (n, w / 2), and -|y|^2 / 2 of the estimates, (n,)."""
        cells = rotated - bases
        cells *= GRID / (2 * GRID_REACH) / self.deviations
        cells += GRID / 2
        digits = self._grid.take(cells.clip(0, GRID - 1, out=cells).astype(np.uint8).view("<u2"))
        estimates = self.codebook.view(np.complex64).take(digits).view(np.float32)
        estimates *= self.deviations
        estimates += bases
        return digits, np.vecdot(estimates, estimates) / -2

    def _spell(self, lengths: NDArray) -> NDArray:
        steps = np.rint(np.interp(lengths, self.length_range, [0, LENGTH_STEPS])).astype(np.int64)
        coarse, fine = np.divmod(steps, LEVELS)
        return np.column_stack([coarse // 3, (coarse + 1) // 3, (coarse + 2) // 3, fine]).astype(np.uint8)


def _list_count(total: int) -> int:
    return min(MAX_LISTS, max(1, round(1.5 * math.sqrt(total))))


def _random_rotation(width: int, random: np.random.Generator) -> NDArray:
    """Narrow vectors gain dimensions, and so bits; very wide ones are projected down."""
    coded = min(max(32, 8 * math.ceil(width / 8)), 1024)
    basis = np.linalg.qr(random.standard_normal((max(width, coded), min(width, coded))))[0]
    return np.ascontiguousarray(basis.T if width <= coded else basis * math.sqrt(width / coded), np.float32)


def fit_centres(points: NDArray, count: int, random: np.random.Generator, *, rounds: int, spherical: bool) -> NDArray:
    seed = int(random.integers(2**31 - 1))
    means = faiss.Kmeans(
        points.shape[1], count, niter=rounds, spherical=spherical, seed=seed, min_points_per_centroid=1
    )
    means.train(points)
    return np.asarray(means.centroids)


def nearest_centres(rotated: NDArray, centroids: NDArray) -> NDArray:
    """By NumPy, whose BLAS is newer than the one inside FAISS, and several times as fast on recent processors."""
    columns = np.ascontiguousarray(centroids.T)
    return np.concatenate([(rotated[tile] @ columns).argmax(axis=1) for tile in blocks(len(rotated), len(centroids))])
