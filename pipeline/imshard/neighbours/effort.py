"""How hard a search works, for any k and any filter."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import faiss
import numpy as np

from imshard.neighbours.packing import NOT_PADDING

MEASURED_KS = (10, 40, 160, 640)
MAX_DEPTH = 4096
CROWDED_BOOST = 12
MOSTLY_ALLOWED = 0.98


@dataclass(frozen=True)
class Effort:
    probes: int  # Lists scanned.
    depth: int  # Candidates re-scored.
    displaced_probes: int  # Lists' worth of allowed rows to scan when a filter removes the query's surroundings.

    @cached_property
    def crowded(self) -> "Effort":
        """For a query among so many near copies that their codes do not tell them apart."""
        return replace(self, depth=max(self.depth, min(MAX_DEPTH, CROWDED_BOOST * self.depth)))

    @cached_property
    def unfiltered(self) -> faiss.SearchParametersIVF:
        return faiss.SearchParametersIVF(nprobe=self.probes, sel=NOT_PADDING)


@lru_cache(maxsize=256)
def effort_for(k: int, share: float, depth: int, probes: tuple[int, ...]) -> Effort:
    """The effort for `k` neighbours among a `share` of the rows, from the tuned depth and probes at MEASURED_KS."""
    # The k nearest allowed rows lie as far out as the k / share nearest of all.
    reach = round(np.exp(np.interp(np.log(k / share), np.log(MEASURED_KS), np.log(probes))))
    if k > MEASURED_KS[0] + 1:  # Tuning asks for one more, as its queries find themselves.
        depth = k + round(max(depth - MEASURED_KS[0], 20) * (k / MEASURED_KS[0]) ** 0.8)
    if share < MOSTLY_ALLOWED:  # What is left may be far away, where the codes rank less well.
        depth += depth // 2
    return Effort(reach, depth, probes[-1])
