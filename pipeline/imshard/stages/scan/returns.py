"""Find the arriving files that are retired images, so that their stored features serve again."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imshard.extraction.recipes import Recipe
from imshard.sources.listing import UNKNOWN_SIZE
from imshard.stages.scan.changes import Hasher
from imshard.store.retired import Past, joint_keys
from imshard.store.rows import content_keys, text_keys


def untouched(files: pa.Table, retired: pa.Table) -> pa.Array:
    """For each file, the position of the retired image with its very path and stamp, or null."""
    suspects = np.isin(files["stamp"].to_numpy(), retired["stamp"].to_numpy())
    marks = pa.table({"path": text_keys(files["path"].filter(suspects)), "stamp": files["stamp"].filter(suspects)})
    found = pc.index_in(*(pa.array(joint_keys(each, "path", "stamp")) for each in (marks, retired)))
    return pc.replace_with_mask(pa.nulls(len(files), pa.int32()), suspects, found)


def digests_unless_back(files: pa.Table, retired: pa.Table, stored: pa.Table, hasher: Hasher) -> pa.Array:
    """A file that is back as it left is itself. It gets no digest, so as not to be taken for a move of its twin."""
    back = np.array(pc.is_valid(untouched(files, retired)))
    # In an object store identical files share a stamp, which then says nothing.
    back[back] = ~np.isin(files["stamp"].filter(back), stored["stamp"]) if back.any() else False
    return pc.replace_with_mask(pa.nulls(len(files), pa.binary(16)), ~back, hasher(files.filter(~back)))


def with_last_places(arrivals: pa.Table, retired: pa.Table, past: Past, recipe: Recipe, hasher: Hasher) -> pa.Table:
    """Add the `snapshot` and `place` that still hold all that `recipe` would make of each file, or nulls."""
    usable = np.zeros(len(retired), bool)
    for segment, positions, _ in past.holding(retired) if recipe.kind.has_pictures else ():
        usable[positions] = segment.has(*recipe.parts)
    retired, found = retired.filter(usable), pa.nulls(len(arrivals), pa.int32())
    if len(retired):
        found, sizes = untouched(arrivals, retired), arrivals["size"].to_numpy()
        to_read = pc.is_null(arrivals["status"]).to_numpy()
        possible = to_read & np.asarray(pc.is_null(found)) & (np.isin(sizes, retired["size"]) | (sizes == UNKNOWN_SIZE))
        digests = pa.table({"digest": hasher(arrivals.filter(possible)).fill_null(bytes(16))})
        found = pc.replace_with_mask(found, possible, pc.index_in(pa.array(content_keys(digests)), retired["content"]))
        found = pc.if_else(to_read, found, None)
    last = retired.take(found)
    return arrivals.append_column("snapshot", last["snapshot"]).append_column("place", last["place"])
