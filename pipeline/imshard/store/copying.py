"""Make a segment of some rows of others, with what was computed for them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from imshard.store.files import Store
from imshard.store.records import Segment
from imshard.store.rows import conform, numbered, write_rows


def copy_rows(store: Store, folder: str, pieces: Sequence[tuple[Segment, pa.Table]], parts: Sequence[str]) -> Segment:
    """Each piece is a segment and rows that name its slots. Of the `parts`, those that all of them have come along."""
    made = write_rows(store, folder, numbered(pa.concat_tables(conform(rows) for _, rows in pieces)))
    like = next((segment for segment, _ in pieces if segment.indexed), None)
    if like is None:
        return made
    # Slots of a segment with no images are never read, so any row fills them.
    slots = [
        (segment, rows["slot"].to_numpy()) if segment.indexed else (like, np.zeros(len(rows), np.int32))
        for segment, rows in pieces
    ]
    arrays, tables = {}, {}
    for name in (name for name in parts if all(segment.has(name) for segment, _ in slots)):
        if name in like.arrays:
            values = np.concatenate([store.read_array(segment.arrays[name])[taken] for segment, taken in slots])
            arrays[name] = store.write_array(f"{folder}/{name}", values)
        else:
            table = pa.concat_tables(store.read_table(segment.tables[name]).take(taken) for segment, taken in slots)
            tables[name] = store.write_table(f"{folder}/{name}", table)
    return made.replace(arrays=arrays, tables=tables)
