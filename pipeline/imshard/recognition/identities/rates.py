"""Error rates of verification, from the distances of genuine pairs and of impostor pairs."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_CURVE_POINTS_A_DECADE = 3
_ROWS_A_TURN = 10
"""A person's rows are sampled this many at a time, so that they form pairs."""


class Trials(NamedTuple):
    """Distances between images of one identity, and between images of different ones."""

    genuine: NDArray[np.float32]
    impostor: NDArray[np.float32]

    @classmethod
    def among(cls, distances: NDArray[np.float32], people: NDArray[np.int64]) -> "Trials":
        """Every pair once, given (n, n) distances and each image's identity."""
        once, same = np.tri(len(people), k=-1, dtype=bool), people[:, None] == people
        return cls(distances[once & same], distances[once & ~same])

    @classmethod
    def joined(cls, parts: Iterable["Trials"]) -> "Trials":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def error_rates(trials: Trials, threshold: float) -> dict[str, Any]:
    """The equal error rate, decidability, both rates at `threshold`, and the DET curve. Matches lie below it."""
    genuine, impostor = np.sort(trials.genuine), np.sort(trials.impostor)

    def rates(thresholds: Any) -> tuple[Any, Any]:
        return impostor.searchsorted(thresholds) / len(impostor), 1 - genuine.searchsorted(thresholds) / len(genuine)

    false_matches, misses = rates(np.nextafter(np.append(genuine, genuine[0] - 1), np.float32(np.inf)))
    decades = np.log10(len(impostor))
    ranks = np.unique(np.geomspace(1, len(impostor), 2 + int(_CURVE_POINTS_A_DECADE * decades)).astype(int)) - 1
    spread = np.sqrt((genuine.var() + impostor.var()) / 2)
    at_threshold = rates(threshold)
    return {
        "genuine_pairs": len(genuine),
        "impostor_pairs": len(impostor),
        "eer": float(np.maximum(false_matches, misses).min()),
        "decidability": float(abs(impostor.mean() - genuine.mean()) / max(spread, 1e-6)),
        "genuine_mean": float(genuine.mean()),
        "impostor_mean": float(impostor.mean()),
        "threshold": threshold,
        "false_match_rate": float(at_threshold[0]),
        "false_non_match_rate": float(at_threshold[1]),
        "det": [
            {"threshold": float(limit), "false_match_rate": float(accepted), "false_non_match_rate": float(refused)}
            for limit, accepted, refused in zip(impostor[ranks], *rates(impostor[ranks]), strict=True)
        ],
    }


def sample_people(people: NDArray[np.int64], most: int, seed: int) -> NDArray[np.int64]:
    """At most `most` row numbers, ascending. People take turns to give some."""
    order = np.argsort(people, kind="stable")
    turns = (np.arange(len(people)) - people[order].searchsorted(people[order])) // _ROWS_A_TURN
    names, numbers = np.unique(people[order], return_inverse=True)
    drawn = np.random.default_rng(seed).permutation(len(names))[numbers]
    return np.sort(order[np.lexsort((drawn, turns))[:most]])
