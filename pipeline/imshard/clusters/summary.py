"""Summarise the clusters."""

import numpy as np
import pyarrow as pa

from imshard.snapshot.state import State
from imshard.store.parts import CLUSTERS


def cluster_table(state: State, examples: int) -> pa.Table:
    """Largest first: `cluster`, `size`, `spread` (root mean square distance from the centre) and `typical` paths."""
    table = state.table_part(CLUSTERS)
    labels, distances = table["cluster"].to_numpy(), table["distance"].to_numpy()
    order = np.lexsort((distances, labels))
    clusters, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    spread = np.sqrt(np.add.reduceat(np.square(distances[order], dtype=np.float64), starts) / sizes)
    shown = np.minimum(sizes, examples)
    nearest = np.concatenate([order[start : start + count] for start, count in zip(starts, shown, strict=True)])
    _, paths = state.names_at(state.places[nearest])
    typical = pa.ListArray.from_arrays(np.append(0, np.cumsum(shown)), pa.array(paths, pa.string()))
    summary = pa.table({"cluster": clusters, "size": sizes, "spread": spread.astype(np.float32), "typical": typical})
    return summary.sort_by([("size", "descending"), ("cluster", "ascending")])
