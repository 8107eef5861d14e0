"""First centres by k-means|| (Bahmani and others, 2012): oversample in a few passes, then thin by k-means++."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from imshard.learn.assign import distances_to, nearest_labels, squared_norms
from imshard.learn.blocks import RowBlocks, kept, map_reduce, sample_rows
from imshard.learn.spans import Block

ROUNDS = 4
SAMPLE_VALUES = 2**25
SAMPLE_ROWS_A_CENTRE = 32


@dataclass(frozen=True)
class TopRows:
    """The rows with the highest scores, best first, with earlier rows winning ties."""

    scores: NDArray
    rows: NDArray
    labels: NDArray

    @classmethod
    def among(cls, scores: NDArray, rows: NDArray, labels: NDArray, count: int) -> "TopRows":
        best = np.argsort(-scores, kind="stable")[:count]
        return cls(scores[best], rows[best], labels[best])


def merge_top_rows(count: int, first: TopRows, second: TopRows) -> TopRows:
    pairs = (first.scores, second.scores), (first.rows, second.rows), (first.labels, second.labels)
    scores, rows, labels = (np.concatenate(pair) for pair in pairs)
    return TopRows.among(scores, rows, labels, count)


def seed_centres(rows: RowBlocks, first: NDArray, count: int, random: np.random.Generator) -> NDArray:
    """`count` rows that spread out from a random `first`. They repeat only if there are too few different rows."""
    enough = max(SAMPLE_VALUES // rows.width, SAMPLE_ROWS_A_CENTRE * count)
    if len(rows) > 4 * enough:  # One pass for a large sample then stands in for five over everything.
        with kept(sample_rows(rows, enough, seed=random)) as sample:
            return seed_centres(sample, first, count, random)
    rounds = [(int(random.integers(2**63)), first[None])]
    per_round = count // 2 + 32
    for _ in range(ROUNDS):
        seed = int(random.integers(2**63))
        drawn = map_reduce(rows, _draw, rounds, seed, per_round, combine=partial(merge_top_rows, per_round))
        if drawn.scores[0] == 0:
            break
        rounds.append((seed, drawn.rows[drawn.scores > 0]))
    candidates = np.concatenate([each for _, each in rounds])
    weights = map_reduce(rows, _count_nearest, rounds, len(candidates))
    return candidates[_thin(candidates, weights.astype(np.float64), count, random)]


def _nearest_candidate(block: Block, rounds: list[tuple[int, NDArray]]) -> tuple[NDArray, NDArray]:
    """Each row's nearest candidate and squared distance, carrying on from the last round where that is remembered."""
    seeds = [seed for seed, _ in rounds]
    known, labels, distances = block.memo.pop("seeding", (None, None, None))
    if known != seeds[:-1]:
        known, labels, distances = [], np.zeros(len(block.rows), np.int32), np.full(len(block.rows), np.inf)
    first = sum(len(candidates) for _, candidates in rounds[: len(known)])
    for _, candidates in rounds[len(known) :]:
        nearest = nearest_labels(block.rows, candidates)
        found = distances_to(block.rows, candidates, nearest)
        labels, distances = np.where(found < distances, first + nearest, labels), np.minimum(found, distances)
        first += len(candidates)
    block.memo["seeding"] = seeds, labels, distances
    return labels, distances


def _draw(block: Block, rounds: list[tuple[int, NDArray]], seed: int, count: int) -> TopRows:
    """Sample in proportion to squared distance by an exponential race, which needs no total in advance."""
    labels, distances = _nearest_candidate(block, rounds)
    # One stream, skipped ahead, gives a row the same number however the rows are cut into blocks.
    uniform = np.random.Generator(np.random.PCG64(seed).advance(block.start)).random(len(distances))
    return TopRows.among(distances / -np.log(np.maximum(uniform, 1e-300)), block.rows, labels, count)


def _count_nearest(block: Block, rounds: list[tuple[int, NDArray]], candidates: int) -> NDArray:
    labels, _ = _nearest_candidate(block, rounds)
    block.memo.pop("seeding", None)
    return np.bincount(labels, minlength=candidates)


def _thin(candidates: NDArray, weights: NDArray, count: int, random: np.random.Generator) -> list[int]:
    """Greedy weighted k-means++: of a few draws, keep the one that lowers the cost most."""
    points = candidates - candidates.mean(axis=0)
    norms = squared_norms(points)
    columns = np.ascontiguousarray(-2 * points.T)
    chosen: list[int] = []
    nearest = np.full(len(points), 4 * norms.max())
    for _ in range(count):
        cost = np.cumsum(weights * nearest)
        trials = np.searchsorted(cost, random.random(2 + int(np.log(count))) * cost[-1])
        distances = np.clip(points[trials] @ columns + norms + norms[trials, None], 0, nearest)
        best = np.argmin(distances @ weights)
        nearest = distances[best]
        nearest[trials[best]] = 0
        chosen.append(trials[best])
    return chosen
