"""Link: find each new image's nearest neighbours, and have the few that may be copies of it confirmed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from imshard import duplicates
from imshard.duplicates.stored import read_verdicts
from imshard.execution.job import Draft, Job, lacking
from imshard.neighbours.threads import one_thread
from imshard.snapshot.index import shared_index
from imshard.stages.link.confirming import confirm_copies
from imshard.store.files import Store
from imshard.store.parts import DISTANCES, NEIGHBOURS, PAIRS
from imshard.store.records import Array, Manifest, Segment, Tier
from imshard.store.rows import content_keys, gather_rows, read_rows

COUNT = 10
"""Neighbours of each image."""
GRAPH_VECTORS = 1_000_000
"""Given vectors need no graph to find copies. Past this many, it would be most of a run, and must be asked for."""
_ROWS_AT_ONCE = 4096


def outlier_method(job: Job, manifest: Manifest) -> str | None:
    method = job.config.outliers.method
    if method != "auto":
        return method
    return "neighbours" if _graph_serves_duplicates(job, manifest) else "mixture"


def _graph_serves_duplicates(job: Job, manifest: Manifest) -> bool:
    return job.config.duplicates.find and (manifest.kind.has_pictures or manifest.indexed <= GRAPH_VECTORS)


def link(job: Job, draft: Draft) -> Draft:
    config = job.config
    if not config.duplicates.find:
        tables = {name: file for name, file in draft.manifest.tables.items() if name != PAIRS}
        draft = draft.with_manifest(tables=tables)
    if not (_graph_serves_duplicates(job, draft.manifest) or config.outliers.method == "neighbours"):
        return draft.without_parts(NEIGHBOURS, DISTANCES)
    confirming = config.duplicates.find and draft.manifest.kind.has_pictures
    if confirming and PAIRS not in draft.manifest.tables:
        draft = draft.without_parts(NEIGHBOURS, DISTANCES)  # Suspects are chosen while neighbours are found.
    manifest = draft.manifest
    segments = lacking(manifest, NEIGHBOURS, DISTANCES)
    undecided = confirming and read_verdicts(job.store, manifest)["copy"].null_count  # A file could not be read.
    if not segments and not ((draft.summary.removed or undecided) and manifest.indexed):
        return draft
    images = gather_rows(job.store, manifest.segments, ["digest"])
    places, keys = images["place"].to_numpy(), content_keys(images)
    del images
    is_twin = np.ones(len(keys), bool)
    is_twin[np.unique(keys, return_index=True)[1]] = False
    twins = job.store.write_array(f"{job.folder('runs/plans')}/twins", places[is_twin])
    linked = job.update("Linking", segments, _link_segments, manifest.tiers, twins, confirming)
    draft = draft.with_segments([segment for segment, _ in linked])
    if not confirming:
        return draft
    suspects = np.concatenate([np.empty((0, 2), np.int64), *(pairs for _, pairs in linked)])
    return confirm_copies(job, draft, keys[places.searchsorted(suspects)], places[~is_twin], keys[~is_twin])


@one_thread()
def _link_segments(
    store: Store, generation: int, segments: Sequence[Segment], tiers: Sequence[Tier], twins: Array, confirming: bool
) -> list[tuple[Segment, NDArray[np.int64]]]:
    """Each segment with its neighbours, and pairs of places that may be copies.

    Of identical files only the first can be a neighbour, so that thousands of them hide nothing and cost little.
    """
    index, repeated = shared_index(store, tiers), store.read_array(twins)
    allowed, linked = index.excluding(repeated), []
    for segment in segments:
        rows = read_rows(store, segment, ["slot", "width", "height"])
        neighbours = np.full((segment.slots, COUNT), -1, np.int64)
        distances = np.full((segment.slots, COUNT), np.inf, np.float16)
        suspects = [np.empty((0, 2), np.int64)]
        for batch in rows.to_batches(_ROWS_AT_ONCE):
            places, slots = batch["place"].to_numpy(), batch["slot"].to_numpy()
            own = index.positions_of(places)
            found = index.search(index.vectors(own), COUNT + 1, allowed=allowed)
            is_self = found.places == places[:, None]
            order = np.argsort(is_self, axis=1, kind="stable")[:, :COUNT]
            others, similarity, positions = found.taken(order)
            is_self = others == places[:, None]
            others[is_self], similarity[is_self] = -1, -np.inf
            neighbours[slots, : order.shape[1]], distances[slots, : order.shape[1]] = (
                others,
                np.maximum(1 - similarity, 0),
            )
            if confirming:
                first = ~np.isin(places, repeated)
                sides = np.minimum(batch["width"].to_numpy(), batch["height"].to_numpy())[first]
                sketches = index.sketches(own[first])
                theirs = index.sketches(positions[first].ravel()).reshape(*positions[first].shape, sketches.shape[1])
                at, columns = np.nonzero(duplicates.suspects.choose_pairs(similarity[first], sketches, theirs, sides))
                suspects.append(np.column_stack([places[first][at], others[first][at, columns]]))
        arrays = store.write_arrays(
            store.new_folder("segments", generation), {NEIGHBOURS: neighbours, DISTANCES: distances}
        )
        linked.append((segment.replace(arrays=segment.arrays | arrays), np.concatenate(suspects)))
    return linked
