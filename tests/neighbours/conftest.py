import numpy as np
import pytest

from imshard.neighbours import VectorIndex


def unit_length(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def clustered(count, width=64, *, clusters=60, spread=0.7, seed=0):
    """Overlapping clusters whose variance falls away across the dimensions, as it does after PCA."""
    random = np.random.default_rng(seed)
    centres = random.normal(size=(clusters, width))[random.integers(clusters, size=count)]
    return unit_length((centres + spread * random.normal(size=(count, width))) / np.sqrt(1 + np.arange(width)))


def recall_against_numpy(rows, queries, vectors, mask=None):
    """The share of returned rows that are as near as the true k-th."""
    similarity = queries.astype(np.float64) @ vectors.astype(np.float64).T
    if mask is not None:
        similarity[:, ~mask] = -np.inf
    kth = np.partition(similarity, -rows.shape[1], axis=1)[:, -rows.shape[1], None]
    return (np.take_along_axis(similarity, rows, axis=1) >= kth - 1e-6).mean()


@pytest.fixture(scope="session")
def unit():
    return unit_length


@pytest.fixture(scope="session")
def make_vectors():
    return clustered


@pytest.fixture(scope="session")
def recall_of():
    return recall_against_numpy


@pytest.fixture(scope="session")
def collection():
    """30,000 vectors, 300 held-out queries, and an approximate index of the vectors."""
    rows = clustered(30_300)
    index = VectorIndex.build(rows[300:])
    assert index.kind != "exact"
    return rows[300:], rows[:300], index
