"""Summarise the clusters."""

import numpy as np
import pyarrow as pa

from imshard.snapshot.folds import Leaders, Tally
from imshard.snapshot.state import State
from imshard.store.parts import CLUSTERS


def cluster_table(state: State, examples: int) -> pa.Table:
    """Largest first: `cluster`, `size`, `spread` (root mean square distance from the centre) and `typical` paths."""
    sums, nearest = Tally("cluster"), Leaders(examples, "distance", within=["cluster"])
    for part in state.in_parts():
        table = part.table_part(CLUSTERS).select(["cluster", "distance"])
        sums.add(pa.table({"cluster": table["cluster"], "squares": np.square(table["distance"], dtype=np.float64)}))
        nearest.add(table.append_column("place", pa.array(part.places)))
    clusters, squares, sizes = (sums.table[name].to_numpy() for name in ("cluster", "squares", "count"))
    spread, shown = np.sqrt(squares / sizes), np.minimum(sizes, examples)
    _, paths = state.names_at(nearest.table["place"].to_numpy())
    typical = pa.ListArray.from_arrays(np.append(0, np.cumsum(shown)), pa.array(paths, pa.string()))
    summary = pa.table({"cluster": clusters, "size": sizes, "spread": spread.astype(np.float32), "typical": typical})
    return summary.sort_by([("size", "descending"), ("cluster", "ascending")])
