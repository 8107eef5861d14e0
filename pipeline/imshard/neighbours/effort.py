"""How hard a search works, for any k and any filter."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

MEASURED_KS = (10, 40, 160, 640)
SURE_LISTS = 4
MAX_DEPTH = 4096
CROWDED_BOOST = 12
MOSTLY_ALLOWED = 0.98


@dataclass(frozen=True)
class Effort:
    """A query scans its SURE_LISTS nearest lists, and those that are at most `stretch` times as far as the last of
    them, up to `probes` in all. Queries between many centroids thus get more lists than those beside one."""

    probes: int
    stretch: float  # A ratio of squared distances.
    depth: int  # Candidates re-scored.
    displaced_probes: int = 0  # Lists' worth of allowed rows to add when a filter removes the query's surroundings.

    @cached_property
    def crowded(self) -> "Effort":
        """For a query among so many near copies that their codes do not tell them apart."""
        return replace(self, depth=max(self.depth, min(MAX_DEPTH, CROWDED_BOOST * self.depth)))


@dataclass(frozen=True, eq=False)
class Tuning:
    """What was measured on a collection. `probes` and `stretches` have an entry for each of MEASURED_KS."""

    recall: float
    depth: int
    probes: tuple[int, ...]
    stretches: tuple[float, ...]

    def to_array(self) -> NDArray:
        return np.array([self.recall, self.depth, *self.probes, *self.stretches])

    @classmethod
    def from_array(cls, array: NDArray) -> "Tuning":
        probes, stretches = np.reshape(array[2:], (2, -1))
        return cls(float(array[0]), int(array[1]), tuple(map(int, probes)), tuple(map(float, stretches)))


@lru_cache(maxsize=256)
def effort_for(tuning: Tuning, k: int, share: float) -> Effort:
    """The effort for `k` neighbours among a `share` of the rows."""
    tuned_k, depth = MEASURED_KS[0], tuning.depth
    if k <= tuned_k + 1:  # Tuning asks for one more, as its queries find themselves.
        k = tuned_k
    else:
        depth = k + round(max(depth - tuned_k, 20) * (k / tuned_k) ** 0.8)
    if share < MOSTLY_ALLOWED:  # What is left may be far away, where the codes rank less well.
        depth += depth // 2
    # The k nearest allowed rows lie as far out as the k / share nearest of all.
    probes, stretch = (
        float(np.exp(np.interp(np.log(k / share), np.log(MEASURED_KS), np.log(measured))))
        for measured in (tuning.probes, tuning.stretches)
    )
    return Effort(round(probes), stretch, depth, tuning.probes[-1])
